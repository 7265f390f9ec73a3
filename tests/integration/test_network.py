import json
import random
from collections import Counter

import pyagrum
import pytest

from stream.local.process import wait_for
from tests.support.proxy import Proxy
from tests.support.rig import NO_DECAY
from tests.support.traffic import START_MS

DRAW = "[network.Draw]\nstates = ['black', 'white']"
LAWN = """
    [network.Rain]
    states = ["yes", "no"]
    [network.Sprinkler]
    states = ["on", "off"]
    [network.Grass]
    states = ["wet", "damp", "dry"]
    parents = ["Rain", "Sprinkler"]
"""


def test_single_node_learns_as_a_beta_does(rig):
    rig.start(NO_DECAY, settings=DRAW)
    rig.send([{"case": {"Draw": "black"}}])
    rig.catch_up()
    assert rig.json("network", "query", "Draw") == [pytest.approx({"black": 2 / 3, "white": 1 / 3})]

    bad = {"Draw": "black", "Urn": "left"}, {"Draw": "red"}
    rig.send([{"case": {"Draw": "black"}, "weight": 3}, *({"case": case} for case in bad)])
    rig.send([{"case": {"Draw": "white"}, "event_id": n} for n in (1, 2, 2)])
    rig.catch_up()
    (row,) = rig.json("network", "show")
    black = row["states"]["black"]
    assert (black["alpha"], black["beta"], row["experience"]) == (5, 3, 8)
    assert "Beta(5, 3)" in rig.cli("network", "show").stdout
    errors = " ".join(letter["error"] for letter in rig.json("dead-letters"))
    assert "'Urn'" in errors
    assert "'red'" in errors


def test_missing_values_and_three_states_equal_a_plain_count(direct):
    rng, counts, events = random.Random(0), Counter(), []
    for _ in range(5000):
        case = {
            "Rain": rng.choice(["yes", "no", "no", None]),
            "Sprinkler": rng.choice(["on", "off", "off", "*"]),
            "Grass": rng.choice(["wet", "damp", "dry", "dry", "?"]),
        }
        events.append({"case": case, "weight": (weight := rng.choice([1, 2]))})
        counts["Rain", case["Rain"]] += weight
        counts["Sprinkler", case["Sprinkler"]] += weight
        counts["Grass", case["Rain"], case["Sprinkler"], case["Grass"]] += weight
    store = direct(LAWN + "[model]\ngamma = 1\nmax_update = 0.5")
    store.write([*events, {"item": "plain", "reward": 1}])

    rows = store.json("network", "show")
    assert len(rows) == 6
    for row in rows:
        own = {s: counts[row["node"], *row["given"].values(), s] + 1 for s in row["states"]}
        assert row["experience"] == sum(own.values())
        for state, cell in row["states"].items():
            assert (cell["alpha"], cell["beta"]) == (own[state], sum(own.values()) - own[state])
            assert cell["probability"] == own[state] / sum(own.values())
    assert store.client().posterior("plain").alpha == 1.5


def test_decay_toward_the_prior_fades_a_row_back_to_its_pseudo_counts(direct):
    store = direct(LAWN + "[model]\nhalf_life = '1d'\ndecay_toward = 'prior'")
    case = {"Rain": "yes", "Sprinkler": "on", "Grass": "wet"}
    store.write([{"case": case, "weight": 8, "ts": START_MS}])
    learned, unseen, *_ = store.json("network", "show", "Grass", f"--at={START_MS + 86_400_000}")
    assert [(c["alpha"], c["beta"]) for c in learned["states"].values()] == [(5, 2), (1, 6), (1, 6)]
    assert [(c["alpha"], c["beta"]) for c in unseen["states"].values()] == [(1, 2)] * 3
    assert "no node Lawn" in store.refusal("network", "query", "Lawn")
    assert "'maybe'" in store.refusal("network", "query", "Grass", "--given=Rain=maybe")


@pytest.mark.apache_kafka
def test_asia_with_a_consumer_killed_equals_pyagrums_own_estimate(
    rig_on, own_redis, data, tmp_path, cleanup
):
    """The Asia network is Lauritzen and Spiegelhalter's."""
    truth, cases = pyagrum.loadBN(str(data("asia.bif"))), tmp_path / "cases.csv"
    pyagrum.initRandom(1)
    pyagrum.generateSample(truth, 100_000, str(cases), with_labels=True)
    settings = f"network = {json.dumps(str(data('asia.bif')))}\n[model]\ngamma = 1"
    (file := tmp_path / "asia.toml").write_text(settings)

    rig, proxy = rig_on(own_redis.url), cleanup.enter_context(Proxy(own_redis.port))
    static = "--kafka-option=group.instance.id=only"
    consumer = rig.start(f"--redis={proxy.url}", static, settings=settings)
    rig.catch_up()
    proxy.arm("cut")
    rig.cli("send", cases, f"--config={file}")
    wait_for(proxy.sprung.is_set, "a window to be cut in two")
    consumer.kill()
    rig.start(static, settings=settings)
    rig.catch_up()

    learner = pyagrum.BNLearner(str(cases), truth)
    learner.useSmoothingPrior(1)
    wanted = learner.learnParameters(truth.dag())
    rig.cli("network", "export", tmp_path / "learned.bif")
    exported = pyagrum.loadBN(str(tmp_path / "learned.bif"))
    for row in rig.json("network", "show"):
        for state, cell in row["states"].items():
            where = row["given"] | {row["node"]: state}
            assert cell["probability"] == pytest.approx(wanted.cpt(row["node"])[where], abs=1e-12)
            assert cell["probability"] == pytest.approx(exported.cpt(row["node"])[where], abs=1e-6)

    (answer,) = rig.json("network", "query", "lung", "--given=xray=yes", "--given=dysp=no")
    posterior = pyagrum.getPosterior(exported, evs={"xray": "yes", "dysp": "no"}, target="lung")
    assert list(answer.values()) == pytest.approx(posterior.tolist(), abs=1e-6)
