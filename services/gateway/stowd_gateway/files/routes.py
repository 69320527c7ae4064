"""Which handler a request gets.

Each route lists its parameters, and any other is refused: a subresource that Stowd has never heard of
must not run as a plain PUT or DELETE.
"""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from stowd_common.errors import METHOD_NOT_ALLOWED, NOT_IMPLEMENTED, StowdError
from stowd_gateway.files import (
    buckets,
    completion,
    copying,
    deleting,
    listing,
    multipart,
    objects,
    upload_listing,
)
from stowd_gateway.files.address import Query, check_version
from stowd_gateway.files.call import Call
from stowd_gateway.files.head import Shape
from stowd_gateway.web.reply import Reply

Handler = Callable[[Call], Awaitable[Reply]]

SERVICE, BUCKET, OBJECT = "the service", "a bucket", "an object"


class _Route(NamedTuple):
    handler: Handler
    parameters: Collection[str] = ()
    copier: Handler | None = None
    """Takes the handler's place when the request names a source to copy."""


_SELECTION = ("prefix", "delimiter", "encoding-type")
_READING = ("versionId", *objects.OVERRIDES)

_ROUTES = {
    (SERVICE, "GET", ""): _Route(
        buckets.list_buckets, ("prefix", "max-buckets", "continuation-token", "bucket-region")
    ),
    (BUCKET, "PUT", ""): _Route(buckets.create_bucket),
    (BUCKET, "HEAD", ""): _Route(buckets.head_bucket),
    (BUCKET, "DELETE", ""): _Route(buckets.delete_bucket),
    (BUCKET, "GET", "location"): _Route(buckets.get_location),
    (BUCKET, "GET", "versioning"): _Route(buckets.get_versioning),
    (BUCKET, "GET", ""): _Route(listing.list_objects, (*_SELECTION, "max-keys", "marker")),
    (BUCKET, "GET", "list-type"): _Route(
        listing.list_objects_v2, (*_SELECTION, "max-keys", "continuation-token", "start-after", "fetch-owner")
    ),
    (BUCKET, "GET", "versions"): _Route(
        listing.list_versions, (*_SELECTION, "max-keys", "key-marker", "version-id-marker")
    ),
    (BUCKET, "GET", "uploads"): _Route(
        upload_listing.list_uploads, (*_SELECTION, "max-uploads", "key-marker", "upload-id-marker")
    ),
    (BUCKET, "POST", "delete"): _Route(deleting.delete_objects),
    (OBJECT, "GET", ""): _Route(objects.get_object, _READING),
    (OBJECT, "HEAD", ""): _Route(objects.get_object, _READING),
    (OBJECT, "PUT", ""): _Route(objects.put_object, (), copying.copy_object),
    (OBJECT, "DELETE", ""): _Route(deleting.delete_object, ("versionId",)),
    (OBJECT, "GET", "tagging"): _Route(objects.get_tagging, ("versionId",)),
    (OBJECT, "POST", "uploads"): _Route(multipart.create_upload),
    (OBJECT, "PUT", "uploadId"): _Route(multipart.put_part, ("partNumber",), copying.copy_part),
    (OBJECT, "GET", "uploadId"): _Route(
        multipart.list_parts, ("max-parts", "part-number-marker", "partNumber")
    ),
    (OBJECT, "HEAD", "uploadId"): _Route(multipart.get_part, ("partNumber",)),
    (OBJECT, "POST", "uploadId"): _Route(completion.complete_upload),
    (OBJECT, "DELETE", "uploadId"): _Route(multipart.abort_upload),
}
_SUBRESOURCES = frozenset(subresource for _, _, subresource in _ROUTES) - {""}


def handler_for(level: str, method: str, query: Query, shape: Shape) -> Handler:
    subresource = min(_SUBRESOURCES.intersection(query), default="") if query else ""
    route = _ROUTES.get((level, method, subresource))
    if query:
        allowed = (subresource, *route.parameters) if route else ()
        for name in query:
            # S3 leaves names that start with x- to clients; the x-amz-* among them count as headers.
            if name not in allowed and not name.lower().startswith("x-"):
                raise StowdError(
                    NOT_IMPLEMENTED, f"Stowd does not offer {method} with {name[:64]!a} on {level}."
                )
        check_version(query.get("versionId"))
    if route is None:
        if (level, method) == (BUCKET, "POST") or method == "OPTIONS":
            raise StowdError(NOT_IMPLEMENTED, "Stowd offers neither uploads from forms nor CORS.")
        raise StowdError(METHOD_NOT_ALLOWED, f"{method} does not apply to {level}.")
    return route.copier if route.copier and copying.SOURCE in shape.names else route.handler
