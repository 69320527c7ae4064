"""One client's connection: sending with backpressure, and dropping a client that stops reading."""

import asyncio
import fcntl
import sys
import termios
from typing import Any, ClassVar, cast

from aiohttp import web


class Connection(web.RequestHandler):
    behind: ClassVar[int] = 0
    """How many connections wait for their client to read."""
    draining: ClassVar[bool] = False

    def __init__(self, manager: web.Server, idle_seconds: float, **options: Any) -> None:
        super().__init__(manager, keepalive_timeout=idle_seconds, **options)
        self._idle_seconds = idle_seconds

    @staticmethod
    def of(request: web.BaseRequest) -> "Connection":
        return cast("Connection", request.protocol)

    def send(self, pieces: list[Any]) -> None:
        """The transport copies what it cannot send at once, so the pieces may change afterwards."""
        if self.transport is None or self.transport.is_closing():
            raise ConnectionResetError
        self.transport.writelines(pieces)

    async def catch_up(self) -> None:
        """Wait until the client has read most of what was sent. It may be slow, but not stop."""
        Connection.behind += 1
        try:
            while self.writing_paused and (transport := self.transport):
                unsent = _unsent(transport)
                try:
                    async with asyncio.timeout(self._idle_seconds):
                        await self._drain_helper()
                except TimeoutError:
                    self._drain_waiter = None
                    if self.transport and _unsent(transport) == unsent:
                        self.abort()
                        raise ConnectionResetError from None
        finally:
            Connection.behind -= 1

    def abort(self) -> None:
        if self.transport:
            self.transport.abort()


def _unsent(transport: asyncio.Transport) -> int:
    # The kernel's queue holds megabytes, so a slow client may long move that alone.
    queued = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
    return transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder)
