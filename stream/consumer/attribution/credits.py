"""The topic of attributed conversions. It alone says which conversions have been given credit."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import DecodeError, json

from stream.consumer.attribution.crediting import Credit
from stream.errors import SetupError
from stream.events.notes import CREDITED, Credited, Notes, encode, lines
from stream.events.observations import Observations
from stream.events.reader import Reader
from stream.events.verdicts import Verdicts
from stream.kafka.records import Contents, Records

_HEADER = "betastream-credit"

_decode = json.Decoder(Credited).decode


def messages_of(credits: Sequence[Credit], now_ms: float) -> Iterator[Contents]:
    for key, note, event, at_ms in credits:
        # Never older than its conversion, so that its note is the last to expire.
        yield Contents(event, key.encode(), [(_HEADER, encode(note))], max(at_ms, round(now_ms)))


def read_credits(reader: Reader, records: Records, now_ms: float) -> tuple[Observations, Verdicts]:
    """Each message is a conversion, and a note that it has been given."""
    found, verdicts = reader.read(batch := records.batch(), now_ms)
    keys, credited = [], []
    for index, (key, headers) in enumerate(zip(batch.keys(), batch.headers(), strict=True)):
        try:
            credited.append(_decode(dict(headers).get(_HEADER) or b""))
            if credited[-1].context is None:
                verdicts[index] = "unattributed"
            keys.append((key or b"").decode())
        except (DecodeError, UnicodeDecodeError):
            where = f"offset {records.offsets[index]} of topic {records.topic}"
            raise SetupError(f"{where} was not written by a betastream consumer") from None
    messages, kinds = np.arange(len(records)), np.full(len(records), CREDITED)
    notes = Notes(messages, batch.record_ms, batch.record_ms, kinds, keys, lines(credited))
    return found._replace(notes=notes), verdicts


def unattributed(records: Records) -> Iterator[bytes]:
    """The conversions among these that found no impression."""
    for index in range(len(records)):
        value, _, headers, _ = records.contents(index)
        if value and _decode(dict(headers).get(_HEADER) or b"").context is None:
            yield value
