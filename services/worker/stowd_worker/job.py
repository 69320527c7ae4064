"""What all jobs have in common."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol

from stowd_catalog.database import Database


@dataclass(frozen=True)
class Lease:
    """A claim on one job."""

    database: Database
    job_id: int
    kind: str
    arguments: dict[str, Any]
    generation: int
    epoch: bytes
    attempts: int

    async def step(self, query: str, /, **parameters: object) -> list[tuple[Any, ...]]:
        """Run a query that selects from `hold_job`. Raises LEASE_LOST, having changed nothing."""
        return await self.database.rows(
            query, job=self.job_id, generation=self.generation, epoch=self.epoch, **parameters
        )


class Job(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def every(self) -> timedelta | None:
        """How often it runs by itself; None for a job that something else queues."""

    async def run(self, lease: Lease) -> None:
        """Changes the catalog only through `lease.step`. Safe to repeat after a crash at any point."""
