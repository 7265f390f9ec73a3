"""Errors, named for what the caller does about them."""

from collections.abc import Sequence


class BetastreamError(Exception):
    """Base of every error raised on purpose. The message is one line that names the cause."""


class SetupError(BetastreamError):
    """A setting, credential or stored value is wrong. Stop: only a person can mend it."""


class InputError(BetastreamError, ValueError):
    """An argument or a file cannot be used. Refuse it."""


class RetryError(BetastreamError):
    """A server is away, or has moved on without us. Drop what is held and try again."""


def refuse_damage(keys: Sequence[str]) -> None:
    if keys:
        more = f" and {len(keys) - 10:,} more" if len(keys) > 10 else ""
        raise SetupError(f"damaged, and left out: {', '.join(keys[:10])}{more}")
