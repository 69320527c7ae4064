"""The gateway service."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Sequence

from aiohttp import web

from stowd_common.listening import check_free, listening, status_port, status_socket, tls_options
from stowd_common.service import run_service
from stowd_common.settings import Settings
from stowd_common.wire import api_address
from stowd_gateway.core.api_client import ApiClient
from stowd_gateway.core.core import Core
from stowd_gateway.core.membership import Membership
from stowd_gateway.files.protocol import FilesProtocol
from stowd_gateway.processes import Siblings, fork_siblings, sibling_socket
from stowd_gateway.web.server import ClientServer


def serve(settings: Settings) -> None:
    # gRPC's newer client hands each reply to one more thread, which costs a lone read an eighth of its time.
    os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")

    def run(number: int, siblings: Sequence[int] = ()) -> None:
        run_service("gateway", functools.partial(_running, number, siblings), settings)

    # The processes share the port with each other, and must not do so with a stranger.
    check_free(settings.host, settings.port)
    run(0, fork_siblings(settings.gateway_processes - 1, run))


@contextlib.asynccontextmanager
async def _running(number: int, sibling_pids: Sequence[int], settings: Settings) -> AsyncIterator[None]:
    tls = tls_options(settings)
    api = ApiClient(api_address(settings))
    membership = Membership(api, settings, number)
    siblings = Siblings(settings, sibling_pids)
    files = FilesProtocol(Core(api, membership), settings)
    listens = False

    def unready() -> str:
        return membership.trouble or ("" if listens and siblings.started else "starting")

    server = ClientServer(files, unready, settings.idle_timeout.total_seconds())
    runner = web.ServerRunner(server, shutdown_timeout=settings.drain_timeout.total_seconds())
    status: contextlib.AbstractAsyncContextManager[None]
    if number:
        status = status_socket(sibling_socket(settings, number), unready)
    else:
        status = status_port(settings, "gateway", unready, siblings.metrics)
    async with (
        api.channel,
        status,
        siblings.draining(),
        membership.reporting(),
        listening(runner, settings.host, settings.port, tls, shared=True),
        siblings.watched(),
    ):
        listens = True
        yield
