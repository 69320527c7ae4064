"""Moving segments, and repairing them. Both come down to `reconcile`."""

import asyncio
from datetime import timedelta

from stowd_catalog.rounds import copies_being_written
from stowd_common.errors import DAMAGED, VOLUME_FAULTS, StowdError
from stowd_common.settings import Settings
from stowd_storage.threads import in_thread
from stowd_worker.job import Lease, Result
from stowd_worker.upkeep.compaction import Compaction
from stowd_worker.upkeep.copies import delete_doomed
from stowd_worker.upkeep.mending import mend
from stowd_worker.upkeep.orphans import measure
from stowd_worker.upkeep.reconcile import Goal, reconcile
from stowd_worker.upkeep.segments import Segment, for_each, load_segments, stored_pages
from stowd_worker.upkeep.site import Site
from stowd_worker.upkeep.verdicts import name_damage

MOVES_AT_ONCE = 4
UPLOAD_POLL_SECONDS = 0.5


class Rehome:
    """With no volume and no repository, it only gives each segment as many copies as its pool wants."""

    kind = "rehome"
    every = None

    def __init__(self, settings: Settings) -> None:
        self._node = settings.node

    async def run(self, lease: Lease) -> Result:
        arguments = lease.arguments
        site = await Site(lease, self._node, arguments.get("rate")).look()
        goal = Goal(arguments.get("volume"), arguments.get("to"))
        move = _Move(site, goal, arguments.get("repository"))
        await move.one_pass()
        source = site.volumes.by_id.get(goal.off or 0)
        if source is None or source.read_only:
            # Uploads that began under the old rule may have ended meanwhile, or may still end.
            await _await_uploads(site, goal)
            while await move.one_pass() and goal.off:
                pass
        await lease.step("clear_findings")
        damaged = (await name_damage(lease)).objects if move.stuck else 0
        return {
            "segments": move.segments,
            "bytes": move.size,
            "stuck_segments": move.stuck,
            "damaged_objects": damaged,
        }


class _Move:
    def __init__(self, site: Site, goal: Goal, repository_id: int | None) -> None:
        self._site, self._goal, self._repository_id = site, goal, repository_id
        self.segments = self.size = self.stuck = 0

    async def one_pass(self) -> bool:
        """Says whether anything moved."""
        site, before = self._site, self.segments
        (total,) = await site.database.one("scan_stored_bytes", volume=self._goal.off)
        site.lease.begin("Moving", total, "bytes")
        damaged: list[bytes] = []
        fault: StowdError | None = None

        async def move(segment: Segment) -> None:
            nonlocal fault
            try:
                if await reconcile(site, segment, self._goal):
                    self.segments, self.size = self.segments + 1, self.size + segment.size
            except StowdError as error:
                if error.kind is DAMAGED:
                    damaged.append(segment.id)
                elif error.kind in VOLUME_FAULTS:
                    fault = error
                else:
                    raise
            self._pass_over(segment)

        async for page, _ in stored_pages(site.database, self._goal.off):
            await site.look()
            await for_each(await self._selected(page), move, MOVES_AT_ONCE)
            await delete_doomed(site)
        compaction = Compaction(site)
        for segment in await load_segments(site.database, damaged):
            await compaction.evacuate(segment)
        self.stuck = len(await load_segments(site.database, damaged))
        await delete_doomed(site)
        if fault:
            # Only now, so that a segment that has to wait holds up no other.
            raise fault
        if compaction.rewritten:
            # What was saved from damaged segments has yet to move.
            await self.one_pass()
        return self.segments > before

    async def _selected(self, page: list[Segment]) -> list[Segment]:
        if self._repository_id is None:
            return page
        ids = b"".join(segment.id for segment in page)
        rows = await self._site.database.rows(
            "segments_of_repository", segments=ids, repository=self._repository_id
        )
        chosen = {segment_id for (segment_id,) in rows}
        for segment in page:
            if segment.id not in chosen:
                self._pass_over(segment)
        return [segment for segment in page if segment.id in chosen]

    def _pass_over(self, segment: Segment) -> None:
        self._site.lease.advance(segment.size * (1 if self._goal.off else len(segment.copies)))


async def _await_uploads(site: Site, goal: Goal) -> None:
    """Wait until gateways know the present rules, and have ended the writes that may break the goal."""

    async def in_the_way(writing: set[bytes]) -> bool:
        if volume := site.present.get(goal.off or 0):
            return bool((await in_thread(measure, volume, list(writing))).files)
        # Any of them may have begun with the old number of copies.
        return goal == Goal() and bool(writing)

    site.lease.begin("Waiting for uploads")
    writing = await copies_being_written(site.database)
    # An upload's later segments follow the new rules, but it commits all of them at its end.
    while await in_the_way(writing):
        await asyncio.sleep(UPLOAD_POLL_SECONDS)
        writing &= await copies_being_written(site.database)


class Repair:
    """Readers and the scrub wake it. It also deletes what a cancelled or crashed job left behind."""

    kind = "repair"
    every = timedelta(minutes=1)

    def __init__(self, settings: Settings) -> None:
        self._node = settings.node

    async def run(self, lease: Lease) -> Result:
        mended = await mend(await Site(lease, self._node).look())
        return {"repaired_segments": mended.segments, "waiting": sorted(mended.waiting)}
