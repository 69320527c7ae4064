"""One gateway as several processes on one port, since each can use only one core.

The first is the gateway as its supervisor knows it: it answers for all on the status port, passes on
a stop, and ends if any other does.
"""

import asyncio
import contextlib
import os
import signal
import traceback
from collections.abc import AsyncIterator, Callable, Sequence

import aiohttp

from stowd_common.errors import RestartError, SetupError
from stowd_common.listening import METRICS_PATH, READY_PATH
from stowd_common.parentage import end_with_parent
from stowd_common.service import background
from stowd_common.settings import Settings
from stowd_common.wire import socket_path

POLL_SECONDS = 0.05
ANSWER_SECONDS = 5


def sibling_socket(settings: Settings, number: int) -> str:
    return socket_path(settings, f"gateway-{settings.port}-{number}")


def fork_siblings(count: int, run: Callable[[int], None]) -> list[int]:
    """Call this before any thread, loop or channel exists. Each sibling calls `run` with its number."""
    parent, pids = os.getpid(), []
    for number in range(1, count + 1):
        if pid := os.fork():
            pids.append(pid)
            continue
        end_with_parent(parent, signal.SIGKILL)
        try:
            run(number)
        except SetupError:
            # The first process meets the same fault, and reports it.
            signal.pause()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return pids


class Siblings:
    """The other processes, as the first sees them."""

    def __init__(self, settings: Settings, pids: Sequence[int]) -> None:
        self._pids = list(pids)
        self._sockets = [sibling_socket(settings, number) for number in range(1, len(pids) + 1)]
        self.started = not pids

    @contextlib.asynccontextmanager
    async def draining(self) -> AsyncIterator[None]:
        """Leaving waits until they have ended."""
        yield
        while self._reap():
            await asyncio.sleep(POLL_SECONDS)

    @contextlib.asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Leaving tells them to drain."""
        async with background(self._watch()):
            yield
        for pid in self._pids:
            os.kill(pid, signal.SIGTERM)

    async def metrics(self) -> list[str]:
        return [text for path in self._sockets if (text := await _ask(path, METRICS_PATH))]

    async def _watch(self) -> None:
        while self._reap() == len(self._sockets):
            if not self.started:
                self.started = all([await _ask(path, READY_PATH) for path in self._sockets])
            await asyncio.sleep(POLL_SECONDS * (10 if self.started else 1))
        raise RestartError("one of the gateway's processes has ended")

    def _reap(self) -> int:
        """How many still run."""
        self._pids = [pid for pid in self._pids if not os.waitpid(pid, os.WNOHANG)[0]]
        return len(self._pids)


async def _ask(socket: str, path: str) -> str:
    """Empty unless the answer is a success."""
    timeout = aiohttp.ClientTimeout(ANSWER_SECONDS)
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with (
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket), timeout=timeout) as session,
            session.get(f"http://gateway{path}", raise_for_status=True) as reply,
        ):
            return await reply.text()
    return ""
