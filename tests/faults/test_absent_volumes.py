"""A volume that is unmounted, or swapped for another."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from stowd_storage.marker import mark_volume
from tests.faults.scenes import LARGE, SMALL, fill, refusal, succeeds
from tests.harness import eventually

pytestmark = pytest.mark.root

UNAVAILABLE = (503, "volume_unavailable")


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@contextmanager
def unmounted(rig, disk):
    # A lazy unmount leaves open files writable, which is the harder case.
    holder = rig.directory / "holder"
    holder.mkdir(exist_ok=True)
    subprocess.run(["mount", "--bind", "--make-private", disk.path, holder], check=True)
    disk.unmount(lazily=True)
    try:
        yield
        assert not contents(disk.path), "the bare mount point was written to"
    finally:
        subprocess.run(["mount", "--bind", holder, disk.path], check=True)
        subprocess.run(["umount", "--lazy", holder], check=True)


@contextmanager
def swapped(rig, disk):
    """For another volume of the same cluster, with files of the same names."""
    twin = rig.directory / "twin"
    mark_volume(twin, bytes.fromhex(rig.control("GET", "cluster")["id"]))
    for file in rig.files("disk"):
        (twin / file.relative_to(disk.path)).write_bytes(b"another volume's")
    before = contents(twin)
    subprocess.run(["mount", "--bind", twin, disk.path], check=True)
    try:
        yield
        assert contents(twin) == before, "the other volume was changed"
    finally:
        subprocess.run(["umount", "--lazy", disk.path], check=True)


either_way = pytest.mark.parametrize("away", [unmounted, swapped], ids=lambda way: way.__name__)


@either_way
def test_an_absent_volume_gets_no_bytes_loses_none_and_stops_nothing(rig, ledger, disk, away):
    fill(ledger)
    rig.await_idle()
    processes, files = dict(rig.services), rig.files("disk")
    with away(rig, disk):
        for name in ("small", "large"):
            assert refusal(ledger.request, "GET", name) == UNAVAILABLE
        assert refusal(ledger.request, "PUT", "new", b"new") == UNAVAILABLE
        rig.await_volume("disk", "absent")

        rig.set_volume("main", read_only=False)
        for number in range(30):
            ledger.put(f"elsewhere-{number}", os.urandom(SMALL))
        assert rig.metric("gateway", 'stowd_diverted_writes_total{volume="disk"}')

        ledger.delete("large")
        assert "disk" in str(rig.result("gc", "--grace", "0s")["waiting"])
        for command in (["scrub"], ["check", "--deep"]):
            result = rig.run(*command, check=False)
            assert result.returncode == 1 and "Volume disk" in result.stdout
        assert not rig.sql("SELECT FROM copies WHERE bad IS NOT NULL")
    assert rig.files("disk") == files
    assert all(process.is_alive() for process in processes.values())
    rig.audit_and_collect()


@either_way
@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
def test_a_volume_that_goes_in_mid_write_takes_no_acknowledged_byte(rig, ledger, disk, size, away):
    ledger.put("name", os.urandom(SMALL))
    for phase in ("before create", "after create", "after sync"):
        rig.traps.arm(f"gateway {phase}")
        outcome = rig.threads.submit(succeeds, ledger.put, "name", os.urandom(size))
        process = rig.traps.catch()
        with away(rig, disk):
            process.resume()
            assert not outcome.result(), phase
    ledger.put("later", os.urandom(size))
    rig.audit_and_collect()


@either_way
@pytest.mark.parametrize(
    ("source", "phase"),
    [
        ("main", "before create"),
        ("main", "after sync"),
        ("disk", "before read_from_disk"),
        ("disk", "before remove"),
    ],
)
def test_a_volume_that_goes_during_a_rehome_only_delays_it(rig, ledger, disk, source, phase, away):
    rig.set_volume("main", read_only=False)
    target = "disk" if source == "main" else "main"
    fill(ledger)
    rig.run("rehome", "--from", target)
    rig.await_idle()
    rig.traps.arm(f"worker {phase}")
    job = rig.control("POST", "rehome", volume=source)
    process = rig.traps.catch()
    with away(rig, disk):
        process.resume()
        eventually(lambda: (found := rig.job(job))["error"] or found["state"] == "done")
    rig.await_idle()
    assert not rig.sql("SELECT FROM copies WHERE bad IS NOT NULL")
    rig.audit_and_collect()
    assert not rig.files(source)
