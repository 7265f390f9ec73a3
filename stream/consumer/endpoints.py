"""/metrics, /healthz and /readyz. None of them waits for Kafka or Redis."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from stream.listener import listen

Probe = Callable[[], str | None]  # what is wrong, if anything


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listen(host, port)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, *_: Any) -> None:
        """A client that hangs up is not worth a traceback."""


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        """Nor is each scrape worth a line."""


@contextmanager
def serving(
    host: str, port: int, registry: CollectorRegistry, probes: Mapping[str, Probe]
) -> Iterator[int]:
    """Serve in the background, and give the port."""
    metrics = make_wsgi_app(registry)

    def application(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            page: Iterable[bytes] = metrics(environ, respond)
            return page
        status, text = "404 Not Found", f"try /metrics, {' or '.join(probes)}"
        if path in probes:
            problem = probes[path]()
            status, text = ("503 Service Unavailable", problem) if problem else ("200 OK", "ok")
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    server = _Server(host, port)
    server.set_app(application)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
