"""The bounded set of items whose posteriors are metrics: the busiest, and a watch list."""

from collections.abc import Iterator, Sequence

import numpy as np

from stream.model.parameters import Model
from stream.model.posterior import Record, shapes_at
from stream.store.clusters import Cluster, cluster_priors
from stream.store.items import index_pages, read_items
from stream.store.namespace import Namespace
from stream.store.writer import Update

_TOUR_PAGE = 128


class Showcase:
    """Busiest means with the most evidence after decay, so replicas come to show the same items."""

    def __init__(
        self, namespace: Namespace, model: Model, size: int, watched: Sequence[bytes]
    ) -> None:
        self._namespace = namespace
        self._model = model
        self._size = size
        self._watched = set(watched)
        self._members: list[bytes] = []
        self._nominees: list[bytes] = []
        self._tour: Iterator[list[bytes]] = iter(())

    def nominate(self, update: Update) -> None:
        """Offer a window's busiest items for the next refresh."""
        if update.entries:
            trials = np.bincount(update.row_entries, update.evidence.trials, len(update.entries))
            self._nominees = [update.entries[i] for i in _largest(trials, self._size)]

    def refresh(self, now_ms: float) -> tuple[list[Record], list[Cluster]]:
        # A page of the index each time finds the busy items that no recent window has touched.
        page = next(self._tour, None)
        if page is None:
            self._tour = index_pages(self._namespace, size=_TOUR_PAGE)
            page = next(self._tour)
        candidates = sorted({*self._watched, *self._members, *self._nominees, *page})
        by_entry = read_items(self._namespace, self._model, candidates).by_entry

        seen = [entry for entry, record in by_entry.items() if record.ts_ms]
        alpha, beta = shapes_at(self._model, [by_entry[entry] for entry in seen], now_ms)
        self._members = [seen[i] for i in _largest(alpha + beta, self._size)]
        shown = [by_entry[e] for e in sorted({*self._watched, *self._members}) if e in by_entry]
        clusters = sorted({record.cluster for record in shown if record.cluster})
        return shown, cluster_priors(self._namespace, self._model, clusters)


def _largest(values: np.ndarray, count: int) -> list[int]:
    places = (
        np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    )
    return list(map(int, places))
