"""What lies on a volume, whatever the catalog says, and its trash. Everything here blocks."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stowd_common.errors import StowdError
from stowd_storage import layout, segment
from stowd_storage.scanning import read_trailer
from stowd_storage.segment import HEADER, DamageError
from stowd_storage.volume import Volume

FILES_PER_LISTING = 20_000


class Tally(NamedTuple):
    files: int = 0
    size: int = 0

    def plus(self, size: int) -> "Tally":
        return Tally(self.files + 1, self.size + size)


def _names_in(volume: Volume, directory: bytes) -> list[bytes]:
    with volume.blamed:
        try:
            return os.listdir(directory)
        except FileNotFoundError:
            volume.restore_directories()
            return os.listdir(directory)


def list_copies(volume: Volume) -> Iterator[list[bytes]]:
    """The ids of all files that are named and placed as copies, some thousands at a time."""
    found: list[bytes] = []
    for number, directory in enumerate(layout.segment_directories(volume.root)):
        ids = map(layout.copy_id_in, _names_in(volume, directory))
        found += [copy_id for copy_id in ids if copy_id and copy_id[-1] == number]
        if len(found) >= FILES_PER_LISTING or number == 0xFF:
            volume.check_identity()
            yield found
            found = []


def foreign_files(volume: Volume) -> Tally:
    """Files that are not Stowd's. It counts them and leaves them alone."""
    tally = Tally()
    for directory, _, names in os.walk(volume.root):
        for name in names:
            path, copy_id = os.path.join(directory, name), layout.copy_id_in(name)
            own = (
                (layout.copy_path(volume.root, copy_id), layout.trash_path(volume.root, copy_id))
                if copy_id
                else ()
            )
            if path not in (*own, volume.root + layout.MARKER):
                with contextlib.suppress(OSError):
                    tally = tally.plus(os.lstat(path).st_size)
    return tally


def holds_a_whole_blob(volume: Volume, copy_id: bytes) -> bool:
    """Only such a file can belong to an upload that was acknowledged. In doubt, it does."""
    try:
        _, _, segment_id = HEADER.unpack(volume.read(copy_id, 0, HEADER.size))
        size = volume.size_of(copy_id) or 0
        if size % segment.ALIGNMENT:
            return False
        return not all(run.continues for run in read_trailer(segment_id, size, [(volume, copy_id)])[1].runs)
    except DamageError:
        return False
    except StowdError:
        return True


def move_to_trash(volume: Volume, copy_ids: Iterable[bytes]) -> None:
    if not os.path.isdir(volume.root + layout.TRASH):
        volume.restore_directories()
    with volume.blamed:
        for copy_id in copy_ids:
            volume.check_identity()
            with contextlib.suppress(FileNotFoundError):
                os.rename(layout.copy_path(volume.root, copy_id), layout.trash_path(volume.root, copy_id))


def trash(volume: Volume, older_than: float = 0, *, delete: bool = False) -> Tally:
    """Count, and maybe delete, what has been in the trash for that many seconds."""
    tally = Tally()
    with volume.blamed:
        for copy_id in filter(None, map(layout.copy_id_in, _names_in(volume, volume.root + layout.TRASH))):
            path = layout.trash_path(volume.root, copy_id)
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(path)
                # The rename into the trash set ctime.
                if not older_than or status.st_ctime <= time.time() - older_than:
                    if delete:
                        volume.check_identity()
                        os.unlink(path)
                    tally = tally.plus(status.st_size)
    return tally
