"""Batches with no timer: whatever came while one batch was in flight is the next."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

from stowd_common.errors import BY_CODE, INTERNAL, OVERLOADED, UNAVAILABLE, StowdError

log = logging.getLogger(__name__)

MAX_WAITING = 100_000
# The turns of the event loop in which a batch's clients are answered and their next requests reach
# the lane. A batch costs as much as dozens of its items, so it pays to let those join.
TURNS_BETWEEN_BATCHES = 5

_Result = TypeVar("_Result")
_Item = TypeVar("_Item", bound=tuple[Any, ...])


def settle(future: asyncio.Future[_Result], code: str, result: _Result) -> None:
    """Fail with the error that `code` names, if it names one."""
    if future.done():
        return
    if code:
        future.set_exception(StowdError(BY_CODE.get(code, INTERNAL)))
    else:
        future.set_result(result)


class Batcher(Generic[_Item]):
    """One lane for each key, each with one batch in flight and its items in order.

    An item starts with its future. `run` settles those, or raises to fail them all.
    """

    def __init__(self, run: Callable[[list[_Item]], Awaitable[None]], most: int) -> None:
        self._run, self._most = run, most
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[Hashable, tuple[deque[_Item], asyncio.Task[None]]] = {}
        self._waiting = 0

    def add(self, key: Hashable, item: _Item) -> None:
        if self._waiting >= MAX_WAITING:
            raise StowdError(OVERLOADED)
        self._waiting += 1
        if lane := self._lanes.get(key):
            lane[0].append(item)
        else:
            items = deque((item,))
            self._lanes[key] = (items, self._loop.create_task(self._drain(key, items)))

    async def _drain(self, key: Hashable, items: deque[_Item]) -> None:
        while items:
            batch = [items.popleft() for _ in range(min(len(items), self._most))]
            self._waiting -= len(batch)
            try:
                await self._run(batch)
            except Exception as error:
                if isinstance(error, StowdError) and error.kind is UNAVAILABLE:
                    # Those behind it have waited on the same silence, and would each wait it out again.
                    batch += items
                    self._waiting -= len(items)
                    items.clear()
                _fail(batch, error)
            if items or len(batch) > 1:
                for _ in range(TURNS_BETWEEN_BATCHES):
                    await asyncio.sleep(0)
        del self._lanes[key]


def _fail(batch: list[_Item], error: Exception) -> None:
    if not isinstance(error, StowdError):
        log.error("A batch failed", exc_info=error)
        error = StowdError(INTERNAL)
    for future, *_ in batch:
        if not future.done():
            # An exception of its own, since each waiter adds to the traceback.
            future.set_exception(StowdError(error.kind, error.message))
