"""Durations and sizes as people type them. The parsers load on use, to keep `stowd --help` quick."""

from datetime import timedelta


def parse_duration(text: str) -> timedelta:
    """Read `7d`, `30 s`, `1h30m` or a number of seconds. Raises ValueError."""
    import pytimeparse2

    seconds = pytimeparse2.parse(text)
    if not isinstance(seconds, int | float) or seconds < 0:
        raise ValueError(f"{text!r} is not a duration such as 30s, 1h30m or 7d.")
    return timedelta(seconds=seconds)


def parse_size(text: str) -> int:
    """Read `10 gb` (powers of 1,000), `512MiB` (of 1,024) or a number of bytes. Raises ValueError."""
    import humanfriendly

    # Kubernetes writes 10Gi, which the library would take for 10 GB.
    spelled_out = text.rstrip() + "B" if text.rstrip().lower().endswith("i") else text
    try:
        return humanfriendly.parse_size(spelled_out)
    except humanfriendly.InvalidSize:
        raise ValueError(f"{text!r} is not a size such as 500MB or 10GiB.") from None
