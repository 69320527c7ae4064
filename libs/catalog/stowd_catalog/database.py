"""Running named queries. Each is one statement and one transaction, so no caller holds one open."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

import orjson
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
# Queries named so read whole tables, and are planned afresh each time. All others use indexes only.
_SCAN_PREFIX = "scan_"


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
        self._lookups = _new_pool(url, ("prepare_session", "plan_for_lookups"), prepare=True)
        self._scans = _new_pool(url, ("prepare_session",), prepare=False)
        self.reachable = False

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator["Database"]:
        async with self._lookups, self._scans:
            yield self

    async def rows(self, query: str, /, **parameters: object) -> list[TupleRow]:
        """Raises UNAVAILABLE when the outcome is unknown: the statement may have committed."""
        pool = self._scans if query.startswith(_SCAN_PREFIX) else self._lookups
        try:
            connection = await pool.getconn()
            try:
                connection.warning = ""
                cursor = await connection.execute(QUERIES[query], parameters, binary=True)
                if connection.warning:
                    raise psycopg.OperationalError(connection.warning)
                self.reachable = True
                return await cursor.fetchall() if cursor.rownumber is not None else []
            finally:
                await pool.putconn(connection)
        except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
            log.warning("Query %s failed: %s", query, error)
            self.reachable = False
            # After a restart or a failover, every other idle connection is as useless as this one.
            await asyncio.shield(asyncio.gather(self._lookups.drain(), self._scans.drain()))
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


def _new_pool(url: str, set_up: Sequence[str], *, prepare: bool) -> AsyncConnectionPool[_Connection]:
    async def configure(connection: _Connection) -> None:
        connection.add_notice_handler(connection.note_warning)
        for query in set_up:
            await connection.execute(QUERIES[query], prepare=False)

    return AsyncConnectionPool(
        url,
        connection_class=_Connection,
        kwargs={**CONNECTION_OPTIONS, "prepare_threshold": 0 if prepare else None},
        configure=configure,
        min_size=int(prepare),
        max_size=MAX_CONNECTIONS,
        timeout=CONNECTION_WAIT_SECONDS,
        reconnect_timeout=RECONNECT_SECONDS,
        open=False,
    )


def as_json(value: object) -> str:
    """A jsonb parameter, with bytes spelled so that PostgreSQL reads them as bytea."""
    return orjson.dumps(value, default=_bytea).decode()


def _bytea(value: bytes) -> str:
    return "\\x" + value.hex()
