"""An ext4 file system in a file, whose power can be cut. Needs root."""

import fcntl
import os
import struct
import subprocess

from tests.harness.waiting import eventually

_EXT4_IOC_SHUTDOWN = 0x8004587D
_NO_LOG_FLUSH = 2


class LoopDisk:
    def __init__(self, directory, size=1 << 30):
        self.path = directory / "disk"
        self._image = directory / "disk.img"
        self.path.mkdir()
        with open(self._image, "wb") as image:
            image.truncate(size)
        subprocess.run(["mkfs.ext4", "-q", self._image], check=True)

    def __enter__(self):
        self._mount()
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self._image.unlink()

    def cut_power(self):
        """From now on nothing reaches the disk: what was not synced is lost, which `kill -9` never shows."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def restore_power(self):
        """Mount what survived, once the processes that used the disk have gone."""
        eventually(lambda: subprocess.run(["umount", self.path], capture_output=True).returncode == 0)
        self._mount()

    def _mount(self):
        # A long interval keeps the journal's timer from saving what a missing sync should lose.
        subprocess.run(["mount", "-o", "loop,commit=600", self._image, self.path], check=True)
