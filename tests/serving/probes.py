"""Ways to see that a store works."""

import http.client
import os
from contextlib import closing
from urllib.parse import urlsplit

import psycopg


def get(url):
    """The status and body, or (None, b"") while nothing answers."""
    address = urlsplit(url)
    try:
        with closing(http.client.HTTPConnection(address.netloc, timeout=10)) as connection:
            connection.request("GET", address.path)
            response = connection.getresponse()
            return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return None, b""


def is_ready(origin):
    return get(f"{origin}/_/ready")[0] == 200


def store_sample(store, size=100_000):
    """Store an object, and return a function that tells whether a store still has it."""
    repo, body = store.create_repo(), os.urandom(size)
    store.s3().put_object(Bucket=repo, Key="sample", Body=body)
    return lambda store: store.s3().get_object(Bucket=repo, Key="sample")["Body"].read() == body


def query(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchone()[0]


def refusal(store):
    """What a start that must fail prints."""
    code = store.launch().process.wait(60)
    assert code == os.EX_CONFIG, store.log()
    assert "Traceback" not in store.log()
    return store.log()
