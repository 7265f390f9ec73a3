"""The client for asyncio: the same calls, with every wait and all slow work in other threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Self, TypeVar

from stream.errors import InputError
from stream.model.parameters import Model
from stream.model.past import Bucket
from stream.model.posterior import Posterior
from stream.serving.client import Choice, Client, Comparison
from stream.serving.prices import Prices
from stream.serving.query import MAX_CANDIDATES, AnyId, Clusters, Features, Items, Query, as_tuple

MAX_LIGHT_ITEMS = 200  # work on more than this many goes to a pool for heavy work

T = TypeVar("T")


class AsyncClient:
    """A `Client` whose calls are awaited. It takes the same arguments, and so do its calls.

    Making one does not touch Redis. Entering an `async with` block checks the password and the
    namespace, and otherwise the first call does.

    Example:
        >>> async def main():
        ...     async with AsyncClient("redis://localhost:6379", "betastream") as client:
        ...         return await client.choose(["red", "green"], context="button")
        >>> asyncio.run(main()).item
        'red'
    """

    def __init__(
        self, redis: str = "redis://localhost:6379", namespace: str = "betastream", **options: Any
    ) -> None:
        self._client = Client(redis, namespace, **options, connect=False)
        self.chooser = self._client.chooser
        self._has_scipy = False
        # Reads that wait for Redis fill only their own pool, and neither asyncio's nor those of
        # choices. The heavy pools are small, which bounds the memory of the integrals.
        self._reads = ThreadPoolExecutor(16)
        self._light_choices = ThreadPoolExecutor(2)
        self._heavy_choices = ThreadPoolExecutor(1)
        self._heavy_compares = ThreadPoolExecutor(1)

    async def model(self) -> Model:
        """As `Client.model`."""
        return await run_in(self._reads, self._client.model)

    async def posterior(self, item: AnyId, **arguments: Any) -> Posterior:
        """As `Client.posterior`."""
        return await run_in(self._reads, partial(self._client.posterior, item, **arguments))

    async def posteriors(self, items: Items = None, **arguments: Any) -> list[Posterior]:
        """As `Client.posteriors`."""
        return await run_in(self._reads, partial(self._client.posteriors, items, **arguments))

    async def history(self, item: AnyId, *, context: AnyId | None = "") -> list[Bucket]:
        """As `Client.history`."""
        return await run_in(self._reads, partial(self._client.history, item, context=context))

    async def choose(
        self,
        items: Items = None,
        *,
        context: AnyId | None = "",
        cluster: Clusters = None,
        k: int = 1,
        min_share: float = 0,
        user: AnyId | None = None,
        probability: bool = False,
        values: Prices = None,
        costs: Prices = None,
        features: Features = None,
        holdout: float = 0,
        control: AnyId | None = None,
    ) -> Choice:
        """As `Client.choose`. A light choice is made at once, as a thread would cost it more."""
        chooser, given = self.chooser, as_tuple(items)
        prepare, pool = (
            partial(chooser.prepare, given, context, cluster),
            self._pool(given, context),
        )
        prepared = await run_in(pool, prepare) if pool else prepare()
        if isinstance(prepared, Query):
            try:
                reading = asyncio.wrap_future(chooser.request(prepared))
                snapshot = await asyncio.wait_for(reading, chooser.patience_s)
            except TimeoutError:
                snapshot = None
            resume = partial(chooser.prepare_from, snapshot, prepared, given, cluster)
            prepared = await run_in(pool := self._pool(given, context), resume)
        if user is not None:
            await self._load_scipy()
        pool = pool or (self._light_choices if probability else None)
        how = k, min_share, user, probability, values, costs, features, holdout, control
        return await run_in(pool, partial(chooser.draw, prepared, *how))

    async def compare(
        self, items: Items = None, *, limit: int = MAX_CANDIDATES, **arguments: Any
    ) -> list[Comparison]:
        """As `Client.compare`. Large ones take turns."""
        compare = partial(self._client.compare, given := as_tuple(items), **arguments)
        if given is None or len(given) <= MAX_LIGHT_ITEMS:
            with suppress(InputError):  # too many; any other fault is found again below
                light = partial(compare, limit=min(limit, MAX_LIGHT_ITEMS))
                return await run_in(self._reads, light)
        return await run_in(self._heavy_compares, partial(compare, limit=limit))

    async def close(self) -> None:
        """As `Client.close`."""
        await run_in(self._light_choices, self._client.close)

    async def __aenter__(self) -> Self:
        await run_in(self._reads, self._client.connect)
        await self._load_scipy()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _load_scipy(self) -> None:
        """A draw for a user needs it, and would import it on the loop for a third of a second."""
        if not self._has_scipy:
            await run_in(self._light_choices, partial(import_module, "scipy.special"))
            self._has_scipy = True

    def _pool(self, items: tuple[AnyId, ...] | None, context: AnyId | None) -> Executor | None:
        size = self.chooser.held(context) if items is None else len(items)
        return self._heavy_choices if size > MAX_LIGHT_ITEMS else None


async def run_in(pool: Executor | None, call: Callable[[], T]) -> T:
    """In the pool, or with none at once."""
    return await asyncio.wrap_future(pool.submit(call)) if pool else call()
