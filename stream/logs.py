"""Structured logs on standard error: readable on a terminal, JSON lines otherwise."""

import logging
import sys

import structlog


def configure() -> None:
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        # repr() keeps the control characters in users' text away from the terminal.
        renderer = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False)
    stamp = structlog.processors.TimeStamper(fmt="iso", utc=True)
    common: list[structlog.typing.Processor] = [structlog.processors.add_log_level, stamp]
    structlog.configure(
        [*common, renderer], logger_factory=structlog.WriteLoggerFactory(sys.stderr)
    )

    # The client and our libraries log through the standard module.
    handler = logging.StreamHandler()
    common.append(structlog.processors.format_exc_info)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=common))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
