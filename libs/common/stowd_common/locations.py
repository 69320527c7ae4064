"""Where a blob's bytes lie, as the catalog's `locations` function packs it.

A page is a row of fixed-size records, one for each live copy of each extent, so that it passes
from PostgreSQL through the api to a reader without being taken apart on the way.
"""

import struct

LOCATION = struct.Struct(">qiiii16s16si")

Location = tuple[int, int, int, int, int, bytes, bytes, int]
"""stop, length, skip, run_offset, run_size, segment_id, copy_id, volume_id.

The extent is the blob's bytes from `stop - length` up to `stop`, and starts `skip` bytes into its
run's payload. An extent with no live copy has one record, with a `volume_id` of 0.
"""
