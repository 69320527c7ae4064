"""Moving a blob's bytes between a client and the volumes."""

import asyncio
import hashlib

from stowd_common.errors import TOO_LARGE, StowdError
from stowd_common.limits import KIB, MAX_BLOB_BYTES, MIB
from stowd_common.rights import Right
from stowd_common.rpc import api_pb2 as pb
from stowd_common.rpc.segment_pb2 import Run
from stowd_gateway.core.admission import Ticket
from stowd_gateway.core.api_client import ApiClient
from stowd_gateway.core.committer import Committer
from stowd_gateway.core.model import Body
from stowd_gateway.core.packer import Packer
from stowd_gateway.core.resolver import Resolver
from stowd_storage.reading import BlobReader
from stowd_storage.segment import Bytes
from stowd_storage.threads import feed_all, in_thread
from stowd_storage.volumes import Volumes
from stowd_storage.writing import BlobWriter

# Up to this size a body is hashed on the event loop and packed with others.
MAX_SMALL_BYTES = 128 * KIB
# A large upload holds two windows: one that fills, and one that is hashed and written.
MAX_WINDOW_BYTES = 2 * MIB
# Windows shrink as uploads share this, down to MAX_SMALL_BYTES, so that none waits for another's memory.
WINDOW_BUDGET_BYTES = 32 * MIB
TINY_CHUNK_BYTES = 4 * KIB


class Transfers:
    def __init__(self, api: ApiClient, volumes: Volumes) -> None:
        self.api, self._volumes = api, volumes
        self.resolver = Resolver(api)
        self.committer = Committer(api)
        self._packer = Packer(volumes, self.committer)
        self._streaming = 0

    def reader(self, ticket: Ticket, entry: pb.Entry, start: int, length: int) -> BlobReader:
        async def locate(position: int) -> bytes:
            request = pb.LocateRequest(blob_id=entry.blob_id, position=position)
            return (await ticket.call(Right.READ, self.api.catalog.Locate, request)).locations

        return BlobReader(self._volumes, locate, entry.locations, start, length)

    async def store(self, ticket: Ticket, change: pb.Change, label: Run, body: Body) -> int:
        """Bytes verified, segments synced, commit: only then does this return."""
        chunks: list[Bytes] = []
        size = await _gather(body, chunks, 0, MAX_SMALL_BYTES)
        if size > MAX_SMALL_BYTES:
            return await self._store_large(ticket, change, label, body, chunks, size)
        sha256 = hashlib.sha256()
        for hasher in (sha256, *body.hashers):
            for chunk in chunks:
                hasher.update(chunk)
        _describe(change, body, size, sha256.digest())
        if not size:
            return await ticket.use(Right.WRITE, self.committer.commit, change)
        return await ticket.use(Right.WRITE, self._packer.store, (change, label, chunks))

    async def _store_large(
        self, ticket: Ticket, change: pb.Change, label: Run, body: Body, chunks: list[Bytes], size: int
    ) -> int:
        writer = BlobWriter(self._volumes, ticket.claims.pool_id, label)
        self._streaming += 1
        try:
            _describe(change, body, *await self._stream(writer, body, chunks, size))
        except BaseException:
            await asyncio.shield(in_thread(writer.discard))
            raise
        finally:
            self._streaming -= 1
        # From here on the files are never removed: a commit that seems to fail may have named them.
        change.runs.extend(writer.runs)
        return await ticket.use(
            Right.WRITE, lambda ticket, change: self.committer.commit(ticket, change, writer.segments), change
        )

    async def _stream(
        self, writer: BlobWriter, body: Body, chunks: list[Bytes], filled: int
    ) -> tuple[int, bytes]:
        sha256, updates = hashlib.sha256(), [hasher.update for hasher in body.hashers]

        def hash_and_write(chunks: list[Bytes], last: bool) -> None:
            feed_all((sha256.update,), chunks)
            writer.append(chunks, last=last)

        size, last = 0, False
        running: list[asyncio.Future[None]] = []
        try:
            while not last:
                window = max(MAX_SMALL_BYTES, min(MAX_WINDOW_BYTES, WINDOW_BUDGET_BYTES // self._streaming))
                filled = await _gather(body, chunks, filled, window)
                size, last = size + filled, filled <= window
                if size > MAX_BLOB_BYTES:
                    raise StowdError(TOO_LARGE)
                for job in running:
                    await job
                # MD5 is slower than all the rest together, so it gets a thread of its own.
                running = [in_thread(feed_all, updates, chunks)] if updates else []
                running.append(in_thread(hash_and_write, chunks, last))
                chunks, filled = [], 0
            for job in running:
                await job
        finally:
            for job in running:
                # Also marks a failure as seen, when another error has ended the upload.
                job.cancel()
        return size, sha256.digest()


async def _gather(body: Body, chunks: list[Bytes], size: int, limit: int) -> int:
    """Add to `chunks`, which hold `size` bytes, until they hold more than `limit` or the body ends."""
    while size <= limit and (chunk := await body.read()):
        size += len(chunk)
        if len(chunk) >= TINY_CHUNK_BYTES or not chunks:
            chunks.append(chunk)
        elif isinstance(chunks[-1], bytearray):
            # A body that comes byte by byte must not cost an object for each.
            chunks[-1] += chunk
        else:
            chunks.append(bytearray(chunk))
    return size


def _describe(change: pb.Change, body: Body, size: int, sha256: bytes) -> None:
    change.size, change.sha256 = size, sha256
    change.etag, change.metadata = body.describe(size, sha256)
