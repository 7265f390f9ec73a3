from typing import Any

import click

from stream.cli import options, output
from stream.config import Settings
from stream.errors import BetastreamError
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers
from stream.store.namespace import Loss, Namespace
from stream.store.shards import Partition, applied_offsets, read_shards

_CAUSES = {
    "retention": "Kafka deleted them before they were read",
    "truncation": "they were counted, but Kafka's log has since been cut back",
    "offsets_gone": "shard {shard} lost its offsets, and skipped its share (about 1 in 64)",
}


@click.command()
@options.settings(*options.REDIS, "kafka", "kafka_options")
@options.as_json
def command(settings: Settings, as_json: bool) -> None:
    """Lag needs Kafka too; without it, the rest is still shown."""
    namespace = Namespace(settings.redis, settings.namespace)
    model, shards = namespace.model(), read_shards(namespace)
    positions = applied_offsets([shard for shard in shards if shard.offsets] or shards)
    newest_ms = max(shard.newest_ms for shard in shards)
    memory = namespace.connection.memory()
    report: dict[str, Any] = {
        "namespace": namespace.name,
        "model": model,
        "items": sum(shard.items for shard in shards),
        "ledger_ids": sum(shard.ids for shard in shards),
        "last_event_age_s": (to_ms() - newest_ms) / 1000 if newest_ms else None,
        "redis_memory_bytes": sum(node["used_memory"] for node in memory) if memory else None,
        "partitions": _partitions(settings, positions),
        "losses": namespace.losses(),
        "shards_without_offsets": [n for n, shard in enumerate(shards) if shard.lost_its_offsets],
        "damaged": [namespace.keys.item(e).decode() for shard in shards for e in shard.damaged],
    }
    if as_json:
        output.print_json([report])
    else:
        _print(report)


def _partitions(settings: Settings, positions: dict[Partition, int]) -> list[dict[str, Any]]:
    ends: dict[Partition, int] = {}
    try:
        if topics := sorted({partition.topic for partition in positions}):
            brokers = Brokers(settings.kafka, settings.kafka_options)
            ends = brokers.ends(brokers.partitions(topics))
    except BetastreamError as error:
        output.notes.print(output.printable(f"Lag is unknown. {error}"))
    return [
        {
            "topic": p.topic,
            "partition": p.number,
            "position": positions.get(p),
            "end": ends.get(p),
            "lag": max(ends[p] - positions.get(p, 0), 0) if ends else None,
        }
        for p in ends or positions
    ]


def _print(report: dict[str, Any]) -> None:
    age_s, memory = report["last_event_age_s"], report["redis_memory_bytes"]
    facts = {
        "namespace": report["namespace"],
        **report["model"].describe(),
        "items": f"{report['items']:,}",
        "ids in the ledger": f"{report['ledger_ids']:,}",
        "last event": "none yet" if age_s is None else f"{max(age_s, 0):,.1f} s ago",
        "Redis memory": f"{memory / 1e6:,.1f} MB, for all namespaces" if memory else "unknown",
    }
    output.console.print(output.table(["", ""], facts.items()), "")
    rows = ([_cell(value) for value in row.values()] for row in report["partitions"])
    output.console.print(output.table(["topic", ">partition", ">position", ">end", ">lag"], rows))
    for line in (
        *map(_loss, report["losses"]),
        *(f"Shard {n} has items but no offsets." for n in report["shards_without_offsets"]),
        *(f"Damaged, with its updates held: {key}" for key in report["damaged"]),
    ):
        output.console.print(output.printable(line), style="red")


def _cell(value: str | int | None) -> str:
    return f"{value:,}" if isinstance(value, int) else value or "?"


def _loss(loss: Loss) -> str:
    where = f"{loss.topic} partition {loss.partition}, from offset {loss.first:,}"
    cause = _CAUSES[loss.cause].format(shard=loss.shard)
    return f"Lost, {output.moment(loss.at_ms)}: up to {loss.events:,} events of {where}; {cause}."
