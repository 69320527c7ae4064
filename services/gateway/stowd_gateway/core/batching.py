"""Batches with no timer: whatever came while one batch was in flight is the next."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from stowd_common.errors import BY_CODE, INTERNAL, OVERLOADED, StowdError

log = logging.getLogger(__name__)

MAX_WAITING = 100_000

_Item = TypeVar("_Item")


def fail(futures: Iterable[asyncio.Future[Any]], error: StowdError) -> None:
    for future in futures:
        if not future.done():
            # An exception of its own, since each waiter adds to the traceback.
            future.set_exception(StowdError(error.kind, error.message))


def settle(future: asyncio.Future[_Item], code: str, result: _Item) -> None:
    """Fail with the error that `code` names, if it names one."""
    if future.done():
        return
    if code:
        future.set_exception(StowdError(BY_CODE.get(code, INTERNAL)))
    else:
        future.set_result(result)


class Batcher(Generic[_Item]):
    """One lane for each key, each with one batch in flight and its items in order."""

    def __init__(
        self,
        run: Callable[[list[_Item]], Awaitable[None]],
        waiters: Callable[[_Item], Iterable[asyncio.Future[Any]]],
        most: int,
    ) -> None:
        self._run, self._waiters, self._most = run, waiters, most
        self._lanes: dict[int, deque[_Item]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting = 0

    def add(self, key: int, item: _Item) -> None:
        if self._waiting >= MAX_WAITING:
            raise StowdError(OVERLOADED)
        self._waiting += 1
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = deque()
            task = asyncio.create_task(self._drain(key, lane))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        lane.append(item)

    async def _drain(self, key: int, lane: deque[_Item]) -> None:
        while lane:
            batch = [lane.popleft() for _ in range(min(len(lane), self._most))]
            self._waiting -= len(batch)
            try:
                await self._run(batch)
            except Exception as error:
                if not isinstance(error, StowdError):
                    log.exception("A batch failed")
                    error = StowdError(INTERNAL)
                for item in batch:
                    fail(self._waiters(item), error)
        del self._lanes[key]
