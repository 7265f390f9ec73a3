import json
import shutil
import time

import pytest

from stream import RetryError
from stream.local.process import wait_for
from stream.local.servers import RedisServer
from stream.store.transfer import export_parts
from tests.support import traffic
from tests.support.cluster import Cluster
from tests.support.oracle import connect

NO_DECAY = "[model]\ngamma = 1"


@pytest.mark.apache_kafka
def test_snapshot_taken_under_load_restores_on_another_server(rig_on, own_redis, tmp_path, cleanup):
    rig, client = rig_on(own_redis.url), connect(own_redis.url)
    consumer = rig.start()
    with rig.under_load():
        rig.more()
        rig.catch_up()
        client.bgsave()
        wait_for(lambda: not client.info("persistence")["rdb_bgsave_in_progress"], "the snapshot")
        rig.more()
    consumer.stop()
    (tmp_path / "restored").mkdir()
    shutil.copy(own_redis.log.with_name("dump.rdb"), tmp_path / "restored")
    rig.redis = cleanup.enter_context(RedisServer(tmp_path / "restored")).url
    assert rig.status()["items"] > 0
    rig.start()
    rig.verify()


@pytest.mark.apache_kafka
def test_namespace_moves_from_a_single_redis_to_a_cluster(rig, tmp_path, cleanup):
    rig.more(5000)
    rig.feed(
        [
            {"item": f"m{i}", "cluster": "c", "reward": 0, "weight": 20, "ts": traffic.START_MS}
            for i in range(12)
        ]
    )
    rig.cli("run", "--until-caught-up", "--port=0")
    rig.cli("retire", "item-1")
    full, before, clusters = rig.cli("export", "--full").stdout, rig.stored(), rig.json("clusters")

    rig.redis = cleanup.enter_context(Cluster(tmp_path)).url
    half = "".join(full.splitlines(keepends=True)[:-100])
    assert "incomplete" in rig.refusal("import", stdin=half)
    assert "half imported" in rig.refusal("run", "--port=0")
    rig.cli("import", stdin=full)
    assert (rig.stored(), rig.json("clusters")) == (before, clusters)
    assert "exists" in rig.refusal("import", stdin=full)

    rig.feed([event for event in rig.events if "event_id" in event])  # the ledger came too
    rig.more()
    rig.start()
    rig.verify()


@pytest.mark.parametrize("change", ["write", "retire"])
def test_full_export_fails_if_anything_changes_meanwhile(direct, change):
    store = direct().counts({"a": (1, 2)})
    parts = export_parts(store.store)
    next(parts)
    store.counts({"a": (1, 2)}) if change == "write" else store.cli("retire", "a")
    with pytest.raises(RetryError, match="changed during the export"):
        list(parts)


def test_retired_item_is_not_served_again_after_its_late_conversion(direct):
    store = direct(NO_DECAY).counts({"other": (0, 1000)})
    store.write([{"kind": "impression", "item": "old"}])
    store.cli("retire", "old", "unseen")
    store.write([{"kind": "conversion", "item": "old"}])
    client = store.client()
    for items in None, ["old", "unseen", "other"]:
        assert {client.choose(items).item for _ in range(200)} == {"other"}
    assert [row["item"] for row in store.json("top") + store.json("compare")] == ["other"] * 2

    store.cli("retire", "--undo", "old", "unseen")
    assert [(row["item"], row["alpha"]) for row in store.json("top")] == [("old", 2), ("other", 1)]
    assert store.stored().keys() == {("", "old"), ("", "other")}


def test_prune_takes_only_idle_items_and_keeps_moments_right(direct):
    long_ago = time.time() - 100 * 86_400
    store = direct().counts(dict.fromkeys(range(30), (1, 10)), cluster="c", ts=long_ago)
    store.counts(dict.fromkeys(range(10), (1, 10)))
    store.cli("retire", "29")
    assert "Deleted 19 items" in store.cli("prune", "--idle=90d").stderr
    assert {item for _, item in store.stored()} == {*map(str, range(10)), "29"}
    assert [(c["members"], round(c["mean_rate"], 9)) for c in store.json("clusters")] == [(11, 0.1)]
    store.cli("retire", "--delete", *range(30))
    assert (store.stored(), store.json("clusters")) == ({}, [])


def test_seeded_priors_go_under_past_and_future_evidence(direct):
    store = direct(NO_DECAY).counts({"seen": (3, 4)}, context="c")
    seeds = (
        {"item": "seen", "context": "c", "alpha": 10, "beta": 20},
        {"item": 1, "mean": 0.25, "strength": 8},
    )
    store.cli("import", stdin="\n".join(map(json.dumps, seeds)))
    assert store.client().choose().item == "1"
    store.counts({1: (1, 1)})
    found = sorted(
        (r["item"], r["alpha"], r["beta"], r["prior_source"]) for r in store.json("export")
    )
    assert found == [("1", 3, 6, "own"), ("seen", 13, 21, "own")]

    bad = '{"item": "a", "alpha": 1, "beta": 1}\n{"item": "b", "alpha": -1, "beta": 1}'
    assert "line 2" in store.refusal("import", stdin=bad)
    assert "contxt" in store.refusal("import", stdin=bad.replace('"alpha"', '"contxt"'))
    assert len(store.stored()) == 2


def test_export_seeds_a_new_namespace_that_a_consumer_then_fills(rig, direct):
    rig.cli(
        "import", "--gamma=1", stdin=direct(NO_DECAY).counts({"a": (4, 6)}).cli("export").stdout
    )
    rig.send([{"item": "a", "reward": 1}])
    rig.start("--gamma=1")
    assert rig.shapes("a") == (6, 3)
    assert rig.status()["losses"] == []
