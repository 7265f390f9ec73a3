import click

from stream.cli import options, output
from stream.config import Settings
from stream.errors import refuse_damage
from stream.store import keys
from stream.store.edits import edit
from stream.store.items import read_items
from stream.store.namespace import Namespace


@click.command()
@click.argument("items", nargs=-1, required=True, type=options.name)
@options.settings(*options.REDIS)
@options.context
@click.option("--undo", is_flag=True, help="Bring them back.")
@click.option("--delete", is_flag=True, help="Forget them; a later event starts one afresh.")
def command(
    settings: Settings, items: tuple[str, ...], context: str, undo: bool, delete: bool
) -> None:
    """A retired item goes on learning from late events, but is never chosen."""
    if undo and delete:
        raise click.UsageError("give --undo or --delete, not both")
    namespace = Namespace(settings.redis, settings.namespace)
    entries = [keys.entry(context, item) for item in items]
    edited = edit(namespace, "restore" if undo else "delete" if delete else "retire", entries)
    verb = "Brought back" if undo else "Deleted" if delete else "Retired"
    output.notes.print(f"{verb} {output.counted(edited.items, 'item')}.")
    if not (undo or delete):
        for record in read_items(namespace, namespace.model(), entries).records:
            if not record.ts_ms:
                note = f"{record.item} has had no event here; check its spelling and --context."
                output.notes.print(output.printable(note))
    refuse_damage(edited.damaged)
