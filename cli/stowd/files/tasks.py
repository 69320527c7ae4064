"""Bounded concurrency, in which the first failure stops the rest and is raised as itself."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


async def together(*coroutines: Coroutine[Any, Any, None]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def for_each(items: Iterable[Item], workers: int, handle: Callable[[Item], Awaitable[None]]) -> None:
    shared = iter(items)

    async def work() -> None:
        for item in shared:
            await handle(item)

    await together(*(work() for _ in range(workers)))


async def for_each_arriving(
    items: AsyncIterable[Item], workers: int, handle: Callable[[Item], Awaitable[None]], *, ahead: int
) -> None:
    """Draws at most `ahead` items beyond those being handled."""
    queue: asyncio.Queue[Item | None] = asyncio.Queue(ahead)

    async def feed() -> None:
        async for item in items:
            await queue.put(item)
        for _ in range(workers):
            await queue.put(None)

    async def work() -> None:
        while (item := await queue.get()) is not None:
            await handle(item)

    await together(feed(), *(work() for _ in range(workers)))
