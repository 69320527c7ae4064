"""Changes to one repository that wait together are committed in one transaction."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from stowd_common.ids import new_id
from stowd_common.rpc import api_pb2 as pb
from stowd_gateway.core.admission import Ticket
from stowd_gateway.core.api_client import ApiClient
from stowd_gateway.core.batching import Batcher, settle

MAX_GROUPS = 256


class Group(NamedTuple):
    """Segments, and all the changes that use them: a segment is never split between commits."""

    segments: Sequence[pb.Segment]
    changes: Sequence[pb.Change]
    futures: Sequence[asyncio.Future[int]]


class Committer:
    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._batcher = Batcher[Group](self._run, lambda group: group.futures, MAX_GROUPS)

    def commit(
        self, ticket: Ticket, change: pb.Change, segments: Sequence[pb.Segment] = ()
    ) -> asyncio.Future[int]:
        change.token = ticket.token
        future = asyncio.get_running_loop().create_future()
        self.add(ticket.repository_id, Group(segments, (change,), (future,)))
        return future

    def add(self, repository_id: int, group: Group) -> None:
        self._batcher.add(repository_id, group)

    async def _run(self, groups: list[Group]) -> None:
        batch = pb.Batch(
            id=new_id(),
            segments=[segment for group in groups for segment in group.segments],
            changes=[change for group in groups for change in group.changes],
        )
        verdicts = await self._api.commits.ask(batch)
        futures, modified = [future for group in groups for future in group.futures], verdicts.modified
        for future, code in zip(futures, verdicts.errors, strict=True):
            settle(future, code, modified)
