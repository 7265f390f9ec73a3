import click

from stream.cli import options, output
from stream.config import Settings, seconds
from stream.errors import refuse_damage
from stream.events.times import to_ms
from stream.store.edits import prune
from stream.store.namespace import Namespace


@click.command()
@click.option(
    "--idle", "idle_s", type=seconds, required=True, metavar="DURATION", help="Such as 90d."
)
@options.settings(*options.REDIS)
@options.any_context
def command(settings: Settings, idle_s: float, context: str | None) -> None:
    """Retired items, and seeded ones that have had no event, are kept."""
    edited = prune(Namespace(settings.redis, settings.namespace), to_ms() - idle_s * 1000, context)
    output.notes.print(f"Deleted {output.counted(edited.items, 'item')}.")
    refuse_damage(edited.damaged)
