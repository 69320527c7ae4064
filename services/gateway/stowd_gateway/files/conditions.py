"""Conditional requests and ranges, by RFC 9110. No I/O."""

import re
from enum import Enum, auto

from stowd_common.errors import NOT_IMPLEMENTED, StowdError
from stowd_gateway.core.model import UNCONDITIONAL, Condition, Entry
from stowd_gateway.files import etags
from stowd_gateway.files.dates import parse_http_date
from stowd_gateway.files.faults import INVALID_ARGUMENT, UnsatisfiableRangeError
from stowd_gateway.files.head import Headers, Shape

WRITE_CONDITIONS = frozenset({"if-match", "if-none-match", "if-unmodified-since"})
READ_CONDITIONS = WRITE_CONDITIONS | {"if-modified-since"}

_RANGE = re.compile(r"bytes=[ \t]*(\d{0,30})-(\d{0,30})", re.ASCII | re.IGNORECASE)


class Outcome(Enum):
    HOLDS = auto()
    UNCHANGED = auto()
    FAILS = auto()


def evaluate(headers: Headers, entry: Entry, prefix: str = "") -> Outcome:
    """A condition on the ETag overrules its sibling on the time. A copy's have a `prefix`."""
    wanted, unwanted = headers.get(prefix + "if-match"), headers.get(prefix + "if-none-match")
    not_after = parse_http_date(headers.get(prefix + "if-unmodified-since"))
    after = parse_http_date(headers.get(prefix + "if-modified-since"))
    if wanted is not None:
        fails = not _includes(_strong_tags(wanted), entry)
    else:
        fails = not_after is not None and entry.modified > not_after
    if unwanted is not None:
        unchanged = _includes(_weak_tags(unwanted), entry)
    else:
        unchanged = after is not None and entry.modified <= after
    return Outcome.FAILS if fails else Outcome.UNCHANGED if unchanged else Outcome.HOLDS


def write_condition(headers: Headers, shape: Shape) -> Condition:
    if WRITE_CONDITIONS.isdisjoint(shape.names):
        return UNCONDITIONAL
    wanted, unwanted = headers.get("if-match"), headers.get("if-none-match")
    if wanted is None and "if-unmodified-since" in shape.names:
        raise StowdError(NOT_IMPLEMENTED, "A write cannot depend on If-Unmodified-Since. Use If-Match.")
    return Condition(
        if_match=() if wanted is None else _strong_tags(wanted),
        if_none_match=() if unwanted is None else _weak_tags(unwanted),
    )


def requested_range(headers: Headers, entry: Entry) -> tuple[int, int] | None:
    """Start and length, or None for the whole: several ranges, or a malformed one, are ignored as on AWS."""
    match = _RANGE.fullmatch(headers["range"])
    if not match or not _is_current(headers.get("if-range"), entry):
        return None
    first, last = match.groups()
    if first:
        if last and int(last) < int(first):
            return None
        start, end = int(first), min(int(last) + 1, entry.size) if last else entry.size
    elif last:
        start, end = max(entry.size - int(last), 0), entry.size
    else:
        return None
    if start >= end:
        raise UnsatisfiableRangeError(entry.size)
    return start, end - start


def copied_range(header: str | None, size: int) -> tuple[int, int]:
    if header is None:
        return 0, size
    match = _RANGE.fullmatch(header)
    if not match or not all(match.groups()) or int(match[1]) > int(match[2]):
        raise StowdError(INVALID_ARGUMENT, "x-amz-copy-source-range must be bytes=FIRST-LAST.")
    first, last = int(match[1]), int(match[2])
    if last >= size:
        raise UnsatisfiableRangeError(size)
    return first, last + 1 - first


def _is_current(validator: str | None, entry: Entry) -> bool:
    if validator is None:
        return True
    return etags.unquote(validator) == entry.etag or parse_http_date(validator) == entry.modified


def _strong_tags(header: str) -> list[str]:
    """A weak tag keeps its mark, and so equals no ETag."""
    return [etags.unquote(tag) for tag in header.split(",")]


def _weak_tags(header: str) -> list[str]:
    return [etags.unquote(tag.strip().removeprefix("W/")) for tag in header.split(",")]


def _includes(tags: list[str], entry: Entry) -> bool:
    return "*" in tags or entry.etag in tags
