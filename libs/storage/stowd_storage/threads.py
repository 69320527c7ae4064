"""The threads in which disks are waited for and large bodies hashed.

Unlike an executor's, they are daemons, so a hung disk cannot keep a service from ending, and the
one that worked last works next, so few of their buffers are ever touched.
"""

import asyncio
import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from stowd_storage.segment import Bytes

MAX_THREADS = 32

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Task = tuple[asyncio.Future[Any], Callable[[], object]]

_lock = threading.Lock()
_unstarted = iter(range(1, MAX_THREADS + 1))
_idle: list[SimpleQueue[_Task]] = []
_waiting: deque[_Task] = deque()


def in_thread(work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> asyncio.Future[_R]:
    """Starts at once, without being awaited. Cancelling does not stop work that has begun."""
    task = (asyncio.get_running_loop().create_future(), functools.partial(work, *args, **kwargs))
    with _lock:
        inbox = _idle.pop() if _idle else _start_thread()
        if inbox is None:
            _waiting.append(task)
    if inbox is not None:
        inbox.put(task)
    return task[0]


def feed_all(updates: Iterable[Callable[[Bytes], object]], chunks: Sequence[Bytes]) -> None:
    for update in updates:
        for chunk in chunks:
            update(chunk)


def _start_thread() -> SimpleQueue[_Task] | None:
    if not (number := next(_unstarted, 0)):
        return None
    inbox: SimpleQueue[_Task] = SimpleQueue()
    threading.Thread(target=_serve, args=(inbox,), name=f"storage-{number}", daemon=True).start()
    return inbox


def _serve(inbox: SimpleQueue[_Task]) -> None:
    while True:
        _run(inbox, *inbox.get())


def _run(inbox: SimpleQueue[_Task], future: asyncio.Future[Any], work: Callable[[], object]) -> None:
    result, error = None, None
    try:
        result = None if future.cancelled() else work()
    except Exception as failure:
        error = failure
    with _lock:
        if _waiting:
            inbox.put(_waiting.popleft())
        else:
            _idle.append(inbox)
    # The loop may have closed meanwhile.
    with contextlib.suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
