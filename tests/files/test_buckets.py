import pytest

from tests.files.bucket import Bucket
from tests.files.wire import refused


def test_a_bucket_from_creation_to_deletion(s3, bucket):
    assert bucket.head_bucket()["BucketRegion"] == "us-east-1"
    assert bucket.get_bucket_location()["LocationConstraint"] is None
    assert "Status" not in bucket.get_bucket_versioning()
    assert bucket.name in [one["Name"] for one in s3.list_buckets()["Buckets"]]
    bucket.put("k")
    with refused(409, "BucketNotEmpty"):
        bucket.delete_bucket()
    bucket.delete_object(Key="k")
    bucket.delete_bucket()
    with refused(404, "404"):
        bucket.head_bucket()
    assert bucket.name not in [one["Name"] for one in s3.list_buckets()["Buckets"]]


@pytest.mark.parametrize("name", ["no-such-bucket", "No_Such"])
def test_every_operation_misses_an_absent_bucket(s3, name):
    absent = Bucket(s3, name)
    for operation in (
        lambda: absent.put("k"),
        lambda: absent.get("k"),
        lambda: absent.begin("k"),
        lambda: absent.delete_object(Key="k"),
        lambda: absent.delete_objects(Delete={"Objects": [{"Key": "k"}]}),
        lambda: absent.list_objects(MaxKeys=0),
        absent.list_multipart_uploads,
        absent.get_bucket_location,
        absent.delete_bucket,
    ):
        with refused(404, "NoSuchBucket"):
            operation()


def test_creating_again_keeps_the_objects(bucket, wire):
    bucket.put("k")
    bucket.create_bucket(CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    assert wire.signed("PUT", f"/{bucket.name}", region="auto").error == (409, "BucketAlreadyOwnedByYou")
    assert wire.plain("PUT", f"/{bucket.name}").error == (409, "repository_exists")
    assert bucket.names() == ["k"]


@pytest.mark.parametrize(
    "name", ["zq", "Upper", "under_score", "a" * 64, "10.0.0.1", "a..b", "-ab", "v2", "_"]
)
def test_bad_bucket_names(wire, name):
    assert wire.signed("PUT", f"/{name}").error == (400, "InvalidBucketName")
    assert wire.signed("HEAD", f"/{name}").status == 404


def test_a_short_repository_serves_as_a_bucket(s3, wire):
    assert wire.plain("PUT", "/zs").status == 200
    short = Bucket(s3, "zs")
    short.create_bucket()
    short.put("k", b"short")
    assert short.get("k") == b"short"


def test_buckets_are_listed_in_pages(s3, repo):
    names = [f"{repo}-{letter}" for letter in "abc"]
    for name in names:
        s3.create_bucket(Bucket=name)
    pages = s3.get_paginator("list_buckets").paginate(Prefix=f"{repo}-", PaginationConfig={"PageSize": 2})
    assert [[one["Name"] for one in page["Buckets"]] for page in pages] == [names[:2], names[2:]]


def test_virtual_host_style(stowd, bucket, wire):
    host = {"Host": f"{bucket.name}.localhost:{stowd.port}"}
    assert wire.signed("PUT", "/dir/k", b"hosted", host).status == 200
    assert bucket.get("dir/k") == wire.plain("GET", "/dir/k", headers=host).body == b"hosted"
    assert wire.signed("GET", "/?list-type=2", headers=host).find_all("Key") == ["dir/k"]
