import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import click
import numpy as np
from rich.console import Group
from rich.live import Live

from stream.cli import options, output
from stream.cli.sending import send_all
from stream.cli.signals import interrupt_on_endings
from stream.cli.top import best
from stream.config import Settings
from stream.demo import stack, traffic
from stream.events.times import to_ms
from stream.files.lines import Message
from stream.files.source import File, sendable
from stream.kafka.sender import Sender
from stream.serving.client import Client
from stream.serving.reporter import Reporter
from stream.store.shards import read_shards

SECONDS = 16
VISITORS_PER_S = 4000
HALF_LIFE = "1.5s"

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
    """Simulated visitors are shown one of five items, and the best one changes half way."""
    interrupt_on_endings()
    topic = settings.topics[0]
    arguments, environment = [f"--half-life={HALF_LIFE}"], {}
    if file:  # the user's model and mapping apply, but never the user's servers
        config = click.get_current_context().params["config_file"]
        sections = tuple(
            f"BETASTREAM_{name}" for name in ("MODEL_", "POOLING_", "EVENTS_", "GAMMA", "NETWORK")
        )
        environment = {name: text for name, text in os.environ.items() if name.startswith(sections)}
        arguments = [f"--config={config}"] if config else []

    with (
        suppress(KeyboardInterrupt),
        stack.running(topic, *arguments, environment=environment) as up,
    ):
        sent = _replay(up, settings, file) if file else _simulate(up, seconds)
        _summarise(up, sent)
        if keep:
            output.console.print(_addresses(up), soft_wrap=True)
            while True:
                up.consumer.check()
                time.sleep(0.5)


def _simulate(up: stack.Stack, seconds: float) -> int:
    client, reporter = Client(up.redis.url, max_age_s=0.2), Reporter(up.brokers.hosts, up.topic)
    rng = np.random.default_rng()
    visits = traffic.visit(client, reporter, rng, [traffic.HEADLINES], VISITORS_PER_S, seconds / 2)
    recent: deque[list[str]] = deque(maxlen=10)
    sent, draw_at_s, terminal = 0, 0.0, output.console.is_terminal
    with client, reporter, Live(console=output.console, auto_refresh=False) as live:
        for elapsed_s, era, shown in visits:
            rates = traffic.HEADLINES.true_rates(era)
            sent += len(shown)
            recent.append(shown)
            if elapsed_s >= seconds - 2 * traffic.TICK_S:
                break
            if elapsed_s >= draw_at_s:
                draw_at_s += 0.2 if terminal else seconds / 8
                ((favourite, times),) = Counter(chain(*recent)).most_common(1)
                line = (
                    f"{elapsed_s:4.1f} s  truly best: {max(rates, key=rates.__getitem__)}   "
                    f"most shown: {favourite} ({times / sum(map(len, recent)):.0%})"
                )
                if terminal:
                    table = output.leaderboard(client.posteriors(list(rates)))
                    live.update(Group(line, "", table), refresh=True)
                else:
                    click.echo(line)
        live.update("")
    return sent


def _replay(up: stack.Stack, settings: Settings, file: File) -> int:
    sender = Sender(up.brokers)

    def paced(messages: Iterator[Message]) -> Iterator[Message]:
        unread = 0
        for message in messages:
            yield message
            if (unread := unread + len(message.value or b"") + _RECORD_OVERHEAD) > _UNREAD_BYTES:
                sender.flush()
                up.catch_up()
                unread = 0

    with sendable(file, settings.events.mapping(up.topic), settings.resolved_model()) as messages:
        return send_all(sender, up.topic, paced(messages))


def _summarise(up: stack.Stack, sent: int) -> None:
    up.catch_up()
    shards = read_shards(up.namespace)
    at_ms = max(shard.newest_ms for shard in shards) or to_ms()
    output.console.print(f"\nPosteriors at the last event, {output.moment(at_ms)}:\n")
    output.console.print(output.leaderboard(best(up.namespace, None, 10, at_ms)[0]))
    outcomes = up.outcomes(sent)
    fates = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items() if count)
    items = sum(shard.items for shard in shards)
    summary = f"\nSent {sent:,} events ({fates or 'none'}); Redis holds {items:,} posteriors."
    output.console.print(summary, soft_wrap=True)
    if outcomes["dead_letter"]:
        output.console.print("`betastream check FILE` says why each dead letter is one.")


def _addresses(up: stack.Stack) -> str:
    return f"""
Still running; Ctrl-C stops everything. In another terminal:

  export BETASTREAM_KAFKA={up.brokers.hosts} BETASTREAM_REDIS={up.redis.url}
  export BETASTREAM_TOPIC={up.topic}
  echo '{{"item": "mine", "reward": 1}}' | betastream send
  betastream top --watch
  curl {up.consumer.url}/metrics"""
