"""The `[events]` settings: where in a message each field of an event is found.

The native format is the default mapping, in which each field is found under its own name.
"""

from functools import cached_property
from itertools import chain
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from stream.errors import InputError
from stream.events import columns
from stream.events.filters import Condition, Exclusion, Path, Scalar, Tests
from stream.events.outcomes import Kind, Outcome
from stream.events.paths import MESSAGE, Column, Columns, first_name, is_in_record
from stream.events.texts import join
from stream.events.verdicts import Rejection, Verdicts

FIELDS = (
    "item", "context", "cluster", "kind", "reward", "weight", "successes", "trials", "ts",
    "shown_ts", "event_id", "decision_id", "case", "user", "features", "position",
)  # fmt: skip
TIME_FIELDS = "ts", "shown_ts"
NAME_FIELDS = "item", "context", "cluster"
RESEND_FIELDS = "event_id", "decision_id"

# In another system's schema, a field's name may mean something else. Where the settings do not
# mention a field, the harmless ones are read anyway, and a doubtful one makes a dead letter.
# Any other is left unread. A new field joins neither list, so it cannot disturb a mapped stream.
_HARMLESS = "item", "reward", "ts", "case"
_DOUBTFUL = "context", "cluster", "kind", "weight", "successes", "trials", *RESEND_FIELDS

RecordPath = Annotated[str, Meta(pattern=r"^\$(key$|header\.)")]
RegistryFormat = Literal["avro", "protobuf", "json-schema"]


class Constant(Struct, frozen=True, forbid_unknown_fields=True):
    constant: Scalar


# A list joins several paths into one name; true is the field's own name; false leaves it unread.
Source = Path | Annotated[list[Path], Meta(min_length=1)] | Constant | bool | None
Sources = dict[str, list[str] | Constant]


