"""For each wire format, a function from an event (item, reward, ts) to a message's value."""

import base64
import io
import json

import fastavro
import msgspec
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

AVRO = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "item", "type": "string"},
        {"name": "reward", "type": ["null", "double"]},
        {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
SHOP_AVRO = {
    "type": "record",
    "name": "Event",
    "fields": [
        *({"name": name, "type": "string"} for name in ("kind", "item", "context", "decision_id")),
        {"name": "ts", "type": (_TIME := {"type": "long", "logicalType": "timestamp-millis"})},
        {"name": "shown_ts", "type": ["null", _TIME], "default": None},
    ],
}
COMMON_PROTO = (
    'name: "common.proto" package: "shop" syntax: "proto3" message_type { name: "Extra" }'
)
CLICK_PROTO = """
    name: "click.proto" package: "shop" syntax: "proto3" dependency: "common.proto"
    message_type { name: "Unrelated" }
    message_type {
      name: "Click"
      field { name: "item" number: 1 type: TYPE_STRING }
      field { name: "reward" number: 2 type: TYPE_DOUBLE }
      field { name: "ts" number: 3 type: TYPE_INT64 }
      field { name: "extra" number: 4 type: TYPE_MESSAGE type_name: ".shop.Extra" }
    }
"""


def avro(registry, schema=AVRO):
    framing, schema = registry.register("AVRO", json.dumps(schema)), fastavro.parse_schema(schema)

    def encode(event):
        fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
        return framing + body.getvalue()

    return encode


def protobuf(registry):
    pool, references = descriptor_pool.DescriptorPool(), []
    for text in COMMON_PROTO, CLICK_PROTO:
        pool.Add(file := text_format.Parse(text, FileDescriptorProto()))
        schema = base64.b64encode(file.SerializeToString()).decode()
        framing = registry.register("PROTOBUF", schema, file.name, references)
        references.append({"name": file.name, "subject": file.name, "version": 1})
    click = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Click"))
    second_message = b"\x02\x02"  # zigzag varints: one index, which is 1
    return lambda event: framing + second_message + click(**event).SerializeToString()


def json_schema(registry):
    framing = registry.register("JSON", '{"type": "object"}')
    return lambda event: framing + msgspec.json.encode(event)


ENCODERS = {"avro": avro, "protobuf": protobuf, "json-schema": json_schema}
