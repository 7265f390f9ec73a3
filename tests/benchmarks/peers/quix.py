"""Quix Streams, with its state store, no changelog, and a sink that writes a key once a batch."""

import math
import sys
import tempfile
import uuid

import redis
from quixstreams import Application
from quixstreams.sinks import BatchingSink

RATE = math.log(0.99) / 86_400_000

hosts, topic, events, redis_port = sys.argv[1:5]


def update(event, state):
    ts, reward = event["ts"], event["reward"]
    alpha, beta, last, trials = state.get("posterior") or (1, 1, ts, 0)
    now = max(ts, last)
    old, new = math.exp(RATE * (now - last)), math.exp(RATE * (now - ts))
    posterior = alpha * old + reward * new, beta * old + (1 - reward) * new, now, trials + 1
    state.set("posterior", posterior)
    return posterior


class RedisSink(BatchingSink):
    client, left = redis.Redis(port=int(redis_port), protocol=2), int(events)

    def write(self, batch):
        pipeline = self.client.pipeline(transaction=False)
        for key, (alpha, beta, ts, trials) in {row.key: row.value for row in batch}.items():
            fields = "alpha", alpha, "beta", beta, "ts", ts, "trials", trials
            pipeline.execute_command("HSET", b"peer:item:" + key, *fields)
        pipeline.execute()
        self.left -= batch.size
        if not self.left:
            print("caught up", flush=True)


class Announcing(Application):
    def _on_assign(self, *arguments):
        super()._on_assign(*arguments)
        print("reading", flush=True)


with tempfile.TemporaryDirectory() as state_dir:
    app = Announcing(
        hosts,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        use_changelog_topics=False,
        state_dir=state_dir,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(topic)).apply(update, stateful=True).sink(RedisSink())
    app.run(count=int(events), collect=False)
