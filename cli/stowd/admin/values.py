"""Option types for sizes, rates and durations as people type them."""

from collections.abc import Callable
from typing import Any

import click

from stowd_common.quantities import parse_duration, parse_rate, parse_size

NO_QUOTA = "none"


def _named(name: str, parse: Callable[[str], Any]) -> click.ParamType[Any]:
    kind = click.types.convert_type(lambda text: parse(text.strip()))
    kind.name = name
    return kind


SIZE = _named("size", parse_size)
RATE = _named("rate", parse_rate)
SECONDS = _named("duration", lambda text: parse_duration(text).total_seconds())
QUOTA = _named("size", lambda text: NO_QUOTA if text.lower() == NO_QUOTA else parse_size(text))

rate_option = click.option("--rate", type=RATE, help="Read at most this fast, such as 50MB/s.")
