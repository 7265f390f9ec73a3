"""Building well-formed native events from an application's calls. Nothing here sends them."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import SupportsFloat

import msgspec
import numpy as np

from stream.errors import InputError
from stream.events.amounts import MAX_WEIGHT
from stream.events.fields import identifier
from stream.events.times import to_ms
from stream.serving.choice import Choice
from stream.serving.decisions import Decisions
from stream.serving.origins import chosen_ms, optional_id, origin_of, place_of, places_of
from stream.serving.query import Features, Id


class Reports:
    """The calls that every reporter has. Each gives its events to `put`, as JSON."""

    def __init__(self, put: Callable[[bytes], None]) -> None:
        self._put = put
        self._decisions = Decisions()

    def reward(
        self,
        item: Id,
        reward: float,
        *,
        context: Id | None = None,
        cluster: Id | None = None,
        features: Features = None,
        position: int | None = None,
        weight: float | None = None,
        event_id: Id | None = None,
        at: datetime | None = None,
    ) -> None:
        """Report one trial together with its result.

        Args:
            item: What was tried.
            reward: A number in the reward range, or a boolean for one of its ends.
            context: Where it was tried, if you use contexts.
            cluster: The cluster that the item belongs to.
            features: What is known of the visit, as names with strings, integers or booleans.
            position: Where in a list the item stood, from 1.
            weight: How many such trials this stands for. The default is 1.
            event_id: Makes the event count once, however often it is reported.
            at: When it happened. The default is now, and a time without a zone is UTC.

        Example:
            >>> reporter.reward("north", True, context="payments", event_id="payment-81")
        """
        place = place_of(identifier(item, "item"), None, cluster, position)
        event = place._asdict() | origin_of(None, context, None, None, features)._asdict()
        self._send(event | {"reward": _number(reward, "reward")} | _shared(weight, event_id, at))

    def impression(
        self,
        shown: Choice | Id | Iterable[Id],
        *,
        context: Id | None = None,
        cluster: Id | None = None,
        decision_id: Id | None = None,
        user: Id | None = None,
        features: Features = None,
        position: int | None = None,
        weight: float | None = None,
        event_id: Id | None = None,
        at: datetime | None = None,
    ) -> None:
        """Report that items were shown. Each counts as a failure until it converts.

        Args:
            shown: A Choice, one item, or up to 1,000 items. A Choice brings its context, clusters,
                decision id, user, features and probabilities. An argument that differs is refused.
            decision_id: Makes the impression count once, and ties conversions to it.
            user: Who saw it, so that attribution can find it for that user's conversions.
            position: That of the first item. For a Choice of several, the default is 1.
            at: When it happened. The default is the Choice's time, or else now.
            context, cluster, features, weight, event_id: As for `reward`.

        Example:
            >>> reporter.impression(client.choose(["red", "green"], context="button"))
            >>> reporter.impression(["sku-42", "sku-43"], context="home", decision_id="page-17")
        """
        places = places_of(shown, cluster, position)
        origin = origin_of(shown, context, decision_id, user, features)
        # A Choice's time is where its conversions will be dated.
        event = _shared(weight, event_id, at, chosen_ms(shown))
        event.update(zip(origin._fields, origin, strict=True), kind="impression")
        self._decisions.note(origin.decision_id, origin.context or "")
        chances, start = shown.probabilities if isinstance(shown, Choice) else None, 0
        # An event has one cluster and numbers its items in a row, so each run is one event.
        for _, run in groupby(places, attrgetter("cluster")):
            items = [place.item for place in run]
            _, event["cluster"], event["position"] = places[start]
            event["item"] = items if items[1:] else items[0]
            event["probabilities"] = chances and chances[start : start + len(items)]
            self._send(event)
            start += len(items)

    def conversion(
        self,
        shown: Choice | Id | None = None,
        /,
        reward: float | None = None,
        *,
        item: Choice | Id | None = None,
        context: Id | None = None,
        cluster: Id | None = None,
        decision_id: Id | None = None,
        user: Id | None = None,
        features: Features = None,
        position: int | None = None,
        weight: float | None = None,
        event_id: Id | None = None,
        at: datetime | None = None,
        shown_at: datetime | None = None,
    ) -> None:
        """Report that a shown item paid off.

        Args:
            shown: The Choice, or the item. Under attribution, `user` or `decision_id` is enough.
            reward: The amount. Leave it out for a full reward, if the reward range is 0 to 1.
            item: Which of the Choice's items converted. It is needed if there are several.
            context: The impression's context. For a named item, the default is that of the
                impression that this reporter sent with this `decision_id`.
            event_id: Conversions of one decision add up if their event ids differ.
            at: When it happened. The default is now, and a time without a zone is UTC.
            shown_at: When the item was shown, if not at the Choice's time.
            cluster, decision_id, user, features, position, weight: As for `impression`.

        Example:
            >>> choice = client.choose(["red", "green", "blue"], context="button", k=2)
            >>> reporter.impression(choice)
            >>> reporter.conversion(choice, item=choice.items[1])
        """
        shown, item = (item, None) if shown is None else (shown, item)
        event = place_of(shown, item, cluster, position)._asdict()
        event |= origin_of(shown, context, decision_id, user, features)._asdict()
        if not (event["item"] or event["user"] or event["decision_id"]):
            raise InputError("item is needed, or else a user or a decision_id for attribution")
        event |= _shared(weight, event_id, at)
        self._follow(event | {"kind": "conversion"}, shown, reward, context, shown_at)

    def reversal(
        self,
        shown: Choice | Id,
        /,
        reward: float | None = None,
        *,
        item: Id | None = None,
        context: Id | None = None,
        cluster: Id | None = None,
        decision_id: Id | None = None,
        features: Features = None,
        position: int | None = None,
        weight: float | None = None,
        event_id: Id | None = None,
        at: datetime | None = None,
        shown_at: datetime | None = None,
    ) -> None:
        """Take back a success or an amount, as for a refund. The trial still counts.

        Args:
            shown: The Choice, or the item. Attribution does not find a reversal's item.
            reward: The amount. Leave it out for a full reward, if the reward range is 0 to 1.
            event_id: The refund's own id. Without one, a decision is reversed only once.
            item, context, cluster, decision_id, features, position, weight, at, shown_at: As for
                `conversion`.

        Example:
            >>> reporter.reversal("north", context="payments", event_id="chargeback-81")
        """
        if shown is None:
            raise InputError("item is needed: attribution does not find that of a reversal")
        event = place_of(shown, item, cluster, position)._asdict()
        event |= origin_of(shown, context, decision_id, None, features)._asdict()
        event |= _shared(weight, event_id, at)
        self._follow(event | {"kind": "reversal"}, shown, reward, context, shown_at)

    def _follow(
        self,
        event: dict[str, object],
        shown: Choice | Id | None,
        reward: float | None,
        context: Id | None,
        shown_at: datetime | None,
    ) -> None:
        """Send an event that follows a trial, with that trial's context and time."""
        is_named = shown is not None and not isinstance(shown, Choice)
        if is_named and context is None and isinstance(decision_id := event["decision_id"], str):
            event["context"] = self._decisions.context_of(decision_id) or None
        shown_ms = chosen_ms(shown) if shown_at is None else _epoch_ms(shown_at, "shown_at")
        amount = None if reward is None else _number(reward, "reward")
        self._send(event | {"reward": amount, "shown_ts": shown_ms})

    def _send(self, event: Mapping[str, object]) -> None:
        self._put(msgspec.json.encode({k: v for k, v in event.items() if v is not None}))


def _shared(
    weight: float | None, event_id: Id | None, at: datetime | None, usual_ms: int | None = None
) -> dict[str, object]:
    if weight is not None and not 0 <= (weight := float(_number(weight, "weight"))) <= MAX_WEIGHT:
        raise InputError(f"weight must be from 0 to {MAX_WEIGHT:,.0f}, not {weight!r}")
    ts_ms = usual_ms if at is None and usual_ms else _epoch_ms(at)
    return {"weight": weight, "event_id": optional_id(event_id, "event_id"), "ts": ts_ms}


def _epoch_ms(moment: datetime | None, field: str = "at") -> int:
    if moment is not None and not isinstance(moment, datetime):
        raise InputError(f"{field} must be a datetime, not {moment!r}")
    return round(to_ms(moment))


def _number(value: float, field: str) -> float:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    with suppress(TypeError, ValueError, OverflowError):  # an array, or too large for a float
        if isinstance(value, SupportsFloat) and math.isfinite(value):
            return float(value)
    raise InputError(f"{field} must be a finite number or a boolean, not {value!r}")
