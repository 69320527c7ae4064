"""Errors as RFC 9457 problem documents."""

import orjson

from stowd_common.errors import StowdError

PROBLEM_TYPE = "application/problem+json"


def problem_body(error: StowdError) -> bytes:
    status = error.kind.status
    # A message may quote bytes of a request that were not UTF-8.
    detail = error.message.encode(errors="backslashreplace").decode()
    problem = {"title": status.phrase, "status": status.value, "code": error.kind.code, "detail": detail}
    return orjson.dumps(problem, option=orjson.OPT_APPEND_NEWLINE)
