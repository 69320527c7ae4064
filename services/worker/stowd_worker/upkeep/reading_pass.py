"""One pass over the copies that the catalog lists, resumed where its last holder stopped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stowd_common.errors import VOLUME_FAULTS, StowdError
from stowd_storage.threads import in_thread
from stowd_worker.upkeep.segments import Copy, Segment, for_each, stored_pages
from stowd_worker.upkeep.site import Site
from stowd_worker.upkeep.verdicts import examine

# One read at a time leaves a disk idle while it is checked.
READS_AT_ONCE = 3


@dataclass
class Read:
    counts: dict[str, int]
    waiting: set[str] = field(default_factory=set)
    """Why some copies were not read."""


async def read_all_copies(site: Site, volume_id: int | None, *, deep: bool) -> Read:
    """Unless `deep`, read only those whose files are missing or have the wrong size."""
    lease = site.lease
    resumed = lease.progress.get("resume", {})
    zero = {"copies": 0, "bytes": 0, "damaged_copies": 0, "newly_damaged_copies": 0, "unread_copies": 0}
    read = Read(zero | resumed.get("counts", {}), set(resumed.get("waiting", ())))
    (total,) = await site.database.one("scan_stored_bytes", volume=volume_id)
    lease.begin("Reading copies" if deep else "Finding copies", total, "bytes", read.counts["bytes"])

    async def judge(pair: tuple[Segment, Copy]) -> None:
        segment, copy = pair
        try:
            damaged = await examine(site, segment, copy)
        except StowdError as error:
            if error.kind not in VOLUME_FAULTS:
                raise
            read.counts["unread_copies"] += 1
            read.waiting.add(error.message)
        else:
            count(segment)
            read.counts["damaged_copies"] += damaged
            read.counts["newly_damaged_copies"] += damaged and not copy.damaged
            if damaged and lease.recurring:
                # A slow pass may take weeks, and a repair should not wait for its end.
                await site.database.rows("wake_repair")

    def count(segment: Segment) -> None:
        read.counts["copies"] += 1
        read.counts["bytes"] += segment.size
        lease.advance(segment.size)

    async for page, cursor in stored_pages(site.database, volume_id, bytes.fromhex(resumed.get("after", ""))):
        await site.look()
        pairs = [
            (segment, copy)
            for segment in page
            for copy in segment.copies
            if volume_id in (None, copy.volume_id)
        ]
        if not deep:
            plausible = await in_thread(_plausible, site, pairs)
            for segment, _ in (pair for pair in pairs if pair[1].id in plausible):
                count(segment)
            pairs = [pair for pair in pairs if pair[1].id not in plausible]
        await for_each(pairs, judge, 1 if lease.recurring else READS_AT_ONCE)
        lease.progress["resume"] = {
            "after": cursor.hex(),
            "counts": dict(read.counts),
            "waiting": sorted(read.waiting),
        }
    await site.look()
    return read


def _plausible(site: Site, pairs: Sequence[tuple[Segment, Copy]]) -> set[bytes]:
    found = set()
    for segment, copy in pairs:
        with suppress(StowdError):
            if (
                not (copy.damaged or copy.suspect)
                and site.require(copy.volume_id).size_of(copy.id) == segment.size
            ):
                found.add(copy.id)
    return found
