"""Markdown tables and an SVG chart, as docs/benchmarks.md shows them."""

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


def chart(results, path):
    """A group of bars for each load, from {load: {contender: runs}}."""
    top, y, parts = max(speed(r) for runs in results.values() for r in runs.values()), 0, []
    for load, runs in results.items():
        parts.append(f'<text x="10" y="{(y := y + 28)}" font-weight="bold">{load}</text>')
        for name in sorted(runs, key=lambda name: -speed(runs[name])):
            y, width = y + 20, 420 * speed(runs[name]) / top
            colour = "#0b7285" if name == "betastream" else "#adb5bd"
            parts.append(
                f'<text x="130" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="140" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>'
                f'<text x="{146 + width:.0f}" y="{y}">{speed(runs[name]):,.0f} events/s</text>'
            )
    size = f'width="700" height="{y + 16}" font-family="sans-serif" font-size="13"'
    frame = f'xmlns="http://www.w3.org/2000/svg" {size}'
    background = '<rect width="100%" height="100%" fill="white"/>'
    path.write_text("\n".join([f"<svg {frame}>", background, *parts, "</svg>\n"]))
