"""What commands print. Text that a server or a file system supplied passes through `printable`."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")

_UNDECODED_BYTES = range(0xDC80, 0xDD00)


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey rather than show."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escape(character) for character in text)


def _escape(character: str) -> str:
    if ord(character) in _UNDECODED_BYTES:
        return f"\\x{ord(character) & 0xFF:02x}"
    return character.encode("unicode_escape").decode()


def human_size(size: float) -> str:
    if size < 1024:
        return f"{size:.0f} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):
        size /= 1024
        if size < 1024 or unit == "TiB":
            break
    return f"{size:.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


class JsonArray:
    """Prints an array item by item, so that its length costs no memory."""

    def __init__(self, opening: str = "[") -> None:
        self._opening = opening
        self._empty = True

    def append(self, item: Any) -> None:
        print(self._opening if self._empty else ",", json.dumps(item), sep="\n  ", end="")
        self._empty = False

    def close(self, closing: str = "]") -> None:
        print(self._opening if self._empty else "\n", closing, sep="")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    _print_aligned([[heading.upper() for heading in headings], *rows])


def print_fields(fields: Mapping[str, object]) -> None:
    _print_aligned([(f"{label}:", value) for label, value in fields.items()])


def _print_aligned(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def confirm(question: str, *, yes: bool) -> None:
    """Scripts are not asked: they have nobody to answer."""
    if not yes and sys.stdin.isatty():
        click.confirm(printable(question), abort=True, err=True)