class Mapping(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    format: Literal["json", "msgpack", "tsv", RegistryFormat] = "json"
    key_format: Literal["json", RegistryFormat] | None = None
    each: Path | None = None  # the list of a message's events
    item: Source = None
    context: Source = None
    cluster: Source = None
    kind: Source = None
    reward: Source = None
    weight: Source = None
    successes: Source = None
    trials: Source = None
    ts: Source = None
    shown_ts: Source = None
    event_id: Source = None
    decision_id: Source = None
    case: Source = None
    user: Source = None
    features: Path | Annotated[dict[Path, Path], Meta(min_length=1)] | bool | None = None
    position: Source = None
    defaults: dict[str, Scalar] = {}  # by field
    reward_is_cost: bool = False
    filter: Tests = {}
    exclude: list[Exclusion] = []
    outcome: Outcome | None = None
    binary_integers: list[RecordPath] = []
    registry: dict[str, Scalar] = {}  # SchemaRegistryClient's own options
    subject: str | None = None  # of the values' schemas in the registry
    ignore_rules: bool = False  # read a schema's messages although its data rules are not run

    def __post_init__(self) -> None:
        if unknown := self.defaults.keys() - set(FIELDS).difference(["case", "features"]):
            raise InputError(f"defaults has {min(unknown)!r}, which is no field that takes one")

    @cached_property
    def sources(self) -> Sources:
        """Each field that is read, with its paths or its constant."""
        return self._named() | {field: [field] for field in self._free() if self._trusts(field)}

    @cached_property
    def strays(self) -> list[str]:
        """The names that a message may not have, because the settings leave their sense open."""
        return [field for field in self._free() if field in _DOUBTFUL and not self._trusts(field)]

    def named_paths(self) -> list[str]:
        """The paths that the settings spell out."""
        return list(dict.fromkeys([*self._source_paths(), *self.filter]))

    def paths(self) -> list[str]:
        """All the paths that `apply` looks at."""
        own_names = [field for field in self.sources if field not in self._named()]
        return list(dict.fromkeys([*self.named_paths(), *own_names, *self.strays]))

    def time_paths(self) -> set[str]:
        """The paths that give a time, and are put to no other use."""
        used = {field: s for field, s in self.sources.items() if isinstance(s, list)}
        times = [
            path for field in TIME_FIELDS if len(own := used.pop(field, [])) == 1 for path in own
        ]
        others = [*chain(*used.values()), *self.filter, *self.excluding_paths()]
        others += self.features.values() if isinstance(self.features, dict) else ()
        return set(times).difference(others)

    def excluding_paths(self) -> list[str]:
        return [path for rule in self.exclude for path in rule.where]

    def is_shared(self, field: str) -> bool:
        """Whether all the events of one message have the same value for this field."""
        paths = self.sources.get(field)
        return isinstance(paths, list) and all(
            is_in_record(path) or path.startswith(MESSAGE) for path in paths
        )

    def conditions(self, tests: Tests) -> list[Condition]:
        fields = self._fields_by_path()
        return [
            Condition(path, _listed(values), fields.get(path)) for path, values in tests.items()
        ]

    def label(self, field: str) -> str:
        """The field as the settings spell it, for use in a rejection."""
        source = getattr(self, field, None)
        return f"{field} ({source})" if isinstance(source, str) and source != field else field

    def for_native(self) -> "Mapping":
        """How to read the messages of the same topic that are marked as native events.

        The filter applies to them wherever it tests an item, a context, a cluster or a kind.
        An exclusion applies too, with the path of any field read as that field.
        """
        conditions = []
        sources = self.sources | {field: [field] for field in self.strays}
        for field in *NAME_FIELDS, "kind":
            paths = source if isinstance(source := sources.get(field), list) else []
            for position, path in enumerate(paths):
                if path in self.filter:
                    part = position if len(paths) > 1 else None
                    conditions.append(Condition(field, _listed(self.filter[path]), field, part))
        fields = self._fields_by_path()
        exclude = [
            replace(rule, where={fields.get(path, path): v for path, v in rule.where.items()})
            for rule in self.exclude
        ]
        if conditions:
            return _FilteredNative(exclude=exclude, by_field=conditions)
        return Mapping(exclude=exclude)

    def apply(self, found: Columns, size: int, verdicts: Verdicts) -> Columns:
        """From columns by path to columns by field. Judges what the settings alone can decide."""
        nulls, sources = [None] * size, self.sources
        found = found | _without_empty_lists(found, sources.get("item"))
        found = found | self._filtered(found, nulls, verdicts)
        fields: Columns = {}
        for field, source in sources.items():
            if isinstance(source, Constant):
                fields[field] = [source.constant] * size
            elif len(source) > 1:
                fields[field] = join([found.get(path, nulls) for path in source])
            elif source[0] in found:
                fields[field] = found[source[0]]
        if isinstance(self.features, dict):
            members = {name: found.get(path, nulls) for name, path in self.features.items()}
            fields["features"] = columns.as_objects(members)
        for field, default in self.defaults.items():
            fields[field] = columns.with_default(fields.get(field, nulls), default)
        if self.reward_is_cost and "reward" in fields:
            fields["reward"] = list(map(columns.negated, fields["reward"]))
        if self.outcome:
            self.outcome.apply(found.get(self.outcome.path, nulls), fields, verdicts)
        for field, source in sources.items():
            if isinstance(source, list) and len(source) > 1:
                parts = {path: found.get(path, nulls) for path in source}
                columns.reject_bad_parts(field, parts, verdicts)
                if field in RESEND_FIELDS:
                    columns.reject_partial_ids(field, parts, fields[field], verdicts)
        for field in self.strays:
            columns.reject_strays(field, found.get(field, []), verdicts)
        return fields

    def _filtered(self, found: Columns, nulls: Column, verdicts: Verdicts) -> Columns:
        """Mark what the filter rules out, and give the columns that it has tested."""
        tested: Columns = {}
        for condition in self.conditions(self.filter) if self.filter else ():
            path = condition.path
            column, failed = condition.apply(found.get(path, nulls))
            if path in found:
                tested[path] = column
            for index in failed:
                if index not in verdicts or _was_read(path, verdicts[index]):
                    verdicts[index] = "ignored"
        return tested

    def _fields_by_path(self) -> dict[str, str]:
        """Of the paths that give a field by themselves, each with the first such field."""
        sources = reversed(self.sources.items())
        return {s[0]: field for field, s in sources if isinstance(s, list) and len(s) == 1}

    def _named(self) -> Sources:
        """The fields to which the settings give paths or a constant."""
        return {
            field: [source] if isinstance(source, str) else source
            for field in FIELDS
            if not isinstance(source := getattr(self, field), bool | dict | None)
        }

    def _source_paths(self) -> list[str]:
        paths = [path for s in self._named().values() if isinstance(s, list) for path in s]
        paths += self.features.values() if isinstance(self.features, dict) else ()
        return [*paths, self.outcome.path] if self.outcome else paths

    def _free(self) -> list[str]:
        """The fields that may be under their own names, which the settings put to no other use."""
        others = [path for path in self.filter if not self._filters_a_field(path)]
        taken = {first_name(path) for path in [*self._source_paths(), *others]}
        if self.outcome and self.outcome.gives_every_kind():
            taken.add("kind")
        return [f for f in FIELDS if getattr(self, f) in (None, True) and f not in taken]

    def _filters_a_field(self, path: str) -> bool:
        if path == "kind":
            return set(_listed(self.filter[path])) <= set(get_args(Kind))
        return path in _HARMLESS + _DOUBTFUL or (path in FIELDS and getattr(self, path) is True)

    def _trusts(self, field: str) -> bool:
        """Whether a field's own name is sure to mean that field."""
        if self._is_native() or getattr(self, field) or field in _HARMLESS:
            return True
        if field in ("successes", "trials"):  # they count only as a pair, in place of a reward
            return bool(self.successes or self.trials) or not (self.reward or self.outcome)
        return False

    def _is_native(self) -> bool:
        """A native stream may switch off the fields that a mapped one would leave unread."""
        for field in FIELDS:
            source = getattr(self, field)
            if source not in (None, True) and (source or field in _HARMLESS or field in _DOUBTFUL):
                return False
        return not self.outcome


class _FilteredNative(Mapping, frozen=True):
    by_field: list[Condition] = []

    def apply(self, found: Columns, size: int, verdicts: Verdicts) -> Columns:
        fields, nulls = super().apply(found, size, verdicts), [None] * size
        cases = fields.get("case", nulls)  # a case has none of the fields that can be tested
        for condition in self.by_field:
            fields[condition.path], failed = condition.apply(fields.get(condition.path, nulls))
            for index in failed:
                if cases[index] is None:
                    verdicts.setdefault(index, "ignored")
        return fields


def _was_read(path: str, verdict: object) -> bool:
    """A key or a header can be read even if the rest of its message cannot."""
    is_at_fault = isinstance(verdict, Rejection) and verdict.field in (path, first_name(path))
    return is_in_record(path) and not is_at_fault


def _listed(values: Scalar | list[Scalar]) -> list[Scalar]:
    return values if isinstance(values, list) else [values]


def _without_empty_lists(found: Columns, of_items: object) -> Columns:
    """A path through an empty list finds nothing. Only for items does that mean a list of none."""
    return {
        path: [None if value == [] else value for value in column]
        for path, column in found.items()
        if "." in path and [path] != of_items and [] in column
    }
