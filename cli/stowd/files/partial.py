"""Downloads on their way to their final name, which they get only once they are verified.

A large one is a hidden file: the object's bytes at their offsets, then a fingerprint of the version
and its division into parts, then a count of the bytes received for each part. A count is written after
its bytes, so a killed client never overstates it. A power cut may, and the final SHA-256 catches that.
"""

import asyncio
import fcntl
import hashlib
import os
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Self

from stowd.client.objects import Stored
from stowd.failures import CommandError
from stowd.files.directory import mode_to_keep, partial_name

_COUNT = struct.Struct("<Q")
_NEW_FILE_MODE = 0o666


def write_all(descriptor: int, content: bytes, offset: int) -> None:
    written = os.pwrite(descriptor, content, offset)
    while written < len(content):
        written += os.pwrite(descriptor, memoryview(content)[written:], offset + written)


def publish_bytes(parent: int, leaf: str, content: bytes) -> None:
    mode = mode_to_keep(parent, leaf)
    hidden = partial_name(os.urandom(16).hex())
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(hidden, flags, _NEW_FILE_MODE if mode is None else mode, dir_fd=parent)
    try:
        try:
            write_all(descriptor, content, 0)
            if mode is not None:
                os.fchmod(descriptor, mode)
        finally:
            os.close(descriptor)
        os.rename(hidden, leaf, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(hidden, dir_fd=parent)
        raise


class PartialFile:
    def __init__(self, parent: int, leaf: str, stored: Stored, spans: Sequence[range]) -> None:
        self._leaf = leaf
        self._hidden = partial_name(leaf)
        self._size = stored.size
        self._spans = spans
        self._mode = mode_to_keep(parent, leaf)
        fingerprint = hashlib.sha256(f"{stored.etag} {stored.size} {len(spans[0])}".encode()).digest()
        self._counts_offset = stored.size + len(fingerprint)
        with ExitStack() as opened:
            self._parent = os.dup(parent)
            opened.callback(os.close, self._parent)
            mode = _NEW_FILE_MODE if self._mode is None else self._mode | 0o600
            self.descriptor = os.open(
                self._hidden, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode, dir_fd=parent
            )
            opened.callback(os.close, self.descriptor)
            self._lock()
            self.received = self._load_or_begin(fingerprint)
            # Entered last, so that a cancelled write has ended before its descriptor closes.
            self._writer = opened.enter_context(ThreadPoolExecutor(1))
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    async def append(self, part: int, chunk: bytes) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writer, self._append, part, chunk)

    def _append(self, part: int, chunk: bytes) -> None:
        write_all(self.descriptor, chunk, self._spans[part].start + self.received[part])
        self.received[part] += len(chunk)
        write_all(self.descriptor, _COUNT.pack(self.received[part]), self._counts_offset + part * _COUNT.size)

    def publish(self) -> None:
        os.ftruncate(self.descriptor, self._size)
        if self._mode is not None:
            os.fchmod(self.descriptor, self._mode)
        os.rename(self._hidden, self._leaf, src_dir_fd=self._parent, dst_dir_fd=self._parent)

    def discard(self) -> None:
        os.unlink(self._hidden, dir_fd=self._parent)

    def _lock(self) -> None:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have published this very file between the open and the lock.
            if os.path.samestat(os.fstat(self.descriptor), os.lstat(self._hidden, dir_fd=self._parent)):
                return
        raise CommandError("Another process is downloading to this name.")

    def _load_or_begin(self, fingerprint: bytes) -> list[int]:
        blank = fingerprint + bytes(_COUNT.size * len(self._spans))
        record = os.pread(self.descriptor, len(blank), self._size)
        if len(record) == len(blank) and record.startswith(fingerprint):
            counts = [count for (count,) in _COUNT.iter_unpack(record[len(fingerprint) :])]
            if all(count <= len(span) for count, span in zip(counts, self._spans, strict=True)):
                return counts
        if os.fstat(self.descriptor).st_size:
            os.ftruncate(self.descriptor, 0)
        write_all(self.descriptor, blank, self._size)
        return [0] * len(self._spans)
