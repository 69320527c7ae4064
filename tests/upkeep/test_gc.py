import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from stowd_common.ids import new_id
from tests.files.wire import receive
from tests.harness import eventually
from tests.upkeep.admin import KIB, LARGE, MIB, Admin, noise


def on_disk(admin):
    return sum(path.stat().st_size for path in admin.files())


def plant_orphan(admin, content):
    name = new_id().hex()
    path = admin.volumes["main"] / "segments" / name[-2:] / name
    path.write_bytes(content)
    return path


def test_the_grace_period_and_the_dry_run(shared, repo):
    for name in ("old", "young", "live"):
        shared.put(f"{repo}/{name}", MIB)
    shared.delete(f"{repo}/old")
    shared.sql("UPDATE retired SET retired_at = retired_at - interval '25 hours'")
    shared.put(f"{repo}/young", MIB)
    assert shared.json("gc", "--grace", "2 Days")["objects"] == 0
    assert shared("gc", "--dry-run") == "Would free 1 object, 1.0 MiB.\n"
    assert shared.json("gc", "--dry-run", "--grace", "0")["bytes"] == 2 * MIB
    assert len(shared.files()) == 4
    assert shared("gc", "--grace", "24H") == "Freed 1 object, 1.0 MiB.\n"
    assert (len(shared.files()), shared.usage(repo)["retired_bytes"]) == (3, MIB)
    shared("gc", "--grace", "0s")
    assert (len(shared.files()), shared.usage(repo)["retired_bytes"]) == (2, 0)
    shared.assert_whole()


def test_gc_runs_unasked(start_stowd):
    admin = Admin(start_stowd("--gc-interval", "0.2s", "--gc-grace", "0s"))
    admin.api("POST", "repos", name="r")
    admin.put("r/a", MIB)
    admin.delete("r/a")
    eventually(lambda: not admin.files())


def test_a_download_that_began_before_the_delete_finishes(shared, repo):
    address = f"{repo}/a"
    shared.put(address, LARGE)
    with shared.downloading(address) as download:
        content = shared.delete(address)
        assert shared.json("gc", "--grace", "0s", "--dry-run")["pinned_objects"] == 1
        assert "Kept 1 deleted object" in shared("gc", "--grace", "0s")
        assert download.read() == content
    assert shared.collect()["bytes"] == LARGE
    assert shared.files() == []


def test_compaction_keeps_what_copies_share(shared, repo):
    packed = shared.put_pack(repo)
    shared.copy(packed[0], f"{repo}/copy")
    shared.put(f"{repo}/large", 3 * MIB)
    stretches = [(100, 300 * KIB), (200 * KIB, 400 * KIB), (3 * MIB - 1, 3 * MIB)]
    for start, stop in stretches:
        shared.copy_stretch(f"{repo}/large", f"{repo}/from-{start}", start, stop)
    for address in (*packed[:5], f"{repo}/large"):
        shared.delete(address)
    assert shared.json("gc", "--grace", "0s")["compacted_segments"] == 2
    usage = shared.json("du")
    assert (usage["live"], usage["waste"]) == (6 * 10_000 + 400 * KIB - 100 + 1, 0)
    assert usage["total"] == on_disk(shared) < 500 * KIB
    shared.assert_whole()


def test_with_a_grace_period_a_little_waste_is_left(shared, repo):
    packed = shared.put_pack(repo)

    def free(addresses):
        for address in addresses:
            shared.delete(address)
        shared.sql("UPDATE retired SET retired_at = retired_at - interval '25 hours'")
        return shared.json("gc")["compacted_segments"], shared.json("du")["waste"]

    assert free(packed[:2]) == (0, 20_000)
    assert free(packed[2:3]) == (1, 0)
    shared.assert_whole()


def test_orphans_wait_in_the_trash(admin):
    admin.put("r/a", 1000)
    orphan, content = plant_orphan(admin, b"half a segment"), noise(6 * MIB)
    foreign = orphan.with_name("notes.txt")
    foreign.write_text("mine")
    with admin.uploading("r/slow", content) as link:
        assert "Orphan files on volume main: 1" in admin("check")
        assert "Would sweep 1 orphan, 14 B" in admin("gc", "--dry-run")
        assert "orphans" not in admin.json("gc", "--no-sweep")
        assert orphan.exists()
        assert admin.json("gc")["orphans"] == 1
        trashed = admin.volumes["main"] / "trash" / orphan.name
        assert (orphan.exists(), trashed.exists()) == (False, True)
        assert admin.json("gc", "--grace", "0s")["trash_bytes"] == 14
        link.sendall(content[-1:])
        assert receive(link).status == 200
    assert (trashed.exists(), foreign.exists()) == (False, True)
    admin.held["r/slow"] = content
    admin.assert_whole()


