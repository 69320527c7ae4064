"""Listing a repository's names, in S3's three dialects."""

from base64 import b64decode, urlsafe_b64encode

from stowd_common.errors import StowdError
from stowd_common.limits import MAX_PAGE_ITEMS
from stowd_gateway.core.model import Page
from stowd_gateway.files.address import Query, check_version, page_size
from stowd_gateway.files.call import Call, xml_reply
from stowd_gateway.files.documents import elements, escape_for_url, escape_for_xml, rows
from stowd_gateway.files.faults import INVALID_ARGUMENT
from stowd_gateway.web.reply import Reply

OWNER = elements(ID="stowd", DisplayName="stowd")
"""Objects belong to the store and not to whoever wrote them."""

_CELLS = (
    b"<Key>%b</Key><LastModified>%b</LastModified><ETag>&quot;%b&quot;</ETag><Size>%b</Size>"
    b"<StorageClass>STANDARD</StorageClass>"
)
_ROW = elements(Contents=_CELLS)
_OWNED_ROW = elements(Contents=_CELLS + elements(Owner=OWNER))
_VERSION_ROW = elements(Version=_CELLS + elements(VersionId="null", IsLatest=True, Owner=OWNER))
_FOLDER_ROW = elements(CommonPrefixes=elements(Prefix=b"%b"))


class Selection:
    """The parameters that every listing shares, and how it spells names."""

    def __init__(self, query: Query, size_parameter: str) -> None:
        self.prefix = query.get("prefix", "").encode()
        self.delimiter = query.get("delimiter", "").encode()
        self.limit = page_size(query, size_parameter, MAX_PAGE_ITEMS)
        self._encoding = query.get("encoding-type") or None
        if self._encoding not in (None, "url"):
            raise StowdError(INVALID_ARGUMENT, "encoding-type must be 'url'.")
        self.escape = escape_for_url if self._encoding else escape_for_xml

    def spell(self, name: bytes) -> bytes:
        return self.escape([name])[0]

    def echo(self) -> bytes:
        delimiter = self.spell(self.delimiter) or None
        return elements(Prefix=self.spell(self.prefix), Delimiter=delimiter, EncodingType=self._encoding)

    def folder_rows(self, folders: list[bytes]) -> bytes:
        return rows(_FOLDER_ROW, self.escape(folders))


async def list_objects(call: Call) -> Reply:
    selection = Selection(call.query, "max-keys")
    marker = call.query.get("marker", "").encode()
    page = await _fetch(call, selection, marker)
    following = selection.spell(_last(page)) if page.truncated else None
    position = elements(Marker=selection.spell(marker), NextMarker=following)
    return _reply("ListBucketResult", call, selection, position, page, _OWNED_ROW)


async def list_objects_v2(call: Call) -> Reply:
    if call.query["list-type"] != "2":
        raise StowdError(INVALID_ARGUMENT, "list-type must be 2.")
    selection = Selection(call.query, "max-keys")
    token = call.query.get("continuation-token")
    start_after = call.query.get("start-after", "").encode()
    page = await _fetch(call, selection, name_in_token(token) if token else start_after)
    position = elements(
        KeyCount=len(page.names) + len(page.folders),
        StartAfter=selection.spell(start_after) or None,
        ContinuationToken=token,
        NextContinuationToken=token_for(_last(page)) if page.truncated else None,
    )
    row = _OWNED_ROW if call.query.get("fetch-owner", "").lower() == "true" else _ROW
    return _reply("ListBucketResult", call, selection, position, page, row)


async def list_versions(call: Call) -> Reply:
    """Each object as its one version, `null`. Tools that empty a bucket list it this way."""
    selection = Selection(call.query, "max-keys")
    marker = call.query.get("key-marker", "").encode()
    version = call.query.get("version-id-marker", "")
    check_version(version or None)
    page = await _fetch(call, selection, marker)
    position = elements(KeyMarker=selection.spell(marker), VersionIdMarker=version)
    if page.truncated:
        position += elements(NextKeyMarker=selection.spell(_last(page)), NextVersionIdMarker="null")
    return _reply("ListVersionsResult", call, selection, position, page, _VERSION_ROW)


def token_for(name: bytes) -> bytes:
    return urlsafe_b64encode(name)


def name_in_token(token: str) -> bytes:
    try:
        return b64decode(token, altchars=b"-_", validate=True).decode().encode()
    except ValueError:
        raise StowdError(INVALID_ARGUMENT, "The continuation token did not come from a listing.") from None


async def _fetch(call: Call, selection: Selection, after: bytes) -> Page:
    # A page of nothing still needs the repository and the right to list it.
    page = await call.access.list_page(selection.prefix, selection.delimiter, after, selection.limit or 1)
    return page if selection.limit else Page([], [], [], [], [], truncated=False)


def _last(page: Page) -> bytes:
    return max(page.names[-1:] + page.folders[-1:])


def _reply(root: str, call: Call, selection: Selection, position: bytes, page: Page, row: bytes) -> Reply:
    sections = (
        elements(Name=call.access.repository, MaxKeys=selection.limit, IsTruncated=page.truncated),
        selection.echo(),
        position,
        rows(row, selection.escape(page.names), page.modified, page.etags, page.sizes),
        selection.folder_rows(page.folders),
    )
    return xml_reply(root, b"".join(sections))
