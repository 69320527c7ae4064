"""The volumes that the catalog lists."""

from stowd_catalog.database import Database
from stowd_common.rpc.api_pb2 import VolumeView


async def node_volumes(database: Database, node: str) -> list[VolumeView]:
    return [
        VolumeView(id=volume_id, name=name, path=path, identity=identity, pool_id=pool_id)
        for volume_id, name, path, identity, pool_id in await database.rows("node_volumes", node=node)
    ]
