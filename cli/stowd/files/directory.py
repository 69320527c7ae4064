"""Changing a local tree on the word of remote names.

Invariant: nothing outside the root is touched. Each step down opens one component, relative to the
last and without following a link, so that holds even while another process rearranges the tree.
"""

import errno
import hashlib
import os
import re
import stat
from contextlib import suppress
from typing import Self

from stowd.failures import CommandError

_PARTIAL_NAME = re.compile(r"\.stowd-[0-9a-f]{32}\.part")
_DIRECTORY = os.O_PATH | os.O_DIRECTORY


class Clash(CommandError):
    """A file stands where a directory belongs, or the reverse."""


def partial_name(leaf: str) -> str:
    """A digest, since the name itself may already be as long as the file system allows."""
    return f".stowd-{hashlib.sha256(os.fsencode(leaf)).hexdigest()[:32]}.part"


def is_partial_name(leaf: str) -> bool:
    return _PARTIAL_NAME.fullmatch(leaf) is not None


def check_relative_name(name: str) -> None:
    components = name.split("/")
    if "" in components or "." in components or ".." in components or "\0" in name:
        raise CommandError(
            "The name has an empty, '.' or '..' part, so it has no place inside the target. "
            "Copy it alone, to a file name of your choice."
        )
    if is_partial_name(components[-1]):
        raise CommandError("Names of this form are reserved for unfinished downloads.")


class Directory:
    """The root is the user's own choice: it may be a link, and is made when first needed."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._root: int | None = None
        self._last: tuple[str, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._forget_last()
        if self._root is not None:
            os.close(self._root)

    def locate(self, name: str, *, create: bool = True) -> tuple[int, str]:
        """The descriptor of the name's directory, valid until the next call, and its last component."""
        check_relative_name(name)
        parent, _, leaf = name.rpartition("/")
        if self._last is None or self._last[0] != parent:
            self._forget_last()
            self._last = parent, self._descend(parent, create)
        return self._last[1], leaf

    def make_directory(self, name: str) -> None:
        check_relative_name(name)
        os.close(self._descend(name, create=True))

    def remove_file(self, name: str) -> None:
        parent, _, leaf = name.rpartition("/")
        with suppress(FileNotFoundError):
            descriptor = self._descend(parent, create=False)
            try:
                os.unlink(leaf, dir_fd=descriptor)
            finally:
                os.close(descriptor)

    def remove_directory_if_empty(self, name: str) -> None:
        try:
            parent, leaf = self.locate(name, create=False)
            os.rmdir(leaf, dir_fd=parent)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                raise

    def _forget_last(self) -> None:
        if self._last is not None:
            os.close(self._last[1])
            self._last = None

    def _descend(self, relative: str, create: bool) -> int:
        if self._root is None:
            if create:
                with suppress(FileExistsError):
                    os.makedirs(self.path)
            self._root = os.open(self.path, _DIRECTORY)
        current, shown = os.dup(self._root), self.path
        for component in relative.split("/") if relative else ():
            shown = os.path.join(shown, component)
            parent = current
            try:
                current = _open_child(parent, component, shown, create)
            finally:
                os.close(parent)
        return current


def _open_child(parent: int, component: str, shown: str, create: bool) -> int:
    try:
        return os.open(component, _DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
        with suppress(FileExistsError):
            os.mkdir(component, dir_fd=parent)
        return _open_child(parent, component, shown, create=False)
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(component, dir_fd=parent).st_mode):
            raise CommandError(f"{shown} is a symbolic link, and downloads never pass through one.") from None
        raise Clash(f"{shown} is a file, but this name needs a directory there.") from None


def mode_to_keep(parent: int, leaf: str) -> int | None:
    """The permissions of the file that a download replaces. Raises if that is anything but a file."""
    try:
        mode = os.lstat(leaf, dir_fd=parent).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise Clash("A local directory has this name.")
    if not stat.S_ISREG(mode):
        raise CommandError("A local symbolic link or special file has this name, and is left alone.")
    return mode & 0o777
