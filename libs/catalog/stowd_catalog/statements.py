"""The SQL that ships with the package."""

import re
from importlib.resources import files
from importlib.resources.abc import Traversable

_PACKAGE = files("stowd_catalog")


def _in_order(directory: Traversable) -> list[Traversable]:
    return sorted(directory.iterdir(), key=lambda file: file.name)


def _named_queries() -> dict[str, bytes]:
    text = b"\n".join(file.read_bytes() for file in _in_order(_PACKAGE / "queries"))
    _, *pieces = re.split(rb"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    queries = {name.decode(): body for name, body in zip(pieces[::2], pieces[1::2], strict=True)}
    assert len(queries) == len(pieces) // 2, "two queries have one name"
    return queries


QUERIES = _named_queries()
MIGRATIONS = {int(folder.name): _in_order(folder) for folder in _in_order(_PACKAGE / "migrations")}
SCHEMA_VERSION = max(MIGRATIONS)
