"""Closing the gap between where a segment is and where it should be: repair, rehome and drain alike."""

from collections.abc import Iterable
from typing import NamedTuple

from stowd_common.errors import DAMAGED, VOLUME_UNAVAILABLE, StowdError
from stowd_storage.new_copies import NewCopies
from stowd_storage.scanning import Pace, copy_segment
from stowd_storage.segment import DamageError
from stowd_storage.threads import in_thread
from stowd_storage.volume import Volume
from stowd_worker.upkeep.copies import list_copies, planned_copies
from stowd_worker.upkeep.segments import Copy, Segment, load_segments
from stowd_worker.upkeep.site import Site
from stowd_worker.upkeep.verdicts import examine

MAX_TRIES = 4


class Goal(NamedTuple):
    """Besides as many good copies as the pool wants."""

    off: int | None = None
    """No copy on this volume."""
    onto: int | None = None
    """A copy on this volume."""


async def reconcile(site: Site, segment: Segment, goal: Goal) -> bool:
    """Says whether anything changed. Raises DAMAGED for a segment that cannot be copied whole."""
    for _ in range(MAX_TRIES):
        keepers, released = _split(site, segment, goal)
        missing = segment.wanted_copies - len(keepers)
        if not missing and not released:
            return False
        if segment.lost:
            raise StowdError(DAMAGED)
        if await _switch(
            site, segment, keepers, released, await _targets(site, segment, keepers, missing, goal)
        ):
            return True
        # Its copies changed, or one proved damaged: think again.
        if not (fresh := await load_segments(site.database, [segment.id])):
            return False
        segment = fresh[0]
    raise StowdError(
        VOLUME_UNAVAILABLE, f"The copies of segment {segment.id.hex()} keep changing or failing."
    )


def _split(site: Site, segment: Segment, goal: Goal) -> tuple[list[Copy], list[Copy]]:
    """The copies that stay, and those that go."""
    good = [copy for copy in segment.copies if not copy.damaged and copy.volume_id != goal.off]
    good.sort(key=lambda copy: (copy.volume_id != goal.onto, copy.volume_id not in site.present))
    needs_move = goal.onto is not None and all(copy.volume_id != goal.onto for copy in good)
    keepers = good[: segment.wanted_copies - needs_move]
    # Nothing on an absent volume is given up, unless an operator asked to leave that volume.
    return keepers, [
        copy
        for copy in segment.copies
        if copy not in keepers and (copy.volume_id in site.present or copy.volume_id == goal.off)
    ]


async def _targets(
    site: Site, segment: Segment, keepers: list[Copy], missing: int, goal: Goal
) -> list[Volume]:
    if not missing:
        return []
    taken = {goal.off, *(copy.volume_id for copy in keepers)}
    free = [volume for volume in site.volumes.writable(segment.pool_id) if volume.id not in taken]
    chosen = []
    if goal.onto is not None and goal.onto not in taken:
        chosen = await in_thread(
            site.volumes.choose, [volume for volume in free if volume.id == goal.onto], 1, segment.size
        )
    if len(chosen) < missing:
        others = [volume for volume in free if volume not in chosen]
        chosen += await in_thread(site.volumes.choose, others, missing - len(chosen), segment.size)
    return chosen


async def _switch(
    site: Site, segment: Segment, keepers: list[Copy], released: list[Copy], targets: list[Volume]
) -> bool:
    """Copy, verify, switch. What is released is deleted later, however often that has to be tried."""
    if not (sources := segment.sources(site)):
        site.require(segment.copies[0].volume_id)
    # With no new copy, those that stay must prove themselves before another goes.
    verified = [] if targets else keepers
    for copy in verified:
        if await examine(site, segment, copy):
            return False

    def write(pace: Pace, copies: NewCopies) -> None:
        copy_segment(segment.id, segment.size, sources, copies, pace)

    try:
        async with planned_copies(site, targets) as copies:
            if targets:
                await site.blocking(write, copies)
    except DamageError:
        for copy in segment.copies:
            if copy.volume_id in site.present:
                await examine(site, segment, copy)
        return False
    switched = await list_copies(
        site,
        copies,
        "switch_copies",
        segment=segment.id,
        expected=_ids(segment.copies),
        added=b"".join(copies.targets),
        released=_ids(released),
        verified=_ids(verified),
    )
    return bool(switched)


def _ids(copies: Iterable[Copy]) -> bytes:
    return b"".join(copy.id for copy in copies)
