"""Checking a batch's tokens, and writing it as the JSON that `commit_batch` takes."""

import orjson

from stowd_common.errors import ACCESS_DENIED, StowdError
from stowd_common.rights import Right
from stowd_common.rpc import api_pb2 as pb
from stowd_common.tokens import TokenChecker, require

_KIND_NAMES = {number: name for name, number in pb.Change.Kind.items()}


def batch_repository(tokens: TokenChecker, batch: pb.Batch) -> int:
    """The one repository in which every change's token allows that change."""
    needs = {(change.token, change.kind == pb.Change.DELETE) for change in batch.changes}
    ids = {require(tokens.check(token), Right.DELETE if deletes else Right.WRITE) for token, deletes in needs}
    if len(ids) != 1:
        raise StowdError(ACCESS_DENIED, "A batch holds the changes of exactly one repository.")
    return ids.pop()


def batch_json(tokens: TokenChecker, batch: pb.Batch) -> str:
    changes: list[dict[str, object]] = []
    runs: list[dict[str, object]] = []
    for change in batch.changes:
        item: dict[str, object] = {"kind": _KIND_NAMES[change.kind], "name": _bytea(change.name)}
        if change.if_match:
            item["if_match"] = list(change.if_match)
        if change.if_none_match:
            item["if_none_match"] = list(change.if_none_match)
        if change.upload_id:
            item["upload_id"], item["part"] = _bytea(change.upload_id), change.part
        if change.blob_id:
            _describe_blob(tokens, change, item, runs)
        changes.append(item)
    segments = [{"id": _bytea(segment.id), "size": segment.size} for segment in batch.segments]
    copies = [
        {"id": _bytea(copy.id), "segment_id": _bytea(segment.id), "volume_id": copy.volume_id}
        for segment in batch.segments
        for copy in segment.copies
    ]
    return orjson.dumps({"changes": changes, "runs": runs, "segments": segments, "copies": copies}).decode()


def _describe_blob(
    tokens: TokenChecker, change: pb.Change, item: dict[str, object], runs: list[dict[str, object]]
) -> None:
    blob_id = item["blob_id"] = _bytea(change.blob_id)
    size = item["size"] = change.size
    item["etag"], item["metadata"] = change.etag, change.metadata.decode()
    if sha256 := change.sha256:
        item["sha256"] = _bytea(sha256)
    if change.kind == pb.Change.COMPLETE_UPLOAD:
        item["parts"] = [{"number": part.number, "etag": part.etag} for part in change.parts]
    elif change.HasField("source"):
        source = change.source
        repository_id = require(tokens.check(source.token), Right.READ)
        item["source"] = {
            "repository_id": repository_id,
            "blob_id": _bytea(source.blob_id),
            "start": source.start,
        }
    else:
        stop = 0
        for run in change.runs:
            stop += run.size
            segment_id = _bytea(run.segment_id)
            runs.append(
                {
                    "blob_id": blob_id,
                    "stop": stop,
                    "segment_id": segment_id,
                    "start": run.offset,
                    "size": run.size,
                }
            )
        assert stop == size, "a blob's runs must add up to its size"


def _bytea(value: bytes) -> str:
    return "\\x" + value.hex()
