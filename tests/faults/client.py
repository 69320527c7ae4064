"""HTTP with no retries, and a connection for each request, so as to reach every gateway process."""

import http.client
import json
from contextlib import closing, suppress
from http import HTTPStatus


class Unacknowledged(Exception):
    """A request was refused, or had no whole answer."""

    def __init__(self, cause, status=None):
        super().__init__(cause)
        self.status = status
        self.problem = json.loads(cause) if status else {}


def send(port, key, method, path, body, headers):
    """The connection, with the request on its way."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.connect()
    # A refusal may close the connection before the body has gone.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(method, path, body, {"Authorization": f"Bearer {key}", **dict(headers)})
    return connection


def exchange(port, key, method, path, body, headers):
    """The headers and content of a success."""
    try:
        with closing(send(port, key, method, path, body, headers)) as connection:
            response = connection.getresponse()
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Unacknowledged(repr(error)) from error
    if response.status >= HTTPStatus.BAD_REQUEST:
        raise Unacknowledged(content, response.status)
    return response.headers, content
