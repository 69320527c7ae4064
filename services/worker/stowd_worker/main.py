"""The worker service."""

import contextlib
import os
from collections.abc import AsyncIterator

from stowd_catalog.database import Database
from stowd_catalog.schema import await_schema
from stowd_common.listening import status_port
from stowd_common.service import background, run_service
from stowd_common.settings import Settings
from stowd_worker.job import Job
from stowd_worker.jobs.check import Check
from stowd_worker.jobs.digest import Digest
from stowd_worker.jobs.du import DiskUsage
from stowd_worker.jobs.expiry import ExpireUploads, TrimHistory
from stowd_worker.jobs.gc import Gc, Sweep
from stowd_worker.jobs.rehome import Rehome, Repair
from stowd_worker.jobs.retention import Retention
from stowd_worker.jobs.scrub import Scrub
from stowd_worker.runner import Runner

# Clients wait for the gateway, the api and PostgreSQL; nobody waits for a job.
NICENESS = 10


def serve(settings: Settings) -> None:
    os.nice(NICENESS)
    run_service("worker", _running, settings)


def all_jobs(settings: Settings) -> list[Job]:
    on_volumes = (Digest, Gc, Sweep, Scrub, Repair, Rehome, Check, DiskUsage)
    return [
        *(kind(settings) for kind in on_volumes),
        Retention(settings),
        ExpireUploads(settings.upload_expiry),
        TrimHistory(),
    ]


@contextlib.asynccontextmanager
async def _running(settings: Settings) -> AsyncIterator[None]:
    database = Database(settings.database)
    runner = Runner(database, all_jobs(settings), f"{settings.node}/{os.getpid()}", settings.job_lease)
    started = False

    def unready() -> str:
        return "" if started and database.reachable else "waiting for the database"

    async with status_port(settings, "worker", unready), database.opened():
        await await_schema(database)
        await runner.schedule()
        async with background(runner.keep_running()):
            started = True
            yield
