import json
import shutil

from tests.files.wire import receive, refused
from tests.harness import eventually
from tests.upkeep.admin import MIB, Admin, mount_point, noise


def test_init_marks_only_the_place_that_was_meant(shared, tmp_path):
    disk, mount = tmp_path / "disk", mount_point(tmp_path)
    assert "not a directory" in shared("volume", "init", disk, "--mount", mount, status=1)
    assert not disk.exists()
    disk.mkdir()
    assert "not a mount point" in shared("volume", "init", disk, status=1)
    assert "Is the disk mounted?" in shared("volume", "init", disk, "--mount", tmp_path, status=1)
    assert "not marked" in shared("volume", "add", disk, status=1)
    (disk / "thesis").write_text("mine")
    assert "not empty" in shared("volume", "init", disk, "--mount", mount, status=1)
    assert [path.name for path in disk.iterdir()] == ["thesis"]

    (disk / "thesis").unlink()
    (disk / "lost+found").mkdir()
    marked = shared.json("volume", "init", disk, "--mount", mount)
    assert shared.json("volume", "init", disk, "--mount", mount) == marked
    assert "added already" in shared("volume", "add", disk, "--name", "main", status=1)
    assert "letters, digits" in shared("volume", "add", disk, "--name", "my disk", status=1)

    (disk / "stowd-volume.json").write_text(json.dumps({"cluster": "00" * 16, "volume": marked["identity"]}))
    assert "another cluster" in shared("volume", "init", disk, "--mount", mount, status=1)
    assert "another cluster" in shared("volume", "add", disk, status=1)
    listed = [(found["name"], found["node"], found["path"]) for found in shared.json("volume", "list")]
    assert listed == [("main", "local", str(shared.volumes["main"]))]


def test_an_absent_volume_is_never_made_again_and_stops_nothing(admin):
    main, away = admin.volumes["main"], admin.store.directory / "away"
    admin.put("r/only-there", 1000)
    admin.put("r/garbage", MIB)
    admin.delete("r/garbage")
    files = admin.files()
    admin.add_volume("second")
    admin.store.stop()
    main.rename(away)
    admin.store.start()
    assert not main.exists()
    main.mkdir()
    admin.store.restart()

    assert admin.request("GET", "r/only-there").error == (503, "volume_unavailable")
    for number in range(30):
        admin.put(f"r/{number}", 100)
    eventually(lambda: admin.metric("gateway", "stowd_diverted_writes_total", volume="main"))
    eventually(lambda: admin.volume("main")["status"] == "absent")
    eventually(lambda: admin.metric("api", "stowd_volume_up", volume="second"))
    assert admin.metric("api", "stowd_volume_up", volume="main") == 0
    assert "Volume main is not mounted" in admin("volume", "list")
    assert "has to wait. Volume main is not mounted" in admin("gc", "--grace", "0s")
    report = admin.json("check", status=1)
    assert (report["unread_copies"], report["findings"]) == (1, [])
    assert list(main.iterdir()) == []

    main.rmdir()
    away.rename(main)
    assert all(path.exists() for path in files)
    admin.collect()
    assert len(admin.files("main")) == 1
    admin.assert_whole()


def test_a_volume_that_was_given_a_new_path_keeps_it(start_stowd):
    admin = Admin(start_stowd("--node", "alpha"))
    admin.api("POST", "repos", name="r")
    admin.put("r/old", 1000)
    moved = shutil.copytree(admin.volumes["main"], admin.store.directory / "moved")
    admin("volume", "set", "main", "--path", moved)
    admin.put("r/new", 1000)
    admin.add_volume("second")
    admin.store.restart()
    listed = [(found["node"], found["path"]) for found in admin.json("volume", "list")]
    assert listed == [("alpha", str(moved)), ("alpha", str(admin.volumes["second"]))]
    admin.assert_whole()


def test_read_only_and_removal(admin):
    admin.put("r/kept", MIB)
    admin.put("r/garbage", MIB)
    assert admin.json("volume", "set", "main", "--read-only")["state"] == "read-only"
    assert admin.request("PUT", "r/new", b"x").error == (503, "volume_unavailable")
    admin.add_volume("second")
    for number in range(10):
        admin.put(f"r/{number}", 100)
    admin.delete("r/garbage")
    admin.collect()
    (kept,) = admin.files("main")

    assert "stowd volume drain" in admin("volume", "remove", "main", status=1)
    admin("volume", "remove", "main", "--force")
    assert admin.request("GET", "r/kept").error == (503, "volume_unavailable")
    size = kept.stat().st_size
    eventually(lambda: admin.metric("api", "stowd_volume_unconfigured_bytes", volume="main") == size)
    assert "removed by force" in admin("check", status=1)
    assert "Add it again" in admin("volume", "drain", "main", status=1)
    admin.store.restart()
    assert admin.volume("main")["state"] == "removed"

    admin("volume", "add", admin.volumes["main"], "--name", "main")
    eventually(lambda: not admin.metric("api", "stowd_volume_unconfigured_bytes"))
    admin.assert_whole()


def test_a_drain_waits_for_the_upload_under_way(admin):
    assert "Add one first" in admin("volume", "drain", "main", status=1)
    admin.put("r/large", 3 * MIB)
    admin.put_pack("r")
    upload, part, late = admin.begin_upload("r/parts"), noise(MIB), noise(6 * MIB)
    etag = admin.put_part(upload, 1, part)
    with admin.uploading("r/late", late) as link:
        admin.add_volume("second")
        job = admin.json("volume", "drain", "main", "--no-wait")
        eventually(lambda: (admin.job(job)["progress"] or {}).get("phase") == "Waiting for uploads")
        admin.put("r/during", MIB)
        link.sendall(late[-1:])
        assert receive(link).status == 200
    assert admin.json("job", "show", job["id"], "--wait")["result"]["segments"] == 4
    assert admin.files("main") == []

    admin("volume", "remove", "main")
    assert [found["name"] for found in admin.json("volume", "list")] == ["second"]
    admin.complete(upload, [etag])
    admin.held |= {"r/late": late, "r/parts": part}
    admin.assert_whole()
    admin("volume", "add", admin.volumes["main"], "--name", "again")
    admin("volume", "drain", "second")
    assert admin.files("second") == []
    admin.assert_whole()


def test_at_the_reserve_only_uploads_stop(admin):
    first, *_ = admin.put_pack("r")
    admin.put("r/large", MIB)
    admin("volume", "set", "main", "--reserve", "900 pb")
    for size in (10, MIB):
        answer = admin.request("PUT", "r/new", noise(size))
        assert answer.error == (507, "no_room")
        assert b"reserve of 900,000,000,000,000,000 bytes" in answer.body
    with refused(507, "InsufficientStorage"):
        admin.s3.put_object(Bucket="r", Key="new", Body=b"x")
    eventually(lambda: admin.volume("main")["status"] == "full")
    admin.delete("r/large")
    admin.delete(first)
    collected = admin.json("gc", "--grace", "0s")
    assert (collected["objects"], collected["compacted_segments"], len(admin.files())) == (2, 1, 1)
    admin.assert_whole()

    admin("volume", "set", "main", "--reserve", "1GiB", "--reserve-inodes", 1 << 60)
    if admin.volume("main")["free_inodes"]:
        assert b"inodes" in admin.request("PUT", "r/new", b"x").body
    admin("volume", "set", "main", "--reserve-inodes", 0)
    admin.put("r/new", MIB)
