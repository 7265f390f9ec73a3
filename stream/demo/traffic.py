"""Simulated visitors: each is shown what the client chooses, and clicks at the item's true rate."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numpy.random import Generator

from stream.serving.client import Client
from stream.serving.reporter import Reporter

TICK_S = 0.05

Visits = Iterator[tuple[float, int, list[str]]]


class Placement(NamedTuple):
    context: str
    cluster: str | None
    rates: dict[str, float]  # best first

    def true_rates(self, era: int) -> dict[str, float]:
        """In each new era, the item that was worst has become the best."""
        rates = list(self.rates.values())
        return {item: rates[(place + era) % len(rates)] for place, item in enumerate(self.rates)}


HEADLINES = Placement(
    "", None, {"aurora": 0.12, "breeze": 0.07, "comet": 0.05, "dune": 0.04, "ember": 0.03}
)
SHOP = (
    HEADLINES._replace(context="headline", cluster="headlines"),
    Placement("home", "shoes", {f"shoe-{n}": 0.2 * 0.85**n for n in range(12)}),
    Placement("checkout", "processors", {"north": 0.96, "south": 0.9, "east": 0.85}),
)


def visit(
    client: Client,
    reporter: Reporter,
    rng: Generator,
    placements: Sequence[Placement],
    per_second: float,
    era_s: float,
) -> Visits:
    """Without end. After each tick: the seconds so far, the era, and the items that were shown."""
    started_s, waiting = time.monotonic(), 0.0
    while True:
        tick_s = time.monotonic()
        era, shown = int((tick_s - started_s) / era_s), []
        visitors, waiting = divmod(waiting + per_second * TICK_S / len(placements), 1)
        for placement in placements:
            rates, context, cluster = (
                placement.true_rates(era),
                placement.context,
                placement.cluster,
            )
            for _ in range(int(visitors)):
                choice = client.choose(
                    list(rates), context=context, cluster=cluster, min_share=0.02
                )
                shown.append(item := str(choice.item))
                clicked = bool(rng.random() < rates[item])
                reporter.reward(item, clicked, context=context, cluster=cluster)
        yield tick_s - started_s, era, shown
        time.sleep(max(tick_s + TICK_S - time.monotonic(), 0))
