"""What Avro and Protobuf producers put in a message, and how three registries serve its schema."""

import io
import json
import uuid
from base64 import b64encode

import fastavro
import pytest
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from stream import SetupError
from tests.support.formats import AVRO, ENCODERS
from tests.support.reading import NOW_MS, observe, read
from tests.support.registry import NO_SUBJECT, Registry

EVENT, ONE = {"item": "a", "reward": 1, "ts": NOW_MS}, [("a", 1, 1, NOW_MS)]
SKU = 'syntax = "proto3"; package shop; message Sku { string id = 1; }'
CLICK = """syntax = "proto3";
    package shop;
    import "sku.proto";
    import "confluent/type/decimal.proto";
    import "google/protobuf/any.proto";
    import "google/protobuf/timestamp.proto";
    import "google/type/decimal.proto";
    import "google/type/interval.proto";
    import "google/type/localized_text.proto";
    import "google/type/phone_number.proto";
    message Click {
      enum Status { UNKNOWN = 0; PAID = 1; }
      message Line { string item = 1; float reward = 2; double weight = 3; int64 event_id = 4; }
      Sku sku = 1;
      confluent.type.Decimal score = 2;
      google.protobuf.Any extra = 3;
      google.protobuf.Timestamp at = 4;
      google.protobuf.Timestamp never = 5;
      google.type.Decimal price = 6;
      google.type.PhoneNumber phone = 7;
      repeated Line lines = 8;
      map<string, string> labels = 9;
      Status status = 10;
    }
"""


@pytest.fixture
def registry(cleanup):
    return cleanup.enter_context(Registry())


def settings(name, registry, more=""):
    return f"[events]\nformat = '{name}'\nregistry.url = '{registry.url}'\n{more}"


def avro(registry, schema, record, subject="s", references=(), named=None):
    """The record as a message. Its values are written raw, whatever their logical types."""
    plain = json.loads(json.dumps(schema).replace("logicalType", "doc"))
    fastavro.schemaless_writer(body := io.BytesIO(), fastavro.parse_schema(plain, named), record)
    return registry.register("AVRO", json.dumps(schema), subject, references) + body.getvalue()


def record_of(name="R", **fields):
    members = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**63 - 1),
        ({"type": "long", "logicalType": "local-timestamp-micros"}, -(2**63)),
        ({"type": "int", "logicalType": "date"}, 2**31 - 1),
        ({"type": "int", "logicalType": "time-millis"}, 86_400_000),
        ({"type": "string", "logicalType": "uuid"}, ""),
        ({"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}, b"\xff" * 12),
        ("string", "??"),
    ],
)
def test_avro_value_that_is_not_read_may_be_anything(registry, kind, value):
    schema = AVRO | {"fields": [*AVRO["fields"], {"name": "other", "type": ["null", kind]}]}
    message = avro(registry, schema, EVENT | {"other": value}).replace(b"??", b"\xff\xfe")
    assert read([message], settings("avro", registry)) == [ONE]


def test_avro_decimal_and_date_are_still_read(registry):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2}
    schema = record_of(item="string", reward=decimal, ts={"type": "int", "logicalType": "date"})
    message = avro(registry, schema, {"item": "a", "reward": bytes([25]), "ts": 20_000})
    assert read([message], settings("avro", registry)) == [[("a", 0.25, 1, 20_000 * 86_400_000)]]


def test_avro_union_of_referenced_records_as_several_kinds_of_event_share_a_topic(registry):
    named, references = {}, []
    for name in "Click", "Order":
        schema = record_of(f"shop.{name}", item="string", reward="int", ts="long")
        avro(registry, schema, EVENT, name, named=named)
        references.append({"name": f"shop.{name}", "subject": name, "version": 1})
    framing = registry.register("AVRO", '["shop.Click", "shop.Order"]', "s", references)
    second_branch, body = b"\x02", avro(registry, schema, EVENT, "other")[5:]
    assert read([framing + second_branch + body], settings("avro", registry)) == [ONE]


def test_run_of_messages_with_an_unknown_schema_asks_the_registry_only_for_a_few(registry):
    asked, answer = [], registry.answer
    registry.answer = lambda *request: asked.append(request) or answer(*request)
    ENCODERS["avro"](registry)
    _, verdicts = observe([b"\0\0\0\0\x63"] * 300, settings("avro", registry))
    assert len(verdicts) == 300
    assert len(asked) < 100


def test_key_in_the_registrys_format(registry):
    bare, keyed = avro(registry, "string", "a"), avro(registry, record_of(id="string"), {"id": "a"})
    event, base = {"reward": 1}, settings("json", registry)
    assert "set `key_format`" in read([event], base + "item = '$key'", keys=[bare])[0]
    for key, path in (bare, "$key"), (keyed, "$key.id"):
        mapping = base + f"key_format = 'avro'\nitem = '{path}'"
        headers = [[], [("__key_schema_id", key[:5])], []]
        *good, bad = read([event] * 3, mapping, keys=[key, key[5:], b"a"], headers=headers)
        assert good == [ONE, ONE]
        assert bad.startswith("$key cannot be decoded")


