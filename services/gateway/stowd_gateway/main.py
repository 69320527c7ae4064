"""The gateway service."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from stowd_common.listening import listening, status_port, tls_context
from stowd_common.service import run_service
from stowd_common.settings import Settings
from stowd_common.wire import api_address
from stowd_gateway.core.api_client import ApiClient
from stowd_gateway.core.core import Core
from stowd_gateway.core.membership import Membership
from stowd_gateway.files.protocol import FilesProtocol
from stowd_gateway.web.server import ClientServer


def serve(settings: Settings) -> None:
    run_service("gateway", _running, settings)


@contextlib.asynccontextmanager
async def _running(settings: Settings) -> AsyncIterator[None]:
    tls = tls_context(settings)
    api = ApiClient(api_address(settings))
    membership = Membership(api, settings)
    files = FilesProtocol(Core(api, membership), settings)

    def unready() -> str:
        return membership.trouble

    server = ClientServer(files.handle, unready, settings.idle_timeout.total_seconds())
    runner = web.ServerRunner(server, shutdown_timeout=settings.drain_timeout.total_seconds())
    async with (
        api.channel,
        status_port(settings, "gateway", unready),
        membership.reporting(),
        listening(runner, settings.host, settings.port, tls),
    ):
        yield
