"""The socket that an HTTP server takes its connections from."""

import socket

from stream.errors import SetupError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}; see --port") from None
