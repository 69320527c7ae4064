"""Each client carries a real tree there and back, across a restart of the store.

FULL_TREE=1 takes Python's whole standard library and a 2 GiB file. Add -s to see the times.
"""

import hashlib
import os
import shutil
import sysconfig
import time
from pathlib import Path

import pytest

from tests.clients.carriers import CARRIERS, files_under

MIB = 1 << 20
FULL_TREE = os.environ.get("FULL_TREE") == "1"
LARGE_FILE_MIB = 2048 if FULL_TREE else 40
SAMPLE_PACKAGES = ("asyncio", "email", "encodings", "urllib", "xml")
AWKWARD_NAMES = ("with space", "a+b=c&d", "100%25", "é/日本語", "what?#")


def digests(root):
    def digest(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {name: digest(root / name) for name in files_under(root)}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    library = Path(sysconfig.get_path("stdlib"))
    ignored = shutil.ignore_patterns("site-packages", "__pycache__")
    for part in [""] if FULL_TREE else SAMPLE_PACKAGES:
        shutil.copytree(library / part, root / "lib" / part, ignore=ignored, ignore_dangling_symlinks=True)
    for name in AWKWARD_NAMES:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(name.encode())
    (root / "empty").touch()
    with (root / "large.bin").open("wb") as large:
        for _ in range(LARGE_FILE_MIB):
            large.write(os.urandom(MIB))
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def expected(tree):
    return digests(tree)


@pytest.fixture
def back(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("client", CARRIERS)
def test_a_tree_comes_back_unchanged(client, start_stowd, tree, expected, back):
    store = start_stowd()
    carrier = CARRIERS[client](store, store.create_repo())

    began = time.monotonic()
    carrier.send(tree)
    sent = time.monotonic()
    store.restart()
    restarted = time.monotonic()
    carrier.fetch(back)
    up, down = sent - began, time.monotonic() - restarted
    print(f"\n{client}: {len(expected)} files, {up:.1f} s up, {down:.1f} s down")

    assert digests(back) == expected
