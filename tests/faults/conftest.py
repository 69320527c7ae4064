"""Fixtures of the fault suite. docs/faults.md describes it."""

import secrets
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.faults.processes import Postgres
from tests.faults.rig import Rig
from tests.harness.loop_disk import LoopDisk


@pytest.fixture(scope="session")
def killable_postgres(tmp_path_factory):
    with closing(Postgres(tmp_path_factory.mktemp("postgres"))) as postgres:
        yield postgres


@pytest.fixture
def new_disk(tmp_path):
    """Mounts a `LoopDisk`, and takes its options."""
    with ExitStack() as disks:
        yield lambda *arguments, **options: disks.enter_context(LoopDisk(tmp_path, *arguments, **options))


@pytest.fixture
def rig(killable_postgres, new_disk):
    """A running store with one repository. It goes before its disks do."""
    name = f"faults_{secrets.token_hex(6)}"

    def administer(statement):
        with psycopg.connect(killable_postgres.start().url, autocommit=True) as connection:
            connection.execute(statement)

    administer(f"CREATE DATABASE {name}")
    with Rig(killable_postgres, name) as store:
        yield store.start()
    administer(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def ledger(rig):
    return rig.ledger


@pytest.fixture
def disk(rig, new_disk):
    """A loop disk that is the volume `disk`, and the only one that takes writes."""
    disk = new_disk()
    rig.add_volume("disk", disk.path)
    rig.set_volume("main", read_only=True)
    return disk
