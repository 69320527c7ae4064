"""A boto3 client that is bound to one bucket."""

from functools import partial


class Bucket:
    """Any operation of the client can be called on it, without `Bucket=`."""

    def __init__(self, client, name):
        self.client, self.name = client, name

    def __getattr__(self, operation):
        return partial(getattr(self.client, operation), Bucket=self.name)

    def put(self, key, body=b"data", **options):
        return self.put_object(Key=key, Body=body, **options)

    def get(self, key, **options):
        return self.get_object(Key=key, **options)["Body"].read()

    def names(self):
        return [item["Key"] for page in self.pages("list_objects_v2") for item in page.get("Contents", [])]

    def pages(self, operation, size=None, **options):
        paginator = self.client.get_paginator(operation)
        return list(paginator.paginate(Bucket=self.name, PaginationConfig={"PageSize": size}, **options))

    def begin(self, key, **options):
        return Upload(self, key, self.create_multipart_upload(Key=key, **options)["UploadId"])


class Upload:
    def __init__(self, bucket, key, upload_id):
        self.bucket, self.id = bucket, upload_id
        self.address = {"Key": key, "UploadId": upload_id}

    def part(self, number, body, **options):
        """Returns the part as Complete lists it."""
        return _listed(
            number, self.bucket.upload_part(PartNumber=number, Body=body, **self.address, **options)
        )

    def copy(self, number, source, **options):
        reply = self.bucket.upload_part_copy(PartNumber=number, CopySource=source, **self.address, **options)
        return _listed(number, reply["CopyPartResult"])

    def complete(self, parts, **options):
        return self.bucket.complete_multipart_upload(
            MultipartUpload={"Parts": parts}, **self.address, **options
        )

    def parts(self):
        return self.bucket.list_parts(**self.address).get("Parts", [])


def _listed(number, reply):
    fields = {name: value for name, value in reply.items() if name.startswith(("ETag", "Checksum"))}
    return {"PartNumber": number, **fields}
