"""The threads in which disks are waited for and large bodies hashed."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from stowd_storage.segment import Bytes

MAX_THREADS = 32

_P = ParamSpec("_P")
_R = TypeVar("_R")
_pool = ThreadPoolExecutor(MAX_THREADS, "storage")


def in_thread(work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> asyncio.Future[_R]:
    """Starts at once, without being awaited."""
    return asyncio.wrap_future(_pool.submit(work, *args, **kwargs))


def feed_all(updates: Iterable[Callable[[Bytes], object]], chunks: Sequence[Bytes]) -> None:
    for update in updates:
        for chunk in chunks:
            update(chunk)
