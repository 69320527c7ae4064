"""Setting up a data directory and its catalog. Each step can be repeated after a crash."""

import asyncio
import os
from typing import NamedTuple

from stowd_api.cluster import found_cluster, load_cluster
from stowd_api.keys import find_key
from stowd_catalog.database import Database
from stowd_catalog.schema import migrate
from stowd_common.errors import SetupError, StowdError
from stowd_common.settings import Settings
from stowd_storage.marker import mark_volume, read_marker

FIRST_VOLUME = "main"


class Installation(NamedTuple):
    key_id: str
    secret: str


def prepare(settings: Settings) -> Installation:
    migrate(settings.database)
    try:
        return asyncio.run(_prepare(settings))
    except (OSError, StowdError) as error:
        raise SetupError(f"Cannot set up {settings.data}: {error}") from None


async def _prepare(settings: Settings) -> Installation:
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.data.absolute() / "volume"
    identity = read_marker(os.fsencode(path))
    async with Database(settings.database).opened() as database:
        if identity and not await database.row("cluster"):
            raise SetupError(
                f"{path} holds objects that this database does not know. Is it the right database?"
            )
        await found_cluster(database, settings.cluster_key_file)
        cluster = await load_cluster(database, settings.cluster_key_file)
        place = {"node": settings.node, "path": os.fsencode(path)}
        # Only the first start marks a directory: later, a missing marker means a missing disk.
        if await database.one("ever_had_volume") == (False,):
            identity = mark_volume(path, cluster.id)
            await database.rows("add_volume", name=FIRST_VOLUME, identity=identity.volume, **place)
        if identity:
            # The data directory may have been moved. Marking again refuses another cluster's volume.
            identity = mark_volume(path, cluster.id)
            await database.rows("follow_data_directory", identity=identity.volume, **place)
        key = await find_key(database, cluster.key, cluster.admin_key_id)
    return Installation(key.id, key.secret.decode())
