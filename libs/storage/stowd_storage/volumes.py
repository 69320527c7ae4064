"""The volumes that one process can reach."""

import random
from collections.abc import Iterable

from stowd_common.rpc.api_pb2 import VolumeView
from stowd_storage.volume import Volume


class Volumes:
    def __init__(self) -> None:
        self.by_id: dict[int, Volume] = {}

    def update(self, cluster_id: bytes, views: Iterable[VolumeView]) -> None:
        self.by_id = {view.id: Volume(cluster_id, view) for view in views}

    def for_writing(self, pool_id: int) -> list[Volume]:
        """In the order in which to try them."""
        volumes = [volume for volume in self.by_id.values() if volume.pool_id == pool_id]
        random.shuffle(volumes)
        return volumes
