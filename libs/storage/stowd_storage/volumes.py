"""The volumes that one process can reach, and what it has learned of them."""

import logging
import random
import time
from collections.abc import Collection, Iterable

from prometheus_client import Counter

from stowd_common.errors import NO_ROOM, REPLICATION_DEGRADED, VOLUME_UNAVAILABLE, StowdError
from stowd_common.rpc.api_pb2 import VolumeView
from stowd_storage.segment import DamageError
from stowd_storage.volume import Volume

log = logging.getLogger(__name__)

MAX_SUSPECTS = 1000
# After a failed write, other volumes are tried first for this long.
SHUN_SECONDS = 10

_DIVERTED = Counter("stowd_diverted_writes", "Segments written elsewhere because of this volume", ["volume"])
_BAD_READS = Counter("stowd_bad_reads", "Reads of a copy that was missing, short or corrupt")


class Volumes:
    def __init__(self) -> None:
        self.by_id: dict[int, Volume] = {}
        self.pool_copies: dict[int, int] = {}
        self.suspects: set[bytes] = set()
        """Copies that failed a read, until someone reports them."""
        self.hung: set[int] = set()
        self._shunned_until: dict[int, float] = {}

    def update(self, cluster_id: bytes, views: Collection[VolumeView]) -> None:
        self.by_id = {view.id: Volume(cluster_id, view) for view in views}
        self.pool_copies = {view.pool_id: view.pool_copies for view in views}

    def suspect(self, copy_id: bytes, error: DamageError) -> None:
        _BAD_READS.inc()
        if len(self.suspects) < MAX_SUSPECTS and copy_id not in self.suspects:
            self.suspects.add(copy_id)
            log.warning("Copy %s is damaged, unless it has just moved: %s", copy_id.hex(), error)

    def shun(self, volume: Volume) -> None:
        self._shunned_until[volume.id] = time.monotonic() + SHUN_SECONDS

    def writable(self, pool_id: int) -> list[Volume]:
        """In a random order, which spreads the load."""
        volumes = [
            volume for volume in self.by_id.values() if volume.pool_id == pool_id and not volume.read_only
        ]
        random.shuffle(volumes)
        return volumes

    def choose(
        self, candidates: Iterable[Volume], count: int, size: int, *, into_reserve: bool = False
    ) -> list[Volume]:
        """The first `count` that are there and have room for `size`. Blocks."""
        good: list[Volume] = []
        shunned: list[Volume] = []
        refusals: dict[Volume, StowdError] = {}
        for volume in candidates:
            try:
                if volume.id in self.hung:
                    raise StowdError(VOLUME_UNAVAILABLE, f"Volume {volume.name} does not answer.")
                volume.check_identity()
                volume.check_room(size, into_reserve=into_reserve)
                (shunned if self._shunned_until.get(volume.id, 0) > time.monotonic() else good).append(volume)
            except StowdError as error:
                refusals[volume] = error
            if len(good) == count:
                break
        usable = good + shunned
        if len(usable) < count:
            raise _shortage(bool(usable), list(refusals.values()))
        for volume in (*refusals, *usable[count:]):
            _DIVERTED.labels(volume.name).inc()
        return usable[:count]


def _shortage(some_usable: bool, refusals: list[StowdError]) -> StowdError:
    reasons = " ".join(refusal.message for refusal in refusals)
    if refusals and all(refusal.kind is NO_ROOM for refusal in refusals):
        return StowdError(NO_ROOM, reasons)
    if some_usable:
        return StowdError(REPLICATION_DEGRADED, f"{REPLICATION_DEGRADED.message} {reasons}".strip())
    return StowdError(VOLUME_UNAVAILABLE, reasons or "No volume takes writes. See `stowd volume list`.")
