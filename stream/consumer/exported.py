"""The bounded set of items that are metrics: the busiest, a watch list, and any that has fallen."""

from collections.abc import Iterator, Sequence
from itertools import compress, islice

import numpy as np

from stream.metrics import Exported
from stream.model.parameters import Model
from stream.model.past import trials_since
from stream.model.reading import present_belief
from stream.model.record import shapes_at
from stream.store.clusters import cluster_priors
from stream.store.items import index_pages, read_items
from stream.store.namespace import Namespace

RECENT_MS = 300_000
DROP = 0.1  # the least share of its rate that an item must lose for that to be reported
DROP_SHOWN_MS = 3_600_000

_SCAN_PAGE = 256
_MAX_NOMINEES = 300
_MAX_DAMAGED = 1000
_MAX_DROPS = 50


class ExportedItems:
    """Busiest means with the most evidence after decay, so replicas come to show the same items."""

    def __init__(
        self, namespace: Namespace, model: Model, size: int, watched: Sequence[bytes]
    ) -> None:
        self._namespace = namespace
        self._model = model
        self._size = size
        self._watched = set(watched)
        self._followed: set[bytes] = set()  # the busiest, the fallen and the damaged
        self._nominees: list[bytes] = []
        self._scan: Iterator[list[bytes]] = iter(())

    def nominate(self, entries: Sequence[bytes]) -> None:
        """Offer some items for the next refresh."""
        room = max(_MAX_NOMINEES, self._size) - len(self._nominees)
        if entries and room > 0:
            self._nominees = list({*self._nominees, *entries[:room]})

    def refresh(self, now_ms: float, watermark_ms: float | None) -> Exported:
        model, nominees, self._nominees = self._model, self._nominees, []
        candidates = sorted({*self._watched, *self._followed, *nominees, *self._next_page()})
        by_entry = read_items(self._namespace, model, candidates).by_entry
        entries, records = list(by_entry), list(by_entry.values())
        damaged = list(islice((e for e in candidates if e not in by_entry), _MAX_DAMAGED))

        belief = present_belief(model, records, now_ms, watermark_ms)
        rates, is_live = belief.mean(), np.array([not r.retired for r in records], bool)
        is_new = is_live & (belief.changed_ms > now_ms - DROP_SHOWN_MS)
        drops = np.where(is_new, 1 - rates / np.maximum(belief.rate_before, 1e-300), 0)
        fallen = [i for i in _largest(drops, _MAX_DROPS) if drops[i] >= DROP]
        evidence = shapes_at(model, records, now_ms).sum(axis=0) * [bool(r.ts_ms) for r in records]
        busiest = [i for i in _largest(evidence, self._size) if evidence[i]]
        self._followed = {*(entries[i] for i in busiest + fallen), *damaged}

        is_shown = [entry in self._followed or entry in self._watched for entry in entries]
        shown = list(compress(records, is_shown))
        names = sorted({record.cluster for record in shown if record.cluster})
        return Exported(
            records=shown,
            rates=rates[is_shown].tolist(),
            recent_trials=trials_since(shown, now_ms - RECENT_MS).tolist(),
            drops=[(records[i].context, records[i].item, drops[i]) for i in fallen],
            clusters=cluster_priors(self._namespace, model, names),
            damaged=damaged,
        )

    def _next_page(self) -> list[bytes]:
        """A page of the index each time finds what no window has offered."""
        if (page := next(self._scan, None)) is None:
            self._scan = index_pages(self._namespace, size=_SCAN_PAGE)
            page = next(self._scan)
        return page


def _largest(values: np.ndarray, count: int) -> list[int]:
    if count >= len(values):
        return list(range(len(values)))
    return list(map(int, np.argpartition(-values, count)[:count]))
