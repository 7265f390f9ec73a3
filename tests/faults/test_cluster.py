import time

import pytest

from tests.support.cluster import Cluster, raw
from tests.support.rig import await_log
from tests.support.traffic import START_MS

pytestmark = pytest.mark.apache_kafka


@pytest.fixture
def cluster(tmp_path, cleanup):
    return cleanup.enter_context(Cluster(tmp_path))


def test_one_model_spreads_over_all_primaries_whatever_its_ids_hold(rig_on, cluster):
    rig = rig_on(cluster.servers[4].url)  # a replica's address will do
    rig.start()
    rig.more()
    odd = "{", "}", "{a}", "a:b", "{}", "x{1}y"
    rig.feed([{"item": i, "context": c, "reward": 1, "ts": START_MS} for i in odd for c in odd])
    rig.verify()
    sizes = [raw(primary)("DBSIZE") for primary in cluster.primaries()]
    assert min(sizes) > sum(sizes) / 5
    assert len(rig.json("export")) == rig.status()["items"] == len(rig.stored())
    assert rig.cli("choose", "--context={a}").stdout.strip() in odd


def test_documented_acl_rights_are_enough(rig_on, cluster):
    rig = rig_on(cluster.url.replace("//", "//learner:p@"))
    rights = f"on >p ~{rig.namespace}:* +@read +@write +@scripting +@connection -@dangerous"
    for server in cluster.servers:
        raw(server)("ACL", "SETUSER", "learner", *rights.split(), "+cluster|slots")
    rig.start()
    rig.more()
    rig.verify(cluster.url)


def test_primary_killed_with_unreplicated_writes(rig_on, cluster):
    rig = rig_on(cluster.servers[1].url)
    rig.start(f"--redis={cluster.url}")  # the very node that will die
    rig.more()
    rig.verify()
    raw(cluster.servers[3])("CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody")
    raw(cluster.servers[0])("CLIENT", "KILL", "TYPE", "replica")
    with rig.under_load():
        rig.more()
        rig.catch_up()
        cluster.servers[0].kill()
        time.sleep(1)
    rig.verify()
    assert cluster.servers[3] in cluster.primaries()


def test_slots_move_under_load(rig_on, cluster):
    rig = rig_on(cluster.url)
    consumer = rig.start()
    rig.more()
    rig.catch_up()
    with rig.under_load():
        cluster.move_slot("{0}", half_way=lambda: await_log(consumer, "starting over"))
        for shard in range(1, 12):
            cluster.move_slot(f"{{{shard}}}")
    rig.verify()
