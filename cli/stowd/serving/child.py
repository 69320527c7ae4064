"""A supervised process, which neither outlives its supervisor nor overlaps its predecessor."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stowd.serving.data_directory import try_lock
from stowd_common.errors import SetupError
from stowd_common.parentage import end_with_parent

POLL_SECONDS = 0.02
PREDECESSOR_SECONDS = 60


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

        def prepare_child() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            end_with_parent(supervisor, self.orphan_signal)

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
                preexec_fn=prepare_child,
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
