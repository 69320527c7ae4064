"""What this gateway is in the middle of, which upkeep must not disturb. The heartbeat reports it."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from types import TracebackType

from stowd_common.rpc import api_pb2 as pb
from stowd_storage.reading import BlobReader, Locate
from stowd_storage.volumes import Volumes
from stowd_storage.writing import Placer

MAX_UNREPORTED_DOWNLOADS = 200_000


class Activity:
    def __init__(self, volumes: Volumes) -> None:
        self.volumes = volumes
        self.readers: set[PinnedReader] = set()
        self.placers: set[Placer] = set()
        self.reservations: set[bytes] = set()
        self.downloads: dict[bytes, float] = {}
        self._lookups: set[asyncio.Future[None]] = set()

    @contextlib.contextmanager
    def looking_up(self) -> Iterator[None]:
        """Whoever reads a blob that a lookup found pins it before awaiting anything else."""
        ended = asyncio.get_running_loop().create_future()
        self._lookups.add(ended)
        try:
            yield
        finally:
            self._lookups.remove(ended)
            ended.set_result(None)

    async def settle(self) -> None:
        """Return once each blob that a lookup under way may find is pinned, or will not be read."""
        if self._lookups:
            await asyncio.wait(self._lookups.copy())
        # A lookup that has just ended has woken its readers, but they have yet to run.
        await asyncio.sleep(0)

    def describe(self, report: pb.Report) -> None:
        report.pins = b"".join(sorted({reader.blob_id for reader in self.readers}))
        report.writing = b"".join([copy_id for placer in self.placers for copy_id in placer.copy_ids])
        report.reservations = b"".join(self.reservations)


class PinnedReader(BlobReader):
    """Read inside a `with` block: for that long, GC leaves the blob alone even if it is deleted."""

    def __init__(self, activity: Activity, locate: Locate, entry: pb.Entry, start: int, length: int) -> None:
        super().__init__(activity.volumes, locate, entry.locations, start, length)
        self._activity = activity
        self.blob_id = entry.blob_id

    def __enter__(self) -> "PinnedReader":
        activity = self._activity
        activity.readers.add(self)
        if len(activity.downloads) < MAX_UNREPORTED_DOWNLOADS:
            activity.downloads[self.blob_id] = time.monotonic()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._activity.readers.remove(self)
