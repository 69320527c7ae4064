"""An ext4 file system in a file, whose power can be cut and whose sectors can fail. Needs root."""

import fcntl
import os
import struct
import subprocess

from tests.harness.waiting import eventually

_EXT4_IOC_SHUTDOWN = 0x8004587D
_NO_LOG_FLUSH = 2
_FIBMAP = 1
_LOOP_SET_STATUS64, _LOOP_GET_STATUS64 = 0x4C04, 0x4C05
_LOOP_INFO_BYTES, _SIZE_LIMIT_AT = 232, 32
_BLOCK_BYTES = 4096


class LoopDisk:
    """The file is sparse. The default size leaves room above a volume's reserves of bytes and inodes."""

    def __init__(self, directory, size=4 << 30, *, name="disk", inodes=None):
        self.path = directory / name
        self._image = directory / f"{name}.img"
        self._device = None
        self.path.mkdir()
        with open(self._image, "wb") as image:
            image.truncate(size)
        # No blocks are kept for root, who runs the tests, and metadata lies before the files' sectors.
        options = ["-m0", f"-b{_BLOCK_BYTES}", "-G1024", "-Epacked_meta_blocks=1,lazy_journal_init=1"]
        subprocess.run(
            ["mkfs.ext4", "-q", *options, *([f"-N{inodes}"] if inodes else []), self._image], check=True
        )

    def __enter__(self):
        self.mount()
        return self

    def __exit__(self, *_):
        if os.path.ismount(self.path):
            self.unmount(lazily=True)
        self._image.unlink()

    def mount(self):
        # A long interval keeps the journal's timer from saving what a missing sync should lose.
        subprocess.run(["mount", "-o", "loop,noinit_itable,commit=600", self._image, self.path], check=True)
        self._device = subprocess.check_output(["findmnt", "-no", "SOURCE", self.path], text=True).strip()

    def unmount(self, *, lazily=False):
        """Waits until no file is open on it, unless `lazily`."""
        command = ["umount", *(["--lazy"] if lazily else []), self.path]
        eventually(lambda: subprocess.run(command, capture_output=True).returncode == 0)

    def cut_power(self):
        """From now on nothing reaches the disk: what was not synced is lost, which `kill -9` never shows."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, struct.pack("I", _NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def restore_power(self):
        """Mount what survived, once the processes that used the disk have let go of it."""
        self.unmount()
        self.mount()

    def fail_sectors_from(self, file, offset):
        """The sector with that byte of the file, and all later ones of the disk, give EIO."""
        with open(file, "rb") as opened:
            (block,) = struct.unpack(
                "i", fcntl.ioctl(opened, _FIBMAP, struct.pack("i", offset // _BLOCK_BYTES))
            )
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert block
        self._limit_device(block * _BLOCK_BYTES)

    def fail_all_sectors(self):
        self._limit_device(_BLOCK_BYTES)

    def mend_sectors(self):
        self._limit_device(0)

    def _limit_device(self, size):
        with open(self._device, "rb") as device:
            status = bytearray(fcntl.ioctl(device, _LOOP_GET_STATUS64, bytes(_LOOP_INFO_BYTES)))
            struct.pack_into("Q", status, _SIZE_LIMIT_AT, size)
            fcntl.ioctl(device, _LOOP_SET_STATUS64, bytes(status))
