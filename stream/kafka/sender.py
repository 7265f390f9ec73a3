"""Producing, with a count of what the brokers have confirmed."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from stream.errors import BetastreamError
from stream.events.reader import Headers
from stream.kafka.brokers import Brokers
from stream.kafka.forks import keep_after_fork

DELIVERY_TIMEOUT_S = 30

OnFailure = Callable[[BetastreamError, bool], None]  # the error, and whether size was its cause


class Sender:
    """Thread-safe. An idempotent producer, so its own retries never make a duplicate."""

    def __init__(self, brokers: Brokers, timeout_s: float = DELIVERY_TIMEOUT_S) -> None:
        keep_after_fork(self)
        self._brokers = brokers
        defaults: dict[str, Any] = {
            "enable.idempotence": True,
            "message.timeout.ms": int(timeout_s * 1000),
        }
        self._producer = brokers.client(Producer, defaults)

    def send(
        self,
        topic: str,
        value: bytes | None,
        on_failure: OnFailure,
        *,
        key: bytes | None = None,
        headers: Headers = (),
        record_ms: int = 0,
    ) -> None:
        """Queue a message, waiting for room. A failure is reported by the next send or flush."""

        def report(error: KafkaError | None, _: Message | None = None) -> None:
            if error:
                too_large = error.code() == KafkaError.MSG_SIZE_TOO_LARGE
                on_failure(self._brokers.translate(error), too_large)

        while True:
            try:
                self._producer.produce(
                    topic,
                    value,
                    key,
                    on_delivery=report,
                    timestamp=record_ms,
                    headers=list(headers),
                )
            except BufferError:
                self._producer.poll(0.1)
                continue
            except KafkaException as error:
                report(error.args[0])
            self._producer.poll(0)
            return

    def flush(self) -> None:
        """Wait until every message is confirmed or has failed. Delivery has a time limit."""
        while self._producer.flush(0.1):
            pass
