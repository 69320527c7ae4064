"""A file made ahead of need, since allocating an inode can take as long as a sync."""

import contextlib
import os


class Blank:
    """It has no name, so nothing has to know of it or clean up after it. Any thread may use it; it blocks."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._ready: list[int] = []

    def make(self) -> None:
        # Not every file system can, and a write reports any real fault by itself.
        with contextlib.suppress(OSError):
            if not self._ready:
                self._ready.append(os.open(self._directory, os.O_TMPFILE | os.O_WRONLY, 0o600))

    def create(self, path: bytes) -> int:
        """A descriptor for writing to a new file at `path`."""
        with contextlib.suppress(IndexError):
            descriptor = self._ready.pop()
            try:
                # A directory descriptor, though unused, makes Python call linkat, which follows the link.
                os.link(b"/proc/self/fd/%d" % descriptor, path, src_dir_fd=descriptor)
            except OSError:
                os.close(descriptor)
            else:
                return descriptor
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def drop(self) -> None:
        """While it is open, its disk cannot be unmounted."""
        with contextlib.suppress(IndexError, OSError):
            while True:
                os.close(self._ready.pop())

    __del__ = drop