@pytest.mark.parametrize(("name", "indexes"), [("avro", 0), ("protobuf", 2), ("json-schema", 0)])
def test_id_or_guid_in_a_header(registry, name, indexes):
    message, end = ENCODERS[name](registry)(EVENT), 5 + indexes
    guid = b"\1" + uuid.UUID(registry.schemas[-1]["guid"]).bytes + message[5:end]
    headers = [[("__value_schema_id", id_)] for id_ in (message[:end], guid, guid)]
    messages = [message[end:], message[end:], None, message]
    found = read(messages, settings(name, registry), headers=[*headers, []])
    assert found == [ONE, ONE, "tombstone", ONE]


@pytest.mark.parametrize(
    ("subject", "setting"), [("rewards-value", ""), ("Click", "subject = ':.staging:'")]
)
def test_schema_and_its_references_in_another_context(registry, subject, setting):
    for name in "sku", "other":  # the same ids, and one of the subjects, mean something else here
        registry.register("AVRO", '"long"', name)
    avro(registry, record_of("Sku", id="string"), {"id": ""}, ":.staging:sku", named=(named := {}))
    schema, needs = record_of(sku="Sku", reward="double"), {"name": "Sku", "subject": "sku"}
    click = {"sku": {"id": "a"}, "reward": 1}
    message = avro(registry, schema, click, f":.staging:{subject}", [needs | {"version": 1}], named)
    assert read([message], settings("avro", registry, f"item = 'sku.id'\n{setting}")) == [ONE]


@pytest.mark.parametrize("denial", [(403, {"message": "Forbidden"}), NO_SUBJECT])
def test_karapaces_hidden_denial_stops_the_consumer_and_makes_no_dead_letters(registry, denial):
    message = ENCODERS["avro"](registry)(EVENT)
    (unknown,) = read([b"\0\0\0\0\x63" + message[5:]], settings("avro", registry))
    assert "has no schema 99" in unknown
    registry.denial = denial
    with pytest.raises(SetupError, match="neither schema 1 nor subject 'rewards-value'"):
        read([message], settings("avro", registry))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The files as a producer's build would compile them, by name."""
    import confluent_kafka.schema_registry.protobuf  # noqa: F401
    import google.type.decimal_pb2 as googles

    folder = tmp_path_factory.mktemp("proto")
    (folder / "sku.proto").write_text(SKU)
    (folder / "click.proto").write_text(CLICK)
    (folder / "confluent" / "type").mkdir(parents=True)
    (folder / "confluent" / "type" / "decimal.proto").write_text(
        'syntax = "proto3"; package confluent.type;'
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"
    )
    site = googles.__file__.rpartition("google")[0]
    includes = [f"-I{path}" for path in (folder, f"{site}grpc_tools/_proto", site)]
    output = f"--descriptor_set_out={folder / 'out'}"
    assert protoc.main(["protoc", *includes, output, "--include_imports", "click.proto"]) == 0
    return {f.name: f for f in FileDescriptorSet.FromString((folder / "out").read_bytes()).file}


def clicks(registry, compiled):
    """An encoder of clicks, whose schema the registry now has."""
    pool, references = descriptor_pool.DescriptorPool(), []
    for file in compiled.values():
        pool.Add(file)
    for name, text in ("sku.proto", SKU), ("click.proto", CLICK):
        serialized = b64encode(compiled[name].SerializeToString()).decode()
        framing = registry.register("PROTOBUF", text, name, references, serialized)
        references.append({"name": name, "subject": name, "version": 1})
    click = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Click"))
    return lambda **fields: framing + b"\0" + click(**fields).SerializeToString()


@pytest.mark.parametrize("server", ["confluent", "karapace", "apicurio"])
def test_protobuf_with_references_built_in_files_and_parts_that_json_cannot_hold(compiled, server):
    with Registry(server) as registry:
        message = clicks(registry, compiled)(
            sku={"id": "a"},
            score={"value": bytes([5]), "scale": 1},
            at={"seconds": NOW_MS // 1000 - 1},
            extra={"type_url": "type.googleapis.com/shop.Unknown", "value": b"\x08\x01"},
            never={"seconds": 2**62},
        )
        mapping = settings("protobuf", registry, "item = 'sku.id'\nreward = 'score'\nts = 'at'")
        assert read([message], mapping) == [[("a", 0.5, 1, NOW_MS - 1000)]]


def test_protobufs_any_enum_map_and_googles_decimal(registry, compiled):
    encode = clicks(registry, compiled)
    mapping = "item = 'extra.id'\nreward = 'price.value'\ncontext = ['labels.page', 'status']"
    usual = {"price": {"value": "1.0"}, "labels": {"page": "home"}, "status": "PAID"}
    messages = [
        encode(extra={"type_url": f"x/shop.{name}", "value": b"\n\x01a"}, **usual)
        for name in ("Sku", "Unknown")
    ]
    known, unknown = read(messages, settings("protobuf", registry, mapping))
    assert known == [(("home/PAID", "a"), 1, 1, NOW_MS)]
    assert "an Any of type 'shop.Unknown'" in unknown


def test_protobuf_zeros_in_each_of_several_events(registry, compiled):
    lines = [{"item": "a", "reward": 0.1}, {"item": "a"}]
    message = clicks(registry, compiled)(lines=lines)
    found, _ = observe([message], settings("protobuf", registry, "each = 'lines'"))
    assert (found.values.successes.tolist(), found.values.trials.tolist()) == ([0.1, 0], [1, 1])
    assert not found.values.ids.any()
