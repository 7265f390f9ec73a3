from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click
import msgspec

from stream.cli import options, output
from stream.config import PriorSettings, Settings
from stream.errors import InputError
from stream.events.fields import identifier
from stream.files.lines import Lines, numbered_lines, require_text
from stream.model.parameters import Prior
from stream.store import keys
from stream.store.edits import seed
from stream.store.namespace import Namespace
from stream.store.transfer import Part, import_parts


class Seed(PriorSettings, frozen=True, forbid_unknown_fields=False):
    """Other fields are ignored, so the lines of a plain export are seeds."""

    item: str | int | None = None
    context: str | int = ""

    def entry_and_prior(self) -> tuple[bytes, Prior]:
        context = "" if self.context == "" else identifier(self.context, "context")
        mean = None if self.alpha else self.mean  # an export gives both
        prior = PriorSettings(self.alpha, self.beta, mean, self.strength, self.interval).resolve()
        return keys.entry(context, identifier(self.item, "item")), prior


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="-")
@options.settings(*options.REDIS, *options.MODEL)
def command(settings: Settings, file: Path) -> None:
    """FILE is the output of `export --full`, which becomes a new namespace; or JSON Lines of item,
    context, alpha and beta, which become those items' priors."""
    namespace = Namespace(settings.redis, settings.namespace)
    with numbered_lines(file, "utf-8") as numbered:
        lines: Lines = (pair for pair in numbered if pair[1].strip())
        if not (first := next(lines, None)):
            raise InputError("the file is empty")
        lines = chain([first], lines)
        if first[1].startswith('{"part":'):
            namespace.refuse_eviction()
            items = import_parts(namespace, _decoded(lines, Part))
            output.notes.print(f"Imported {items:,} items into {namespace.name}.")
            return
        priors = dict(_decoded(lines, Seed))
    if not namespace.stored_model():
        namespace.claim(settings.resolved_model())
    edited = seed(namespace, priors)
    output.notes.print(f"Set the priors of {edited.items:,} items.")
    output.refuse_damage(edited.damaged)


def _decoded(lines: Lines, kind: Any) -> Iterator[Any]:
    decode = msgspec.json.Decoder(kind).decode
    for number, line in lines:
        require_text(number, line)
        try:
            value = decode(line)
            yield value.entry_and_prior() if kind is Seed else value
        except (msgspec.DecodeError, InputError, RecursionError) as error:
            raise InputError(f"line {number}: {error}") from None
