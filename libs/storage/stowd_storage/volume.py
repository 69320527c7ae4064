"""A directory that holds copies. All but `read_cached` blocks."""

import contextlib
import errno
import os

from stowd_common.errors import NO_ROOM, VOLUME_UNAVAILABLE, StowdError
from stowd_common.limits import MIB
from stowd_common.rpc.api_pb2 import VolumeView
from stowd_storage import layout
from stowd_storage.marker import Identity, read_marker
from stowd_storage.new_file import NewFile
from stowd_storage.page_cache import read_if_cached
from stowd_storage.segment import DamageError

READ_AHEAD_BYTES = 4 * MIB


class Volume:
    def __init__(self, cluster_id: bytes, view: VolumeView) -> None:
        self.id, self.name, self.pool_id = view.id, view.name, view.pool_id
        self._root = view.path
        self._identity = Identity(cluster_id, view.identity)

    def check_identity(self) -> None:
        try:
            found = read_marker(self._root)
        except OSError as error:
            raise self.failure(error) from error
        if found != self._identity:
            state = "holds another volume's marker" if found else "is not mounted, or lost its marker"
            raise StowdError(VOLUME_UNAVAILABLE, f"Volume {self.name} {state}.")

    def failure(self, error: OSError) -> StowdError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StowdError(NO_ROOM, f"Volume {self.name} is full. Add a volume or free space.")
        return StowdError(VOLUME_UNAVAILABLE, f"Volume {self.name} failed: {error.strerror}.")

    def create(self, copy_id: bytes, *, direct: bool) -> NewFile:
        self.check_identity()
        return NewFile(layout.copy_path(self._root, copy_id), direct=direct)

    def seal(self, copy_id: bytes, file: NewFile) -> None:
        """After this the copy is durable, and on this volume rather than one mounted over or under it."""
        written = file.sync()
        file.close()
        self.check_identity()
        if not os.path.samestat(written, os.stat(layout.copy_path(self._root, copy_id))):
            raise StowdError(VOLUME_UNAVAILABLE, f"Volume {self.name} was swapped during the write.")

    def read_cached(self, copy_id: bytes, offset: int, into: memoryview) -> bool:
        return read_if_cached(layout.copy_path(self._root, copy_id), offset, into)

    def read(self, copy_id: bytes, offset: int, length: int, *, ahead: int = 0) -> bytes:
        """`ahead` says how many of the following bytes will be wanted next."""
        try:
            with open(layout.copy_path(self._root, copy_id), "rb", buffering=0) as file:
                if ahead:
                    wanted = length + min(ahead, READ_AHEAD_BYTES)
                    os.posix_fadvise(file.fileno(), offset, wanted, os.POSIX_FADV_WILLNEED)
                data = os.pread(file.fileno(), length, offset)
        except OSError as error:
            # Only a volume that is what it should be can have lost a file.
            self.check_identity()
            if error.errno == errno.ENOENT:
                raise DamageError("the file is missing") from None
            raise self.failure(error) from error
        if len(data) < length:
            raise DamageError("the file is cut short")
        return data

    def remove(self, copy_id: bytes) -> None:
        self.check_identity()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(layout.copy_path(self._root, copy_id))
