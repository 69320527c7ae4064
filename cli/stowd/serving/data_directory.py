"""Making, locking and durably writing in the data directory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stowd_common.errors import SetupError


@contextmanager
def claim(data: Path) -> Iterator[None]:
    """Make the directory and hold it. The kernel drops the lock with the process, so it is never stale."""
    try:
        make_directory(data)
        descriptor = os.open(data / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise SetupError(f"Cannot use {data} as the data directory: {error}") from None
    try:
        if not try_lock(descriptor):
            raise SetupError(
                f"Another Stowd is already running on {data}. Stop it, or choose another --data."
            )
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def make_directory(path: Path) -> None:
    """Make a private directory whose name survives a power cut. One that exists keeps its mode."""
    for missing in reversed([step for step in (path, *path.parents) if not step.exists()]):
        missing.mkdir(0o700, exist_ok=True)
        sync_directory(missing.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, text: str) -> None:
    """Write a file of mode 600 so that a reader, or a start after a power cut, finds it whole."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)
