"""Real processes, databases, disks and clients for the tests."""

from tests.harness.store import Stowd
from tests.harness.tools import tool
from tests.harness.waiting import eventually

__all__ = ["Stowd", "eventually", "tool"]
