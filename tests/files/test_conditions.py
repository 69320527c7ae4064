import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.files.wire import refused

DATA = b"0123456789"
ETAG = f'"{hashlib.md5(DATA).hexdigest()}"'
PAST, FUTURE = "Sat, 01 Jan 2000 00:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"


@pytest.fixture(scope="module")
def target(stowd, s3):
    repo = stowd.create_repo()
    s3.put_object(Bucket=repo, Key="k", Body=DATA, CacheControl="no-cache")
    return f"/{repo}/k"


@pytest.mark.parametrize(
    ("wanted", "stretch", "body"),
    [
        ("bytes=2-4", "2-4", b"234"),
        ("bytes=0-0", "0-0", b"0"),
        ("bytes=7-", "7-9", b"789"),
        ("bytes=7-99999999999999999999", "7-9", b"789"),
        ("bytes=-2", "8-9", b"89"),
        ("bytes=-99", "0-9", DATA),
    ],
)
def test_ranges(wire, target, wanted, stretch, body):
    answer = wire.signed("GET", target, headers={"Range": wanted})
    assert (answer.status, answer.headers["Content-Range"], answer.body) == (206, f"bytes {stretch}/10", body)
    assert wire.signed("HEAD", target, headers={"Range": wanted}).headers["Content-Length"] == str(len(body))


@pytest.mark.parametrize("wanted", ["bytes=4-2", "bytes=-", "bytes=0-1,3-4", "lines=1-2", "bytes=a-b"])
def test_a_range_that_is_not_one_stretch_gets_the_whole(wire, target, wanted):
    answer = wire.signed("GET", target, headers={"Range": wanted})
    assert (answer.status, answer.body) == (200, DATA)


@pytest.mark.parametrize("wanted", ["bytes=10-", "bytes=10-20", "bytes=-0"])
def test_a_range_outside_the_object(wire, target, wanted):
    answer = wire.signed("GET", target, headers={"Range": wanted})
    assert (answer.error, answer.headers["Content-Range"]) == ((416, "InvalidRange"), "bytes */10")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"If-Match": ETAG}, 200),
        ({"If-Match": ETAG.strip('"')}, 200),
        ({"If-Match": f'"other", {ETAG}'}, 200),
        ({"If-Match": "*"}, 200),
        ({"If-Match": '"other"'}, 412),
        ({"If-Match": f"W/{ETAG}"}, 412),
        ({"If-None-Match": ETAG}, 304),
        ({"If-None-Match": f'"other", W/{ETAG}'}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"other"'}, 200),
        ({"If-Modified-Since": PAST}, 200),
        ({"If-Modified-Since": FUTURE}, 304),
        ({"If-Modified-Since": "yesterday"}, 200),
        ({"If-Unmodified-Since": PAST}, 412),
        ({"If-Unmodified-Since": FUTURE}, 200),
        ({"If-Match": ETAG, "If-Unmodified-Since": PAST}, 200),
        ({"If-None-Match": '"other"', "If-Modified-Since": FUTURE}, 200),
        ({"If-Match": '"other"', "If-None-Match": ETAG}, 412),
        ({"If-None-Match": ETAG, "Range": "bytes=99-"}, 304),
        ({"Range": "bytes=1-", "If-Range": ETAG}, 206),
        ({"Range": "bytes=1-", "If-Range": f"W/{ETAG}"}, 200),
        ({"Range": "bytes=99-", "If-Range": '"other"'}, 200),
        ({"Range": "bytes=1-", "If-Range": FUTURE}, 200),
    ],
)
def test_conditional_reads(wire, target, headers, status):
    assert wire.signed("GET", target, headers=headers).status == status
    assert wire.plain("HEAD", target, headers=headers).status == status


def test_last_modified_serves_as_a_validator(wire, target):
    modified = wire.signed("HEAD", target).headers["Last-Modified"]
    assert wire.signed("GET", target, headers={"Range": "bytes=1-", "If-Range": modified}).status == 206
    answer = wire.signed("GET", target, headers={"If-Modified-Since": modified})
    assert (answer.status, answer.headers["ETag"], answer.headers["Cache-Control"]) == (304, ETAG, "no-cache")


def test_if_match_on_an_absent_name_creates_nothing(bucket):
    with refused(404, "NoSuchKey"):
        bucket.put("absent", IfMatch='"abc"')
    assert bucket.names() == []


def test_compare_and_swap(bucket, wire):
    first = bucket.put("k", b"1")["ETag"]
    second = bucket.put("k", b"2", IfMatch=first)["ETag"]
    with refused(412, "PreconditionFailed"):
        bucket.put("k", b"3", IfMatch=first)
    with refused(412, "PreconditionFailed"):
        bucket.delete_object(Key="k", IfMatch=first)
    for tag in ("", '"\udcff"'):
        assert wire.plain("PUT", f"/{bucket.name}/k", b"4", {"If-Match": tag}).status == 412
    assert bucket.get("k") == b"2"
    bucket.delete_object(Key="k", IfMatch=second)
    assert bucket.names() == []


def test_one_of_many_takes_a_lock_file(bucket, wire):
    def take(number):
        return wire.signed("PUT", f"/{bucket.name}/s.tflock", b"%d" % number, {"If-None-Match": "*"}).status

    with ThreadPoolExecutor(8) as pool:
        for _ in range(3):
            statuses = list(pool.map(take, range(8)))
            assert sorted(statuses) == [200] + [412] * 7
            assert bucket.get("s.tflock") == b"%d" % statuses.index(200)
            bucket.delete_object(Key="s.tflock")


@pytest.mark.parametrize(
    "condition",
    [
        {"CopySourceIfMatch": '"other"'},
        {"CopySourceIfNoneMatch": ETAG},
        {"CopySourceIfModifiedSince": FUTURE},
        {"CopySourceIfUnmodifiedSince": PAST},
        {"IfNoneMatch": "*"},
    ],
)
def test_conditional_copies(bucket, target, condition):
    bucket.put("k", b"before")
    with refused(412, "PreconditionFailed"):
        bucket.copy_object(Key="k", CopySource=target, **condition)
    assert bucket.get("k") == b"before"
    bucket.copy_object(Key="k", CopySource=target, CopySourceIfMatch=ETAG, IfMatch="*")
    assert bucket.get("k") == DATA
