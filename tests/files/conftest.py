import random
import secrets
import subprocess

import pytest

from tests.files.bucket import Bucket
from tests.files.wire import MIB, Wire


@pytest.fixture(scope="session")
def s3(stowd):
    return stowd.s3()


@pytest.fixture(scope="session")
def s3_without_checksums(stowd):
    return stowd.s3(request_checksum_calculation="when_required")


@pytest.fixture
def bucket(s3):
    name = f"files-{secrets.token_hex(6)}"
    s3.create_bucket(Bucket=name)
    return Bucket(s3, name)


@pytest.fixture
def repo(bucket):
    return bucket.name


@pytest.fixture
def wire(stowd):
    return Wire(stowd)


@pytest.fixture(scope="session")
def large():
    """Just enough for a part that is not the last."""
    return random.Random(1).randbytes(5 * MIB)


@pytest.fixture
def run(stowd, tool):
    """Runs a real client as the store's admin, and returns what it printed."""

    def run_client(name, *arguments, env=None, **options):
        env = stowd.env | {"AWS_REGION": "us-east-1"} | (env or {})
        line = [tool(name), *map(str, arguments)]
        result = subprocess.run(line, env=env, capture_output=True, timeout=100, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_client
