"""The worker service."""

import contextlib
import os
from collections.abc import AsyncIterator

from stowd_catalog.database import Database
from stowd_catalog.schema import await_schema
from stowd_common.listening import status_port
from stowd_common.service import background, run_service
from stowd_common.settings import Settings
from stowd_worker.blobs import Blobs
from stowd_worker.job import Job
from stowd_worker.jobs.digest import Digest
from stowd_worker.jobs.expiry import ExpireUploads, TrimHistory
from stowd_worker.runner import Runner

# Clients wait for the gateway, the api and PostgreSQL; nobody waits for a job.
NICENESS = 10


def serve(settings: Settings) -> None:
    os.nice(NICENESS)
    run_service("worker", _running, settings)


@contextlib.asynccontextmanager
async def _running(settings: Settings) -> AsyncIterator[None]:
    database = Database(settings.database)
    blobs = Blobs(database, settings.node)
    jobs: list[Job] = [Digest(blobs), ExpireUploads(settings.upload_expiry), TrimHistory()]
    runner = Runner(database, jobs, f"{settings.node}/{os.getpid()}", settings.job_lease)
    started = False

    def unready() -> str:
        return "" if started and database.reachable else "waiting for the database"

    async with status_port(settings, "worker", unready), database.opened():
        await await_schema(database)
        await runner.schedule()
        async with background(runner.keep_running()):
            started = True
            yield
