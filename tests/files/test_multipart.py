import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from botocore.exceptions import ClientError

from tests.files.bucket import Bucket, Upload
from tests.files.wire import MIB, digest_field, refused


def joined_etag(*bodies):
    return (
        f'"{hashlib.md5(b"".join(hashlib.md5(body).digest() for body in bodies)).hexdigest()}-{len(bodies)}"'
    )


def test_the_listed_parts_make_the_object(bucket, large):
    upload = bucket.begin("k", ContentType="a/b", Metadata={"m": "1"})
    last = upload.part(10_000, b"tail")
    upload.part(3, b"replaced")
    first = upload.part(3, large)
    upload.part(7, b"left out")
    assert bucket.names() == []
    pages = bucket.pages("list_parts", 2, **upload.address)
    listed = [[(part["PartNumber"], part["Size"]) for part in page["Parts"]] for page in pages]
    assert listed == [[(3, len(large)), (7, 8)], [(10_000, 4)]]

    assert upload.complete([first, last])["ETag"] == joined_etag(large, b"tail")
    head = bucket.head_object(Key="k")
    assert (head["ContentType"], head["Metadata"]) == ("a/b", {"m": "1"})
    assert bucket.get("k") == large + b"tail"
    assert bucket.get("k", Range=f"bytes={len(large) - 2}-") == large[-2:] + b"tail"
    assert "Uploads" not in bucket.list_multipart_uploads()


def test_an_empty_object_in_one_part(bucket):
    upload = bucket.begin("k")
    upload.complete([upload.part(1, b"")])
    assert bucket.get("k") == b""


def test_a_refused_complete_leaves_the_upload_open(bucket, large):
    upload = bucket.begin("k")
    one, two, three = upload.part(1, large), upload.part(2, b"small"), upload.part(3, b"tail")
    for parts, options, status, code in [
        ([], {}, 400, "MalformedXML"),
        ([two, one], {}, 400, "InvalidPartOrder"),
        ([one, one], {}, 400, "InvalidPartOrder"),
        ([one, two, three], {}, 400, "EntityTooSmall"),
        ([one, two | {"PartNumber": 4}], {}, 400, "InvalidPart"),
        ([one, two | {"ETag": three["ETag"]}], {}, 400, "InvalidPart"),
        ([one, two | {"ChecksumCRC32": three["ChecksumCRC32"]}], {}, 400, "InvalidPart"),
        ([one, two], {"MpuObjectSize": 1}, 400, "InvalidRequest"),
        ([one, two], {"ChecksumCRC32": "AAAAAA=="}, 400, "BadDigest"),
        ([one, two], {"IfMatch": "*"}, 404, "NoSuchKey"),
    ]:
        with refused(status, code):
            upload.complete(parts, **options)
    assert bucket.names() == []
    bucket.put("k")
    with refused(412, "PreconditionFailed"):
        upload.complete([one, three], IfNoneMatch="*")
    upload.complete([one, three], MpuObjectSize=len(large) + 4)
    assert bucket.get("k") == large + b"tail"


@pytest.mark.parametrize("number", [0, 10_001, -1])
def test_part_numbers_have_a_range(bucket, number):
    upload = bucket.begin("k")
    with refused(400, "InvalidArgument"):
        upload.part(number, b"data")
    assert upload.parts() == []


def test_an_upload_that_is_gone_or_under_another_name(bucket):
    aborted, other = bucket.begin("k"), bucket.begin("other")
    part = aborted.part(1, b"data")
    bucket.abort_multipart_upload(**aborted.address)
    for upload in (aborted, Upload(bucket, "k", other.id), Upload(bucket, "k", "no such id")):
        with refused(404, "NoSuchUpload"):
            upload.part(1, b"data")
        with refused(404, "NoSuchUpload"):
            upload.parts()
        with refused(404, "NoSuchUpload"):
            upload.complete([part])
        with refused(404, "NoSuchUpload"):
            bucket.abort_multipart_upload(**upload.address)
    assert bucket.names() == []


def test_complete_can_be_repeated_while_its_object_stands(bucket):
    upload = bucket.begin("k", ChecksumAlgorithm="CRC32")
    parts = [upload.part(1, b"data")]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: upload.complete(parts, IfNoneMatch="*"), range(8)))
    assert len({(reply["ETag"], reply["ChecksumCRC32"]) for reply in replies}) == 1
    with refused(404, "NoSuchUpload"):
        upload.complete([parts[0] | {"ETag": "z" * 32}])
    bucket.put("k", b"newer")
    with refused(404, "NoSuchUpload"):
        upload.complete(parts)
    assert bucket.get("k") == b"newer"


