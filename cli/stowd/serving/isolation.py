"""A service imports only from its own installation."""

import importlib.metadata
import os
import site
import sys
from pathlib import Path

from stowd_common.settings import Settings
from stowd_common.settings_options import as_variables


def isolated_stowd() -> list[str]:
    """Shuts out the working directory and PYTHONPATH, and the user's site unless Stowd is installed there."""
    installed_in = Path(str(importlib.metadata.distribution("stowd").locate_file("")))
    flags = ["-E", "-P"] if installed_in == Path(site.getusersitepackages()) else ["-I"]
    return [sys.executable, *flags, "-m", "stowd"]


def isolate(service: str, settings: Settings) -> None:
    """Start the service afresh in the same process, unless it was started so."""
    if not (sys.flags.ignore_environment and sys.flags.safe_path):
        # As they were read: a file of settings may be a pipe, which cannot be read twice.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STOWD_")}
        os.execve(sys.executable, [*isolated_stowd(), service], inherited | as_variables(settings))
