"""The worker's way to stored bytes."""

from stowd_catalog.database import Database
from stowd_catalog.volumes import node_volumes
from stowd_common.errors import NO_SUCH_ENTRY, StowdError
from stowd_storage.reading import BlobReader
from stowd_storage.volumes import Volumes


class Blobs:
    def __init__(self, database: Database, node: str) -> None:
        self._database, self._node = database, node

    async def volumes(self) -> Volumes:
        """This node's volumes, as the catalog has them now."""
        cluster_id, *_ = await self._database.one("cluster")
        volumes = Volumes()
        volumes.update(cluster_id, await node_volumes(self._database, self._node))
        return volumes

    async def reader(self, repository_id: int, blob_id: bytes, size: int) -> BlobReader:
        async def locate(position: int) -> bytes:
            row = await self._database.row(
                "locate", repository=repository_id, blob=blob_id, position=position
            )
            if row is None:
                raise StowdError(NO_SUCH_ENTRY)
            return row[0] or b""

        return BlobReader(await self.volumes(), locate, b"", 0, size)
