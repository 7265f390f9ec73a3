from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click
import msgspec

from stream.cli import options, output
from stream.config import PriorSettings, Settings
from stream.errors import InputError, refuse_damage
from stream.events.fields import identifier
from stream.files.lines import Lines, numbered_lines, require_text
from stream.model.parameters import Prior
from stream.model.posterior import Posterior
from stream.store import keys
from stream.store.edits import seed
from stream.store.namespace import Namespace
from stream.store.transfer import Part, import_parts


class Seed(PriorSettings, frozen=True):
    item: str | int | None = None
    context: str | int = ""

    def entry_and_prior(self) -> tuple[bytes, Prior]:
        context = "" if self.context == "" else identifier(self.context, "context")
        mean = None if self.alpha else self.mean  # an export gives both
        prior = PriorSettings(self.alpha, self.beta, mean, self.strength, self.interval).resolve()
        return keys.entry(context, identifier(self.item, "item")), prior


_SUMMARIES = set(Posterior.__struct_fields__) - set(Seed.__struct_fields__)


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
            output.notes.print(f"Imported {output.counted(items, 'item')} into {namespace.name}.")
            return
        priors = dict(_decoded(lines, dict[str, Any], _seed))
    if not namespace.stored_model():
        namespace.claim(settings.resolved_model())
        output.notes.print(f"Created the namespace {namespace.name}.")
    edited = seed(namespace, priors)
    output.notes.print(f"Set the priors of {output.counted(edited.items, 'item')}.")
    refuse_damage(edited.damaged)


def _decoded(
    lines: Lines, kind: Any, read: Callable[[Any], Any] = lambda part: part
) -> Iterator[Any]:
    decode = msgspec.json.Decoder(kind).decode
    for number, line in lines:
        require_text(number, line)
        try:
            yield read(decode(line))
        except (msgspec.DecodeError, InputError, RecursionError) as error:
            raise InputError(f"line {number}: {error}") from None


def _seed(fields: dict[str, Any]) -> tuple[bytes, Prior]:
    """The lines of a plain export are seeds too, so its other fields are passed over."""
    own = {name: value for name, value in fields.items() if name not in _SUMMARIES}
    return msgspec.convert(own, Seed).entry_and_prior()