def test_a_largely_orphaned_volume_halts_the_sweep(admin):
    for number in range(12):
        admin.put(f"r/{number}", 1000)
    # As after restoring an old dump.
    admin.sql("TRUNCATE entries, blobs, extents, segments, copies; SELECT recount(id) FROM repositories")
    admin.held.clear()
    assert "its sweep stopped" in admin("gc", "--grace", "0s", status=1)
    assert len(admin.files()) == 12
    eventually(lambda: admin.metric("api", "stowd_volume_sweep_halted", volume="main"))
    assert "its sweep stopped" in admin("volume", "list")
    assert "largely orphaned" in admin("check", status=1)
    assert admin.json("gc", "--force-sweep")["orphans"] == 12
    assert len(os.listdir(admin.volumes["main"] / "trash")) == 12
    eventually(lambda: not admin.metric("api", "stowd_volume_sweep_halted"))
    admin.assert_whole()


def test_a_file_that_cannot_be_deleted_holds_up_no_other_volume(admin):
    admin.put("r/stuck", MIB)
    path, _ = admin.places("r/stuck")[0]
    path.unlink()
    path.mkdir()
    admin.add_volume("second")
    admin.api("PATCH", "volumes/main", read_only=True)
    admin.put("r/free", MIB)
    admin.delete("r/stuck")
    admin.delete("r/free")
    assert "from volume main: Is a directory" in admin("gc", "--grace", "0s")
    assert admin.files("second") == []
    path.rmdir()
    assert admin.collect()["waiting"] == []
    admin.assert_no_leftovers()


def test_a_completed_upload_outlives_resent_parts_and_gc(shared, repo):
    upload, pieces = shared.begin_upload(f"{repo}/a"), [noise(5 * MIB), noise(100)]
    etags = [shared.put_part(upload, number, piece) for number, piece in enumerate(pieces, 1)]
    resent = threading.Event()

    def keep_resending():
        try:
            while True:
                shared.put_part(upload, 1, pieces[0])
                resent.set()
        except ClientError as error:
            return error.response["Error"]["Code"]

    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(keep_resending)
        resent.wait(60)
        shared.complete(upload, etags)
        assert refusal.result() == "NoSuchUpload"
    shared.held[f"{repo}/a"] = b"".join(pieces)
    assert shared.get(f"{repo}/a") == b"".join(pieces)
    shared("gc", "--grace", "0s")
    assert len(shared.files()) == 2
    shared.assert_whole()


def test_no_grace_is_safe_beside_readers_writers_and_other_gcs(shared, repo):
    done = threading.Event()

    def churn(number):
        original, copy, rounds = f"{repo}/{number}", f"{repo}/{number}-copy", 0
        while not done.is_set():
            content = shared.put(original, (100, 20_000, 300_000)[rounds % 3])
            shared.copy(original, copy)
            shared.delete(original)
            assert shared.get(copy) == content
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(churn, number) for number in range(3)]
        try:
            freed = sum(pool.map(lambda _: sum(shared.collect()["objects"] for _ in range(5)), range(2)))
        finally:
            done.set()
    assert 0 < freed <= 2 * sum(client.result() for client in clients)
    shared.collect()
    assert shared.json("du")["live"] == sum(map(len, shared.held.values()))
    assert shared.metric("worker", "stowd_job_runs_total", kind="gc", outcome="failed") == 0
    shared.assert_no_leftovers()
    shared.assert_whole()


def test_a_file_that_cannot_be_deleted_holds_up_no_other(admin):
    for number in range(5):
        admin.put(f"r/{number}", 200_000)
    stuck = admin.places("r/0")[0][0]
    for number in range(5):
        admin.delete(f"r/{number}")
    stuck.unlink()
    stuck.mkdir()
    assert str(stuck) in admin("gc", "--grace", "0s")
    assert admin.files() == [stuck]
    stuck.rmdir()
    admin.collect()
    admin.assert_no_leftovers()


def test_a_volume_outlives_the_loss_of_its_empty_directories(admin):
    admin.put("r/first", 10)
    for step in (lambda: admin.put("r/second", 200_000), lambda: admin("gc"), lambda: admin("du")):
        subprocess.run(["find", admin.volumes["main"], "-type", "d", "-empty", "-delete"], check=True)
        step()
    assert admin.json("gc")["waiting"] == []
    admin.assert_whole()


@pytest.mark.root
def test_compaction_leaves_a_volume_that_is_quite_full(loop_disk, admin):
    admin("volume", "init", loop_disk.path)
    admin("volume", "add", loop_disk.path, "--name", "small")
    admin.volumes["small"] = loop_disk.path
    admin("volume", "set", "main", "--read-only")
    packed = admin.put_pack("r")
    admin("volume", "set", "main", "--writable")
    with open(loop_disk.path / "foreign", "wb") as filler, pytest.raises(OSError, match="No space"):
        os.posix_fallocate(filler.fileno(), 0, 1 << 40)
    admin.delete(packed[0])
    assert admin.collect()["waiting"] == []
    assert admin.files("small") == []
    admin.assert_whole()
