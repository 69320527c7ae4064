import pytest

from tests.harness import Stowd
from tests.upkeep.admin import Admin

FLAGS = ("--gateway-processes", 2)


@pytest.fixture
def admin(start_stowd):
    """A store for this test alone, with the repository `r`."""
    admin = Admin(start_stowd(*FLAGS))
    admin.api("POST", "repos", name="r")
    return admin


@pytest.fixture(scope="session")
def _shared_store():
    with Stowd(*FLAGS) as store:
        yield store.start()


@pytest.fixture
def shared(_shared_store):
    """A store for tests that leave its volumes and its catalog sound. It starts with no garbage."""
    admin = Admin(_shared_store)
    admin.collect()
    return admin


@pytest.fixture
def repo(shared):
    name = shared.store.create_repo()
    yield name
    shared.api("PATCH", f"repos/{name}", read_only=False)
    shared.api("DELETE", f"repos/{name}?force=true")
