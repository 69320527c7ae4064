"""Copying an object, or a stretch of one into a part. No byte is written."""

from collections.abc import Iterable

from stowd_common.errors import INVALID_REQUEST, PRECONDITION_FAILED, StowdError
from stowd_gateway.core.access import Access
from stowd_gateway.core.model import Description, Entry
from stowd_gateway.files import checksums, conditions, etags
from stowd_gateway.files.address import parse_copy_source
from stowd_gateway.files.call import Call, xml_reply
from stowd_gateway.files.checksums import ALGORITHMS, BY_HEADER
from stowd_gateway.files.claims import refuse_repr_digest
from stowd_gateway.files.dates import xml_date
from stowd_gateway.files.documents import elements
from stowd_gateway.files.faults import INVALID_ARGUMENT
from stowd_gateway.files.metadata import DECODED, Metadata, headers_to_store
from stowd_gateway.files.multipart import find_upload, part_number
from stowd_gateway.web.reply import Reply

SOURCE = "x-amz-copy-source"


async def copy_object(call: Call) -> Reply:
    directive = call.headers.get("x-amz-metadata-directive", "COPY").upper()
    if directive not in ("COPY", "REPLACE"):
        raise StowdError(INVALID_ARGUMENT, "x-amz-metadata-directive must be COPY or REPLACE.")
    if SOURCE + "-range" in call.shape.names:
        raise StowdError(INVALID_ARGUMENT, "Only a part can be copied from a range.")
    wanted = call.headers.get("x-amz-checksum-algorithm")
    algorithm = checksums.algorithm_named(wanted).name if wanted else ""
    condition = conditions.write_condition(call.headers, call.shape)
    is_onto_itself = parse_copy_source(call.headers[SOURCE]) == (call.access.repository, call.name)
    if is_onto_itself and directive == "COPY" and not algorithm:
        raise StowdError(INVALID_REQUEST, "A copy onto itself must replace the metadata or the checksum.")

    source, entry = await _resolve_source(call)
    original = DECODED[entry.metadata]
    headers = original.headers if directive == "COPY" else headers_to_store(call.headers, call.shape.stored)
    sums = original.checksums
    if algorithm:
        digests = await _digests(source, entry, 0, entry.size, [algorithm])
        sums = {algorithm: checksums.encode(digests[algorithm])}
    description = Description(entry.etag, Metadata(headers, sums).encode())
    modified = await call.access.copy(call.name, source, entry, description, condition)
    kind = elements(ChecksumType=checksums.object_type(sums))
    return xml_reply("CopyObjectResult", _result(entry.etag, modified, sums) + kind)


async def copy_part(call: Call) -> Reply:
    number = part_number(call)
    upload, _ = await find_upload(call)
    kept = [algorithm] if (algorithm := DECODED[upload.metadata].algorithm) else []
    source, entry = await _resolve_source(call)
    start, length = conditions.copied_range(call.headers.get(SOURCE + "-range"), entry.size)
    digests = await _digests(source, entry, start, length, ["md5" if call.is_s3 else "sha256", *kept])
    etag = digests["md5"].hex() if call.is_s3 else etags.from_sha256(digests["sha256"])
    sums = {name: checksums.encode(digests[name]) for name in kept}
    description = Description(etag, Metadata(checksums=sums).encode())
    modified = await call.access.copy_part(
        call.name, upload.id, number, source, entry, start, length, description
    )
    return xml_reply("CopyPartResult", _result(etag, modified, sums))


async def _resolve_source(call: Call) -> tuple[Access, Entry]:
    refuse_repr_digest(call.shape)
    if int(call.headers.get("content-length", 0)) or not call.shape.names.isdisjoint(BY_HEADER):
        raise StowdError(INVALID_REQUEST, "A copy takes neither a body nor a body's checksum.")
    repository, name = parse_copy_source(call.headers[SOURCE])
    source = await call.access_to(repository)
    entry = await source.resolve(name)
    if conditions.evaluate(call.headers, entry, SOURCE + "-") is not conditions.Outcome.HOLDS:
        raise StowdError(PRECONDITION_FAILED, "A condition on the copy's source does not hold.")
    return source, entry


async def _digests(
    source: Access, entry: Entry, start: int, length: int, algorithms: Iterable[str]
) -> dict[str, bytes]:
    """Reads the stretch only for the digests that the entry does not record."""
    known = _recorded_digests(entry) if length == entry.size else {}
    hashes = {name: ALGORITHMS[name].new() for name in algorithms if name not in known}
    if hashes:
        await source.digest(entry, start, length, list(hashes.values()))
    return known | {name: hasher.digest() for name, hasher in hashes.items()}


def _recorded_digests(entry: Entry) -> dict[str, bytes]:
    known = {
        name: checksums.decode(ALGORITHMS[name], text)
        for name, text in DECODED[entry.metadata].checksums.items()
    }
    known["sha256"] = entry.sha256
    if etags.is_md5(entry.etag):
        known["md5"] = bytes.fromhex(entry.etag)
    return {name: digest for name, digest in known.items() if digest}


def _result(etag: str, modified: int, sums: checksums.Checksums) -> bytes:
    return elements(LastModified=xml_date(modified), ETag=f'"{etag}"', **checksums.as_fields(sums))
