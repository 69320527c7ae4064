"""The aws-chunked framing of a body, signed or not, with its trailer. No I/O.

    SIZE[;chunk-signature=HEX] CRLF  DATA CRLF  ...  0[;chunk-signature=HEX] CRLF  NAME:VALUE CRLF ...  CRLF

A chunk's data is handed on before its signature is checked, so that memory does not grow with the
chunk. That is safe because nothing is published until `finish` has returned.
"""

import re
from enum import Enum, auto
from hashlib import sha256

from stowd_common.errors import INCOMPLETE_BODY, StowdError
from stowd_gateway.files.faults import MALFORMED_CHUNKS, MALFORMED_TRAILER
from stowd_gateway.files.sigv4 import ChunkChain

MAX_LINE_BYTES = 256
MAX_TRAILER_BYTES = 4096
# A flood of tiny chunks would hold the event loop, so beyond a few they must be of a fair size.
FREE_CHUNKS = 1024
MIN_MEAN_CHUNK_BYTES = 256

_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?\r\n")


class _Expecting(Enum):
    SIZE = auto()
    DATA = auto()
    END_OF_DATA = auto()
    TRAILER = auto()


class ChunkParser:
    def __init__(self, chain: ChunkChain | None, length: int | None) -> None:
        """`chain` is None for unsigned chunks, and `length` when the client stated none."""
        self._chain = chain
        self._length = length
        self._expecting = _Expecting.SIZE
        self._pending = b""
        self._left = 0
        self._total = 0
        self._chunks = 0
        self._hash = sha256()
        self._signature = ""

    def feed(self, data: bytes) -> bytes | memoryview:
        """The payload within `data`, which may be none."""
        view, position, pieces = memoryview(data), 0, []
        while position < len(data):
            if self._expecting is _Expecting.DATA:
                pieces.append(self._take_data(view[position : position + self._left]))
                position += len(pieces[-1])
            elif self._expecting is _Expecting.TRAILER:
                self._hold(view[position:], MAX_TRAILER_BYTES, "The trailer")
                break
            else:
                end = data.find(b"\n", position) + 1 or len(data)
                self._hold(view[position:end], MAX_LINE_BYTES, "A chunk's size line")
                position = end
                if self._pending.endswith(b"\n"):
                    line, self._pending = self._pending, b""
                    self._take_line(line)
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    def finish(self) -> dict[str, str]:
        """Call at the body's end. Returns the trailer's fields."""
        if self._expecting is not _Expecting.TRAILER:
            raise StowdError(INCOMPLETE_BODY, "The body ended before its last chunk.")
        if self._length is not None and self._total < self._length:
            raise StowdError(INCOMPLETE_BODY, "The chunks hold less than x-amz-decoded-content-length.")
        fields: dict[str, str] = {}
        # SDKs differ in where they put blank lines and bare line feeds.
        for line in filter(None, self._pending.splitlines()):
            name, colon, value = line.decode("latin-1").partition(":")
            if not colon or name.lower() in fields:
                raise StowdError(MALFORMED_TRAILER, "The trailer is not a list of NAME:VALUE lines.")
            fields[name.lower()] = value.strip()
        signature = fields.pop("x-amz-trailer-signature", "")
        if self._chain and (fields or signature):
            canonical = "".join(f"{name}:{value}\n" for name, value in sorted(fields.items()))
            self._chain.check_trailer(sha256(canonical.encode()).hexdigest(), signature)
        return fields

    def _hold(self, data: memoryview, limit: int, what: str) -> None:
        if len(self._pending) + len(data) > limit:
            raise StowdError(MALFORMED_CHUNKS, f"{what} is longer than {limit} bytes.")
        self._pending += data

    def _take_data(self, piece: memoryview) -> memoryview:
        self._left -= len(piece)
        if self._chain:
            self._hash.update(piece)
        if not self._left:
            self._check_signature()
            self._expecting = _Expecting.END_OF_DATA
        return piece

    def _take_line(self, line: bytes) -> None:
        if self._expecting is _Expecting.END_OF_DATA:
            if line != b"\r\n":
                raise StowdError(MALFORMED_CHUNKS, "A chunk does not end where its size says.")
            self._expecting = _Expecting.SIZE
            return
        match = _SIZE_LINE.fullmatch(line)
        if not match:
            raise StowdError(MALFORMED_CHUNKS, "A chunk does not start with its size.")
        self._left, self._signature = int(match[1], 16), (match[2] or b"").decode()
        self._total += self._left
        self._chunks += 1
        if self._length is not None and self._total > self._length:
            raise StowdError(MALFORMED_CHUNKS, "The chunks hold more than x-amz-decoded-content-length.")
        if self._chunks > FREE_CHUNKS + self._total // MIN_MEAN_CHUNK_BYTES:
            raise StowdError(MALFORMED_CHUNKS, f"Chunks must average {MIN_MEAN_CHUNK_BYTES} bytes or more.")
        if self._left:
            self._expecting = _Expecting.DATA
        else:
            self._check_signature()
            self._expecting = _Expecting.TRAILER

    def _check_signature(self) -> None:
        if self._chain:
            self._chain.check_chunk(self._hash.hexdigest(), self._signature)
            self._hash = sha256()
