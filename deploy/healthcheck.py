"""The image's health check: ask /healthz on BETASTREAM_PORT, or on run's port and then serve's."""

import os
import sys
from http.client import HTTPConnection

DEFAULT_PORTS = 9108, 8000


def problem(ports: tuple[int, ...]) -> str | None:
    for port in ports:
        # Not urllib, which would send this to HTTP_PROXY.
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        try:
            connection.request("GET", "/healthz")
            response = connection.getresponse()
            return None if response.status == 200 else response.read().decode().strip()
        except ConnectionRefusedError:
            continue
        except OSError as error:
            return f"port {port}: {error}"
    return f"nothing listens on {' or '.join(map(str, ports))}"


if __name__ == "__main__":
    given = os.environ.get("BETASTREAM_PORT")
    sys.exit(problem((int(given),) if given else DEFAULT_PORTS))
