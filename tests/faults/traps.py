"""The tests' side of the traps that `launcher` sets."""

import os
from typing import NamedTuple

import psutil

from tests.harness import eventually


class Caught(NamedTuple):
    phase: str
    process: psutil.Process


class Traps:
    def __init__(self, directory):
        self.directory = directory
        self.seen = set()
        self._armed = directory / "armed"
        directory.mkdir()

    def arm(self, pattern, action="stop", *, afresh=True):
        """From now on a process stops, or hangs, at each matching phase that none has reached yet."""
        if afresh:
            for link in self.directory.iterdir():
                link.unlink()
            self.seen = set()
        self._armed.symlink_to(f"{action} {pattern}")

    def disarm(self):
        self._armed.unlink(missing_ok=True)

    def poll(self):
        """A process that has stopped since the last call, if any."""
        for phase in sorted(set(os.listdir(self.directory)) - self.seen - {self._armed.name}):
            self.seen.add(phase)
            try:
                process = psutil.Process(int(os.readlink(self.directory / phase)))
            except psutil.NoSuchProcess:
                continue  # It was caught twice, in two threads, and has been dealt with.
            eventually(lambda process=process: process.status() == psutil.STATUS_STOPPED)
            return Caught(phase, process)
        return None

    def catch(self):
        """Wait for one process to be caught, and let all others pass."""
        caught = eventually(self.poll)
        self.disarm()
        return caught.process
