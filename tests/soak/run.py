"""One run, and its verdict."""

import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from stream.local.servers import KafkaServer, RedisServer
from stream.testing import reach
from tests.soak.bulk import Bulk
from tests.soak.edits import Edits
from tests.soak.faults import Faults
from tests.soak.shop import Shop
from tests.support.cluster import Cluster
from tests.support.rig import PROTOCOLS, Rig


def soak(events, faults, seed, clustered):
    rng, struck = random.Random(seed), Counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(KafkaServer(folder / "kafka"))
        cluster = stack.enter_context(Cluster(folder)) if clustered else None
        servers = cluster.servers if cluster else [stack.enter_context(RedisServer(folder))]
        rig = stack.enter_context(Rig(reach(broker.hosts), servers[0].url, folder, partitions=6))
        protocol = list(PROTOCOLS)[(seed + clustered) % 2]
        bulk = Bulk(rig, events, seed)
        shop, edits = Shop(bulk.produce, rng), Edits(rig, bulk.produce, rng)
        burst = partial(bulk.send, min(events // 20, 60_000), burst=True)
        chaos = Faults(rig, broker, servers, cluster, PROTOCOLS[protocol], rng, burst)
        stack.push(lambda failure, *_: failure and chaos.last_words())
        weights, share = chaos.weights(), -(-events // (2 * faults))

        def traffic():
            shop.send(share // 250)
            bulk.send(share)

        for number, name in enumerate(rng.choices(list(weights), list(weights.values()), k=faults)):
            getattr(chaos, name)(traffic)
            struck[name] += 1
            traffic()
            edits.make() if number % 3 == 0 else time.sleep(rng.random() * 2)
            chaos.check_members()
        shop.send(0)
        bulk.send(events)
        assert bulk.producer.flush(120) == 0
        rig.catch_up(600)
        stored = rig.stored()

    lost, doubled, error = bulk.compare(stored)
    credits_lost, credits_doubled = shop.compare_credits(stored)
    wrong = {
        "histories": bulk.wrong_histories(stored),
        "shop's items, with their histories and cells": shop.wrong_items(stored),
        "edits": edits.wrong(stored),
    }
    print(f"{'Cluster' if clustered else 'Single Redis'}, {protocol} protocol, seed {seed}")
    print(f"  faults: {faults} ({', '.join(f'{n} {name}' for name, n in struck.most_common())})")
    print(f"  events: {bulk.sent:,}, and {bulk.resent:,} resends")
    print(f"  lost: {lost}, doubled: {doubled}, largest error of alpha or beta: {error:.1e}")
    print(f"  attributed: {shop.credits:,}; lost: {credits_lost}, doubled: {credits_doubled}")
    print(f"  other events of the shop: {len(shop.events):,}; edits: {edits.made}")
    print(f"  kills that found a window partly written: {chaos.torn}")
    print(f"  most memory of a worker: {chaos.peak_mb:.0f} MB")
    print(f"  wrong: {', '.join(f'{count} {what}' for what, count in wrong.items())}")
    return not any([lost, doubled, credits_lost, credits_doubled, *wrong.values()]) and error < 1e-9
