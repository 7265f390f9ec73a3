"""The two peers that need no framework: a bare consume() loop, and one Lua call for each event.

Like every peer it takes HOSTS TOPIC EVENTS REDIS_PORT SHAPE AVRO_SCHEMA, and says when it is
reading and caught up.
"""

import sys
import uuid

import msgspec
import redis
from confluent_kafka import Consumer

from stream.consumer.tuning import tune_for_throughput

UPDATE = """
local reward, ts, rate = tonumber(ARGV[1]), tonumber(ARGV[2]), math.log(0.99) / 86400000
local trials = tonumber(ARGV[3]) or 1
if KEYS[2] and redis.call('SADD', KEYS[2], ARGV[4]) == 0 then return end
local state = redis.call('HMGET', KEYS[1], 'alpha', 'beta', 'ts', 'trials')
local last = tonumber(state[3]) or ts
local now = math.max(ts, last)
local old, new = math.exp(rate * (now - last)), math.exp(rate * (now - ts))
redis.call('HSET', KEYS[1], 'alpha', (tonumber(state[1]) or 1) * old + reward * new,
  'beta', (tonumber(state[2]) or 1) * old + (trials - reward) * new,
  'ts', now, 'trials', (tonumber(state[4]) or 0) + trials)
"""


class Event(msgspec.Struct, gc=False):
    item: str
    reward: float
    ts: int


class Reported(msgspec.Struct, gc=False):
    kind: str
    item: str
    context: str
    decision_id: str
    ts: int
    shown_ts: int = 0


def reward_call(event):
    return 1, "peer:item:" + event.item, event.reward, event.ts


def reported_call(event):
    keys, shown = (
        (f"peer:context:{event.context}:item:{event.item}", "peer:ids"),
        not event.shown_ts,
    )
    amounts = int(not shown), event.shown_ts or event.ts, int(shown)
    return 2, *keys, *amounts, event.kind[0] + event.decision_id


def main(mode, hosts, topic, events, redis_port, shape, _):
    tune_for_throughput()  # and the same fetch settings, so that this is a true ceiling
    kind, call_of = (Event, reward_call) if shape == "rewards" else (Reported, reported_call)
    client, decode = (
        redis.Redis(port=int(redis_port), protocol=2),
        msgspec.json.Decoder(kind).decode,
    )
    digest, left = client.script_load(UPDATE), int(events)
    consumer = Consumer({
        "bootstrap.servers": hosts, "group.id": uuid.uuid4().hex,
        "auto.offset.reset": "earliest", "enable.auto.commit": False,
        "enable.auto.offset.store": False, "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": 32 * 1024, "fetch.max.bytes": 8 * 1024 * 1024,
    })  # fmt: skip
    consumer.subscribe([topic], on_assign=lambda *_: print("reading", flush=True))

    while left > 0:
        if mode == "probe":  # as prompt as a consumer can be, for the latency benchmark
            message = consumer.poll(0.1)
            left -= message is not None
            if message is not None and b"probe" in message.value():
                client.hincrby("peer:item:probe", "trials")
            continue
        messages = consumer.consume(5000, 0.005)
        left -= len(messages)
        if mode == "lua":
            pipeline = client.pipeline(transaction=False)
            for message in messages:
                pipeline.evalsha(digest, *call_of(decode(message.value())))
            pipeline.execute()
    print("caught up", flush=True)


main(*sys.argv[1:])
