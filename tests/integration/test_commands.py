import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from stream.cli import _COMMANDS
from stream.local.process import Process, wait_for
from stream.metrics import Exported
from stream.store.items import read_items
from stream.store.keys import entry
from tests.support import traffic
from tests.support.command import betastream, json_lines

HOSTILE = "[red]\x1b[2J\x9b\n:smile:"


def processes_mentioning(text):
    """By their command line or working folder, since Redis renames itself."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if text in (process / "cmdline").read_text() + os.readlink(process / "cwd"):
                found.append(process.name)
        except (OSError, ValueError):
            continue
    return found


def test_every_command_has_help():
    listing = betastream("--help").stdout
    for name in _COMMANDS:
        assert name in listing
    assert "--until-caught-up" in betastream("run", "--help").stdout


def test_top_ranks_by_the_lower_end_and_export_has_every_field(direct):
    store = direct().counts({"sure": (300, 1000), "lucky": (1, 1), "poor": (10, 1000)}, context="c")
    store.counts({"idle": (900, 1000)}, ts=1e9)
    assert [row["item"] for row in store.json("top")] == ["sure", "lucky", "poor", "idle"]
    assert [row["item"] for row in store.json("top", "--context=c", "-n1")] == ["sure"]
    assert re.search(r"sure +0\.3004 +0\.2724 to 0\.3291 +─*●─* +1,000", store.cli("top").stdout)
    fields = "context item cluster alpha beta mean variance lower upper trials successes"
    assert json_lines(store.cli("export").stdout)[0].keys() >= set(fields.split())


def test_after_a_backfill_top_says_why_all_has_faded_and_status_counts_in_years(direct):
    store = direct().counts({"a": (9, 10)}, ts="2015-01-01T00:00:00Z")
    assert re.search(r"has faded.*--at 2015-01-01T00:00:00Z", store.cli("top").stderr)
    assert re.search(r"last event +\d\d\.\d years ago", store.cli("status").stdout)


def test_metrics_have_no_raw_control_bytes(direct):
    store = direct().counts({HOSTILE: (1, 20)}, cluster=HOSTILE, context="\0")
    records = read_items(store.store, store.model, [entry("\0", HOSTILE)]).records
    store.metrics.store.exported = Exported(records, [0.1], [20])
    text = generate_latest(store.registry).decode()
    assert "[red]" in text
    assert text.replace("\n", "").isprintable()


def test_users_text_reaches_the_terminal_as_text(direct):
    store = direct().counts({HOSTILE: (1, 20)}, cluster=HOSTILE)
    for command in ["top"], ["show", HOSTILE], ["compare"], ["choose"], ["clusters"]:
        assert r"[red]\x1b[2J\x9b\n:smile:" in store.cli(*command).stdout
    exported = store.cli("export").stdout
    assert exported.strip().isprintable()
    assert json.loads(exported)["item"] == HOSTILE


def test_top_watch_stays_live_on_a_terminal(direct):
    store, screen = direct().counts({"first": (1, 2)}), bytearray()
    terminal, inside = pty.openpty()
    command = sys.executable, "-m", "stream", "top", "--watch"
    environment = store.environment() | {"TERM": "xterm"}

    def shows(item):
        if select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 65536))
        return item in screen

    with subprocess.Popen(command, stdout=inside, env=environment) as top:
        try:
            for item in b"first", b"second":
                wait_for(partial(shows, item), "a row")
                store.counts({"second": (1, 2)})
        finally:
            top.send_signal(signal.SIGINT)
    assert top.returncode == 0


def test_check_explains_a_file_and_a_topic_and_writes_nothing(rig):
    text = '{"item": "a", "reward": 1, "ts": 1700000000}\n\n{"item": "b"}\n'
    lines = betastream("check", "-", stdin=text, status=1).stdout.splitlines()
    assert lines == ["line 1: item a, 1 of 1, 2023-11-14T22:13:20Z", "line 3: reward is missing"]

    rig.produce({"value": line, "partition": 0} for line in ["older", *text.split("\n\n")])
    reports = json_lines(rig.cli("check", "--last=2", "--json", status=1).stdout)
    assert [(r["offset"], r["outcome"]) for r in reports] == [(1, "usable"), (2, "rejected")]
    assert "has no namespace" in rig.refusal("status")


def test_check_names_what_it_never_found_or_did_not_read():
    misspelt = {"BETASTREAM_EVENTS_CONTEXT": "page.contry"}
    event = '{"item": "a", "reward": 1, "page": {"country": "DE"}}'
    assert "'page.contry'" in betastream("check", "-", stdin=event, environment=misspelt).stderr
    assert "'wieght'" in betastream("check", "-", stdin="item,reward,wieght\na,1,5").stderr


@pytest.mark.apache_kafka
def test_send_says_exactly_what_went(rig):
    good = '{"item": "a", "reward": 1}\n'
    line = rig.refusal("send", stdin=good * 2 + json.dumps({"item": "x" * 2**21}) + "\n" + good)
    assert (
        "2 events were sent: those up to line 3, except that Kafka did not confirm line 3" in line
    )
    assert "nothing was sent" in rig.refusal("send", stdin="item,reward\na,1\nb,7\n")
    assert sum(rig.brokers.ends(rig.brokers.partitions(rig.topics)).values()) == 2


def test_simulate_is_seeded_and_plots():
    arguments = "simulate", "--steps=2000", "--half-life=off", "--half-life=1d", "--runs=3"
    first, again = (betastream(*arguments, "--json").stdout for _ in range(2))
    assert first == again != betastream(*arguments, "--json", "--seed=1").stdout
    assert [row["half_life"] for row in json_lines(first)] == ["off", "1d"]
    assert "2,000 steps" in betastream(*arguments).stdout


def test_demo_shows_traffic_leave_and_come_back_and_leaves_no_process(tmp_path):
    shown = betastream("demo", environment={"TMPDIR": str(tmp_path)}).stdout
    rows = re.findall(r" s  (up|DOWN) +(\d+)% at ([\d.]+)", shown)
    assert [state for state, _, _ in rows] == ["up"] * 5 + ["DOWN"] * 5 + ["up"] * 5
    shares, rates = ([float(row[column]) for row in rows] for column in (1, 2))
    assert max(shares[:5]) > 80 > 20 > min(shares[5:10]), shown
    # Traffic may leave within the second in which north fails, and that bucket has successes too.
    assert min(rates[5:10]) < 0.85, shown
    assert (shares[-1] > 80, rates[-1] > 0.85) == (True, True), shown
    assert re.search(r"Sent ([\d,]+) events \(\1 applied\); Redis holds 3 posteriors", shown)
    assert (processes_mentioning(str(tmp_path)), list(tmp_path.iterdir())) == ([], [])


def test_demo_attributes_a_file_s_conversions_as_the_user_s_settings_say(tmp_path):
    impression = {"kind": "impression", "item": "hero", "ts": traffic.START_MS}
    conversion = {"kind": "conversion", "ts": traffic.START_MS + 60_000}
    events = [impression | {"user": f"u{number}"} for number in range(8)]
    events += [conversion | {"user": user} for user in ("u0", "u1", "stranger")]
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    settings = {"BETASTREAM_ATTRIBUTION_BY": "user"}
    shown = betastream("demo", "--events", file, environment=settings).stdout
    assert re.search(r"hero +0\.3000 ", shown), shown  # Beta(1 + 2, 1 + 6)
    assert "Sent 11 events (10 applied, 3 set_aside)" in shown


def test_demo_takes_more_events_than_its_broker_holds_and_stays_up_on_request(tmp_path, cleanup):
    events = [event | {"padding": "x" * 1000} for event in traffic.rewards(30_000)]
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)) + "\nbroken")
    command = sys.executable, "-m", "stream", "demo", "--events", file, "--keep"
    demo = Process(command, tmp_path / "log", environment=os.environ | {"TMPDIR": str(tmp_path)})
    cleanup.enter_context(demo)
    cleanup.callback(demo.stop)
    wait_for(lambda: "/metrics" in demo.log.read_text() or demo.check(), "the addresses")
    assert "(30,000 applied, 1 dead_letter)" in demo.log.read_text()

    addresses = dict(re.findall(r"(BETASTREAM_\w+)=(\S+)", demo.log.read_text()))
    betastream("send", stdin='{"item": "mine", "reward": 1}', environment=addresses)

    def trials():
        return sum(
            row["trials"] for row in json_lines(betastream("export", environment=addresses).stdout)
        )

    wait_for(lambda: trials() == 30_001, "the event")
    assert demo.stop() == 0
    assert processes_mentioning(str(tmp_path)) == []
