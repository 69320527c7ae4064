"""Every algorithm in botocore's model of S3, against botocore's own implementations."""

import hashlib
import io

import botocore.session
import pytest
from botocore.httpchecksum import _CHECKSUM_CLS

from tests.files.bucket import Bucket
from tests.files.wire import SIGNED_CHUNKS, SIGNED_CHUNKS_AND_TRAILER, UNSIGNED_CHUNKS, b64, refused

ALGORITHMS = botocore.session.get_session().get_service_model("s3").shape_for("ChecksumAlgorithm").enum


def digest(algorithm, data):
    # botocore leaves MD5 to the caller.
    hasher = hashlib.md5() if algorithm == "MD5" else _CHECKSUM_CLS[algorithm.lower()]()
    hasher.update(data)
    return hasher.digest()


def stated(algorithm, data):
    return {f"Checksum{algorithm}": b64(digest(algorithm, data))}


@pytest.fixture
def tls_bucket(stowd_tls):
    return Bucket(stowd_tls.s3(), stowd_tls.create_repo())


@pytest.mark.parametrize("size", [5, 300_000])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_checksum_is_checked_kept_and_shown_on_request(bucket, large, algorithm, size):
    data, field = large[:size], f"Checksum{algorithm}"
    with refused(400, "BadDigest"):
        bucket.put("k", data, **stated(algorithm, b"other"))
    assert bucket.names() == []
    right = stated(algorithm, data)
    assert bucket.put("k", data, **right)[field] == right[field]
    assert field not in bucket.head_object(Key="k")
    head = bucket.head_object(Key="k", ChecksumMode="ENABLED")
    assert (head[field], head["ChecksumType"]) == (right[field], "FULL_OBJECT")
    assert field not in bucket.get_object(Key="k", ChecksumMode="ENABLED", Range="bytes=1-")
    assert bucket.get("k", ChecksumMode="ENABLED") == data


@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [(name, "COMPOSITE") for name in ALGORITHMS if name != "CRC64NVME"]
    + [(name, "FULL_OBJECT") for name in ALGORITHMS if name.startswith("CRC")],
)
def test_checksums_of_parts_add_up(bucket, large, algorithm, kind):
    field, bodies = f"Checksum{algorithm}", [large, b"tail"]
    if kind == "COMPOSITE":
        expected = b64(digest(algorithm, b"".join(digest(algorithm, body) for body in bodies))) + "-2"
    else:
        expected = b64(digest(algorithm, b"".join(bodies)))
    upload = bucket.begin("k", ChecksumAlgorithm=algorithm, ChecksumType=kind)
    parts = [upload.part(number, body, **stated(algorithm, body)) for number, body in enumerate(bodies, 1)]
    assert [part[field] for part in upload.parts()] == [part[field] for part in parts]
    with refused(400, "BadDigest"):
        upload.complete(parts, **stated(algorithm, b"other"))
    assert upload.complete(parts, **{field: expected})[field] == expected
    reply = bucket.get_object(Key="k", ChecksumMode="ENABLED")
    assert (reply[field], reply["ChecksumType"], reply["Body"].read()) == (expected, kind, large + b"tail")


@pytest.mark.parametrize(
    "options",
    [
        {"ChecksumAlgorithm": "SHA256", "ChecksumType": "FULL_OBJECT"},
        {"ChecksumAlgorithm": "CRC64NVME", "ChecksumType": "COMPOSITE"},
        {"ChecksumAlgorithm": "ADLER"},
        {"ChecksumType": "COMPOSITE"},
    ],
)
def test_a_checksum_that_parts_cannot_give(bucket, options):
    with refused(400, "InvalidRequest"):
        bucket.begin("k", **options)
    assert "Uploads" not in bucket.list_multipart_uploads()


@pytest.mark.parametrize("client", ["s3", "s3_without_checksums"])
def test_a_part_need_not_bring_the_uploads_checksum(request, repo, client):
    bucket = Bucket(request.getfixturevalue(client), repo)
    upload = bucket.begin("k", ChecksumAlgorithm="CRC64NVME")
    reply = upload.complete([{"PartNumber": 1, "ETag": upload.part(1, b"layer")["ETag"]}])
    assert reply["ChecksumCRC64NVME"] == b64(digest("CRC64NVME", b"layer"))
    assert bucket.get("k") == b"layer"


