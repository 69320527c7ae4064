"""The SQL that ships with the package."""

import re
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

_PACKAGE = files("stowd_catalog")
_PARAMETER = re.compile(r"%\((\w+)\)s")


def _in_order(directory: Traversable) -> list[Traversable]:
    return sorted(directory.iterdir(), key=lambda file: file.name)


class Query(NamedTuple):
    text: bytes
    """With $1, $2 and so on."""
    parameters: tuple[str, ...]


def _numbered(body: str) -> Query:
    names = tuple(dict.fromkeys(_PARAMETER.findall(body)))
    return Query(_PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", body).encode(), names)


def _named_queries() -> dict[str, Query]:
    text = "\n".join(file.read_text("utf-8") for file in _in_order(_PACKAGE / "queries"))
    _, *pieces = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    queries = {name: _numbered(body) for name, body in zip(pieces[::2], pieces[1::2], strict=True)}
    assert len(queries) == len(pieces) // 2, "two queries have one name"
    return queries


QUERIES = _named_queries()
MIGRATIONS = {int(folder.name): _in_order(folder) for folder in _in_order(_PACKAGE / "migrations")}
SCHEMA_VERSION = max(MIGRATIONS)
