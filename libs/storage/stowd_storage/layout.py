"""The one owner of paths on a directory volume.

    ROOT/stowd-volume.json      the marker: whose volume this is
    ROOT/segments/XX/COPY       one copy; COPY is its id in hex, and XX the last two digits of that

Every directory is made when the volume is marked, so a write never creates one, and a write to a
bare mount point fails.
"""

MARKER = b"/stowd-volume.json"
SEGMENTS = b"/segments"


def segment_directories(root: bytes) -> list[bytes]:
    return [b"%b%b/%02x" % (root, SEGMENTS, number) for number in range(256)]


def copy_path(root: bytes, copy_id: bytes) -> bytes:
    return b"%b%b/%02x/%b" % (root, SEGMENTS, copy_id[-1], copy_id.hex().encode())
