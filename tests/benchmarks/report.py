"""Markdown tables, as docs/benchmarks.md shows them."""

from statistics import median


def table(title, headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    print(
        f"\n### {title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )


def speed(runs):
    return median(run.events_per_s for run in runs)


def spread(runs):
    """The median in thousands of events a second, with the least and the most."""
    speeds = sorted(run.events_per_s / 1000 for run in runs)
    return f"{median(speeds):,.0f}" + (f" ({speeds[0]:,.0f}-{speeds[-1]:,.0f})" if runs[1:] else "")
