"""Fetching schemas from a Schema Registry.

RetryError means that it is away, SetupError that it refuses us, and LookupError that it says
itself that it has no such schema.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from stream.errors import RetryError, SetupError
from stream.events.filters import Scalar

_NO_SUCH_SCHEMA = 40403
_LAST_ID = 2**31 - 1
_CONTEXT = re.compile(r":\.[^:]*:")  # how a subject starts, if it is not in the default context

T = TypeVar("T")
Request = Callable[..., Any]  # given a client, and perhaps a `fmt`, it gives the client's Schema


class Schema(NamedTuple):
    details: Any  # as the client gives them
    request: Request
    context: str  # of its subject, where its references are found too

    @property
    def text(self) -> str:
        return str(self.details.schema_str)


class Registry:
    """`subject` is the one under which the messages' schemas are expected."""

    def __init__(self, options: dict[str, Scalar], subject: str | None) -> None:
        self._subject = subject
        try:
            # A client's cache does not tell a schema's formats apart, so each has its own.
            self._client, self._client_of_serialized = (
                SchemaRegistryClient({"timeout": 5, "max.retries": 0, **options}) for _ in range(2)
            )
        except (TypeError, ValueError) as error:
            problem = str(error).partition("://")[0]  # a URL may hold a password
            raise SetupError(f"bad setting events.registry: {problem}") from None

    def schema(self, name: int | str) -> Schema:
        """The schema with this id or GUID."""
        for request in self._requests(name):
            with suppress(LookupError):
                details = self._fetch(f"schema {name}", partial(request, self._client))
                return Schema(details, request, self._context(name) if details.references else "")
        if self._is_hiding():
            raise SetupError(
                f"the Schema Registry shows this user neither schema {name} nor subject "
                f"{self._subject!r}; check its URL and the user's rights, or set events.subject"
            )
        raise LookupError(f"the Schema Registry has no schema {name} that this user may read")

    def references(self, schema: Schema) -> dict[str, Schema]:
        """By name, the schemas that this one refers to, even if they have since been deleted."""
        return {
            reference.name: self._version(reference.subject, reference.version, schema.context)
            for reference in schema.details.references or ()
        }

    def serialized(self, schema: Schema) -> str:
        """What the registry gives for `format=serialized`, or nothing if it refuses that."""
        try:
            return str(schema.request(self._client_of_serialized, fmt="serialized").schema_str)
        except SchemaRegistryError as error:
            if error.http_status_code in (400, 404, 422, 500):
                return ""
            raise _failure(error) from None
        except Exception as error:
            raise _failure(error) from None

    def _requests(self, name: int | str) -> list[Request]:
        """An id is unique only within a context, which Confluent finds from the subject."""
        if isinstance(name, str):
            return [lambda client, **form: client.get_schema_by_guid(name, **form)]
        subjects = [self._subject]
        if self._subject and not _context_of(self._subject):
            subjects.append(None)  # the producer may name its subjects in another way
        return [partial(_by_id, name, subject) for subject in subjects]

    def _context(self, name: int | str) -> str:
        if isinstance(name, int) and self._subject and not _context_of(self._subject):
            request = partial(self._client.get_subjects_by_schema_id, name, self._subject)
            with suppress(LookupError, SetupError):
                return _context_of(min(self._fetch("subjects", request), default=""))
        return _context_of(self._subject or "")

    def _version(self, subject: str, version: int, context: str) -> Schema:
        subject = subject if _context_of(subject) else context + subject
        request = partial(_by_version, subject, version)
        details = self._fetch(f"version {version} of {subject!r}", partial(request, self._client))
        return Schema(details, request, _context_of(subject))

    def _is_hiding(self) -> bool:
        """Karapace denies that a schema exists to a user who may not read it.

        Its older versions then refuse the subject, and all leave it out of the list of subjects.
        """
        if not self._subject:
            return False
        try:
            self._client.get_versions(self._subject)
        except SchemaRegistryError as error:
            if error.http_status_code in (400, 404):
                return not self._fetch("subjects", self._client.get_subjects)
            if error.http_status_code in (401, 403):
                return True
            raise _failure(error) from None
        except Exception as error:
            raise _failure(error) from None
        return False

    def _fetch(self, what: str, request: Callable[[], T]) -> T:
        try:
            try:
                return request()
            except SchemaRegistryError as error:
                if error.http_status_code not in (400, 404) or not self._is_there():
                    raise
        except Exception as error:
            raise _failure(error) from None
        raise LookupError(f"the Schema Registry has no {what}")

    def _is_there(self) -> bool:
        """Whether a 404 is the registry's own answer, and not that of a proxy which has lost it."""
        try:
            self._client.get_schema(_LAST_ID)
        except SchemaRegistryError as error:
            return bool(error.error_code == _NO_SUCH_SCHEMA)
        return True


def _by_id(id_: int, subject: str | None, client: Any, fmt: str | None = None) -> Any:
    return client.get_schema(id_, subject, fmt)


def _by_version(subject: str, version: int, client: Any, fmt: str | None = None) -> Any:
    return client.get_version(subject, version, True, fmt).schema


def _context_of(subject: str) -> str:
    context = _CONTEXT.match(subject)
    return context[0] if context else ""


def _failure(error: Exception) -> Exception:
    if not isinstance(error, SchemaRegistryError):
        return RetryError(f"the Schema Registry is away: {type(error).__name__}")
    refused = error.http_status_code in (401, 403)
    problem = f"the Schema Registry answered HTTP {error.http_status_code}"
    return SetupError(problem) if refused else RetryError(problem)
