"""Freeing retired blobs, and the segments that this leaves empty."""

from datetime import UTC, datetime
from typing import NamedTuple

from stowd_catalog.rounds import hear_from_gateways
from stowd_common.ids import ID_BYTES
from stowd_worker.upkeep.site import Site

BLOBS_PER_ROUND = 100_000
# A step holds its repositories' gates, so writes wait for this many.
BLOBS_PER_STEP = 500
SEGMENTS_PER_REVIEW = 100


class Freed(NamedTuple):
    blobs: int = 0
    size: int = 0
    pinned: int = 0


async def collectable(site: Site, cutoff: datetime) -> Freed:
    return Freed(*await site.database.one("collectable_totals", now=site.lease.asked_at, cutoff=cutoff))


async def free_blobs(site: Site, cutoff: datetime) -> Freed:
    """Entries retired up to `cutoff`, and whatever else was retired before the job was asked for."""
    lease, total = site.lease, Freed()
    for named, until in ((False, lease.asked_at), (True, cutoff)):
        after_time, after_id = datetime.min.replace(tzinfo=UTC), b""
        while True:
            ids, after_time, after_id = await site.database.one(
                "collectable_blobs",
                named=named,
                cutoff=until,
                after_time=after_time,
                after_id=after_id,
                most=BLOBS_PER_ROUND,
            )
            if not ids:
                break
            # These were retired before the round, so no later lookup finds them, and earlier ones are pinned.
            await hear_from_gateways(lease.database)
            for start in range(0, len(ids), BLOBS_PER_STEP * ID_BYTES):
                async with site.gently():
                    [row] = await lease.step(
                        "free_blobs", blobs=ids[start : start + BLOBS_PER_STEP * ID_BYTES]
                    )
                total = Freed(*map(sum, zip(total, row, strict=True)))
                lease.advance(row[0])
    return total


async def review_segments(site: Site) -> None:
    (horizon,) = await site.database.one("loose_horizon")
    more = horizon is not None
    while more:
        async with site.gently():
            [(more,)] = await site.lease.step("review_segments", horizon=horizon, most=SEGMENTS_PER_REVIEW)
