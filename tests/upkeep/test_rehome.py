import pytest

from tests.harness import eventually
from tests.upkeep.admin import LARGE, MIB, named


def slow_rehome(admin, rate):
    """A rehome off `main` that has begun to write."""
    job = admin.json("rehome", "--from", "main", "--rate", rate, "--no-wait")
    eventually(lambda: admin.files("second"))
    return job


def test_a_volume_moves_under_a_download(admin):
    content = admin.put("r/large", LARGE)
    admin.put_pack("r")
    admin.put("r/deleted", 1000)
    deleted = admin.delete("r/deleted")
    stored = sorted(path.read_bytes() for path in admin.files())
    admin.add_volume("second")
    with admin.downloading("r/large") as download:
        assert admin("rehome", "--volume", "main", "--to", "second").startswith("Placed 3 segments, 24.1 MiB")
        assert admin.files("main") == []
        assert download.read() == content
    assert sorted(path.read_bytes() for path in admin.files("second")) == stored
    admin("undelete", "r/deleted")
    admin.held["r/deleted"] = deleted
    assert admin.volume("main")["state"] == "writable"
    admin.assert_whole()


def test_a_repository_moves_alone(admin):
    admin.s3.create_bucket(Bucket="other")
    for address in ("r/own", "other/own", "other/lent"):
        admin.put(address, MIB)
    admin.copy("other/lent", "r/borrowed")
    second = admin.add_volume("second")
    assert "Name the volume" in admin("rehome", "--repo", "r", status=1)
    assert "it is the source" in admin("rehome", "--from", "main", "--to", "main", status=1)
    assert admin.json("rehome", "--repo", "r", "--to", "second")["segments"] == 2
    moved = {address for address in admin.held if admin.places(address)[0][0].is_relative_to(second)}
    assert moved == {"r/own", "r/borrowed", "other/lent"}
    admin.assert_no_leftovers()
    admin.assert_whole()


def test_cancelling_leaves_nothing_behind(admin):
    admin.put("r/a", 8 * MIB)
    before = admin.files()
    admin.add_volume("second")
    job = slow_rehome(admin, "10 KB/s")
    worker = admin.store.pid_of("worker")
    assert admin.json("job", "cancel", job["id"])["state"] == "cancelled"
    eventually(lambda: admin.metric("worker", "stowd_job_runs_total", kind="rehome", outcome="cancelled"))
    admin.assert_no_leftovers()
    assert (admin.files(), admin.store.pid_of("worker")) == (before, worker)
    admin.assert_whole()


@pytest.mark.parametrize("size", [4 * MIB, 8 * MIB], ids=["after its last read", "between its reads"])
def test_deleting_the_object_midway_leaves_nothing_behind(admin, size):
    admin.put("r/a", size - 100_000)
    admin.add_volume("second")
    with admin.connection() as holder:
        # A worker's next step waits for this lock, so the rehome cannot end before the GC.
        job = slow_rehome(admin, "2MB/s")
        holder.execute("SELECT FROM jobs WHERE id = %s FOR NO KEY UPDATE", [job["id"]])
        admin.delete("r/a")
        admin.collect()
    admin.finish(job)
    assert admin.files() == []
    admin.assert_no_leftovers()
    admin.assert_whole()


def test_damage_stays_behind_and_its_neighbours_move(admin):
    bad, *good = admin.put_pack("r")
    admin.damage(bad)
    second = admin.add_volume("second")
    report = admin.json("rehome", "--from", "main", status=1)
    assert (report["stuck_segments"], named(report)) == (1, [bad])
    assert all(admin.places(address)[0][0].is_relative_to(second) for address in good)
    admin.delete(bad)
    admin.collect()
    assert admin.files("main") == []
    admin.assert_whole()


def test_a_failing_job_is_visible_blocks_nothing_and_can_be_retried(admin):
    main, away = admin.volumes["main"], admin.store.directory / "away"
    for number in range(8):
        admin.put(f"r/waits-{number}", 10)
    admin.add_volume("second")
    admin.api("PATCH", "volumes/main", read_only=True)
    admin.put("r/moves", MIB)
    admin.add_volume("third")
    main.rename(away)

    output = admin("rehome", "--repo", "r", "--to", "third", status=1)
    (job,) = [found for found in admin.json("job", "list") if found["kind"] == "rehome"]
    assert "Volume main is not mounted" in output
    assert f"stowd job cancel {job['id']}" in output
    assert (admin.files("second"), len(admin.files("third"))) == ([], 1)
    eventually(lambda: admin.metric("api", "stowd_jobs_failing", kind="rehome"))
    assert "Volume main is not mounted" in admin("job", "show", job["id"])
    assert admin.json("rehome", "--from", "third")["segments"] == 1

    admin("job", "cancel", job["id"])
    assert "is cancelled" in admin("job", "cancel", job["id"], status=1)
    assert "was cancelled" in admin("job", "show", job["id"], "--wait", status=1)
    eventually(lambda: not admin.metric("api", "stowd_jobs_failing"))
    away.rename(main)
    admin("job", "retry", job["id"])
    assert admin.json("job", "show", job["id"], "--wait")["error"] is None
    assert "is done" in admin("job", "retry", job["id"], status=1)
    assert job["id"] not in [found["id"] for found in admin.json("job", "list")]
    assert job["id"] in [found["id"] for found in admin.json("job", "list", "--all")]
    assert admin.files("main", "second") == []
    admin.assert_whole()
