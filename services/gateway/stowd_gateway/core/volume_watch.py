"""Looking at each volume now and then, without ever waiting for one that hangs."""

import asyncio
import time

from stowd_common.rpc import api_pb2 as pb
from stowd_storage.threads import in_thread
from stowd_storage.volumes import Volumes

ANSWER_SECONDS = 0.05
HUNG_SECONDS = 5


class VolumeWatch:
    def __init__(self, volumes: Volumes) -> None:
        self._volumes = volumes
        self._probes: dict[int, tuple[asyncio.Future[pb.VolumeState], float]] = {}

    async def look(self) -> list[pb.VolumeState]:
        volumes, now = self._volumes.by_id, time.monotonic()
        self._probes = {
            volume_id: self._probes.get(volume_id) or (in_thread(volume.probe), now)
            for volume_id, volume in volumes.items()
        }
        if self._probes:
            await asyncio.wait([probe for probe, _ in self._probes.values()], timeout=ANSWER_SECONDS)
        states, hung = [], set()
        for volume_id, (probe, began) in list(self._probes.items()):
            if probe.done():
                states.append(probe.result())
                del self._probes[volume_id]
            elif now - began > HUNG_SECONDS:
                trouble = f"Volume {volumes[volume_id].name} does not answer."
                states.append(pb.VolumeState(volume_id=volume_id, trouble=trouble))
                hung.add(volume_id)
        self._volumes.hung = hung
        return states
