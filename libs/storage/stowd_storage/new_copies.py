"""The copies of one segment while they are written. Everything here blocks."""

import contextlib
from collections.abc import Sequence

from stowd_common.errors import StowdError
from stowd_common.ids import new_id
from stowd_common.rpc.api_pb2 import Copy
from stowd_storage.new_file import NewFile
from stowd_storage.segment import Bytes
from stowd_storage.volume import Volume
from stowd_storage.volumes import Volumes


class NewCopies:
    """Has its ids from the start, so that the catalog can hear of them before any file exists."""

    def __init__(self, volumes: Volumes, targets: Sequence[Volume], *, direct: bool) -> None:
        self._volumes, self._direct = volumes, direct
        self.targets = {new_id(): volume for volume in targets}
        self._files: dict[bytes, NewFile] = {}

    def append(self, pieces: Sequence[Bytes], *, last: bool = False) -> None:
        """With `last`, every copy is durable on return."""
        for copy_id, volume in self.targets.items():
            try:
                if copy_id not in self._files:
                    self._files[copy_id] = volume.create(copy_id, direct=self._direct)
                with volume.blamed:
                    self._files[copy_id].append(pieces)
                if last:
                    volume.seal(copy_id, self._files[copy_id])
            except StowdError:
                self._volumes.shun(volume)
                raise

    def listed(self) -> list[Copy]:
        return [Copy(id=copy_id, volume_id=volume.id) for copy_id, volume in self.targets.items()]

    def discard(self) -> None:
        """Only for copies that no commit can have named. What cannot be removed stays as an orphan."""
        for copy_id, file in self._files.items():
            file.discard()
            with contextlib.suppress(StowdError):
                self.targets[copy_id].remove([copy_id])
