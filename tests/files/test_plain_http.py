import hashlib
import json
import re
import urllib.request

import boto3
import pytest
from botocore import UNSIGNED
from botocore.config import Config

from tests.files.wire import b64, digest_field, refused, sha256_hex
from tests.harness.waiting import eventually


@pytest.fixture
def curl(stowd, run):
    return lambda *arguments, **options: run("curl", "-qsS", "--fail", "-u", stowd.key, *arguments, **options)


def test_curl_uploads_and_resumes_a_download(stowd, bucket, curl, large, tmp_path):
    sent, back, url = tmp_path / "sent", tmp_path / "back", f"{stowd.url}/{bucket.name}/dir/"
    sent.write_bytes(large)
    curl("-T", sent, "-H", f"Repr-Digest: {digest_field(large)}", url)
    back.write_bytes(large[:1_000_001])
    for _ in range(2):
        curl("-C", "-", "-o", back, url + "sent")
        assert back.read_bytes() == large
    assert bucket.get("dir/sent") == large


def test_curl_uploads_a_stream_of_unknown_length(stowd, bucket, curl, large):
    curl("-T", "-", f"{stowd.url}/{bucket.name}/k", input=large)
    assert bucket.get("k") == large


def test_curl_signs_over_tls_in_virtual_host_style(stowd_tls, run):
    repo, port = stowd_tls.create_repo(), stowd_tls.port
    # The test certificate names no subdomains, and what is under test is the Host header.
    line = ("-qsS", "--fail", "--cacert", stowd_tls.ca_file, "-H", f"Host: {repo}.localhost:{port}")
    line += ("--aws-sigv4", "aws:amz:us-east-1:s3", "-u", stowd_tls.key, f"{stowd_tls.url}/a%20b")
    run("curl", *line, "-X", "PUT", "--data-binary", "data")
    assert run("curl", *line) == stowd_tls.s3().get_object(Bucket=repo, Key="a b")["Body"].read() == b"data"


def test_the_etag_is_an_md5_only_if_one_was_asked_for(repo, wire):
    assert wire.plain("PUT", f"/{repo}/k", b"data").headers["ETag"] == f'"{sha256_hex(b"data")[:40]}-1"'
    md5 = hashlib.md5(b"data")
    answer = wire.plain("PUT", f"/{repo}/k", b"data", {"Content-MD5": b64(md5.digest())})
    assert answer.headers["ETag"] == f'"{md5.hexdigest()}"'


def test_repr_digest_is_of_the_whole_object(bucket, wire):
    bucket.put("k", b"data", Metadata={"a": "b"})
    bucket.copy_object(Key="copy", CopySource=f"{bucket.name}/k")
    for method, name, headers in [
        ("GET", "k", {}),
        ("HEAD", "copy", {}),
        ("GET", "k", {"Range": "bytes=1-"}),
    ]:
        answer = wire.plain(method, f"/{bucket.name}/{name}", headers=headers)
        assert (answer.headers["Repr-Digest"], answer.headers["x-amz-meta-a"]) == (digest_field(b"data"), "b")


@pytest.mark.parametrize("header", ["Repr-Digest", "Content-Digest"])
@pytest.mark.parametrize(
    ("value", "code"),
    [
        (digest_field(b"other"), "bad_digest"),
        (f"{digest_field(b'data')}, {digest_field(b'other', 'sha-512')}", "bad_digest"),
        (digest_field(b"data", "md5"), "invalid_digest"),
        (f"sha-256={sha256_hex(b'data')}", "invalid_digest"),
        ("sha-256=:AAAA:", "invalid_digest"),
        ("sha-256=(1 2)", "invalid_digest"),
        ("sha-256=:é", "invalid_digest"),
        ("", "invalid_digest"),
    ],
    ids=range(8),
)
def test_digests_are_checked(bucket, wire, header, value, code):
    target = f"/{bucket.name}/k"
    assert wire.plain("PUT", target, b"data", {header: value}).error == (400, code)
    assert bucket.names() == []
    right = f"unixsum=:AAAA:, {digest_field(b'data', 'sha-512')}"
    assert wire.plain("PUT", target, b"data", {header: right}).headers["Repr-Digest"] == digest_field(b"data")


def test_multipart_with_a_bearer_key(repo, wire, large):
    upload_id = wire.plain("POST", f"/{repo}/k?uploads").find("UploadId")
    target, listed = f"/{repo}/k?uploadId={upload_id}", ""
    for number, body in enumerate([large, b"tail"], 1):
        answer = wire.plain("PUT", f"{target}&partNumber={number}", body, {"Repr-Digest": digest_field(body)})
        listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{answer.headers['ETag']}</ETag></Part>"
    document = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
    whole = digest_field(large + b"tail")

    assert wire.plain("POST", target, document, {"Repr-Digest": whole}).error == (501, "not_implemented")
    answer = wire.plain("POST", target, document, {"Content-Digest": digest_field(document)})
    assert re.fullmatch('"[0-9a-f]{40}-2"', answer.find("ETag"))
    assert wire.plain("GET", f"/{repo}/k").body == large + b"tail"
    assert eventually(lambda: wire.plain("HEAD", f"/{repo}/k").headers["Repr-Digest"]) == whole


def test_errors_are_problem_documents(repo, wire):
    answer = wire.plain("GET", f"/{repo}/absent")
    problem = json.loads(answer.body)
    assert (answer.error, problem["status"]) == ((404, "no_such_entry"), 404) and problem["detail"]


def test_metadata_must_be_utf8(bucket, wire):
    answer = wire.plain("PUT", f"/{bucket.name}/k", b"data", {"x-amz-meta-a": "\udce9"})
    assert answer.error == (400, "invalid_argument")
    assert bucket.names() == []


@pytest.mark.parametrize(
    ("authorization", "code"),
    [
        (None, "unauthenticated"),
        ("Basic !!!", "unauthenticated"),
        ("Digest a", "unauthenticated"),
        ("Bearer NOBODY:secret", "unknown_key"),
        ("Bearer {key_id}:wrong", "bad_proof"),
        ("Bearer {key_id}:", "bad_proof"),
    ],
)
def test_nothing_is_served_without_a_key(bucket, wire, authorization, code):
    bucket.put("k")
    headers = {"Authorization": authorization.format(key_id=wire.key_id)} if authorization else {}
    for method, target in [("GET", "/k"), ("GET", ""), ("PUT", "/new"), ("DELETE", "/k"), ("GET", "-absent")]:
        answer = wire.send(method, f"/{bucket.name}{target}", headers=headers)
        assert answer.error == (401, code) and answer.headers["WWW-Authenticate"].startswith("Basic ")
    assert bucket.names() == ["k"]


def test_a_client_that_waits_for_the_challenge_gets_in(stowd, bucket):
    bucket.put("k")
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, stowd.url, stowd.key_id, stowd.secret)
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(passwords)
    with urllib.request.build_opener(*handlers).open(f"{stowd.url}/{bucket.name}/k", timeout=30) as reply:
        assert reply.read() == b"data"


def test_an_anonymous_sdk_is_denied_in_its_own_terms(stowd, repo):
    config = Config(signature_version=UNSIGNED, proxies={})
    client = boto3.client("s3", endpoint_url=stowd.url, region_name="us-east-1", config=config)
    with refused(403, "AccessDenied"):
        client.list_objects_v2(Bucket=repo)
