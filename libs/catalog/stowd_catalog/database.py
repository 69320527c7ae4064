"""Running named queries. Each is one statement and one transaction, so no caller holds one open."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow
from psycopg_pool import AsyncConnectionPool

from stowd_catalog.statements import QUERIES
from stowd_common.errors import BY_CODE, UNAVAILABLE, SetupError, StowdError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 16
CONNECTION_WAIT_SECONDS = 5
# The pool's pauses between attempts double without bound; starting afresh keeps them short.
RECONNECT_SECONDS = 1
CONNECTION_OPTIONS: dict[str, Any] = {
    "autocommit": True,
    "application_name": "stowd",
    "client_encoding": "UTF8",
    "connect_timeout": CONNECTION_WAIT_SECONDS,
}
_RAISED_BY_FAIL = "ST000"


def check_url(url: str) -> None:
    if not url:
        raise SetupError("No database is set. Give --database URL or STOWD_DATABASE.")
    try:
        conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        # The driver's message would repeat the URL, password and all.
        raise SetupError("The database setting is not a URL like postgresql://USER@HOST/NAME.") from None


class _Connection(psycopg.AsyncConnection[TupleRow]):
    warning = ""

    def note_warning(self, notice: psycopg.errors.Diagnostic) -> None:
        # A cancelled wait for the standby succeeds with only a warning, of the generic class.
        if notice.sqlstate in ("01000", "57P01"):
            self.warning = notice.message_primary or "a warning"


class Database:
    def __init__(self, url: str) -> None:
        check_url(url)
        self._pool = AsyncConnectionPool(
            url,
            connection_class=_Connection,
            kwargs={**CONNECTION_OPTIONS, "prepare_threshold": 0},
            configure=self._configure,
            min_size=1,
            max_size=MAX_CONNECTIONS,
            timeout=CONNECTION_WAIT_SECONDS,
            reconnect_timeout=RECONNECT_SECONDS,
            open=False,
        )
        self.reachable = False

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator["Database"]:
        async with self._pool:
            yield self

    async def rows(self, query: str, /, **parameters: object) -> list[TupleRow]:
        """Raises UNAVAILABLE when the outcome is unknown: the statement may have committed."""
        try:
            connection = await self._pool.getconn()
            try:
                connection.warning = ""
                cursor = await connection.execute(QUERIES[query], parameters, binary=True)
                if connection.warning:
                    raise psycopg.OperationalError(connection.warning)
                self.reachable = True
                return await cursor.fetchall() if cursor.rownumber is not None else []
            finally:
                await self._pool.putconn(connection)
        except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
            log.warning("Query %s failed: %s", query, error)
            self.reachable = False
            # After a restart or a failover, every other idle connection is as useless as this one.
            await asyncio.shield(self._pool.drain())
            raise StowdError(UNAVAILABLE) from error
        except psycopg.Error as error:
            if error.sqlstate == _RAISED_BY_FAIL:
                raise StowdError(BY_CODE[error.diag.message_primary or ""]) from None
            raise

    async def row(self, query: str, /, **parameters: object) -> TupleRow | None:
        rows = await self.rows(query, **parameters)
        return rows[0] if rows else None

    async def one(self, query: str, /, **parameters: object) -> TupleRow:
        (row,) = await self.rows(query, **parameters)
        return row

    @staticmethod
    async def _configure(connection: _Connection) -> None:
        connection.add_notice_handler(connection.note_warning)
        await connection.execute(QUERIES["prepare_session"], prepare=False)
        await connection.execute(QUERIES["plan_for_lookups"], prepare=False)
