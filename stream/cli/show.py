from datetime import datetime

import click
import numpy as np
from rich.text import Text

from stream.cli import options, output
from stream.config import Settings
from stream.model import beta
from stream.model.parameters import Model
from stream.model.posterior import Interval, Posterior
from stream.serving.client import Client

_WIDTH, _HEIGHT = 60, 6


@click.command()
@click.argument("item", type=options.name)
@options.settings(*options.REDIS)
@options.context
@options.cluster
@click.option("--interval", type=click.Choice(["credible", "wilson"]), default="credible")
@options.at
@options.as_json
def command(
    settings: Settings,
    item: str,
    context: str,
    cluster: str | None,
    interval: Interval,
    at: datetime | None,
    as_json: bool,
) -> None:
    client = Client(settings.redis, settings.namespace)
    posterior = client.posterior(item, context=context, cluster=cluster, at=at, interval=interval)
    if as_json:
        output.print_json([posterior])
        return

    p = posterior
    facts = {
        "item": p.item + (" (retired)" if p.retired else ""),
        "context": p.context,
        "cluster": p.cluster,
        "posterior": f"Beta({p.alpha:.6g}, {p.beta:.6g})",
        "mean": f"{p.mean:.4f}",
        f"95% {interval}": output.interval(p),
        "observed": f"{output.count(p.successes)} of {output.count(p.trials)}, before decay",
        "last event": output.moment(p.ts_ms) if p.ts_ms else "none under this name and --context",
        "prior": f"Beta({p.prior_alpha:.6g}, {p.prior_beta:.6g}), {_reason(client.model(), p)}",
        "warning": "more conversions than impressions" if p.successes > p.trials else None,
    }
    output.console.print(output.table(["", ""], [(k, v) for k, v in facts.items() if v]))
    output.console.print(_density(p))


def _reason(model: Model, posterior: Posterior) -> str:
    if posterior.prior_source == "cluster":
        return f"fitted to {posterior.prior_members:,} members of its cluster"
    if posterior.prior_source == "own":
        return "set for this item"
    if not posterior.cluster:
        return "the model's, as no cluster is named"
    pooling = model.pooling
    return (
        "the model's: a cluster gives its own only if the first event names it, and it then has "
        f"{pooling.min_members} items with {pooling.min_trials:g} trials, not all at 0 or all at 1"
    )


def _density(posterior: Posterior) -> Text:
    shapes = np.array([posterior.alpha]), np.array([posterior.beta])
    low, high = beta.quantile(*shapes, np.array([0.0005, 0.9995]))
    # Mass by bin, because the density itself is infinite at an end for shapes below 1.
    mass = np.diff(beta.cumulative(*shapes, np.linspace(low, high, _WIDTH + 1)))
    eighths = np.rint(mass / (mass.max() or 1) * _HEIGHT * 8).astype(int)
    blocks = " ...::::#" if output.console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    rows = (np.clip(eighths - 8 * row, 0, 8) for row in reversed(range(_HEIGHT)))
    chart = "\n".join("".join(blocks[level] for level in row) for row in rows)
    return Text.assemble(
        "\n", (chart, "cyan"), f"\n{low:<{_WIDTH // 2}.4f}{high:>{_WIDTH // 2}.4f}"
    )
