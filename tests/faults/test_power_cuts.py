"""Real power cuts, mostly of a volume alone: PostgreSQL's syncs on the same disk can hide a missing one."""

import os

import pytest

from tests.faults.ledger import BrokenPromise
from tests.faults.scenes import LARGE, SMALL, fill, succeeds
from tests.faults.soak import Soak

pytestmark = pytest.mark.root


def upload_and_cut(rig, disk, size):
    rig.ledger.put("name", os.urandom(size))
    rig.cut_power(disk)
    rig.audit_and_collect()


def rehome_and_cut(rig, disk):
    rig.set_volume("main", read_only=False)
    rig.set_volume("disk", read_only=True)
    fill(rig.ledger)
    rig.set_volume("disk", read_only=False)
    rig.run("rehome", "--from", "main")
    assert not rig.files("main")
    rig.cut_power(disk)
    rig.audit_and_collect()


def collect_and_cut(rig, disk):
    rig.ledger.put("name", os.urandom(LARGE))
    rig.ledger.delete("name")
    rig.run("gc", "--grace", "0s")
    rig.cut_power(disk)
    if rig.files():
        raise BrokenPromise("a deleted file came back")
    rig.audit_and_collect()


@pytest.mark.parametrize(
    ("scenario", "arguments", "service", "sabotage", "complaint"),
    [
        (upload_and_cut, [SMALL], "gateway", "no sync of a new file", "name cannot be read"),
        (upload_and_cut, [LARGE], "gateway", "no sync of a new file", "name cannot be read"),
        (rehome_and_cut, [], "worker", "no sync of a new file", "cannot be read"),
        (collect_and_cut, [], "worker", "no sync after a delete", "came back"),
    ],
    ids=["small", "large", "rehome", "gc"],
)
def test_a_cut_right_after_the_answer_is_harmless_only_with_every_sync(
    rig, disk, scenario, arguments, service, sabotage, complaint
):
    scenario(rig, disk, *arguments)
    rig.replace(service, sabotage=sabotage)
    with pytest.raises(BrokenPromise, match=complaint):
        scenario(rig, disk, *arguments)


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
def test_a_cut_at_each_phase_of_an_upload_that_goes_on(rig, ledger, disk, size):
    fill(ledger)
    for phase in ("after create", "after append", "before sync", "after sync", "after seal"):
        rig.traps.arm(f"gateway {phase}")
        outcome = rig.threads.submit(succeeds, ledger.put, "small", os.urandom(size))
        process = rig.traps.catch()
        disk.cut_power()
        process.resume()
        acknowledged = outcome.result()
        assert not acknowledged or phase in ("after sync", "after seal")
        rig.kill("gateway")
        disk.restore_power()
        rig.revive()
        ledger.compare()
    rig.audit_and_collect()


def test_a_short_soak_with_cuts_of_everything(tmp_path):
    with Soak(tmp_path, seed=1) as soak:
        soak.run(["everything", "gateway", "volume", "postgres", "everything", "worker", "api", "everything"])
    assert soak.ledger.acknowledged
