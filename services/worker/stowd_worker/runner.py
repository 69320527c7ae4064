"""Claiming jobs, keeping their leases, and recording how they end."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from datetime import timedelta

from prometheus_client import Counter

from stowd_catalog.database import Database
from stowd_common.errors import LEASE_LOST, UNAVAILABLE, StowdError
from stowd_worker.job import Job, Lease

log = logging.getLogger(__name__)

MAX_RUNNING = 4
POLL_SECONDS = 0.2
RENEWALS_PER_LEASE = 3
MAX_BACK_OFF = timedelta(hours=1)

_RUNS = Counter("stowd_job_runs", "Runs of jobs, by how they ended", ["kind", "outcome"])


class Runner:
    def __init__(self, database: Database, jobs: Sequence[Job], worker: str, lease_time: timedelta) -> None:
        self._database, self._worker, self._lease_time = database, worker, lease_time
        self._jobs = {job.kind: job for job in jobs}

    async def schedule(self) -> None:
        for job in self._jobs.values():
            if job.every:
                await self._database.rows("schedule_job", kind=job.kind, every=job.every)

    async def keep_running(self) -> None:
        slots = asyncio.Semaphore(MAX_RUNNING)
        async with asyncio.TaskGroup() as group:
            while await slots.acquire():
                lease = None
                with contextlib.suppress(StowdError):
                    lease = await self.claim()
                if lease:
                    group.create_task(self.run(lease)).add_done_callback(lambda _: slots.release())
                else:
                    slots.release()
                    await asyncio.sleep(POLL_SECONDS)

    async def claim(self) -> Lease | None:
        row = await self._database.row(
            "claim_job", kinds=list(self._jobs), lease=self._lease_time, worker=self._worker
        )
        return Lease(self._database, *row) if row else None

    async def run(self, lease: Lease) -> None:
        try:
            await self._run_while_held(lease)
            await lease.step("finish_job")
            outcome = "done"
        except asyncio.CancelledError:
            # Handed back, so that the next worker need not wait out the lease.
            await _requeue(lease, timedelta(), None)
            raise
        except Exception as error:
            if isinstance(error, StowdError) and error.kind is LEASE_LOST:
                log.warning("Job %d (%s) lost its lease", lease.job_id, lease.kind)
                outcome = "lost"
            else:
                expected = isinstance(error, StowdError)
                log.error("Job %d (%s) failed: %s", lease.job_id, lease.kind, error, exc_info=not expected)
                delay = min(timedelta(seconds=2 ** min(lease.attempts - 1, 20)), MAX_BACK_OFF)
                await _requeue(lease, delay, str(error) if expected else repr(error))
                outcome = "failed"
        _RUNS.labels(lease.kind, outcome).inc()

    async def _run_while_held(self, lease: Lease) -> None:
        tasks = [
            asyncio.create_task(self._jobs[lease.kind].run(lease)),
            asyncio.create_task(self._hold(lease)),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _hold(self, lease: Lease) -> None:
        """Renew the lease, and raise once it is lost or, by this process's clock, must have run out."""
        seconds = self._lease_time.total_seconds()
        held_until = time.monotonic() + seconds
        while True:
            await asyncio.sleep(seconds / RENEWALS_PER_LEASE)
            asked = time.monotonic()
            try:
                async with asyncio.timeout(held_until - asked):
                    await lease.step("renew_job", lease=self._lease_time)
                held_until = asked + seconds
            except TimeoutError:
                raise StowdError(LEASE_LOST) from None
            except StowdError as error:
                if error.kind is not UNAVAILABLE:
                    raise


async def _requeue(lease: Lease, delay: timedelta, error: str | None) -> None:
    # If this fails too, the lease runs out, which comes to the same.
    with contextlib.suppress(StowdError):
        await lease.step("requeue_job", delay=delay, error=error)
