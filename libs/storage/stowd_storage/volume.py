"""A directory that holds copies. All but `read_cached` blocks."""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator

from stowd_common.durable import sync_directory
from stowd_common.errors import NO_ROOM, VOLUME_UNAVAILABLE, StowdError
from stowd_common.limits import MIB
from stowd_common.rpc.api_pb2 import VolumeState, VolumeView
from stowd_storage import layout
from stowd_storage.blank import Blank
from stowd_storage.direct_io import go_direct
from stowd_storage.marker import Identity, make_directories, read_marker
from stowd_storage.new_file import NewFile
from stowd_storage.page_cache import read_if_cached
from stowd_storage.segment import DamageError

READ_AHEAD_BYTES = 4 * MIB

# What a file system says of a file that is gone, on a bad sector, or fails its own checksums.
_DAMAGE = (errno.ENOENT, errno.EIO, errno.EBADMSG, errno.EUCLEAN)


class _Blame:
    """Turns a block's OSErrors into errors that name the volume."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, OSError):
            return
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StowdError(NO_ROOM, f"Volume {self._name} is full. Add a volume or free space.") from error
        raise StowdError(VOLUME_UNAVAILABLE, f"Volume {self._name} failed: {error.strerror}.") from error


class Volume:
    """Fails with a StowdError when the volume is at fault, and a DamageError when one copy is."""

    def __init__(self, cluster_id: bytes, view: VolumeView) -> None:
        self.id, self.name, self.pool_id, self.read_only = view.id, view.name, view.pool_id, view.read_only
        self.root = view.path
        self._reserve_bytes, self._reserve_inodes = view.reserve_bytes, view.reserve_inodes
        self._identity = Identity(cluster_id, view.identity)
        self.blank = Blank(view.path + layout.SEGMENTS)
        self.blamed = _Blame(view.name)

    def check_identity(self) -> None:
        with self.blamed:
            found = read_marker(self.root)
        if found != self._identity:
            state = "holds another volume's marker" if found else "is not mounted, or lost its marker"
            raise StowdError(VOLUME_UNAVAILABLE, f"Volume {self.name} {state}.")

    def room(self) -> int:
        """The free bytes above the reserve."""
        space = self._space()
        return max(space.f_bavail * space.f_frsize - self._reserve_bytes, 0)

    def check_room(self, size: int, *, into_reserve: bool = False) -> None:
        """Refuse a write of `size` bytes that would reach into the reserve, or not fit even so."""
        space = self._space()
        kept_bytes, kept_inodes = (0, 0) if into_reserve else (self._reserve_bytes, self._reserve_inodes)
        if space.f_bavail * space.f_frsize - size < kept_bytes:
            short = f"{self._reserve_bytes:,} bytes"
        elif space.f_files and space.f_favail <= kept_inodes:
            short = f"{self._reserve_inodes:,} inodes"
        else:
            return
        raise StowdError(
            NO_ROOM,
            f"Volume {self.name} has no room above its reserve of {short}. Add a volume or free space.",
        )

    def probe(self) -> VolumeState:
        """A gateway calls this every second."""
        self.blank.drop()
        state = VolumeState(volume_id=self.id)
        try:
            self.check_identity()
            space = self._space()
            state.total_bytes, state.free_bytes = (
                space.f_blocks * space.f_frsize,
                space.f_bavail * space.f_frsize,
            )
            state.free_inodes = space.f_favail
            self.check_room(0)
            state.has_room = True
        except StowdError as error:
            state.trouble = "" if error.kind is NO_ROOM else error.message
        return state

    def create(self, copy_id: bytes, *, direct: bool) -> NewFile:
        """`seal` checks the identity again."""
        # A pack follows the check in `Volumes.choose` at once, while a job asks the catalog in between.
        if direct:
            self.check_identity()
        with self.blamed:
            path = layout.copy_path(self.root, copy_id)
            try:
                return NewFile(path, self.blank.create(path), direct=direct)
            except FileNotFoundError:
                self.restore_directories()
                return NewFile(path, self.blank.create(path), direct=direct)

    def seal(self, copy_id: bytes, file: NewFile) -> None:
        """After this the copy is durable, and on this volume rather than one mounted over or under it."""
        with self.blamed:
            written = file.sync()
            file.close()
            self.check_identity()
            if not os.path.samestat(written, os.stat(layout.copy_path(self.root, copy_id))):
                raise StowdError(VOLUME_UNAVAILABLE, f"Volume {self.name} was swapped during the write.")

    def read_cached(self, copy_id: bytes, offset: int, length: int) -> memoryview | None:
        return read_if_cached(layout.copy_path(self.root, copy_id), offset, length)

    def read(self, copy_id: bytes, offset: int, length: int, *, ahead: int = 0) -> bytes:
        """`ahead` says how many of the following bytes will be wanted next."""
        with self._opened(copy_id) as descriptor:
            if ahead:
                os.posix_fadvise(
                    descriptor, offset, length + min(ahead, READ_AHEAD_BYTES), os.POSIX_FADV_WILLNEED
                )
            data = os.pread(descriptor, length, offset)
        if len(data) < length:
            raise DamageError("the file is cut short")
        return data

    def read_from_disk(self, copy_id: bytes, offset: int, into: memoryview) -> int:
        """Read past the page cache, which may hide a bad disk. Offset, length and buffer are aligned."""
        with self._opened(copy_id) as descriptor:
            if not go_direct(descriptor):
                os.posix_fadvise(descriptor, offset, len(into), os.POSIX_FADV_DONTNEED)
            return os.preadv(descriptor, (into,), offset)

    def size_of(self, copy_id: bytes) -> int | None:
        """None if there is no such file."""
        try:
            with self._opened(copy_id) as descriptor:
                return os.fstat(descriptor).st_size
        except DamageError:
            return None

    def remove(self, copy_ids: Iterable[bytes]) -> dict[bytes, str]:
        """Durably, so that no file comes back after its row has gone. Returns why each that stays does."""
        directories, stuck = set(), {}
        for copy_id in copy_ids:
            self.check_identity()
            path = layout.copy_path(self.root, copy_id)
            try:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                directories.add(os.path.dirname(path))
            except OSError as error:
                stuck[copy_id] = (
                    f"Cannot delete {os.fsdecode(path)!r} from volume {self.name}: {error.strerror}."
                )
        with self.blamed:
            for directory in directories:
                with contextlib.suppress(FileNotFoundError):
                    sync_directory(directory)
        # A file that seemed gone may only have been on a volume that was.
        self.check_identity()
        return stuck

    def restore_directories(self) -> None:
        """Cleaners and copying tools drop empty directories. The marker shows that this is the volume."""
        self.check_identity()
        with self.blamed:
            make_directories(self.root)

    def _space(self) -> os.statvfs_result:
        with self.blamed:
            return os.statvfs(self.root)

    @contextlib.contextmanager
    def _opened(self, copy_id: bytes) -> Iterator[int]:
        with self.blamed:
            try:
                descriptor = os.open(layout.copy_path(self.root, copy_id), os.O_RDONLY)
                try:
                    yield descriptor
                finally:
                    os.close(descriptor)
            except OSError as error:
                # Only a volume that is what it should be can have lost a file.
                self.check_identity()
                if error.errno in _DAMAGE:
                    raise DamageError(error.strerror) from None
                raise
