"""Deleting one object, or a batch."""

import asyncio
from typing import NamedTuple
from xml.etree.ElementTree import Element

from stowd_common.errors import NO_SUCH_ENTRY, NO_SUCH_REPOSITORY, NOT_IMPLEMENTED, StowdError
from stowd_gateway.core.access import Access
from stowd_gateway.core.model import UNCONDITIONAL, Condition
from stowd_gateway.files import etags
from stowd_gateway.files.address import check_version
from stowd_gateway.files.body import XmlBody
from stowd_gateway.files.call import Call, xml_reply
from stowd_gateway.files.conditions import write_condition
from stowd_gateway.files.documents import elements, fields_of
from stowd_gateway.files.faults import MALFORMED_XML, s3_code_and_status
from stowd_gateway.web.reply import Reply

MAX_BATCH_KEYS = 1000


class _Target(NamedTuple):
    key: str
    version: str | None
    condition: Condition


async def delete_object(call: Call) -> Reply:
    await _delete(call.access, call.name, write_condition(call.headers, call.shape))
    return Reply(204, {})


async def delete_objects(call: Call) -> Reply:
    root = await XmlBody(call, has_checksums=True).parse("Delete")
    listed = [] if root is None else root.findall("Object")
    if root is None or not 1 <= len(listed) <= MAX_BATCH_KEYS:
        raise StowdError(MALFORMED_XML, f"A batch delete lists from 1 to {MAX_BATCH_KEYS:,} objects.")
    targets = [_target(element) for element in listed]
    quiet = root.findtext("Quiet", "").strip().lower() in ("true", "1")
    failures = await asyncio.gather(*(_attempt(call.access, target) for target in targets))

    results = []
    for target, failure in zip(targets, failures, strict=True):
        identity = elements(Key=target.key, VersionId=target.version)
        if failure is None:
            results.append(b"" if quiet else elements(Deleted=identity))
        elif failure.kind is NO_SUCH_REPOSITORY or failure.kind.status == 503:
            # Clients retry a failed request, but seldom the failed keys of one that succeeded.
            raise failure
        else:
            code, _ = s3_code_and_status(failure.kind)
            results.append(elements(Error=identity + elements(Code=code, Message=failure.message)))
    return xml_reply("DeleteResult", b"".join(results))


def _target(element: Element) -> _Target:
    fields = fields_of(element)
    if "Key" not in fields:
        raise StowdError(MALFORMED_XML, "Each Object needs a Key.")
    if fields.keys() - {"Key", "VersionId", "ETag"}:
        raise StowdError(NOT_IMPLEMENTED, "A delete can depend on the ETag only.")
    condition = Condition(if_match=[etags.unquote(fields["ETag"])]) if "ETag" in fields else UNCONDITIONAL
    return _Target(fields["Key"], fields.get("VersionId") or None, condition)


async def _attempt(access: Access, target: _Target) -> StowdError | None:
    try:
        check_version(target.version)
        await _delete(access, target.key.encode(), target.condition)
    except StowdError as error:
        return error
    return None


async def _delete(access: Access, name: bytes, condition: Condition) -> None:
    """Deleting what is absent succeeds, unless the client said what it expects to be there."""
    try:
        await access.delete(name, condition)
    except StowdError as error:
        if error.kind is not NO_SUCH_ENTRY or condition.if_match:
            raise
