"""The rule of attribution, on the notes of one key."""

import json

import pytest

from stream.consumer.attribution.crediting import settle
from stream.events.notes import Converted, Shown, encode
from stream.model.parameters import Attribution, Model
from stream.model.segments import Segment
from stream.store.notes import WAIT_MS, KeyNotes

HOUR_MS = 3_600_000
NOW_MS = 100 * HOUR_MS
BOUGHT = Converted(NOW_MS, NOW_MS, 1)


def shown(hours_before, *items, **fields):
    return Shown(NOW_MS, NOW_MS - int(hours_before * HOUR_MS), list(items), **fields)


def settled(
    impressions, conversions=(BOUGHT,), given=(), at_ms=NOW_MS + WAIT_MS, by="user", due_ms=NOW_MS
):
    groups = impressions, conversions, [credit.note for credit in given]
    texts = ("".join(encode(note).decode() + "\n" for note in notes) for notes in groups)
    return settle(Model(attribution=Attribution(by, 86_400)), KeyNotes("u", due_ms, *texts), at_ms)


def credited(*arguments, **options):
    events = (json.loads(credit.event) for credit in settled(*arguments, **options).credits)
    return sorted((e.get("context", ""), e.get("item"), e["reward"]) for e in events)


def test_conversion_goes_to_the_last_impression_before_it_in_each_context():
    impressions = [
        shown(2, "old"), shown(1, "last"), shown(-1, "after"),
        shown(23, "mail", context="m"), shown(25, "expired", context="x"),
    ]  # fmt: skip
    for order in impressions, impressions[::-1]:
        assert credited(order) == [("", "last", 1), ("m", "mail", 1)]


def test_decisions_impression_is_found_even_if_its_clock_was_ahead():
    assert credited([shown(-0.01, "a")], by="decision_id") == [("", "a", 1)]


def test_listed_items_share_a_conversion_unless_it_names_one():
    listing = [shown(2, "a", "b", segment=Segment((("c", "DE"),), 1)), shown(1, "c", "d")]
    assert credited(listing) == [("", "c", 0.5), ("", "d", 0.5)]
    (credit,) = settled(listing, [Converted(NOW_MS, NOW_MS, 1, item="b")]).credits
    wanted = {"item": "b", "position": 2, "features": {"c": "DE"}, "shown_ts": listing[0].ts_ms}
    assert json.loads(credit.event).items() >= wanted.items()


def test_impression_that_was_sent_in_parts_or_twice_is_one():
    parts = [shown(1, item, decision_id="d") for item in "aab"]
    assert credited(parts) == [("", "a", 0.5), ("", "b", 0.5)]


def test_credit_waits_for_the_watermark_and_is_given_once_whatever_comes_later():
    assert settled([shown(2, "a")], at_ms=NOW_MS) == ([], NOW_MS + WAIT_MS)
    given = settled([shown(2, "a")], [BOUGHT, BOUGHT]).credits
    assert len(given) == 1
    later = [shown(2, "a"), shown(1, "better"), shown(3, "b", context="other")]
    assert credited(later, given=given) == [("other", "b", 1)]


@pytest.mark.parametrize("impressions", [[], [shown(-1, "after")]])
def test_conversion_with_no_impression_is_reported_once_when_its_window_ends(impressions):
    end_ms = NOW_MS + 24 * HOUR_MS + WAIT_MS
    assert settled(impressions) == ([], end_ms)
    (credit,), due_ms = settled(impressions, at_ms=end_ms)
    assert (credit.note.context, json.loads(credit.event)["user"], due_ms) == (None, "u", None)
    assert settled(impressions, given=[credit], at_ms=end_ms) == ([], None)


def test_resend_that_has_outlived_its_credit_is_not_settled_again():
    later_ms = NOW_MS + 30 * HOUR_MS
    assert settled([shown(1, "a")], at_ms=later_ms, due_ms=later_ms) == ([], None)
