import psycopg
import pytest

from stowd_common.settings import Settings
from tests.harness.in_process import running


@pytest.fixture
async def node(database, tmp_path):
    async with running(Settings(data=tmp_path / "data", database=database)) as node:
        yield node


@pytest.fixture
def access(node):
    return node.access


@pytest.fixture
def sql(node, database):
    """Runs a statement on the catalog and returns its rows."""
    with psycopg.connect(database, autocommit=True, options="-c search_path=stowd") as connection:

        def run(statement, *parameters):
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description is not None else None

        yield run
