"""Where an event comes from: the caller's arguments, checked, and what its Choice adds to them."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from stream.errors import InputError
from stream.events.features import features_of, position_of
from stream.events.fields import MAX_LISTED_ITEMS, identifier
from stream.events.ids import decision_time_ms
from stream.model.segments import GROUP
from stream.serving.choice import Choice
from stream.serving.query import Features, Id

T = TypeVar("T")


class Place(NamedTuple):
    """An item, as it was shown."""

    item: str | None  # None if attribution is to find it
    cluster: str | None
    position: int | None


class Origin(NamedTuple):
    """What the items of one trial or one impression have in common."""

    context: str | None
    decision_id: str | None
    user: str | None
    features: dict[str, str] | None


def origin_of(
    shown: object, context: Id | None, decision_id: Id | None, user: Id | None, features: Features
) -> Origin:
    if isinstance(shown, Choice) and context is decision_id is user is None and features is None:
        return Origin(shown.context or None, shown.decision_id, shown.user, shown.features)
    given = Origin(
        optional_id(context, "context"),
        optional_id(decision_id, "decision_id"),
        optional_id(user, "user"),
        None if features is None else dict(features_of(features)) or None,
    )
    if not isinstance(shown, Choice):
        return given
    # Even a choice with no context was made from that context's posteriors, and from no other's.
    if given.context and not shown.context:
        raise InputError(f"context is {given.context!r}, but the choice has None")
    return Origin(
        _agreed("context", given.context, shown.context or None),
        _agreed("decision_id", given.decision_id, shown.decision_id),
        _agreed("user", given.user, shown.user),
        _features(given.features or {}, shown.features or {}),
    )


def _features(given: dict[str, str], chosen: dict[str, str]) -> dict[str, str] | None:
    """The user's group is not the caller's to repeat."""
    _agreed("features", *({n: v for n, v in own.items() if n != GROUP} for own in (given, chosen)))
    return given | chosen or None


def places_of(
    shown: Choice | Id | Iterable[Id], cluster: Id | None, position: int | None
) -> list[Place]:
    """`position` is the first item's. A Choice of several starts at 1 unless told otherwise."""
    given, first = optional_id(cluster, "cluster"), position_of(position)
    if isinstance(shown, Choice):
        items = _item_names(shown.items)
        clusters = [_agreed("cluster", given, own) for own in shown.clusters or [None] * len(items)]
        first = first or (1 if items[1:] else None)
    else:
        items = _item_names(shown)
        clusters = [given] * len(items)
    if first:
        position_of(first + len(items) - 1)
    return [
        Place(item, clusters[index], first and first + index) for index, item in enumerate(items)
    ]


def place_of(
    shown: Choice | Id | None, item: Id | Choice | None, cluster: Id | None, position: int | None
) -> Place:
    """That of the one item that an event is about. `item` picks it from a Choice."""
    if not isinstance(shown, Choice):
        if item is not None:
            raise InputError("item is given twice; it can only pick one of a Choice's items")
        name = None if shown is None else identifier(shown, "item")
        return Place(name, optional_id(cluster, "cluster"), position_of(position))
    places = {place.item: place for place in places_of(shown, None, position)}
    if item is None and len(places) > 1:
        raise InputError("item is needed: the choice has several, so name the one that is meant")
    if (name := identifier(shown.item if item is None else item, "item")) not in places:
        raise InputError(f"item {name!r} is not one of the choice's items")
    place = places[name]
    return place._replace(
        cluster=_agreed("cluster", optional_id(cluster, "cluster"), place.cluster)
    )


def chosen_ms(shown: object) -> int | None:
    at_ms = decision_time_ms(shown.decision_id if isinstance(shown, Choice) else None)
    return None if math.isnan(at_ms) else int(at_ms)


def optional_id(value: Id | None, field: str) -> str | None:
    if value is None or (isinstance(value, str) and not value):
        return None
    return identifier(value, field)


def _item_names(shown: Id | Iterable[Id]) -> list[str]:
    if isinstance(shown, np.ndarray):
        shown = shown.tolist()  # which is a scalar for an array of no dimensions
    if isinstance(shown, (str, bytes)) or not isinstance(shown, (list, Iterable)):
        return [identifier(shown, "item")]
    names = [identifier(item, "item") for item in shown]
    if not 1 <= len(names) <= MAX_LISTED_ITEMS:
        raise InputError(f"an impression has 1 to {MAX_LISTED_ITEMS:,} items, not {len(names):,}")
    return names


def _agreed(field: str, given: T | None, chosen: T | None) -> T | None:
    if given and chosen and given != chosen:
        raise InputError(f"{field} is {given!r}, but the choice has {chosen!r}")
    return given or chosen
