"""The x-amz-checksum-* algorithms, and how the checksums of parts make an object's."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import xxhash
from awscrt import checksums as crt

from stowd_common.errors import INVALID_REQUEST, StowdError
from stowd_gateway.core.model import Hasher

COMPOSITE = "COMPOSITE"
FULL_OBJECT = "FULL_OBJECT"

Checksums = Mapping[str, str]
"""By algorithm, in base64. A composite one ends in a hyphen and its number of parts."""


class Hash(Hasher, Protocol):
    def digest(self) -> bytes: ...


class _Crc:
    def __init__(self, extend: Callable[..., int], size: int) -> None:
        self._extend = extend
        self._size = size
        self._value = 0

    def update(self, data: bytes | bytearray | memoryview, /) -> None:
        self._value = self._extend(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


class Algorithm(NamedTuple):
    name: str
    size: int
    new: Callable[[], Hash]
    types: tuple[str, ...] = (COMPOSITE,)
    """What a multipart upload may ask for; the first is the default."""
    combine: Callable[[int, int, int], int] | None = None

    @property
    def header(self) -> str:
        return "x-amz-checksum-" + self.name

    @property
    def element(self) -> str:
        return "Checksum" + self.name.upper()


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm("crc32", 4, partial(_Crc, crt.crc32, 4), (COMPOSITE, FULL_OBJECT), crt.combine_crc32),
        Algorithm("crc32c", 4, partial(_Crc, crt.crc32c, 4), (COMPOSITE, FULL_OBJECT), crt.combine_crc32c),
        Algorithm("crc64nvme", 8, partial(_Crc, crt.crc64nvme, 8), (FULL_OBJECT,), crt.combine_crc64nvme),
        Algorithm("md5", 16, partial(hashlib.md5, usedforsecurity=False)),
        Algorithm("sha1", 20, partial(hashlib.sha1, usedforsecurity=False)),
        Algorithm("sha256", 32, hashlib.sha256),
        Algorithm("sha512", 64, hashlib.sha512),
        Algorithm("xxhash64", 8, xxhash.xxh64),
        Algorithm("xxhash3", 8, xxhash.xxh3_64),
        Algorithm("xxhash128", 16, xxhash.xxh3_128),
    )
}
BY_HEADER = {algorithm.header: algorithm for algorithm in ALGORITHMS.values()}


def algorithm_named(name: str) -> Algorithm:
    if name.lower() not in ALGORITHMS:
        raise StowdError(INVALID_REQUEST, f"A checksum's algorithm is one of {', '.join(ALGORITHMS)}.")
    return ALGORITHMS[name.lower()]


def multipart_type(algorithm: Algorithm, wanted: str) -> str:
    if wanted and wanted.upper() not in algorithm.types:
        choices = " or ".join(algorithm.types)
        raise StowdError(INVALID_REQUEST, f"In parts, a {algorithm.name} checksum's type is {choices}.")
    return wanted.upper() or algorithm.types[0]


def type_of(checksum: str) -> str:
    return COMPOSITE if "-" in checksum else FULL_OBJECT


def encode(digest: bytes) -> str:
    return b64encode(digest).decode()


def decode(algorithm: Algorithm, text: str) -> bytes | None:
    """None unless `text` is a digest of this algorithm in base64."""
    try:
        digest = b64decode(text, validate=True)
    except ValueError:
        return None
    return digest if len(digest) == algorithm.size else None


def join(algorithm: Algorithm, kind: str, parts: Sequence[tuple[str, int]]) -> str:
    """An object's checksum from each part's checksum and size."""
    if kind == COMPOSITE:
        outer = algorithm.new()
        outer.update(b"".join(b64decode(checksum) for checksum, _ in parts))
        return f"{encode(outer.digest())}-{len(parts)}"
    assert algorithm.combine
    value = 0
    for checksum, size in parts:
        value = algorithm.combine(value, int.from_bytes(b64decode(checksum)), size)
    return encode(value.to_bytes(algorithm.size))


def as_headers(checksums: Checksums) -> dict[str, str]:
    return {ALGORITHMS[name].header: value for name, value in checksums.items()}


def as_fields(checksums: Checksums) -> dict[str, str]:
    return {ALGORITHMS[name].element: value for name, value in checksums.items()}


def object_type(checksums: Checksums) -> str | None:
    return next(map(type_of, checksums.values()), None)


def object_headers(checksums: Checksums) -> dict[str, str]:
    kind = object_type(checksums)
    return {**as_headers(checksums), "x-amz-checksum-type": kind} if kind else {}
