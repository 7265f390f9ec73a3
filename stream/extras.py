"""Libraries that only some users need."""

from collections.abc import Iterator
from contextlib import contextmanager

from stream.errors import SetupError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around the imports of an extra's libraries."""
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"this needs the extra {extra!r}: pip install '.[{extra}]' ({error})"
        ) from None
