"""Opening HTTP ports, and the routes that every service has."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from stowd_common.errors import SetupError
from stowd_common.settings import Settings

BACKLOG = 4096
LIVE_PATH, READY_PATH = "/_/live", "/_/ready"

Readiness = Callable[[], str]
"""Says why the service is not ready, or returns "" when it is."""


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


@contextlib.asynccontextmanager
async def listening(
    runner: web.AppRunner | web.ServerRunner, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve until the block ends, then let running requests finish."""
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=BACKLOG).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise SetupError(f"Cannot listen on {host}:{port}: {cause}. See --host and --port.") from None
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


def status_port(
    settings: Settings, service: str, unready: Readiness
) -> contextlib.AbstractAsyncContextManager[None]:
    app = web.Application()
    app.add_routes([*health_routes(unready), web.get("/metrics", make_aiohttp_handler())])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    return listening(runner, settings.status_host, settings.status_port(service))
