"""The client, as a read-only JSON API."""

import hmac
import time
from datetime import datetime
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

from litestar import Litestar, Request, Response, Router, get, post
from litestar.concurrency import sync_to_thread
from litestar.exceptions import HTTPException, NotAuthorizedException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import Parameter
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from msgspec import Meta, Struct
from msgspec.structs import asdict
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from stream.errors import BetastreamError, InputError
from stream.metrics import ApiMetrics
from stream.model.posterior import Interval, Posterior
from stream.serving.client import Choice, Client, Comparison
from stream.serving.source import MAX_CANDIDATES

MAX_BODY_BYTES = 1024 * 1024


class Candidates(Struct, forbid_unknown_fields=True):
    items: Annotated[list[str | int], Meta(max_length=MAX_CANDIDATES)] | None = None
    context: str | int = ""
    cluster: str | int | dict[str, str | int] | None = None


class ChooseRequest(Candidates):
    k: Annotated[int, Meta(ge=1)] = 1
    min_share: Annotated[float, Meta(ge=0, le=1)] = 0
    user: str | int | None = None
    probability: bool = False


class CompareRequest(Candidates):
    at: datetime | None = None


def application(client: Client, namespace: str, token: str | None = None) -> ASGIApp:
    import_module("scipy.special")  # now, and not during the first request that needs it
    metrics = ApiMetrics(registry := CollectorRegistry(), namespace)

    @post("/choose", status_code=200)
    async def choose(data: ChooseRequest) -> Choice:
        """Choose by Thompson sampling, among `items` or else all of the context's."""
        # A plain choice takes less time than handing it to a thread would.
        slow = data.probability or data.user is not None
        arguments = asdict(data)
        choice = (
            await sync_to_thread(client.choose, **arguments) if slow else client.choose(**arguments)
        )
        if choice.stale:
            metrics.stale.inc()
        return choice

    @post("/compare", status_code=200, sync_to_thread=True)
    def compare(data: CompareRequest) -> list[Comparison]:
        """Each item's probability of being the best, and its expected loss."""
        return client.compare(**asdict(data))

    @get("/posteriors", sync_to_thread=True)
    def posteriors(
        request: Request[Any, Any, Any],
        items: Annotated[list[str] | None, Parameter(query="item")] = None,
        context: str = "",
        cluster: str | None = None,
        at: datetime | None = None,
        interval: Interval = "credible",
    ) -> list[Posterior]:
        """The posteriors of each `item`, or else of all the context's items."""
        if unknown := set(request.query_params) - {"item", "context", "cluster", "at", "interval"}:
            raise InputError(f"{min(unknown)} is not a parameter")
        return client.posteriors(
            items, context=context, cluster=cluster, at=at, interval=interval, limit=MAX_CANDIDATES
        )

    @get("/healthz")
    async def healthz() -> str:
        return "ok\n"

    @get("/readyz", sync_to_thread=True)
    def readyz() -> str:
        """Whether Redis answers. Choices go on without it, marked as stale."""
        client.model()
        return "ok\n"

    @get("/metrics", media_type=CONTENT_TYPE_PLAIN_0_0_4, include_in_schema=False)
    async def scrape() -> bytes:
        return generate_latest(registry)

    async def authorise(connection: Any, _: object) -> None:
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.encode(), str(token).encode()
        ):
            raise NotAuthorizedException(
                "a bearer token is needed", headers={"WWW-Authenticate": "Bearer"}
            )

    guarded: dict[str, Any] = {"guards": [authorise], "security": [{"token": []}]} if token else {}
    app = Litestar(
        [
            Router("/v1", route_handlers=[choose, compare, posteriors], **guarded),
            healthz,
            readyz,
            scrape,
        ],
        logging_config=None,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers=dict.fromkeys(
            [BetastreamError, HTTPException, RecursionError], _problem
        ),
        openapi_config=OpenAPIConfig(
            "betastream",
            version("betastream"),
            path="/",
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
        ),
    )
    return _measured(app, metrics)


def _problem(_: Request[Any, Any, Any], error: Exception) -> Response[dict[str, object]]:
    status, detail, headers = 400 if isinstance(error, InputError) else 503, str(error), None
    if isinstance(error, RecursionError):
        status, detail = 400, "the body is nested too deeply"
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        causes = error.extra if isinstance(error.extra, list) else []
        detail = "; ".join(f"{c.get('key')}: {c.get('message')}" for c in causes) or error.detail
    return Response({"status_code": status, "detail": detail}, status_code=status, headers=headers)


def _measured(app: Litestar, metrics: ApiMetrics) -> ASGIApp:
    routes = {route.path for route in app.routes}

    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        started_s = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["path"] if scope["path"] in routes else "other"
                metrics.requests.labels(route, message["status"]).inc()
                metrics.seconds.labels(route).observe(time.perf_counter() - started_s)
            await send(message)

        await app(scope, receive, noting)

    return measured