def test_uploads_of_one_name_are_listed_across_pages(bucket):
    ids = sorted(bucket.begin("k").id for _ in range(3))
    pages = bucket.pages("list_multipart_uploads", 2)
    assert [[one["UploadId"] for one in page["Uploads"]] for page in pages] == [ids[:2], ids[2:]]


def test_a_part_that_is_resent_while_complete_runs(bucket, large):
    upload = bucket.begin("k")
    parts = [upload.part(1, large), upload.part(2, b"tail")]
    resent = threading.Event()

    def resend():
        with refused(404, "NoSuchUpload"):
            while True:
                upload.part(1, large)
                resent.set()

    with ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(resend) for _ in range(3)]
        assert resent.wait(60)
        try:
            upload.complete(parts)
        except ClientError:
            bucket.abort_multipart_upload(**upload.address)
            raise
        for sender in senders:
            sender.result()
    assert bucket.get("k") == large + b"tail"


def test_complete_never_joins_a_part_that_was_replaced(bucket):
    def replace(upload):
        with refused(404, "NoSuchUpload"):
            for number in count():
                upload.part(1, b"other %d" % number)

    with ThreadPoolExecutor(1) as pool:
        for attempt in range(10):
            upload = bucket.begin(f"k{attempt}")
            listed = upload.part(1, b"listed")
            replacing = pool.submit(replace, upload)
            try:
                upload.complete([listed])
            except ClientError as error:
                bucket.abort_multipart_upload(**upload.address)
                assert error.response["Error"]["Code"] == "InvalidPart"
                assert f"k{attempt}" not in bucket.names()
            else:
                assert bucket.get(f"k{attempt}") == b"listed"
            replacing.result()


def test_copied_parts_have_their_own_md5(bucket, large):
    data = large + b"0123456789"
    bucket.put("source", data)
    upload, source = bucket.begin("k", ChecksumAlgorithm="SHA1"), f"{bucket.name}/source"
    parts = [
        upload.copy(1, source),
        upload.copy(2, source, CopySourceRange=f"bytes=3-{5 * MIB + 2}"),
        upload.part(3, b"tail", ChecksumAlgorithm="SHA1"),
    ]
    for stretch, status, code in [
        (f"bytes=0-{len(data)}", 416, "InvalidRange"),
        ("bytes=5-", 400, "InvalidArgument"),
        ("bytes=5-4", 400, "InvalidArgument"),
    ]:
        with refused(status, code):
            upload.copy(4, source, CopySourceRange=stretch)
    bucket.delete_object(Key="source")
    bodies = (data, data[3 : 5 * MIB + 3], b"tail")
    assert upload.complete(parts)["ETag"] == joined_etag(*bodies)
    assert bucket.get("k") == b"".join(bodies)


def test_parts_from_s3_and_plain_http_mix(bucket, wire, large):
    upload = bucket.begin("k")
    target = f"/{bucket.name}/k?uploadId={upload.id}"
    answer = wire.plain("PUT", f"{target}&partNumber=2", b"tail", {"Repr-Digest": digest_field(b"tail")})
    etag = upload.complete([upload.part(1, large), {"PartNumber": 2, "ETag": answer.headers["ETag"]}])["ETag"]
    assert len(etag) == len('""-2') + 40
    assert bucket.get("k") == large + b"tail"


def test_parts_survive_a_restart_and_copies_write_no_bytes(start_stowd, large):
    store = start_stowd()
    bucket = Bucket(store.s3(), store.create_repo())
    upload = bucket.begin("k")
    first = upload.part(1, large)
    store.restart()
    assert [part["ETag"] for part in upload.parts()] == [first["ETag"]]
    upload.complete([first, upload.part(2, b"tail")])

    def stored_bytes():
        return sum(path.stat().st_size for path in (store.data / "volume").rglob("*") if path.is_file())

    before = stored_bytes()
    bucket.copy_object(Key="whole", CopySource=f"{bucket.name}/k")
    again = bucket.begin("in parts")
    again.complete([again.copy(1, f"{bucket.name}/k", CopySourceRange=f"bytes=1-{len(large)}")])
    assert stored_bytes() == before > len(large)
    assert (bucket.get("whole"), bucket.get("in parts")) == (large + b"tail", large[1:] + b"t")
