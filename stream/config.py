"""Settings: flags over BETASTREAM_* variables over a TOML file over defaults."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from stream.errors import InputError, SetupError
from stream.events import mapping as events
from stream.model.beta import prior_from_interval
from stream.model.network import Network, Node, check_network
from stream.model.parameters import DAY_S, Model, Pooling, Positive, Prior, half_life_of

_PREFIX = "BETASTREAM_"
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY_S, "w": 7 * DAY_S}

Table = dict[str, Any]
Share = Annotated[float, Meta(gt=0, lt=1)]
Bounded = Annotated[float, Meta(ge=-1e15, le=1e15)]


def seconds(duration: str) -> float:
    """A duration such as "90s", "6h" or "1.5d"."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d|w)", duration)
    if not match or not float(match[1]):
        raise InputError(f"{duration!r} is not a duration such as 90s, 15m, 6h or 7d")
    return float(match[1]) * _UNITS_S[match[2]]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class PriorSettings(_Section, frozen=True):
    alpha: Positive | None = None
    beta: Positive | None = None
    mean: Share | None = None
    strength: Positive | None = None
    interval: tuple[Share, Share] | None = None

    def resolve(self) -> Prior:
        match msgspec.structs.astuple(self):
            case (float(alpha), float(beta), None, None, None):
                return alpha, beta
            case (None, None, float(mean), float(strength), None):
                return mean * strength, (1 - mean) * strength
            case (None, None, None, None, (low, high)) if low < high:
                return prior_from_interval(low, high)
        raise InputError("prior takes alpha and beta, or mean and strength, or a rising interval")


class ModelSettings(_Section, frozen=True):
    prior: tuple[Positive, Positive] | PriorSettings = (1.0, 1.0)
    gamma: Annotated[float, Meta(gt=0, le=1)] | None = None
    half_life: str | None = None
    decay_toward: Literal["floor", "prior"] = "floor"
    floor: Annotated[float, Meta(gt=0, le=1e6)] = 0.1
    max_update: Positive | None = None
    reward_range: tuple[Bounded, Bounded] = (0.0, 1.0)
    clip: bool = False

    def __post_init__(self) -> None:
        if self.gamma and self.half_life:
            raise InputError("give gamma or half_life, not both")
        if self.reward_range[0] >= self.reward_range[1]:
            raise InputError("reward_range must be [low, high], with low below high")
        self.resolve(Pooling(), {})

    def resolve(self, pooling: Pooling, network: Network) -> Model:
        prior = self.prior if isinstance(self.prior, tuple) else self.prior.resolve()
        half_life_s = (
            seconds(self.half_life) if self.half_life else half_life_of(self.gamma or 0.99)
        )
        same = self.decay_toward, self.floor, self.max_update, self.reward_range, self.clip
        return Model(prior, half_life_s, *same, pooling, network)


class EventSettings(events.Mapping, frozen=True):
    id_window: str = "1h"
    topics: dict[str, events.Mapping] = {}

    def __post_init__(self) -> None:
        seconds(self.id_window)

    def mapping(self, topic: str | None) -> events.Mapping:
        shared = (getattr(self, name) for name in events.Mapping.__struct_fields__)
        return self.topics.get(topic or "") or events.Mapping(*shared)


class Watched(_Section, frozen=True):
    item: str | int
    context: str | int = ""


class MetricSettings(_Section, frozen=True):
    busiest: Annotated[int, Meta(ge=0, le=10_000)] = 100
    watch: Annotated[list[str | int | Watched], Meta(max_length=10_000)] = []


class Settings(_Section, frozen=True):
    redis: str = "redis://localhost:6379"
    namespace: str = "betastream"
    kafka: str = "localhost:9092"
    topics: Annotated[list[str], Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: ["rewards"]
    )
    kafka_options: dict[str, str | int | float | bool] = {}
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    token: str | None = None
    model: ModelSettings = ModelSettings()
    pooling: Pooling = Pooling()
    events: EventSettings = EventSettings()
    metrics: MetricSettings = MetricSettings()
    network: Network = {}

    def __post_init__(self) -> None:
        check_network(self.network)
        for topic in self.topics:
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise InputError(f"topic {topic!r} may have only letters, digits, '.', '_' and '-'")

    def resolved_model(self) -> Model:
        return self.model.resolve(self.pooling, dict(sorted(self.network.items())))


