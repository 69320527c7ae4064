"""The `files` format: S3 and plain HTTP over one set of handlers."""
