from itertools import cycle, product
from typing import Any

import click
import numpy as np
from msgspec.structs import replace
from rich.progress import track
from rich.text import Text

from stream.cli import options, output
from stream.config import Settings, seconds
from stream.model.arrays import Floats
from stream.model.parameters import Model
from stream.model.simulation import World, regret

_WIDTH, _HEIGHT = 64, 14
_COLOURS = "cyan", "magenta", "green", "yellow", "blue", "red"

# Each has its world, and the half-lives and prior strengths to try unless others are given.
_SCENARIOS = {
    "drift": (World(shuffles=3), ["off", "model", "7d", "2d", "12h"], ["off"]),
    "arrivals": (World(items=20, replacement=0.001), ["model"], ["off", "20", "model", "1"]),
    "chapelle-li": (World(rates=(4, 4), steps=1_000_000, replacement=0.001), ["off"], ["off"]),
}


def _half_life(text: str) -> str:
    if text not in ("off", "model"):
        seconds(text)
    return text


def _strength(text: str) -> str:
    if text not in ("off", "model") and not 0 < float(text) < np.inf:
        raise ValueError("must be above 0")
    return text


@click.command()
@options.settings()
@click.option("--scenario", type=click.Choice(list(_SCENARIOS)), default="drift", show_default=True)
@click.option("--half-life", "half_lives", type=_half_life, multiple=True, metavar="DURATION|off")
@click.option("--prior-strength", "strengths", type=_strength, multiple=True, metavar="NUMBER|off")
@click.option("--items", type=click.IntRange(2, 1000))
@click.option(
    "--rates", type=click.FloatRange(0.01, 1e6), nargs=2, help="Beta(A, B) of the true rates."
)
@click.option("--steps", type=click.IntRange(_WIDTH), help="Choices in a run.")
@click.option("--days", type=click.FloatRange(0, 1e6, min_open=True), help="How long they take.")
@click.option(
    "--delay", type=click.IntRange(1, 10_000), help="Steps between deliveries of rewards."
)
@click.option("--shuffles", type=click.IntRange(0), help="How often the best item changes.")
@click.option("--replacement", type=click.FloatRange(0, 1), help="Chance a step of a new item.")
@click.option("--runs", type=click.IntRange(2, 1000), default=10, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@options.as_json
def command(
    settings: Settings,
    scenario: str,
    half_lives: tuple[str, ...],
    strengths: tuple[str, ...],
    runs: int,
    seed: int,
    as_json: bool,
    **changes: Any,
) -> None:
    """Regret is the reward lost by not always choosing the best item. Repeat --half-life or
    --prior-strength to compare; "model" is the value in your settings. Needs no server."""
    world, usual_half_lives, usual_strengths = _SCENARIOS[scenario]
    world = replace(world, **{name: value for name, value in changes.items() if value is not None})
    variants = list(product(half_lives or usual_half_lives, strengths or usual_strengths))
    quiet = not output.notes.is_terminal
    results = []
    for half_life, strength in track(
        variants, "", console=output.notes, transient=True, disable=quiet
    ):
        model = _variant(settings.resolved_model(), half_life, strength)
        curve = np.zeros((_WIDTH, runs))
        for steps, missed in regret(model, world, pooled=strength != "off", runs=runs, seed=seed):
            curve[(steps - 1) * _WIDTH // world.steps] = missed
        curve = np.maximum.accumulate(curve)
        results.append({
            "half_life": half_life,
            "prior_strength": strength,
            "regret": float(curve[-1].mean()),
            "standard_error": float(curve[-1].std(ddof=1) / np.sqrt(runs)),
            "curve": curve.mean(axis=1).tolist(),
        })  # fmt: skip
    if as_json:
        output.print_json(results)
    else:
        _print(results, world)


def _variant(model: Model, half_life: str, strength: str) -> Model:
    if half_life != "model":
        model = replace(model, half_life_s=None if half_life == "off" else seconds(half_life))
    if strength not in ("model", "off"):
        model = replace(model, pooling=replace(model.pooling, prior_strength=float(strength)))
    return model


def _print(results: list[dict[str, Any]], world: World) -> None:
    marks = [Text(chr(ord("a") + i % 26), c) for i, c in zip(range(len(results)), cycle(_COLOURS))]
    output.console.print(_chart(np.array([result["curve"] for result in results]), marks))
    output.console.print(
        f"{'':>10}0{f'{world.steps:,} steps, {world.days:g} days':>{_WIDTH - 1}}\n"
    )
    rows = (
        (
            mark,
            r["half_life"],
            r["prior_strength"],
            f"{r['regret']:,.0f} ± {r['standard_error']:,.0f}",
        )
        for mark, r in zip(marks, results, strict=True)
    )
    output.console.print(output.table(["", "half-life", "prior strength", ">regret"], rows))


def _chart(curves: Floats, marks: list[Text]) -> Text:
    top = curves.max() or 1
    cells = [[Text(" ")] * _WIDTH for _ in range(_HEIGHT)]
    for curve, mark in zip(curves, marks, strict=True):
        for column, value in enumerate(curve):
            cells[round((1 - value / top) * (_HEIGHT - 1))][column] = mark
    labels = [f"{top:,.0f}", *[""] * (_HEIGHT - 2), "0"]
    lines = (Text.assemble(f"{label:>8} |", *row) for label, row in zip(labels, cells, strict=True))
    return Text("\n").join(lines)
