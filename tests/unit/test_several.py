"""Messages that hold several events, and events that `exclude` leaves out."""

import random

import pytest

from stream import SetupError
from tests.support.reading import NOW_MS, observe, read, reader_for

A, B, BAD = {"item": "a", "reward": 1}, {"item": "b", "reward": 0}, {"item": "c", "reward": 7}
ROW_A, ROW_B = ("a", 1, 1, NOW_MS), ("b", 0, 1, NOW_MS)


def test_list_or_lines_of_events_need_no_setting():
    lines = b'{"item": "a", "reward": 1}\n{"item": "b", "reward": 0}\n'
    assert read([[A, B], A, lines]) == [[ROW_A, ROW_B], [ROW_A], [ROW_A, ROW_B]]


def test_message_counts_whole_or_not_at_all():
    rng, reader = random.Random(0), reader_for("events.filter.item = ['a', 'b', 'c']")
    rows = {"a": ROW_A, "b": ROW_B}
    for _ in range(50):
        pool = [A, B] * 3 + [BAD, A | {"item": "other"}]
        lists = [rng.choices(pool, k=rng.randrange(5)) for _ in range(8)]
        messages = [own[0] if len(own) == 1 else own for own in lists]
        for events, result in zip(lists, read(messages, reader=reader), strict=True):
            if BAD in events:
                assert result.startswith("reward must be from 0 to 1")
                assert (
                    len(events) == 1 or f"event {events.index(BAD) + 1} of {len(events)}" in result
                )
            else:
                assert result == (
                    [rows[e["item"]] for e in events if e["item"] in rows] or "ignored"
                )


def test_each_reads_the_list_and_the_message_around_it():
    settings = "[events]\neach = 'rows'\ncontext = '$message.page'\nfilter.'$message.type' = 'x'"
    whole = {"type": "x", "page": "p"}
    messages = [whole | {"rows": [A, B]}, whole | {"rows": A}, whole | {"rows": []}, whole]
    a, b = ((("p", row[0]), *row[1:]) for row in (ROW_A, ROW_B))
    *found, broken = read([*messages, {"type": "y"}, None, b"{"], settings)
    assert found == [
        [a, b], [a], "ignored", "each (rows) leads to no list of events", "ignored", "tombstone",
    ]  # fmt: skip
    assert "cannot be decoded" in broken


def test_elements_may_be_bare_ids():
    settings = "[events]\neach = 'ids'\nitem = '@'\nreward = '$header.r'"
    assert read([{"ids": ["a", "a"]}], settings, headers=[[("r", b"1")]]) == [[ROW_A, ROW_A]]


def test_id_of_the_whole_message_tells_its_events_apart_but_not_its_resend():
    message = {"id": "m", "rows": [A, A]}
    found, _ = observe([message, message], "[events]\neach = 'rows'\nevent_id = '$message.id'")
    ids = found.values.ids.tolist()
    assert ids[0] != ids[1]
    assert ids[:2] == ids[2:]


def test_notes_are_taken_only_of_messages_that_count():
    shown = {"kind": "impression", "item": "a", "user": "u"}
    bought = {"kind": "conversion", "user": "v"}
    messages = [[shown, bought, BAD], [bought, bought], [bought, shown]]
    found, verdicts = observe(messages, "attribution.by = 'user'")
    notes = sorted(
        zip(found.notes.messages.tolist(), found.notes.kinds + found.notes.keys, strict=True)
    )
    assert notes == [(1, "cv"), (1, "cv"), (2, "cv"), (2, "su")]
    assert (found.messages.tolist(), verdicts[1], 2 in verdicts) == ([2], "set_aside", False)


def test_small_message_cannot_make_a_multitude_of_rows():
    settings = (
        "[events]\neach = 'rows'\nitem = '$message.shown'\nkind = { constant = 'impression' }"
    )
    repeated = [{"shown": shown, "rows": [1] * 1000} for shown in (list(range(1000)), "x" * 5000)]
    assert all("that several events share" in result for result in read(repeated, settings))
    assert "the limit is 10,000" in read([[A] * 10_001])[0]
    cases = [[{"case": {"N": "y"}}] * 2]
    assert "a message of its own" in read(cases, "[network.N]\nstates = ['y', 'n']")[0]


def test_conversion_may_list_items_unless_it_has_an_amount_or_needs_attribution():
    order = {"kind": "conversion", "item": ["a", "b"]}
    assert read([order]) == [[("a", 1, 0, NOW_MS), ("b", 1, 0, NOW_MS)]]
    assert "set `each`" in read([order | {"reward": 0.5}])[0]
    assert "set `each`" in read([order], "attribution.by = 'user'")[0]


HOUR = "[[events.exclude]]\nsince = 2026-01-01T09:00:00Z\nuntil = 2026-01-01T10:00:00Z\n"
NINE_MS, TEN_MS = 1_767_258_000_000, 1_767_261_600_000


def left_out(messages, settings="", **options):
    return [result == "ignored" for result in read(messages, settings, **options)]


def test_span_includes_its_start_and_not_its_end():
    events = [A | {"ts": ms} for ms in (NINE_MS - 1, NINE_MS, TEN_MS - 1, TEN_MS)]
    assert left_out(events, HOUR) == [False, True, True, False]
    assert left_out([A, BAD, b"{", None], HOUR, record_ms=NINE_MS) == [True, True, True, False]
    assert read([events], HOUR) == [[("a", 1, 1, NINE_MS - 1), ("a", 1, 1, TEN_MS)]]


def test_span_by_the_records_clock_undoes_a_backfill():
    old, settings = A | {"ts": NINE_MS - 10**9}, HOUR + "clock = 'record'"
    assert left_out([old], settings, record_ms=NINE_MS) == [True]
    assert left_out([A | {"ts": NINE_MS}], settings) == [False]


def test_conversion_goes_with_its_impression_and_leaves_no_note():
    late = {"kind": "conversion", "item": "a", "ts": TEN_MS + 5, "shown_ts": NINE_MS}
    shown = {"kind": "impression", "item": "a", "user": "u", "ts": NINE_MS}
    found, verdicts = observe([late, shown], "attribution.by = 'user'\n" + HOUR)
    assert (verdicts, found.notes and found.notes.keys) == ({0: "ignored", 1: "ignored"}, None)


def test_producer_by_a_header_or_a_path_and_only_within_its_span():
    settings = HOUR + "where.'$header.app' = 'v2'\n[[events.exclude]]\nwhere.'by.bot' = [true, 'x']"
    v1, v2, inside = [("app", b"v1")], [("app", b"v2")], A | {"ts": NINE_MS}
    events = [inside, inside, A, A | {"by": {"bot": True}}, A | {"by": {"bot": False}}]
    found = left_out(events, settings, headers=[v2, v1, v2, v1, v1])
    assert found == [True, False, False, True, False]


def test_exclusion_reaches_native_events_and_the_items_of_a_list():
    reader = reader_for("[events]\nitem = 'sku'\nexclude = [{ where.sku = 'a' }]")
    shown = [{"kind": "impression", "item": items} for items in (["a", "b"], ["a"], ["b"])]
    assert read([A, *shown], reader=reader.native) == ["ignored", [ROW_B], "ignored", [ROW_B]]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [("", "needs where"), ("since = 2027-01-02T00:00:00\nuntil = 2027-01-01T00:00:00Z", "before")],
)
def test_exclusion_of_everything_or_nothing_is_refused(rule, cause):
    with pytest.raises(SetupError, match=cause):
        reader_for(f"[[events.exclude]]\n{rule}")
