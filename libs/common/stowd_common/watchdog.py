"""Turns a hung event loop into an exit with a stack dump, so that the service is restarted."""

import asyncio
import faulthandler
import signal
from datetime import timedelta

FEEDS_PER_TIMEOUT = 4
DUMP_SECONDS = 2


async def keep_feeding_watchdog(timeout: timedelta) -> None:
    """The timers are never cleared, so a process that hangs while it ends is ended too."""
    seconds = timeout.total_seconds()
    while True:
        # Neither needs the GIL. SIGALRM ends the process if the dump blocks on a full pipe.
        faulthandler.dump_traceback_later(seconds, exit=True)
        signal.setitimer(signal.ITIMER_REAL, seconds + DUMP_SECONDS)
        await asyncio.sleep(seconds / FEEDS_PER_TIMEOUT)
