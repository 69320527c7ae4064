"""The SHA-256 of a blob that was joined from parts, which no gateway saw whole."""

import hashlib

from stowd_worker.blobs import Blobs
from stowd_worker.job import Lease


class Digest:
    kind = "digest"
    every = None

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    async def run(self, lease: Lease) -> None:
        blob_id = bytes.fromhex(lease.arguments["blob"])
        if row := await lease.database.row("undigested_blob", blob=blob_id):
            repository_id, size = row
            sha256 = hashlib.sha256()
            await (await self._blobs.reader(repository_id, blob_id, size)).feed([sha256.update])
            await lease.step("record_digest", blob=blob_id, sha256=sha256.digest())
