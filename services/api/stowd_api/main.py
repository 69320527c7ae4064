"""The api service."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from stowd_api.cluster import Cluster, load_cluster
from stowd_api.control.app import ControlApi
from stowd_api.metrics import keep_measuring
from stowd_api.rpc.admission import Admission
from stowd_api.rpc.catalog import Catalog
from stowd_api.rpc.membership import Membership
from stowd_api.rpc.server import serving
from stowd_catalog.database import Database
from stowd_catalog.schema import await_schema
from stowd_common.listening import listening, status_port, tls_options
from stowd_common.service import background, run_service
from stowd_common.settings import Settings
from stowd_common.tokens import TokenChecker
from stowd_common.wire import api_address


def serve(settings: Settings) -> None:
    run_service("api", _running, settings)


def grpc_services(settings: Settings, database: Database, cluster: Cluster) -> dict[str, object]:
    return {
        "Admission": Admission(database, cluster, settings.token_ttl),
        "Catalog": Catalog(database, TokenChecker(cluster.token_public_key, cluster.epoch)),
        "Cluster": Membership(database, cluster),
    }


@contextlib.asynccontextmanager
async def _running(settings: Settings) -> AsyncIterator[None]:
    tls = tls_options(settings)
    database = Database(settings.database)
    started = False

    def unready() -> str:
        return "" if started and database.reachable else "waiting for the database"

    async with status_port(settings, "api", unready), database.opened():
        await await_schema(database)
        cluster = await load_cluster(database, settings.cluster_key_file)
        control = web.AppRunner(
            ControlApi(settings, database, cluster).application(unready),
            access_log=None,
            keepalive_timeout=settings.idle_timeout.total_seconds(),
            shutdown_timeout=settings.drain_timeout.total_seconds(),
        )
        # The control port opens first, so that a ready gateway implies it.
        async with (
            listening(control, settings.host, settings.control_port, tls),
            serving(api_address(settings), grpc_services(settings, database, cluster)),
            background(keep_measuring(database)),
        ):
            started = True
            yield
