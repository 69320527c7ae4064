"""A supervised process, which neither outlives its supervisor nor overlaps its predecessor."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stowd.serving.data_directory import try_lock
from stowd_common.errors import SetupError

POLL_SECONDS = 0.02
PREDECESSOR_SECONDS = 60

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


class Child:
    """Subclasses say how to start and when the process is ready."""

    stop_signal = signal.SIGTERM
    orphan_signal = signal.SIGKILL

    def __init__(self, name: str, data: Path) -> None:
        self.name = name
        self._pid_file = data / "pids" / name
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def explain_exit(self) -> str:
        return "Its message is above."

    @property
    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def await_predecessor(self) -> None:
        os.close(self._lock_pid_file())

    def spawn(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any) -> None:
        supervisor = os.getpid()

        def end_with_supervisor() -> None:
            _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(self.orphan_signal))
            if os.getppid() != supervisor:
                os._exit(1)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())

        lock = self._lock_pid_file()
        # A stop that interrupted Popen would leave a process that nobody waits for.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
        try:
            # A session of its own keeps Ctrl-C from the child: the supervisor chooses the order of stopping.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[lock, *pass_fds],
                start_new_session=True,
                preexec_fn=end_with_supervisor,
                **options,
            )
        finally:
            os.close(lock)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._pid_file.write_text(f"{self._process.pid}\n")

    def _lock_pid_file(self) -> int:
        """The child and all that it forks inherit this lock, so it is free only when they have all gone."""
        self._pid_file.parent.mkdir(0o700, exist_ok=True)
        lock = os.open(self._pid_file, os.O_RDONLY | os.O_CREAT, 0o600)
        if not wait_until(lambda: try_lock(lock), PREDECESSOR_SECONDS):
            os.close(lock)
            raise SetupError(f"An earlier {self.name} has not ended. `fuser {self._pid_file}` lists it.")
        return lock
