"""The `betastream` command. Each module here is one command, loaded only when it is called."""

import gc
import os
import sys
from importlib import import_module

import click

from stream.errors import BetastreamError

_COMMANDS = {
    "demo": "Watch the whole pipeline work, on servers that it starts itself.",
    "run": "Consume events and keep the posteriors up to date.",
    "send": "Send a file of events to Kafka.",
    "check": "Show how a file's or a topic's events would be read. Writes nothing.",
    "show": "Show one item's posterior.",
    "history": "Chart one item's trials and rate over time.",
    "top": "Rank the items.",
    "clusters": "List the clusters, and the prior that each gives a new item.",
    "choose": "Choose an item by Thompson sampling.",
    "compare": "Show each item's probability of being the best.",
    "report": "Write a context's results as a page of HTML.",
    "serve": "Serve posteriors and choices as a JSON API.",
    "simulate": "Compare settings and policies in a simulated closed loop.",
    "dead-letters": "List the messages that could not be used.",
    "unattributed": "List the conversions that found no impression.",
    "status": "Show the model, each partition's lag, and anything amiss.",
    "export": "Print every posterior as JSON Lines.",
    "import": "Take in a full export, or seed items' priors.",
    "retire": "Take items out of choices, bring them back, or delete them.",
    "prune": "Delete the items that have long been idle.",
    "network": "Show, export or query a learned Bayes net.",
    "traffic": "Send simulated traffic, to try a deployment.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = cmd_name.replace("-", "_").replace("import", "import_")
        command: click.Command = import_module(f"{__name__}.{module}").command
        command.help = "\n\n".join(filter(None, [_COMMANDS[cmd_name], command.callback.__doc__]))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="betastream")
def betastream() -> None:
    """Beta posteriors from a Kafka stream, kept in Redis, with every reward counted once."""


def main() -> None:
    # No matrices are multiplied here, and OpenBLAS's idle threads cost start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Commands go through millions of small objects that hold no cycles.
    gc.set_threshold(100_000)
    try:
        betastream(prog_name="betastream")
    except BetastreamError as error:
        from stream.cli.output import printable

        sys.exit(f"Error: {printable(str(error))}")
