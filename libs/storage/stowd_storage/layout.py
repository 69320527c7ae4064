"""The one owner of paths on a directory volume.

    ROOT/stowd-volume.json      the marker: whose volume this is
    ROOT/segments/XX/COPY       one copy; COPY is its id in hex, and XX the last two digits of that
    ROOT/trash/COPY             an orphan that waits to be deleted

The directories are made when the volume is marked, so a write to a bare mount point fails.
"""

import re

MARKER = b"/stowd-volume.json"
SEGMENTS = b"/segments"
TRASH = b"/trash"

_COPY_NAME = re.compile(rb"[0-9a-f]{32}")


def segment_directories(root: bytes) -> list[bytes]:
    return [b"%b%b/%02x" % (root, SEGMENTS, number) for number in range(256)]


def copy_path(root: bytes, copy_id: bytes) -> bytes:
    return b"%b%b/%02x/%b" % (root, SEGMENTS, copy_id[-1], copy_id.hex().encode())


def trash_path(root: bytes, copy_id: bytes) -> bytes:
    return b"%b%b/%b" % (root, TRASH, copy_id.hex().encode())


def copy_id_in(name: bytes) -> bytes | None:
    return bytes.fromhex(name.decode()) if _COPY_NAME.fullmatch(name) else None
