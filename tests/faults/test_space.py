"""A volume that runs out of bytes or inodes."""

import itertools
import os

import pytest

from tests.faults.scenes import LARGE, SMALL, fill, make_sparse_pack, refusal, succeeds
from tests.harness import eventually

pytestmark = pytest.mark.root

RESERVE, RESERVE_INODES = 32 << 20, 50
NO_ROOM = (507, "no_room")


@pytest.fixture
def disk(rig, new_disk):
    disk = new_disk(256 << 20, inodes=1024)
    (disk.path / "other").mkdir()
    rig.add_volume("disk", disk.path / "volume", reserve_bytes=RESERVE, reserve_inodes=RESERVE_INODES)
    rig.set_volume("main", read_only=True)
    return disk


def take_bytes(disk, leaving):
    # By halves, since the list of a large file's extents needs room too.
    for number in itertools.count():
        space = os.statvfs(disk.path)
        if (spare := space.f_bavail * space.f_frsize - leaving) <= 0:
            return
        with open(disk.path / f"other/{number}", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, max(spare // 2, space.f_frsize))


def take_inodes(disk, leaving):
    for number in range(os.statvfs(disk.path).f_favail - leaving):
        (disk.path / f"other/{number}").touch()


def give_back(disk):
    for file in (disk.path / "other").iterdir():
        file.unlink()


@pytest.mark.parametrize(
    ("take", "leaving"),
    [(take_bytes, RESERVE // 2), (take_bytes, 0), (take_inodes, RESERVE_INODES // 2), (take_inodes, 0)],
    ids=["reserve of bytes", "no bytes", "reserve of inodes", "no inodes"],
)
def test_only_uploads_stop_and_they_resume_by_themselves(rig, ledger, disk, take, leaving):
    fill(ledger)
    make_sparse_pack(rig)
    upload = ledger.begin_upload("parts")
    take(disk, leaving)
    before = rig.files()
    for size in (SMALL, 300_000):
        assert refusal(ledger.request, "PUT", "small", os.urandom(size)) == NO_ROOM
    assert refusal(ledger.request, "PUT", f"{upload}&partNumber=1", os.urandom(SMALL)) == NO_ROOM
    assert rig.files() == before
    rig.await_volume("disk", "full")
    assert "full" in rig.run("volume", "list").stdout
    rig.run("repo", "create", "another")
    rig.audit()

    ledger.delete("large")
    collected = rig.result("gc", "--grace", "0s")
    assert collected["compacted_segments"] and not collected["waiting"]
    assert sum(before.values()) - sum(rig.files().values()) > LARGE
    assert refusal(ledger.request, "PUT", "small", os.urandom(SMALL)) == NO_ROOM

    give_back(disk)
    fill(ledger, "later-")
    rig.audit_and_collect()


def test_uploads_fill_a_volume_only_to_its_reserve_and_gc_makes_room(rig, ledger, disk):
    take_bytes(disk, RESERVE + 4 * LARGE)
    names = (f"object-{number}" for number in itertools.count())
    stored = list(itertools.takewhile(lambda name: succeeds(ledger.put, name, os.urandom(LARGE)), names))
    assert len(stored) == 3
    # A body of unknown length is stopped as it comes.
    assert not succeeds(ledger.request, "PUT", "stream", (os.urandom(1 << 20) for _ in range(30)))
    space = os.statvfs(disk.path)
    assert space.f_bavail * space.f_frsize >= RESERVE

    ledger.delete(stored[0])
    rig.run("gc", "--grace", "0s")
    ledger.put("again", os.urandom(LARGE))
    rig.audit_and_collect()


@pytest.mark.parametrize("size", [SMALL, 300_000], ids=["small", "large"])
def test_a_disk_that_fills_up_in_mid_write(rig, ledger, disk, size):
    fill(ledger)
    before = rig.files()
    rig.traps.arm("gateway after create")
    outcome = rig.threads.submit(refusal, ledger.request, "PUT", "small", os.urandom(size))
    process = rig.traps.catch()
    take_bytes(disk, 0)
    process.resume()
    assert outcome.result() == NO_ROOM
    assert rig.files() == before
    give_back(disk)
    ledger.put("later", os.urandom(size))
    rig.audit_and_collect()


def test_a_rehome_waits_for_room_on_its_target(rig, ledger, disk):
    take_bytes(disk, RESERVE + LARGE)
    rig.set_volume("disk", read_only=True)
    rig.set_volume("main", read_only=False)
    fill(ledger)
    rig.set_volume("disk", read_only=False)
    job = rig.control("POST", "rehome", volume="main")
    assert "reserve" in eventually(lambda: rig.job(job)["error"])
    rig.audit()
    give_back(disk)
    rig.await_idle()
    assert not rig.files("main")
    rig.audit_and_collect()
