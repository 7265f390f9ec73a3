"""The two peers that need no framework: a bare consume() loop, and one Lua call for each event.

Like every peer it takes HOSTS TOPIC EVENTS REDIS_PORT, and says when it is reading and caught up.
"""

import sys
import uuid

import msgspec
import redis
from confluent_kafka import Consumer

from stream.consumer.tuning import tune_for_throughput

UPDATE = """
local reward, ts, rate = tonumber(ARGV[1]), tonumber(ARGV[2]), math.log(0.99) / 86400000
local state = redis.call('HMGET', KEYS[1], 'alpha', 'beta', 'ts', 'trials')
local last = tonumber(state[3]) or ts
local now = math.max(ts, last)
local old, new = math.exp(rate * (now - last)), math.exp(rate * (now - ts))
redis.call('HSET', KEYS[1], 'alpha', (tonumber(state[1]) or 1) * old + reward * new,
  'beta', (tonumber(state[2]) or 1) * old + (1 - reward) * new,
  'ts', now, 'trials', (tonumber(state[4]) or 0) + 1)
"""


class Event(msgspec.Struct, gc=False):
    item: str
    reward: float
    ts: int


def main(mode, hosts, topic, events, redis_port):
    tune_for_throughput()  # and the same fetch settings, so that this is a true ceiling
    client, decode = (
        redis.Redis(port=int(redis_port), protocol=2),
        msgspec.json.Decoder(Event).decode,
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
                event = decode(message.value())
                pipeline.evalsha(digest, 1, "peer:item:" + event.item, event.reward, event.ts)
            pipeline.execute()
    print("caught up", flush=True)


main(*sys.argv[1:])
