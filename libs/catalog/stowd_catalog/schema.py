"""Creating and upgrading the schema, and checking it before a service starts."""

import asyncio
import contextlib

import psycopg

from stowd_catalog.connection import CONNECTION_OPTIONS
from stowd_catalog.database import Database, check_url
from stowd_catalog.statements import MIGRATIONS, QUERIES, SCHEMA_VERSION
from stowd_common.errors import SetupError, StowdError

OLDEST_POSTGRESQL = 15
RETRY_SECONDS = 0.2


def migrate(url: str) -> None:
    """All missing migrations in one transaction, so that a crash leaves the old schema whole."""
    check_url(url)
    try:
        with psycopg.connect(url, cursor_factory=psycopg.RawCursor, **CONNECTION_OPTIONS) as connection:
            connection.execute(QUERIES["prepare_session"].text)
            _check_server(*connection.execute(QUERIES["server_facts"].text).fetchall()[0])
            with connection.transaction():
                connection.execute(QUERIES["begin_migration"].text)
                (found,) = connection.execute(QUERIES["schema_version"].text).fetchall()[0]
                _refuse_newer(found)
                for version in range(found + 1, SCHEMA_VERSION + 1):
                    for file in MIGRATIONS[version]:
                        connection.execute(file.read_bytes())
                    connection.execute(QUERIES["record_migration"].text, [version])
    except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege) as error:
        raise SetupError(f"Cannot set up the database: {str(error).strip()}") from None


async def await_schema(database: Database) -> None:
    """Wait until the database answers, and refuse a schema that this version cannot use."""
    while True:
        with contextlib.suppress(StowdError):
            _check_server(*await database.one("server_facts"))
            (found,) = await database.one("schema_version") if (await database.one("has_schema"))[0] else (0,)
            break
        await asyncio.sleep(RETRY_SECONDS)
    _refuse_newer(found)
    if found < SCHEMA_VERSION:
        raise SetupError("The database is not set up for this version of Stowd. Run `stowd init`.")


def _refuse_newer(found: int) -> None:
    if found > SCHEMA_VERSION:
        raise SetupError(
            f"The catalog has schema {found}, and this Stowd knows {SCHEMA_VERSION}. Upgrade it."
        )


def _check_server(version_number: int, encoding: str, fsync: bool) -> None:
    if version_number // 10_000 < OLDEST_POSTGRESQL:
        raise SetupError(
            f"Stowd needs PostgreSQL {OLDEST_POSTGRESQL} or later, not {version_number // 10_000}."
        )
    if encoding != "UTF8":
        raise SetupError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")
    if not fsync:
        raise SetupError("PostgreSQL runs with fsync off, so it could lose acknowledged writes. Turn it on.")
