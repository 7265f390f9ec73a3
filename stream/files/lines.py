"""A file's lines, and the messages that they become."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from stream.errors import InputError
from stream.events.reader import Headers
from stream.events.verdicts import Rejection, Skip

MAX_LINE_CHARACTERS = 8 * 1024 * 1024

Lines = Iterator[tuple[int, str]]


class Message(NamedTuple):
    line: int
    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    record_ms: int = 0  # 0 is the present
    verdict: Rejection | Skip | None = None  # for a table's row that is judged before sending


@contextmanager
def numbered_lines(path: Path, encoding: str) -> Iterator[Lines]:
    """The path "-" is standard input. Bytes that are not text come through as lone surrogates."""
    try:
        binary = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        text = io.TextIOWrapper(binary, encoding, errors="surrogateescape")
    except (OSError, LookupError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    with text:
        yield _numbered(text)


def _numbered(text: io.TextIOWrapper) -> Lines:
    number = 0
    try:
        while line := text.readline(MAX_LINE_CHARACTERS):
            number += 1
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"line {number} is longer than {MAX_LINE_CHARACTERS:,} characters")
            yield number, line.removeprefix("\ufeff")  # also where files were joined
    except UnicodeError as error:
        raise InputError(f"line {number + 1} is not {text.encoding} text: {error}") from None


def require_text(number: int, line: str) -> str:
    if "\0" in line or not (line.isascii() or line == line.encode(errors="ignore").decode()):
        raise InputError(
            f"line {number} is not UTF-8 text; save the file as UTF-8, or give its --encoding, "
            "such as cp1252 or utf-16, or unpack it"
        )
    return line
