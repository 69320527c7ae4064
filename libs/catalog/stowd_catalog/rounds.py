"""Hearing from every gateway."""

import asyncio
import logging
import time
from datetime import timedelta

from stowd_catalog.database import Database
from stowd_common.ids import split_ids

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
# A gateway is given up on when it has been silent this long and the caller has itself waited a while,
# since after an outage of the catalog every gateway has been silent. Its last pins still count.
SILENCE = timedelta(seconds=30)
PATIENCE_SECONDS = 3


async def hear_from_gateways(database: Database) -> None:
    """On return, gateways know the volumes as they were at the call, and the catalog has the pins,
    writes and downloads of every request that began before it.
    """
    (current,) = await database.one("begin_round")
    began = time.monotonic()
    while behind := await database.rows("gateways_behind", round=current, silence=SILENCE):
        if time.monotonic() - began > PATIENCE_SECONDS and not any(alive for _, alive in behind):
            log.warning("Going on without word from %s", ", ".join(name for name, _ in behind))
            return
        await asyncio.sleep(POLL_SECONDS)


async def copies_being_written(database: Database) -> set[bytes]:
    await hear_from_gateways(database)
    (packed,) = await database.one("copies_being_written", silence=SILENCE)
    return set(split_ids(packed))