_SECTIONS: dict[str, type[Struct]] = {
    "model": ModelSettings, "pooling": Pooling, "events": EventSettings, "metrics": MetricSettings,
}  # fmt: skip
_TABLES: tuple[type[Struct], ...] = (
    Settings,
    *_SECTIONS.values(),
    PriorSettings,
    Watched,
    events.Outcome,
    events.Constant,
    Node,
)


def load(file: Path | None, environment: Mapping[str, str], flags: Table) -> Settings:
    table: Table = {}
    for layer in _from_file(file), _from_environment(environment), flags:
        _overlay(table, layer)
    _inherit_mappings(table.get("events"))
    if isinstance(bif := table.get("network"), str):
        from stream.network.agrum import structure_of

        folder = file.parent if file and f"{_PREFIX}NETWORK" not in environment else Path()
        table["network"] = structure_of(folder / bif)
    try:
        return msgspec.convert(table, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SetupError(_explain(str(error))) from None


def _from_file(file: Path | None) -> Table:
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read the settings in {file}: {error}") from None


def _from_environment(environment: Mapping[str, str]) -> Table:
    known: dict[str, tuple[str, ...]] = {"TOPIC": ("topics",), "GAMMA": ("model", "gamma")}
    known |= {name.upper(): (name,) for name in Settings.__struct_fields__ if name not in _SECTIONS}
    del known["KAFKA_OPTIONS"]  # each has a variable of its own
    for section, struct in _SECTIONS.items():
        known |= {f"{section}_{key}".upper(): (section, key) for key in struct.__struct_fields__}

    table: Table = {}
    for variable, text in environment.items():
        name = variable.removeprefix(_PREFIX)
        if name == variable or not text or _is_not_a_setting(name, text):
            continue
        if name.startswith("KAFKA_OPTION_"):
            option = name.removeprefix("KAFKA_OPTION_").lower().replace("_", ".")
            table.setdefault("kafka_options", {})[option] = text
        elif name not in known:
            raise SetupError(f"unknown variable {variable}{_suggest(name, known, _PREFIX)}")
        elif len(path := known[name]) == 2:
            table.setdefault(path[0], {})[path[1]] = _value(text)
        else:
            table[path[0]] = re.split(r"\s*,\s*", text) if path == ("topics",) else text
    return table


def _is_not_a_setting(name: str, text: str) -> bool:
    # Kubernetes makes variables like these for every Service whose name starts with betastream.
    service_link = text.startswith("tcp://") or re.search(r"SERVICE_(HOST|PORT)|PORT_\d+_TCP", name)
    return bool(service_link) or name == "CONFIG" or name.startswith("TEST_")


def _value(text: str) -> Any:
    """A TOML value where the text is one, so that a variable can hold a list or a table."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def _overlay(table: Table, layer: Table) -> None:
    for key, value in layer.items():
        below = table.get(key)
        if isinstance(value, dict) and isinstance(below, dict):
            if value.keys() & {"gamma", "half_life"}:  # two spellings of one setting
                below = {k: v for k, v in below.items() if k not in ("gamma", "half_life")}
            table[key] = below | value
        else:
            table[key] = value


def _inherit_mappings(section: object) -> None:
    """A topic's mapping starts from the one for all topics."""
    if isinstance(section, dict) and isinstance(topics := section.get("topics"), dict):
        shared = {k: v for k, v in section.items() if k in events.Mapping.__struct_fields__}
        topics.update({name: shared | own for name, own in topics.items() if isinstance(own, dict)})


def _explain(error: str) -> str:
    problem, _, place = error.partition(" - at `$.")
    place = place.rstrip("`")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        key = unknown[1]
        name = f"{place}.{key}" if place else key
        homes = [f"[{s}]" for s, struct in _SECTIONS.items() if key in struct.__struct_fields__]
        if homes:
            return f"unknown setting {name}; it belongs in {homes[0]}"
        keys = {key for struct in _TABLES for key in struct.__struct_encode_fields__}
        return f"unknown setting {name}{_suggest(key, keys - {key})}"
    return f"bad setting {place}: {problem}" if place else f"bad setting: {problem}"


def _suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    nearest = get_close_matches(word, list(known), n=1)
    return f"; did you mean {prefix}{nearest[0]}?" if nearest else ""
