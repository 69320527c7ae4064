"""Child processes that never outlive their parent."""

import ctypes
import os

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def end_with_parent(parent: int, signal_number: int) -> None:
    """Call this in the child, right after the fork."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal_number))
    if os.getppid() != parent:
        os._exit(1)
