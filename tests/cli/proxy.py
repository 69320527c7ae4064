"""A TCP proxy in front of a test's own store, which counts bytes and stages a bad network."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass
class Direction:
    """Positions count the bytes of all connections together."""

    count: int = 0
    cut_at: list[int] = field(default_factory=list)
    flips: int = 0
    stall_at: int | None = None
    cut_on: bytes | None = None
    """The first block that contains this is dropped, along with its connection."""


class Proxy:
    def __init__(self, port):
        self.up, self.down = Direction(), Direction()
        self.stalled = threading.Event()
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.env = {"STOWD_URL": f"http://127.0.0.1:{self._listener.getsockname()[1]}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def release(self):
        self.up.stall_at = self.down.stall_at = None
        self._released.set()

    def close(self):
        self.release()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=(server, client, self.down), daemon=True)
            replies.start()
            self._pump(client, server, self.up)
            replies.join()

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            while block := self._tamper(source.recv(1 << 16), direction):
                if direction.stall_at is not None and direction.count >= direction.stall_at:
                    self.stalled.set()
                    self._released.wait()
                sink.sendall(block)
        _hang_up(source)
        _hang_up(sink)

    def _tamper(self, block, direction):
        with self._lock:
            direction.count += len(block)
            if direction.cut_at and direction.count >= direction.cut_at[0]:
                del direction.cut_at[0]
                return b""
            if direction.cut_on and direction.cut_on in block:
                direction.cut_on = None
                return b""
            ends_in_payload = len(block) > 4096 and not block.isascii()
            if direction.flips and ends_in_payload:
                direction.flips -= 1
                return block[:-1] + bytes([block[-1] ^ 1])
            return block


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