def test_a_copy_can_take_another_algorithm(bucket):
    bucket.put("k", b"data")
    bucket.copy_object(Key="k", CopySource=f"{bucket.name}/k", ChecksumAlgorithm="SHA512")
    head = bucket.head_object(Key="k", ChecksumMode="ENABLED")
    assert head["ChecksumSHA512"] == b64(digest("SHA512", b"data")) and "ChecksumCRC32" not in head


def test_content_md5(bucket):
    assert (
        bucket.put("k", b"data", ContentMD5=b64(digest("MD5", b"data")))["ETag"].strip('"')
        == digest("MD5", b"data").hex()
    )


@pytest.mark.parametrize(("sent", "kept"), [({}, None), ({"ContentEncoding": "gzip"}, "gzip")])
def test_boto3_sends_chunks_over_tls_and_only_the_payload_is_stored(tls_bucket, sent, kept):
    heads = []
    tls_bucket.client.meta.events.register("before-send", lambda request, **_: heads.append(request.headers))
    tls_bucket.put("k", b"few bytes", **sent)
    assert b"aws-chunked" in heads[0]["Content-Encoding"]
    assert heads[0]["X-Amz-Trailer"] == b"x-amz-checksum-crc32"
    reply = tls_bucket.get_object(Key="k")
    assert (reply["Body"].read(), reply.get("ContentEncoding")) == (b"few bytes", kept)
    assert reply["ChecksumCRC32"] == b64(digest("CRC32", b"few bytes"))


def test_boto3_uploads_parts_in_chunks_over_tls(tls_bucket, large):
    tls_bucket.client.upload_fileobj(io.BytesIO(large * 2), tls_bucket.name, "k")
    assert tls_bucket.get("k") == large * 2


@pytest.mark.parametrize("trailed", [False, True])
def test_signed_chunks(bucket, wire, large, trailed):
    target, chunks = f"/{bucket.name}/k", [large[:200_000], large[200_000:265_536], b"tail"]
    data = b"".join(chunks)
    headers = {"Content-Encoding": "aws-chunked", "x-amz-decoded-content-length": str(len(data))}
    trailer = None
    if trailed:
        headers["x-amz-trailer"] = "x-amz-checksum-crc32c"
        trailer = b"x-amz-checksum-crc32c:" + b64(digest("CRC32C", data)).encode()
    signed = wire.sign("PUT", target, headers, SIGNED_CHUNKS_AND_TRAILER if trailed else SIGNED_CHUNKS)
    body = wire.frame(signed, chunks, trailer)

    assert wire.send("PUT", target, body.replace(b"tail", b"fail"), signed).error == (
        403,
        "SignatureDoesNotMatch",
    )
    assert bucket.names() == []
    assert wire.send("PUT", target, body, signed).status == 200
    assert bucket.get("k") == data


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"4\r\ndata\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n", "BadDigest"),
        (b"4\r\ndata\r\n0\r\nx-amz-checksum-crc32:rfPz\r\n\r\n", "BadDigest"),
        (b"4\r\ndata\r\n0\r\nx-amz-checksum-crc32c:rfPzYw==\r\n\r\n", "MalformedTrailerError"),
        (b"4\r\ndata\r\n0\r\n\r\n", "MalformedTrailerError"),
        (b"4\r\ndata\r\n", "IncompleteBody"),
        (b"3\r\ndat\r\n0\r\nx-amz-checksum-crc32:rfPzYw==\r\n\r\n", "IncompleteBody"),
        (b"data\r\n", "InvalidRequest"),
    ],
)
def test_bad_unsigned_chunks_store_nothing(bucket, wire, body, code):
    headers = {"x-amz-decoded-content-length": "4", "x-amz-trailer": "x-amz-checksum-crc32"}
    answer = wire.signed("PUT", f"/{bucket.name}/k", body, headers, payload_hash=UNSIGNED_CHUNKS)
    assert answer.error == (400, code)
    assert bucket.names() == []
