"""Signing and checking admission tokens."""

import time
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from stowd_common.errors import ACCESS_DENIED, BAD_TOKEN, NO_SUCH_REPOSITORY, TOKEN_EXPIRED, StowdError
from stowd_common.rpc.token_pb2 import Claims

SIGNATURE_BYTES = 64
REMEMBERED_TOKENS = 16_384


def sign_token(key: Ed25519PrivateKey, claims: Claims) -> bytes:
    encoded = claims.SerializeToString()
    return key.sign(encoded) + encoded


def require(claims: Claims, right: int) -> int:
    """The id of the repository in which the claims give `right`."""
    if not claims.rights & right:
        raise StowdError(ACCESS_DENIED)
    if not claims.repository_id:
        raise StowdError(NO_SUCH_REPOSITORY)
    return claims.repository_id


class TokenChecker:
    """Checks a token's signature once, and its expiry every time."""

    def __init__(self, public_key: bytes, epoch: bytes) -> None:
        self._key = Ed25519PublicKey.from_public_bytes(public_key)
        self._epoch = epoch
        self._remembered = lru_cache(REMEMBERED_TOKENS)(self._verify)

    def check(self, token: bytes) -> Claims:
        claims = self._remembered(token)
        if claims.expires <= time.time():
            raise StowdError(TOKEN_EXPIRED)
        return claims

    def _verify(self, token: bytes) -> Claims:
        try:
            self._key.verify(token[:SIGNATURE_BYTES], token[SIGNATURE_BYTES:])
        except InvalidSignature:
            raise StowdError(BAD_TOKEN) from None
        claims = Claims.FromString(token[SIGNATURE_BYTES:])
        if claims.epoch != self._epoch:
            raise StowdError(BAD_TOKEN)
        return claims
