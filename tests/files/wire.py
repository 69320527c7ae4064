"""Requests spelled out by hand, for what no SDK will send. botocore signs them."""

import base64
import hashlib
import hmac
import http.client
import json
import socket
from contextlib import closing, contextmanager
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

MIB = 1 << 20
SIGNED_CHUNKS = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
SIGNED_CHUNKS_AND_TRAILER = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"
UNSIGNED_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def error(self):
        """The status and the code, in either dress."""
        if self.headers["Content-Type"] == "application/problem+json":
            return self.status, json.loads(self.body)["code"]
        return self.status, self.find("Code")

    def find(self, tag):
        return ElementTree.fromstring(self.body).findtext(f".//{{*}}{tag}")

    def find_all(self, tag):
        return [element.text for element in ElementTree.fromstring(self.body).iterfind(f".//{{*}}{tag}")]


class _Signer(S3SigV4Auth):
    def payload(self, request):
        return request.context["payload_hash"]


class Wire:
    def __init__(self, store):
        self.store = store
        self.key_id, self.secret = store.key_id, store.secret

    def sign(self, method, target, headers=None, payload_hash="UNSIGNED-PAYLOAD", region="us-east-1"):
        request = AWSRequest(method, self.store.url + target, headers)
        request.context["payload_hash"] = payload_hash
        _Signer(Credentials(self.key_id, self.secret), "s3", region).add_auth(request)
        return dict(request.headers.items())

    def signed(self, method, target, body=b"", headers=None, **options):
        return self.send(method, target, body, self.sign(method, target, headers, **options))

    def plain(self, method, target, body=b"", headers=None):
        return self.send(method, target, body, self.bearer | (headers or {}))

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.key_id}:{self.secret}"}

    def send(self, method, target, body=b"", headers=None):
        with self.begin(method, target, {"Content-Length": len(body)} | (headers or {}), body) as link:
            return receive(link, method)

    @contextmanager
    def begin(self, method, target, headers, body=b""):
        """Send a head as it is given, and yield the socket. Headers are a dict or a list of pairs."""
        fields = list(headers.items()) if isinstance(headers, dict) else headers
        if "Host" not in dict(fields):
            fields = [("Host", f"127.0.0.1:{self.store.port}"), *fields]
        head = f"{method} {target} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in fields)
        with socket.create_connection(("127.0.0.1", self.store.port), 30) as link:
            link.sendall(f"{head}\r\n".encode(errors="surrogateescape") + body)
            yield link

    def frame(self, headers, chunks, trailer=None):
        """`chunks` in aws-chunked form, signed in the chain that starts at these signed headers."""
        stamp = headers["X-Amz-Date"]
        key = signing_key(self.secret, stamp[:8])
        previous = headers["Authorization"][-64:]

        def sign(kind, digests):
            nonlocal previous
            scope = f"{stamp[:8]}/us-east-1/s3/aws4_request"
            text = f"AWS4-HMAC-SHA256-{kind}\n{stamp}\n{scope}\n{previous}\n{digests}"
            previous = hmac.digest(key, text.encode(), "sha256").hex()
            return previous.encode()

        body = b""
        for chunk in [*chunks, b""]:
            signature = sign("PAYLOAD", f"{sha256_hex(b'')}\n{sha256_hex(chunk)}")
            body += b"%x;chunk-signature=%b\r\n%b" % (len(chunk), signature, chunk and chunk + b"\r\n")
        if trailer:
            signature = sign("TRAILER", sha256_hex(trailer + b"\n"))
            body += b"%b\r\nx-amz-trailer-signature:%b\r\n" % (trailer, signature)
        return body + b"\r\n"


def receive(link, method="PUT"):
    with closing(http.client.HTTPResponse(link, method=method)) as response:
        response.begin()
        return Answer(response.status, response.headers, response.read())


def signing_key(secret, day):
    key = f"AWS4{secret}".encode()
    for part in (day, "us-east-1", "s3", "aws4_request"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def sha256_hex(data):
    return hashlib.sha256(data).hexdigest()


def b64(data):
    return base64.b64encode(data).decode()


def digest_field(data, algorithm="sha-256"):
    return f"{algorithm}=:{b64(hashlib.new(algorithm.replace('-', ''), data).digest())}:"


@contextmanager
def refused(status, code):
    with pytest.raises(ClientError) as caught:
        yield
    response = caught.value.response
    assert (response["ResponseMetadata"]["HTTPStatusCode"], response["Error"]["Code"]) == (status, code)
