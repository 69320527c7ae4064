"""The aws-chunked parser alone. The signatures are those of the worked examples in AWS's SigV4 guide."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stowd_common.errors import StowdError
from stowd_gateway.files.chunked import ChunkParser
from stowd_gateway.files.sigv4 import ChunkChain
from tests.files.wire import MIB, signing_key

KEY = signing_key("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "20130524")
CONTEXT = "20130524T000000Z\n20130524/us-east-1/s3/aws4_request"
PAYLOAD = b"a" * 66560
FRAME = b"10000;chunk-signature=%b\r\n" + PAYLOAD[:65536] + b"\r\n400;chunk-signature=%b\r\n"
FRAME += PAYLOAD[65536:] + b"\r\n0;chunk-signature=%b\r\n%b\r\n"

SEED = "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9"
SIGNED = FRAME % (
    b"ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
    b"0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
    b"b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
    b"",
)
TRAILED_SEED = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e"
TRAILER_SIGNATURE = (
    b"x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n"
)
TRAILED = FRAME % (
    b"b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
    b"1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
    b"2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
    b"x-amz-checksum-crc32c:sOO8/Q==\r\n" + TRAILER_SIGNATURE,
)


def decode(body, step, seed=None, length=None):
    parser = ChunkParser(seed and ChunkChain(KEY, CONTEXT, seed), length)
    data = b"".join(parser.feed(body[start : start + step]) for start in range(0, len(body), step))
    return data, parser.finish()


def failure(*arguments, **options):
    with pytest.raises(StowdError) as caught:
        decode(*arguments, **options)
    return caught.value.kind.code


@pytest.mark.parametrize("step", [1, 7, 65536, MIB])
def test_signed_chunks_decode_however_they_arrive(step):
    assert decode(SIGNED, step, SEED, len(PAYLOAD)) == (PAYLOAD, {})
    assert decode(TRAILED, step, TRAILED_SEED) == (PAYLOAD, {"x-amz-checksum-crc32c": "sOO8/Q=="})


def test_a_trailer_may_have_an_extra_line_feed():
    body = TRAILED.replace(b"Q==\r\n", b"Q==\n\r\n")
    assert decode(body, MIB, TRAILED_SEED)[1] == {"x-amz-checksum-crc32c": "sOO8/Q=="}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"aaaa\r\n400", b"aaab\r\n400"),
        (b"=2ca2", b"=2ca3"),
        (b";chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7", b""),
        (b"sOO8", b"tOO8"),
        (TRAILER_SIGNATURE, b""),
    ],
)
def test_any_change_breaks_a_signature(old, new):
    assert failure(TRAILED.replace(old, new), MIB, TRAILED_SEED) == "bad_proof"


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.lists(st.binary(min_size=1) | st.just(b"\r\n0\r\n\r\n"), max_size=8), st.integers(1, 40))
def test_unsigned_chunks_give_back_their_payload(chunks, step):
    body = b"".join(b"%X\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nName: v\r\n\r\n"
    assert decode(body, step) == (b"".join(chunks), {"name": "v"})


def test_a_body_cut_anywhere_before_its_last_chunk_is_incomplete():
    body = b"3\r\nabc\r\n2\r\nde\r\n0\r\n"
    assert {failure(body[:end], 1) for end in range(len(body))} == {"incomplete_body"}


@pytest.mark.parametrize("step", [1, MIB])
@pytest.mark.parametrize(
    ("body", "length", "code"),
    [
        (b"zz\r\nab\r\n0\r\n\r\n", None, "malformed_chunks"),
        (b"-2\r\nab\r\n0\r\n\r\n", None, "malformed_chunks"),
        (b"2\nab\r\n0\r\n\r\n", None, "malformed_chunks"),
        (b"1\r\nab\r\n0\r\n\r\n", None, "malformed_chunks"),
        (b"2\r\nab\r\n0\r\n\r\n", 1, "malformed_chunks"),
        (b"2\r\nab\r\n0\r\n\r\n", 3, "incomplete_body"),
        (b"0\r\n\r\ntrailing data", None, "malformed_trailer"),
        (b"0\r\na:1\r\nA:2\r\n\r\n", None, "malformed_trailer"),
        pytest.param(b"1" * 300, None, "malformed_chunks", id="endless size"),
        pytest.param(b"0\r\na:" + b"x" * 5000, None, "malformed_chunks", id="endless trailer"),
        pytest.param(b"1\r\na\r\n" * 2000, None, "malformed_chunks", id="flood"),
    ],
)
def test_bad_framing_is_refused(body, length, code, step):
    assert failure(body, step, length=length) == code


def test_memory_does_not_grow_with_a_signed_chunk():
    parser, piece = ChunkParser(ChunkChain(KEY, CONTEXT, SEED), None), bytes(MIB)
    parser.feed(b"ffffffffff;chunk-signature=%b\r\n" % SEED.encode())
    tracemalloc.start()
    try:
        assert sum(len(parser.feed(piece)) for _ in range(32)) == 32 * MIB
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
