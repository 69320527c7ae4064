"""What a request's headers say that its body hashes to. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

import http_sf

from stowd_common.errors import BAD_DIGEST, NOT_IMPLEMENTED, ErrorKind, StowdError
from stowd_gateway.files import checksums
from stowd_gateway.files.checksums import ALGORITHMS, BY_HEADER
from stowd_gateway.files.faults import INVALID_ARGUMENT, INVALID_DIGEST, PAYLOAD_HASH_MISMATCH
from stowd_gateway.files.head import Headers, Shape

DIGEST_HEADERS = frozenset({"content-md5", "content-digest", "repr-digest"})

_RFC_9530_NAMES = {"sha-256": "sha256", "sha-512": "sha512"}


class Claim(NamedTuple):
    source: str
    """The header that made it."""
    algorithm: str
    digest: bytes
    failure: ErrorKind = BAD_DIGEST

    def check(self, actual: bytes) -> None:
        if actual != self.digest:
            raise StowdError(self.failure, f"The body does not match its {self.source}.")


def payload_claim(text: str) -> Claim:
    try:
        digest = bytes.fromhex(text)
    except ValueError:
        digest = b""
    if len(digest) != ALGORITHMS["sha256"].size:
        raise StowdError(
            INVALID_ARGUMENT, "x-amz-content-sha256 must be a SHA-256, UNSIGNED-PAYLOAD or a streaming mode."
        )
    return Claim("x-amz-content-sha256", "sha256", digest, PAYLOAD_HASH_MISMATCH)


def checksum_claim(header: str, text: str) -> Claim:
    algorithm = BY_HEADER[header]
    digest = checksums.decode(algorithm, text)
    if digest is None:
        raise StowdError(BAD_DIGEST, f"{header} must be {algorithm.size} bytes in base64.")
    return Claim(header, algorithm.name, digest)


def digest_claims(headers: Headers) -> Iterator[Claim]:
    if (text := headers.get("content-md5")) is not None:
        digest = checksums.decode(ALGORITHMS["md5"], text)
        if digest is None:
            raise StowdError(INVALID_DIGEST, "Content-MD5 must be 16 bytes in base64.")
        yield Claim("Content-MD5", "md5", digest)
    # A body is stored as it is sent, coding and all, so these two mean the same.
    for header in ("Content-Digest", "Repr-Digest"):
        if (text := headers.get(header)) is not None:
            yield from _dictionary_claims(header, text)


def refuse_repr_digest(shape: Shape) -> None:
    """For requests that make an object without carrying its bytes."""
    if "repr-digest" in shape.names:
        raise StowdError(NOT_IMPLEMENTED, "Repr-Digest is checked only on the PUT of an object or a part.")


def _dictionary_claims(header: str, text: str) -> list[Claim]:
    invalid = StowdError(INVALID_DIGEST, f"{header} must hold sha-256=:BASE64: or sha-512=:BASE64:.")
    try:
        members = http_sf.parse(text.encode("ascii"), tltype="dictionary")
    except (http_sf.StructuredFieldError, ValueError):
        raise invalid from None
    assert isinstance(members, dict)
    claims = []
    for key, algorithm in _RFC_9530_NAMES.items():
        if (member := members.get(key)) is not None:
            digest = member[0] if isinstance(member, tuple) else None
            if not isinstance(digest, bytes) or len(digest) != ALGORITHMS[algorithm].size:
                raise invalid
            claims.append(Claim(header, algorithm, digest))
    # The client believes that its bytes are checked, so digests that are all unknown are not ignored.
    if not claims:
        raise invalid
    return claims
