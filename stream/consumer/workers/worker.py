"""One worker: a loop, with its own connections to Kafka and Redis."""

from collections.abc import Callable
from functools import partial

from stream.clock import Clock
from stream.config import Settings
from stream.consumer.commit.committer import Committer
from stream.consumer.dead_letters import DeadLetters
from stream.consumer.decoding import Decoding
from stream.consumer.edit_log import EditLog
from stream.consumer.loop import Loop
from stream.consumer.recovery import Recovery
from stream.consumer.starts import From, Starts
from stream.consumer.tally import Tally
from stream.kafka.brokers import Brokers
from stream.kafka.fetcher import Fetcher
from stream.store import notes
from stream.store.namespace import Namespace, Terms


class Worker:
    def __init__(
        self,
        settings: Settings,
        terms: Terms,
        record: Callable[[Tally], None],
        clock: Clock,
        *,
        start: From = None,
        whole: bool = False,
    ) -> None:
        """`start` and `whole` are for the first worker, which alone may meet a new namespace."""
        model, name = terms.model, settings.namespace
        decoding = Decoding(settings)
        self.settings, self.terms = settings, terms
        self.topics = [*settings.topics, *([notes.topic_of(name)] if model.attribution else [])]
        self.namespace = namespace = Namespace(settings.redis, name)
        self.brokers = brokers = Brokers(settings.kafka, settings.kafka_options)
        self.dead_letters = DeadLetters(brokers, settings)
        self.edit_log = edits = EditLog(namespace, brokers)

        starts = Starts(namespace, brokers, start, whole=whole)
        self.loop = Loop(
            partial(Fetcher, brokers, name, reset="error"),
            decoding,
            Recovery(namespace, self.terms, self.topics, brokers, starts, edits, record, clock),
            Committer(namespace, model, self.dead_letters, record, clock),
            record,
            clock,
        )
