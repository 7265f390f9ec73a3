"""A proxy in front of a Redis on loopback, which can spoil the next window that passes."""

import socket
import threading
from contextlib import suppress

from stream.local.process import free_port

# A write carries the model, which a read does not; a sweep carries no item.
SIGNS_OF_A_WINDOW = b"EVALSHA", b"fingerprint", b":item:"


class Proxy:
    """Arm it with `lose_reply`, `cut` or `hold`; `sprung` is set once that has happened."""

    def __init__(self, redis_port):
        self.sprung, self.released = threading.Event(), threading.Event()
        self._redis_port, self._trap, self._sockets = redis_port, None, []
        self._listener = socket.create_server(("127.0.0.1", port := free_port()))
        self.url = f"redis://127.0.0.1:{port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def arm(self, trap):
        self.sprung.clear()
        self._trap = trap

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        _hang_up(self._listener, *self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._redis_port))
                self._sockets += [client, server]
                mute = threading.Event()
                for pump in self._requests, self._replies:
                    threading.Thread(target=pump, args=(client, server, mute), daemon=True).start()

    def _requests(self, client, server, mute):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                trap = None
                if all(sign in data for sign in SIGNS_OF_A_WINDOW):
                    trap, self._trap = self._trap, None
                if trap == "cut":  # a few shards get the window, and the others never do
                    while data.count(b"EVALSHA") < 4 and (more := client.recv(1 << 20)):
                        data += more
                    server.sendall(b"EVALSHA".join(data.split(b"EVALSHA")[:4]))
                    self.sprung.set()
                    return
                if trap == "hold":
                    self.sprung.set()
                    self.released.wait()
                if trap == "lose_reply":
                    mute.set()
                server.sendall(data)

    def _replies(self, client, server, mute):
        with suppress(OSError):
            while (data := server.recv(1 << 20)) and not mute.is_set():
                client.sendall(data)
        if mute.is_set():
            self.sprung.set()
        _hang_up(client)


def _hang_up(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
        one.close()
