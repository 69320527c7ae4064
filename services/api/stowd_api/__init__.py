"""Admission and the catalog over gRPC, and the JSON control API."""
