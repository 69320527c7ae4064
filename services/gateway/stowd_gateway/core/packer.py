"""Small bodies that wait together share one segment and one sync."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from stowd_common.rpc import api_pb2 as pb
from stowd_common.rpc.segment_pb2 import Run
from stowd_gateway.core.activity import Activity
from stowd_gateway.core.admission import Ticket
from stowd_gateway.core.batching import Batcher
from stowd_gateway.core.committer import Committer, Group
from stowd_storage.segment import Bytes
from stowd_storage.threads import in_thread
from stowd_storage.writing import Placer, write_pack

MAX_BLOBS = 256

SmallBlob = tuple[pb.Change, Run, Sequence[Bytes]]


class _Waiting(NamedTuple):
    repository_id: int
    pool_id: int
    blob: SmallBlob
    future: asyncio.Future[int]


class Packer:
    def __init__(self, activity: Activity, committer: Committer) -> None:
        self._activity, self._committer = activity, committer
        self._new_future = asyncio.get_running_loop().create_future
        self._batcher = Batcher[_Waiting](self._run, lambda waiting: (waiting.future,), MAX_BLOBS)

    def store(self, ticket: Ticket, blob: SmallBlob) -> asyncio.Future[int]:
        """Write the blob and commit its change."""
        blob[0].token = ticket.token
        future = self._new_future()
        self._batcher.add(
            ticket.repository_id, _Waiting(ticket.repository_id, ticket.claims.pool_id, blob, future)
        )
        return future

    async def _run(self, batch: list[_Waiting]) -> None:
        repository_id, pool_id = batch[0].repository_id, batch[0].pool_id
        blobs = [waiting.blob for waiting in batch]
        placer = Placer(self._activity.volumes, pool_id)
        self._activity.placers.add(placer)
        # The changes of a pack end together, whether the write fails or the commit answers.
        batch[-1].future.add_done_callback(lambda _: self._activity.placers.remove(placer))
        segment = await in_thread(write_pack, placer, [blob[1:] for blob in blobs])
        segment_id = segment.id
        for change, run, _ in blobs:
            # A change that is sent again has been given a run before.
            change.ClearField("runs")
            change.runs.add(segment_id=segment_id, offset=run.offset, size=run.size)
        # The next pack is written while this one commits.
        changes, futures = [blob[0] for blob in blobs], [waiting.future for waiting in batch]
        self._committer.add(repository_id, Group((segment,), changes, futures))
