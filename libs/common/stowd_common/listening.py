"""Opening HTTP ports, and the routes that every service has."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import aiofastnet
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from stowd_common.errors import SetupError
from stowd_common.metrics import metrics_text
from stowd_common.settings import Settings

BACKLOG = 4096
# Four records. Each connection has two such buffers, which by default take half a megabyte.
TLS_BUFFER_BYTES = 4 * (16 * 1024 + 64)
LIVE_PATH, READY_PATH, METRICS_PATH = "/_/live", "/_/ready", "/metrics"

Readiness = Callable[[], str]
"""Says why the service is not ready, or returns "" when it is."""
OtherMetrics = Callable[[], Awaitable[Sequence[str]]]
"""The metrics of the service's other processes."""


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password given, OpenSSL would ask the terminal for one and hang.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SetupError(
            f"Cannot load {settings.tls_cert} and {settings.tls_key} as a PEM certificate and its "
            f"unencrypted key: {error.strerror}."
        ) from None
    return context


def tls_options(settings: Settings) -> dict[str, Any] | None:
    """For `listening`."""
    if not (context := tls_context(settings)):
        return None
    return {
        "ssl": context,
        "ssl_handshake_timeout": settings.idle_timeout.total_seconds(),
        "ssl_incoming_bio_size": TLS_BUFFER_BYTES,
        "ssl_outgoing_bio_size": TLS_BUFFER_BYTES,
    }


def _cannot_listen(host: str, port: int, error: OSError) -> SetupError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    return SetupError(f"Cannot listen on port {port} of {host}: {cause}. See --port and --host.")


def check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise _cannot_listen(host, port, error) from None


@contextlib.asynccontextmanager
async def listening(
    runner: web.AppRunner | web.ServerRunner,
    host: str,
    port: int,
    tls: Mapping[str, Any] | None = None,
    *,
    shared: bool = False,
) -> AsyncIterator[None]:
    """Serve until the block ends, then let running requests finish."""
    await runner.setup()
    assert runner.server is not None
    try:
        try:
            server = await aiofastnet.create_server(
                asyncio.get_running_loop(),
                runner.server,
                host,
                port,
                backlog=BACKLOG,
                reuse_port=shared,
                **tls or {},
            )
        except OSError as error:
            raise _cannot_listen(host, port, error) from None
        with contextlib.closing(server):
            yield
    finally:
        await runner.cleanup()


def health(path: str, unready: Readiness) -> tuple[int, str]:
    """The status and text of LIVE_PATH or READY_PATH."""
    reason = unready() if path == READY_PATH else ""
    return (503, f"{reason}\n") if reason else (200, "ok\n")


def health_routes(unready: Readiness) -> list[web.RouteDef]:
    async def answer(request: web.Request) -> web.Response:
        status, text = health(request.path, unready)
        return web.Response(status=status, text=text)

    return [web.get(LIVE_PATH, answer), web.get(READY_PATH, answer)]


async def _no_others() -> Sequence[str]:
    return ()


def _status_runner(unready: Readiness, others: OtherMetrics) -> web.AppRunner:
    async def show_metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=metrics_text(await others()), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    app = web.Application()
    app.add_routes([*health_routes(unready), web.get(METRICS_PATH, show_metrics)])
    return web.AppRunner(app, access_log=None, shutdown_timeout=1)


def status_port(
    settings: Settings, service: str, unready: Readiness, others: OtherMetrics = _no_others
) -> contextlib.AbstractAsyncContextManager[None]:
    return listening(_status_runner(unready, others), settings.status_host, settings.status_port(service))


@contextlib.asynccontextmanager
async def status_socket(path: str, unready: Readiness) -> AsyncIterator[None]:
    """The same routes, for a process that is not its service's first."""
    runner = _status_runner(unready, _no_others)
    await runner.setup()
    try:
        await web.UnixSite(runner, path).start()
        yield
    finally:
        await runner.cleanup()
