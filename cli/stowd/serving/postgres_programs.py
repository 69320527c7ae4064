"""Finds the programs of the private PostgreSQL."""

import glob
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stowd_common.errors import SetupError

OLDEST_MAJOR = 15
FETCHED_MAJOR = 17

# Debian and the PostgreSQL project's RPMs keep the server off PATH.
_SYSTEM_PATTERNS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")


def find_programs(source: str, major: int | None, run_as: dict[str, Any]) -> Path:
    """The directory of `postgres` and `initdb`. Only its own `major` version can open an existing catalog."""
    if source.lower() == "auto":
        system = [found for pattern in _SYSTEM_PATTERNS for found in glob.glob(pattern)]
        if programs := _newest([*os.get_exec_path(), *system], major, run_as):
            return programs
    elif source.lower() != "conda-forge":
        if programs := _newest([os.path.abspath(os.path.expanduser(source))], major, run_as):
            return programs
        wanted = f"{major}, which made this catalog" if major else f"{OLDEST_MAJOR} or later"
        raise SetupError(f"{source} has no usable postgres and initdb of version {wanted}. Check --postgres.")
    from stowd.serving import conda

    major = major or FETCHED_MAJOR
    return conda.fetch(f"postgresql-{major}", f"postgresql {major}.*")


def _newest(directories: Iterable[str], wanted: int | None, run_as: dict[str, Any]) -> Path | None:
    found = {
        _major(Path(directory), run_as): directory for directory in directories if os.path.isabs(directory)
    }
    fitting = [major for major in found if major >= OLDEST_MAJOR and wanted in (None, major)]
    return Path(found[max(fitting)]) if fitting else None


def _major(directory: Path, run_as: dict[str, Any]) -> int:
    """The server's major version, or 0 where the user that would run it cannot."""
    if not os.access(directory / "initdb", os.X_OK):
        return 0
    try:
        banner = subprocess.check_output([directory / "postgres", "--version"], text=True, cwd="/", **run_as)
    except (OSError, subprocess.CalledProcessError):
        return 0
    match = re.search(r"\(PostgreSQL\) (\d+)", banner)
    return int(match[1]) if match else 0
