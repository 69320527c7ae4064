"""Ids of blobs, segments, copies, uploads and commits."""

import os
import time

ID_BYTES = 16


def new_id() -> bytes:
    """Six bytes of milliseconds since 1970, then ten random ones.

    The time keeps inserts at the end of an index and lets the catalog refuse an id that is too old.
    """
    return (time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)
