"""Reads that never wait for a disk, and so may run on the event loop."""

import ctypes
import os
import struct

_SYS_OPENAT2 = 437
_AT_FDCWD = -100
_RESOLVE_CACHED = 0x20
_OPEN_HOW = struct.pack("=QQQ", os.O_RDONLY | os.O_CLOEXEC, 0, _RESOLVE_CACHED)

# Python has no openat2. PyDLL keeps the GIL, which is right for a call that cannot block.
_syscall = ctypes.PyDLL(None).syscall


def read_if_cached(path: bytes, offset: int, into: memoryview) -> bool:
    """Fill `into` if the kernel has the file's name and those bytes in memory.

    After any failure the caller reads in a thread, which also tells a real error from a cold cache.
    """
    descriptor = _syscall(_SYS_OPENAT2, _AT_FDCWD, path, _OPEN_HOW, len(_OPEN_HOW))
    if descriptor < 0:
        return False
    try:
        return os.preadv(descriptor, (into,), offset, os.RWF_NOWAIT) == len(into)
    except OSError:
        return False
    finally:
        os.close(descriptor)
