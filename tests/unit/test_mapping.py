from pathlib import Path

import pytest

from stream import SetupError
from tests.support.reading import NOW_MS, read

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
WHEN, WHEN_MS = "2023-11-14T22:13:20.123Z", 1_700_000_000_123


def example(name):
    return (EXAMPLES / f"{name}.toml").read_text()


def test_segment():
    track = {"type": "track", "messageId": "m", "timestamp": WHEN, "context": {"locale": "en-GB"}}
    track["properties"] = {"product_id": 7, "category": "shoes"}
    others = {"type": "identify", "traits": {}}, track | {"event": "Signed Up", "properties": None}
    events = [track | {"event": "Product Viewed"}, track | {"event": "Product Added"}, *others]
    name = "en-GB", "7"
    wanted = [[(name, 0, 1, WHEN_MS)], [(name, 1, 0, WHEN_MS)], "ignored", "ignored"]
    assert read(events, example("segment")) == wanted


def test_cloudevents_read_the_same_in_both_modes():
    data = {"processor": "north", "country": "DE", "method": "card/3ds", "approved": True}
    attributes = {"type": "com.example.payment.settled", "source": "/pay", "id": "1", "time": WHEN}
    headers = [(f"ce_{name}", text.encode()) for name, text in attributes.items()]
    wanted = [[(("DE/card%2F3ds", "north"), 1, 1, WHEN_MS)], "ignored"]
    structured = [attributes | {"data": data}, attributes | {"type": "other", "data": "text"}]
    assert read(structured, example("cloudevents-structured")) == wanted
    assert read([data, b"not json"], example("cloudevents-binary"), headers=[headers, []]) == wanted


def test_debezium():
    def change(op, status):
        after = status and {"id": 1, "gateway": "north", "status": status}
        return {"before": None, "after": after, "op": op, "source": {"ts_ms": WHEN_MS}, "ts_ms": 1}

    statuses = "charged", "wrong_cvv", "pending", "timeout", "mystery"
    changes = [*(change("u", status) for status in statuses), change("d", None), None]
    assert read(changes, example("debezium")) == [
        [("north", 1, 1, WHEN_MS)], "ignored", "ignored", [("north", 0, 1, WHEN_MS)],
        "after.status is 'mystery', which the outcome's values do not list", "ignored", "tombstone",
    ]  # fmt: skip


def test_kafka_connect_with_a_decimal_as_text():
    row = {
        "schema": {"type": "struct"},
        "payload": {"film_id": 3, "stars": "4.0", "rated_at": WHEN_MS},
    }
    assert read([row], example("kafka-connect")) == [[(("ratings", "3"), 0.75, 1, WHEN_MS)]]


def test_key_and_header_as_sources():
    settings = "[events]\nitem = '$key'\nreward = '$header.r'\nts = '$header.t'"
    headers = [("r", b"0.5"), ("t", str(WHEN_MS).encode())]
    found = read(
        [{}] * 4,
        settings,
        keys=[b"a", None, b"\xff", b"a"],
        headers=[headers] * 3 + [[("r", b"nan")]],
    )
    assert found[:3] == [
        [("a", 0.5, 1, WHEN_MS)],
        "item ($key) is missing",
        "$key is not UTF-8 text",
    ]
    assert found[3].startswith("reward ($header.r) must be a number")


def test_false_leaves_a_field_that_means_something_else_unread():
    parcel = {"item": "a", "reward": 1, "weight": 25}
    assert read([parcel], "[events]\nweight = false") == [[("a", 1, 1, NOW_MS)]]


def test_path_that_is_both_a_value_and_an_object_is_refused():
    with pytest.raises(SetupError, match="both as a value"):
        read([], "[events]\nitem = 'product'\ncluster = 'product.kind'")
