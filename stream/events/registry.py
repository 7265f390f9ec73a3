"""Avro, Protobuf and JSON Schema, in Confluent's framing and through its deserializers."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from stream.errors import BetastreamError, RetryError, SetupError
from stream.events.decoder import Decode, Format
from stream.events.mapping import Mapping
from stream.extras import needs

_NO_SUCH_SCHEMA = 40403
_LAST_ID = 2**31 - 1
# A message is read by the schema that its own id names, so no subject is ever looked up.
_NO_SUBJECT = {"subject.name.strategy": lambda *_: None}


def registry_format(mapping: Mapping) -> Format:
    if "url" not in mapping.registry:
        raise SetupError(f"format {mapping.format} needs events.registry.url")
    with needs(mapping.format):
        registry = _registry(mapping)
        deserialize = {"avro": _avro, "protobuf": _protobuf}.get(mapping.format, _json)(registry)

    def decoder(shape: type) -> Decode:
        def decode(value: bytes) -> Any:
            try:
                # Decimals, times and UUIDs become the text that JSON would hold.
                return msgspec.convert(msgspec.to_builtins(deserialize(value)), shape)
            except BetastreamError:
                raise
            except Exception as error:  # the formats' libraries raise anything at all on bad bytes
                raise msgspec.DecodeError(f"{type(error).__name__}: {error}"[:200]) from None

        return decode

    return decoder


def _registry(mapping: Mapping) -> Any:
    """A client whose failures are the registry's, and so never make a message a dead letter."""
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    try:
        client = SchemaRegistryClient({"timeout": 5, "max.retries": 0, **mapping.registry})
    except (TypeError, ValueError) as error:
        raise SetupError(f"bad setting events.registry: {str(error).partition('://')[0]}") from None

    get_schema = client.get_schema

    def answers() -> bool:
        try:
            get_schema(_LAST_ID)
        except SchemaRegistryError as error:
            return bool(error.error_code == _NO_SUCH_SCHEMA)
        return True

    def guarded(request: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            try:
                try:
                    return request(*arguments, **options)
                except SchemaRegistryError as error:
                    # A 404 is the message's fault only if it is the registry's own, not a proxy's.
                    if error.http_status_code not in (400, 404) or not answers():
                        raise
            except SchemaRegistryError as error:
                refused = error.http_status_code in (401, 403)
                problem = f"the Schema Registry answered HTTP {error.http_status_code}"
                raise (SetupError if refused else RetryError)(problem) from None
            except Exception as error:
                raise RetryError(f"the Schema Registry is away: {type(error).__name__}") from None
            raise LookupError("the Schema Registry has no such schema")

        return call

    for name in "get_schema", "get_schema_by_guid", "get_version":
        setattr(client, name, guarded(getattr(client, name)))
    return client


def _avro(registry: Any) -> Any:
    from confluent_kafka.schema_registry.avro import AvroDeserializer

    return AvroDeserializer(registry, conf=_NO_SUBJECT)


def _json(registry: Any) -> Any:
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer

    # The fields that matter are checked afterwards, many times faster than a schema can be.
    return JSONDeserializer(
        None, schema_registry_client=registry, conf={**_NO_SUBJECT, "validate": False}
    )


def _protobuf(registry: Any) -> Decode:
    """Each message's class is built from its registered schema, so users compile nothing."""
    from base64 import b64decode

    from confluent_kafka.schema_registry.common.serde import SchemaId
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import descriptor_pool
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message_factory import GetMessageClass

    def add(pool: Any, name: str, schema: Any) -> Any:
        if schema is None:  # one of the well-known files, which the import above has loaded
            known = descriptor_pool.Default().FindFileByName(name).serialized_pb
        file = FileDescriptorProto.FromString(b64decode(schema.schema_str) if schema else known)
        file.name = name
        references = {ref.name: ref for ref in (schema and schema.references) or ()}
        for needed in file.dependency:
            ref = references.get(needed)
            found = ref and registry.get_version(ref.subject, ref.version, True, "serialized")
            add(pool, needed, found and found.schema)
        pool.Add(file)
        return file

    @lru_cache(1000)
    def deserializer(number: int | None, guid: Any, indexes: tuple[int, ...]) -> Any:
        if guid:
            schema = registry.get_schema_by_guid(str(guid), "serialized")
        else:
            schema = registry.get_schema(number, None, "serialized")
        pool = descriptor_pool.DescriptorPool()
        file = add(pool, "betastream-root.proto", schema)
        name, messages = file.package, file.message_type
        for index in indexes or (0,):
            name, messages = f"{name}.{messages[index].name}", messages[index].nested_type
        return ProtobufDeserializer(GetMessageClass(pool.FindMessageTypeByName(name.lstrip("."))))

    def deserialize(value: bytes) -> Any:
        framing = SchemaId("PROTOBUF")
        framing.from_bytes(io.BytesIO(value))
        parse = deserializer(framing.id, framing.guid, tuple(framing.message_indexes or ()))
        # Protobuf does not send a zero, and a reward of zero must not read as missing.
        return MessageToDict(
            parse(value),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
        )

    return deserialize
