import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import click
import numpy as np

from stream.cli import options, output
from stream.cli.top import best
from stream.config import Settings
from stream.demo import stack, traffic
from stream.demo.traffic import GATEWAYS, TICK_S, Tick
from stream.events.times import to_ms
from stream.files.lines import Message
from stream.files.progress import Progress
from stream.files.source import File, sendable
from stream.kafka.sender import Sender
from stream.serving.client import Client
from stream.serving.reporter import Reporter
from stream.serving.sending import send_all
from stream.signals import interrupt_on_endings
from stream.store.shards import read_shards

SECONDS = 15
PAYMENTS_PER_S = 1000

_ERAS, _ROWS_AN_ERA = 3, 5  # before the outage, during it, and after
_BAR_WIDTH = 20

# The embedded broker keeps 5 MiB a partition, and drops the oldest without a word.
_UNREAD_BYTES = 3 * 1024 * 1024
_RECORD_OVERHEAD = 100


@click.command()
@options.settings()
@click.option("--events", "file", type=click.Path(path_type=Path), help="Use this file's events.")
@options.event_file
@click.option("--keep", is_flag=True, help="Stay up afterwards, until Ctrl-C.")
@click.option("--seconds", type=click.FloatRange(1), default=SECONDS, show_default=True)
def command(settings: Settings, file: File | None, keep: bool, seconds: float) -> None:
    """Simulated payments go to three gateways. The best one goes down, and then recovers."""
    interrupt_on_endings()
    with suppress(KeyboardInterrupt), stack.servers() as servers, ExitStack() as running:
        own = stack.consuming(servers, "betastream", settings.topics[0], _users_settings())
        visits: Iterator[Tick] | None = None
        if file:
            up = running.enter_context(own)
            _summarise(up, _replay(up, settings, file))
        else:
            up = running.enter_context(stack.consuming(servers, "demo", "demo", {}))
            client = running.enter_context(Client(up.redis, "demo", max_age_s=0.2))
            reporter = running.enter_context(Reporter(up.brokers.hosts, up.topic))
            sent = _open_gateways(up, reporter)
            rng, era_s = np.random.default_rng(), seconds / _ERAS
            visits = traffic.visit(client, reporter, rng, [GATEWAYS], PAYMENTS_PER_S, era_s)
            sent += _watch(visits, client, era_s)
            reporter.flush()
            _summarise(up, sent)
        if keep:
            up = up if file else running.enter_context(own)
            output.console.print(_addresses(up, payments=not file), soft_wrap=True)
            while True:
                up.consumer.check()
                next(visits) if visits else time.sleep(0.5)


def _users_settings() -> dict[str, str]:
    """The user's model and mapping apply to the user's events, but never the user's servers."""
    sections = "MODEL_", "POOLING_", "EVENTS_", "ATTRIBUTION_", "METRICS_", "GAMMA", "NETWORK"
    prefixes = tuple(f"BETASTREAM_{section}" for section in sections)
    variables = {name: text for name, text in os.environ.items() if name.startswith(prefixes)}
    config = click.get_current_context().params["config_file"]
    return variables | ({"BETASTREAM_CONFIG": str(config)} if config else {})


def _open_gateways(up: stack.Deployment, reporter: Reporter) -> int:
    """A test payment through each, since a client warns of a context that has no items."""
    for gateway in (gateways := GATEWAYS.true_rates(0)):
        reporter.reward(gateway, 1)
    reporter.flush()
    up.catch_up()
    return len(gateways)


def _watch(visits: Iterator[Tick], client: Client, era_s: float) -> int:
    """Print a timeline of the choices following the truth. Gives the number of payments."""
    calm = GATEWAYS.true_rates(0)
    truth = ", ".join(f"{gateway} {rate:.0%}" for gateway, rate in calm.items())
    click.echo(f"Payments go to three gateways, whose true rates of success are {truth}.")
    click.echo("For each, here is its share of the payments and the current rate that was learned.")
    click.echo(f"\n{'time':>6}  north is" + "".join(f"{gateway:>14}" for gateway in calm))
    sent = 0
    for row in range(_ERAS * _ROWS_AN_ERA):
        until_s = (row + 1) * era_s / _ROWS_AN_ERA
        chosen = _chosen_until(visits, until_s)
        state = "up" if GATEWAYS.true_rates(row // _ROWS_AN_ERA)["north"] else "DOWN"
        click.echo(f"{until_s:4.1f} s  {state:8}{_shares_and_rates(client, chosen)}")
        sent += chosen.total()
    return sent


def _chosen_until(visits: Iterator[Tick], until_s: float) -> Counter[str]:
    chosen = Counter[str]()
    for tick in visits:
        chosen.update(tick.chosen)
        if tick.elapsed_s + TICK_S >= until_s:
            break
    return chosen


def _shares_and_rates(client: Client, chosen: Counter[str]) -> str:
    """A cell for each gateway, and then north's share as a bar."""
    cells = (
        f"{chosen[p.item] / chosen.total():6.0%} at {p.current.rate if p.current else p.mean:.2f}"
        for p in client.posteriors(list(GATEWAYS.true_rates(0)))
    )
    block = "#" if output.console.options.ascii_only else "█"
    bar = block * round(_BAR_WIDTH * chosen["north"] / chosen.total())
    return f"{''.join(cells)}  {bar}".rstrip()


def _replay(up: stack.Deployment, settings: Settings, file: File) -> int:
    sender = Sender(up.brokers)

    def paced(messages: Iterator[Message]) -> Iterator[Message]:
        unread = 0
        for message in messages:
            yield message
            if (unread := unread + len(message.value or b"") + _RECORD_OVERHEAD) > _UNREAD_BYTES:
                sender.flush()
                up.catch_up()
                unread = 0

    mapping, model = settings.events.mapping(up.topic), settings.resolved_model()
    with sendable(file, mapping, model, Progress(output.notes)) as messages:
        return send_all(sender, up.topic, paced(messages))


def _summarise(up: stack.Deployment, sent: int) -> None:
    up.catch_up()
    up.await_credits()
    shards = read_shards(up.namespace)
    at_ms = max(shard.newest_ms for shard in shards) or to_ms()
    at = datetime.fromtimestamp((at_ms + 1) / 1000, UTC)
    output.console.print(f"\nPosteriors at the last event, {output.moment(at_ms)}:\n")
    output.console.print(output.leaderboard(best(up.namespace, None, 10, at)[0]))
    outcomes = up.outcomes(sent)
    fates = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
    items = sum(shard.items for shard in shards)
    summary = f"\nSent {sent:,} events ({fates or 'none'}); Redis holds {items:,} posteriors."
    output.console.print(summary, soft_wrap=True)
    if outcomes["set_aside"]:
        output.console.print("A conversion is set aside, and applied if it finds its impression.")
    if outcomes["dead_letter"]:
        output.console.print("`betastream check FILE` says why each dead letter is one.")


def _addresses(up: stack.Deployment, *, payments: bool) -> str:
    variables = {"BETASTREAM_KAFKA": up.brokers.hosts, "BETASTREAM_REDIS": up.redis}
    variables |= {"BETASTREAM_TOPIC": up.topic, **stack.QUICK_GROUP}
    lines = [f"export {name}={text}" for name, text in variables.items()]
    lines += ["""echo '{"item": "mine", "reward": 1}' | betastream send""", "betastream show mine"]
    lines += [f"curl {up.consumer.url}/metrics"]
    lines += ["betastream history north --namespace demo  # the outages go on"] * payments
    heading = "\nA consumer is waiting for your events; Ctrl-C stops it all. In another terminal:\n"
    return "\n  ".join([heading, *lines])
