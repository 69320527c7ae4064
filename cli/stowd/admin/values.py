"""Option types for sizes, rates and durations as people type them."""

import re
from collections.abc import Callable
from typing import Any

import click

from stowd.output import printable
from stowd_common.quantities import parse_duration, parse_rate, parse_size

NO_QUOTA = "none"


def _named(name: str, parse: Callable[[str], Any]) -> click.ParamType[Any]:
    def convert(text: str) -> Any:
        try:
            return parse(text.strip())
        except (ValueError, OverflowError) as error:
            raise click.BadParameter(printable(str(error))) from None

    kind = click.types.convert_type(convert)
    kind.name = name
    return kind


def _age(text: str) -> float:
    """Someone who means 30 days or 6 months must not lose all but the last minutes' uploads."""
    if re.fullmatch(r"[\d.]+\s*M?", text):
        raise ValueError(f"{text!r} could mean several things. Give a unit, as in 30min, 12h or 180d.")
    return parse_duration(text).total_seconds()


SIZE = _named("size", parse_size)
RATE = _named("rate", parse_rate)
SECONDS = _named("duration", lambda text: parse_duration(text).total_seconds())
AGE = _named("duration", _age)
QUOTA = _named("size", lambda text: NO_QUOTA if text.lower() == NO_QUOTA else parse_size(text))

rate_option = click.option("--rate", type=RATE, help="Read at most this fast, such as 50MB/s.")
