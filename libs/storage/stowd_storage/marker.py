"""A volume's marker, which says whose bytes the directory holds."""

import os
from pathlib import Path
from typing import NamedTuple

import orjson

from stowd_common.durable import sync_directory, write_durably
from stowd_common.errors import SetupError
from stowd_common.ids import new_id
from stowd_storage import layout

MAX_MARKER_BYTES = 4096


class Identity(NamedTuple):
    cluster: bytes
    volume: bytes


def read_marker(root: bytes) -> Identity | None:
    """None if there is no marker, or none that can be understood."""
    try:
        descriptor = os.open(root + layout.MARKER, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        marker = orjson.loads(os.read(descriptor, MAX_MARKER_BYTES))
        return Identity(bytes.fromhex(marker["cluster"]), bytes.fromhex(marker["volume"]))
    except (ValueError, KeyError, TypeError):
        return None
    finally:
        os.close(descriptor)


def mark_volume(path: Path, cluster_id: bytes) -> Identity:
    """Make `path` a volume of the cluster, unless it is one. Only an operator's command calls this."""
    root = os.fsencode(path)
    if identity := read_marker(root):
        if identity.cluster != cluster_id:
            raise SetupError(f"{path} is a volume of another cluster. Is this the database it was made with?")
        return identity
    identity = Identity(cluster_id, new_id())
    path.mkdir(mode=0o700, exist_ok=True)
    directories = [root + layout.SEGMENTS, *layout.segment_directories(root)]
    for directory in directories:
        os.makedirs(directory, mode=0o700, exist_ok=True)
    # The marker comes last: where it exists, so does every directory.
    for directory in (*reversed(directories), root, os.path.dirname(root)):
        sync_directory(directory)
    marker = {"cluster": identity.cluster.hex(), "volume": identity.volume.hex()}
    write_durably(Path(os.fsdecode(root + layout.MARKER)), orjson.dumps(marker))
    return identity
