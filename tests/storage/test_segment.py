import hashlib
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stowd_common.rpc.segment_pb2 import Run
from stowd_storage.segment import (
    ALIGNMENT,
    BLOCK_BYTES,
    DamageError,
    SegmentEncoder,
    block_span,
    verify_blocks,
)

ID = bytes(range(16))
SIZES = st.sampled_from([1, 100, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES])


def encode(payloads, chunk):
    encoder, runs = SegmentEncoder(ID), []
    for payload in payloads:
        for at in range(0, len(payload), chunk):
            encoder.feed(payload[at : at + chunk])
        runs.append(Run(name=b"name"))
        encoder.end_run(runs[-1])
    encoder.finish()
    file = b"".join(encoder.take())
    assert len(file) == encoder.size
    return file, runs


def read(file, run, start, length):
    offset, span = block_span(run.offset, run.size, start, length)
    payload = b"".join(verify_blocks(ID, offset, memoryview(file)[offset : offset + span]))
    return payload[start % BLOCK_BYTES :][:length]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(SIZES, min_size=1, max_size=3), st.integers(1000, 2 * BLOCK_BYTES), st.data())
def test_any_range_comes_back_however_the_payload_was_fed(sizes, chunk, data):
    payloads = [random.Random(size).randbytes(size) for size in sizes]
    file, runs = encode(payloads, chunk)
    assert len(file) % ALIGNMENT == 0
    assert file == encode(payloads, max(sizes))[0]
    for payload, run in zip(payloads, runs, strict=True):
        start = data.draw(st.integers(0, run.size - 1))
        length = data.draw(st.integers(1, run.size - start))
        assert read(file, run, start, length) == payload[start : start + length]


def test_every_flipped_byte_of_a_block_is_noticed():
    file, [run] = encode([b"payload"], 1)
    offset, span = block_span(run.offset, run.size, 0, run.size)
    for at in range(offset, offset + span):
        with pytest.raises(DamageError):
            read(file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :], run, 0, 1)


def test_a_good_block_at_another_offset_is_refused():
    file, [first, second] = encode([b"first", b"other"], 5)
    block = file[second.offset : 2 * second.offset - first.offset]
    assert verify_blocks(ID, second.offset, memoryview(block)) == [b"other"]
    with pytest.raises(DamageError):
        verify_blocks(ID, first.offset, memoryview(block))


def test_version_1_is_written_as_it_always_was():
    file, _ = encode([b"a", b"b" * (BLOCK_BYTES + 1)], BLOCK_BYTES)
    assert (
        hashlib.sha256(file).hexdigest() == "69532a8bcb4357f74464ab5f85999d0f4dd797ceb32b8892c2ab492dd041d24b"
    )
