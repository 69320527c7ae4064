"""Blocks of loopback ports that concurrent test runs do not share."""

import random
import socket

BLOCK = 10
# Below the range from which the kernel gives ports to outgoing connections.
_FIRST_PORTS = range(20000, 32000, BLOCK)


class PortBlock:
    def __init__(self):
        for first in random.SystemRandom().sample(_FIRST_PORTS, 100):
            # An abstract socket reserves the block while its store is down, and goes with this process.
            self._reservation = socket.socket(socket.AF_UNIX)
            try:
                self._reservation.bind(f"\0stowd-test-ports-{first}")
                for port in range(first, first + BLOCK):
                    socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                self.release()
            else:
                self.first = first
                return
        raise RuntimeError("No block of ports is free.")

    def release(self):
        self._reservation.close()
