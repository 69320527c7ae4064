"""Running named queries. Each is one statement and one transaction, so no caller holds one open."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict

from stowd_catalog.connection import Connection, Row
from stowd_common.errors import BY_CODE, UNAVAILABLE, SetupError, StowdError

log = logging.getLogger(__name__)

MAX_LOOKUP_CONNECTIONS = 16
MAX_SCAN_CONNECTIONS = 4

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


class _Pool:
    def __init__(self, url: str, most: int, *, for_lookups: bool) -> None:
        self._url, self._for_lookups = url, for_lookups
        self._slots = asyncio.Semaphore(most)
        # The last one used is used next, since its server process is the one in the CPU's cache.
        self._idle: list[Connection] = []

    async def run(self, query: str, parameters: Mapping[str, object]) -> list[Row]:
        await self._slots.acquire()
        try:
            while self._idle and self._idle[-1].closed:
                self._idle.pop()
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                return await connection.run(query, parameters)
            finally:
                self._idle.append(connection)
        finally:
            self._slots.release()

    def close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _connect(self) -> Connection:
        set_up = ("prepare_session", "plan_for_lookups") if self._for_lookups else ("prepare_session",)
        return await Connection.open(self._url, set_up, prepares=self._for_lookups)


class Database:
    def __init__(self, url: str) -> None:
        check_url(url)
        self._lookups = _Pool(url, MAX_LOOKUP_CONNECTIONS, for_lookups=True)
        self._scans = _Pool(url, MAX_SCAN_CONNECTIONS, for_lookups=False)
        self.reachable = False
        self._last_failure = ""

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator["Database"]:
        try:
            yield self
        finally:
            self._close_idle()

    async def rows(self, query: str, /, **parameters: object) -> list[Row]:
        """Raises UNAVAILABLE when the outcome is unknown: the statement may have committed."""
        try:
            rows = await (self._scans if query.startswith(_SCAN_PREFIX) else self._lookups).run(
                query, parameters
            )
        except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
            if self.reachable or str(error) != self._last_failure:
                log.warning("Query %s failed: %s", query, error)
            self.reachable, self._last_failure = False, str(error)
            # After a failover, every other idle connection is as useless as this one.
            self._close_idle()
            raise StowdError(UNAVAILABLE) from error
        except psycopg.Error as error:
            if error.sqlstate == _RAISED_BY_FAIL:
                raise StowdError(BY_CODE[error.diag.message_primary or ""]) from None
            raise
        self.reachable = True
        return rows

    async def row(self, query: str, /, **parameters: object) -> Row | None:
        rows = await self.rows(query, **parameters)
        return rows[0] if rows else None

    async def one(self, query: str, /, **parameters: object) -> Row:
        (row,) = await self.rows(query, **parameters)
        return row

    def _close_idle(self) -> None:
        self._lookups.close_idle()
        self._scans.close_idle()


def as_json(value: object) -> str:
    """A jsonb parameter, with bytes spelled so that PostgreSQL reads them as bytea."""
    return orjson.dumps(value, default=_bytea).decode()


def _bytea(value: bytes) -> str:
    return "\\x" + value.hex()
