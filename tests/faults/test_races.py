"""Clients against each other, and against upkeep."""

import json
import os
import socket
import threading
from contextlib import closing

import pytest

from tests.faults.ledger import PART_BYTES, BrokenPromise, fingerprint
from tests.faults.load import Load
from tests.faults.processes import freeze_family
from tests.faults.scenes import LARGE, SMALL, fill, make_sparse_pack, succeeds
from tests.harness import eventually

RACERS = 8
# More than the sockets between a gateway and a stalled client hold.
DOWNLOAD = 40 << 20


def race(rig, request, bodies):
    """Send one request for each body, all at once."""
    start = threading.Barrier(len(bodies))

    def run(body):
        start.wait()
        return request(body)

    return list(rig.threads.map(run, bodies))


def racing_bodies():
    return [os.urandom((SMALL, 600_000)[number % 2]) for number in range(RACERS)]


def test_racing_overwrites_leave_one_whole_object_and_show_no_other(rig, ledger):
    for number in range(10):
        name, bodies = f"object-{number % 2}", racing_bodies()
        ledger.expect(name, *map(fingerprint, bodies))
        race(rig, lambda body, name=name: (ledger.request("PUT", name, body), ledger.verify(name)), bodies)
        ledger.compare()
    rig.audit_and_collect()


def test_of_racing_conditional_writes_exactly_one_wins(rig, ledger):
    condition = {"If-None-Match": "*"}
    for _ in range(10):
        bodies = racing_bodies()
        won = race(
            rig,
            lambda body, headers=condition: succeeds(ledger.request, "PUT", "name", body, headers),
            bodies,
        )
        assert won.count(True) == 1
        ledger.expect("name", fingerprint(bodies[won.index(True)]))
        ledger.compare()
        condition = {"If-Match": ledger.request("HEAD", "name")[0]["ETag"]}
    rig.audit_and_collect()


def test_a_part_that_is_repeated_at_once_counts_once(rig, ledger):
    upload, first, bodies = ledger.begin_upload("joined"), os.urandom(PART_BYTES), racing_bodies()
    first_etags = race(rig, lambda body: ledger.put_part(upload, 1, body), [first] * 3)
    etags = race(rig, lambda body: ledger.request("PUT", f"{upload}&partNumber=2", body)[0]["ETag"], bodies)
    kept = bodies.index(ledger.request("GET", f"{upload}&partNumber=2")[1])
    assert not succeeds(ledger.complete, upload, [first_etags[0], etags[kept - 1]], b"")
    ledger.complete(upload, [first_etags[0], etags[kept]], first + bodies[kept])
    rig.audit_and_collect()


def stalled_download(ledger, name):
    connection = ledger.send("GET", name)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
    return connection.getresponse()


def finish(download, body):
    with closing(download):
        received = b"".join(iter(lambda: download.read(1 << 20), b""))
    if received != body:
        raise BrokenPromise(f"the download gave {len(received)} of {len(body)} bytes")


def delete_and_collect_during_a_download(rig, ledger):
    ledger.put("name", body := os.urandom(DOWNLOAD))
    download = stalled_download(ledger, "name")
    ledger.delete("name")
    collected = rig.result("gc", "--grace", "0s")
    finish(download, body)
    assert collected["pinned_objects"] == 1
    eventually(lambda: not rig.sql("TABLE pins"))
    rig.audit_and_collect()
    assert not rig.files()


def test_a_download_outlasts_a_delete_and_gc(rig, ledger):
    delete_and_collect_during_a_download(rig, ledger)


def test_the_suite_notices_when_pins_are_ignored(rig, ledger):
    rig.sql("CREATE OR REPLACE VIEW pins AS SELECT NULL::bytea AS blob_id WHERE false")
    with pytest.raises(BrokenPromise, match="the download gave"):
        delete_and_collect_during_a_download(rig, ledger)


def test_a_download_outlasts_an_overwrite_a_rehome_and_restarts_of_the_catalog(rig, ledger):
    ledger.put("name", body := os.urandom(DOWNLOAD))
    download = stalled_download(ledger, "name")
    ledger.put("name", os.urandom(SMALL))
    rig.add_volume("other")
    for victim in ("api", "postgres"):
        rig.kill(victim)
        rig.revive()
        rig.run("gc", "--grace", "0s")
    rig.run("rehome", "--from", "main")
    assert not rig.files("main")
    finish(download, body)
    rig.audit_and_collect()


@pytest.mark.parametrize("phase", ["gateway after append", "gateway after seal", "api before commit"])
@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
def test_a_sweep_that_gave_up_on_a_frozen_upload_makes_its_commit_fail(rig, ledger, size, phase):
    ledger.put("name", os.urandom(SMALL))
    rig.traps.arm(phase)
    outcome = rig.threads.submit(succeeds, ledger.put, "name", os.urandom(size))
    frozen = rig.traps.catch()
    gateways = freeze_family(rig.services["gateway"].pid)
    # The api may be the frozen one, so the job is queued without it.
    rig.sql(
        "INSERT INTO jobs (kind, arguments) VALUES ('gc', %s)",
        json.dumps({"grace_seconds": 0, "sweep": True, "force_sweep": False}),
    )
    # As after an hour of silence. A last heartbeat may still be on its way.
    eventually(lambda: rig.sql("DELETE FROM gateways") or rig.is_idle())
    assert len(rig.files()) == 1
    for process in (frozen, *gateways):
        process.resume()
    # Before the commit the gateway may notice, and write again.
    assert not outcome.result() or phase == "gateway after append"
    rig.audit_and_collect()


def test_gc_compaction_and_rehome_beside_busy_readers_and_writers(rig, ledger):
    fill(ledger)
    make_sparse_pack(rig)
    rig.add_volume("other")
    compacted = moved = 0
    with Load(ledger, ledger.names(), seed=1, faults=False, readers=2).running() as load:
        for source in ("main", "other") * 3:
            load.await_changes(50)
            compacted += rig.result("gc", "--grace", "0s")["compacted_segments"]
            moved += rig.result("rehome", "--from", source)["segments"]
        rig.run("check", "--deep")
    assert compacted and moved
    rig.audit_and_collect()
