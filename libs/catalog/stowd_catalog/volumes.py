"""The volumes that the catalog lists."""

from typing import NamedTuple

from stowd_catalog.database import Database
from stowd_common.rpc.api_pb2 import VolumeView

_VIEW_FIELDS = (
    "id",
    "name",
    "path",
    "identity",
    "pool_id",
    "pool_copies",
    "read_only",
    "reserve_bytes",
    "reserve_inodes",
)


class ListedVolume(NamedTuple):
    id: int
    name: str
    node: str
    path: bytes
    identity: bytes
    pool: str
    state: str
    reserve_bytes: int
    reserve_inodes: int
    alert: str | None
    # The rest is None unless a gateway reports on it.
    trouble: str | None
    has_room: bool | None
    total_bytes: int | None
    free_bytes: int | None
    free_inodes: int | None


async def node_volumes(database: Database, node: str) -> list[VolumeView]:
    rows = await database.rows("node_volumes", node=node)
    return [VolumeView(**dict(zip(_VIEW_FIELDS, row, strict=True))) for row in rows]


async def all_volumes(database: Database) -> list[ListedVolume]:
    return [ListedVolume(*row) for row in await database.rows("volumes")]
