"""The client port."""

import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import REGISTRY

from stowd_common.limits import KIB
from stowd_common.listening import LIVE_PATH, READY_PATH, Readiness, health
from stowd_gateway.web.connection import Connection
from stowd_gateway.web.metrics import RequestMetrics
from stowd_gateway.web.reply import Reply

# Room for two percent-encoded names and a presigned query.
MAX_LINE_BYTES = 16 * KIB
MAX_HEADERS = 256
READ_BUFFER_BYTES = 256 * KIB


class ClientServer(web.Server):
    def __init__(
        self, protocol: Callable[[web.BaseRequest], Awaitable[Reply]], unready: Readiness, idle_seconds: float
    ) -> None:
        super().__init__(self._handle)
        self._protocol, self._unready, self._idle_seconds = protocol, unready, idle_seconds
        self._metrics = RequestMetrics()
        REGISTRY.register(self._metrics)

    def __call__(self) -> Connection:
        return Connection(
            self,
            self._idle_seconds,
            loop=self._loop,
            access_log=None,
            auto_decompress=False,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
            max_headers=MAX_HEADERS,
            read_bufsize=READ_BUFFER_BYTES,
        )

    def pre_shutdown(self) -> None:
        Connection.draining = True
        super().pre_shutdown()

    async def _handle(self, request: web.BaseRequest) -> Reply:
        target = request.raw_path
        if target in (LIVE_PATH, READY_PATH):
            status, text = health(target, self._unready)
            return Reply(status, {"Content-Type": "text/plain"}, text.encode())
        metrics, began = self._metrics, time.monotonic()
        metrics.running += 1
        try:
            reply = await self._protocol(request)
        finally:
            metrics.running -= 1
        metrics.record(request.method, reply.status, time.monotonic() - began)
        metrics.bytes_in += request.content.total_bytes
        metrics.bytes_out += reply.body_length_sent
        return reply
