"""The Lua scripts in lua/. Each works on one shard, and starts with the functions of shard.lua."""

from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any, NamedTuple

from msgspec import Struct, msgpack
from redis.exceptions import NoScriptError

from stream.model.parameters import Model
from stream.store.connection import Command, Connection
from stream.store.namespace import fingerprint


class ScriptModel(Struct, frozen=True):
    """The model, as far as the scripts need it."""

    fingerprint: str
    rate: float
    prior_fades: bool
    prior_alpha: float
    prior_beta: float
    min_trials: float

    @classmethod
    def of(cls, model: Model) -> "ScriptModel":
        fades, min_trials = model.decay_toward == "floor", model.pooling.min_trials
        return cls(fingerprint(model), model.rate_per_ms, fades, *model.prior, min_trials)

    def packed(self) -> bytes:
        return msgpack.encode(self)


class Call(NamedTuple):
    keys: Sequence[bytes]
    arguments: Command = ()


class Script:
    def __init__(self, name: str, flags: str = "") -> None:
        # With a shebang, a full or read-only server refuses the script before it starts.
        shebang = f"#!lua flags={flags}" if flags else "#!lua"
        parts = [
            (files(__package__) / "lua" / f"{part}.lua").read_text() for part in ("shard", name)
        ]
        self._source = "\n".join([shebang, *parts])
        self._digest = sha1(self._source.encode(), usedforsecurity=False).hexdigest()

    def send(self, connection: Connection, calls: Sequence[Call]) -> list[Any]:
        """One reply or error for each call. A server that lacks the script is sent its source."""
        replies = connection.send([_command("EVALSHA", self._digest, call) for call in calls])
        missed = [place for place, reply in enumerate(replies) if isinstance(reply, NoScriptError)]
        if not missed:
            return replies
        again = connection.send([_command("EVAL", self._source, calls[place]) for place in missed])
        for place, reply in zip(missed, again, strict=True):
            replies[place] = reply
        return replies

    def run(self, connection: Connection, calls: Sequence[Call]) -> list[Any]:
        return [connection.checked(reply) for reply in self.send(connection, calls)]


def _command(verb: str, script: str, call: Call) -> Command:
    return verb, script, len(call.keys), *call.keys, *call.arguments


UPDATE_SHARD = Script("update_shard")
EDIT_ITEMS = Script("edit_items", "allow-oom")  # deleting is how a full server gets room
OPEN_SHARD = Script("open_shard")
READ_ITEMS = Script("read_items", "no-writes")
READ_SHARD = Script("read_shard", "no-writes")
