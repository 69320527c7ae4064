"""Real clients, fetched once from conda-forge."""

from stowd.serving import conda

_PACKAGES = {"aws": "awscli"}


def tool(name):
    """The path of a program such as aws, rclone, s5cmd or curl."""
    package = _PACKAGES.get(name, name)
    return str(conda.fetch(f"tool-{package}", package) / name)
