"""Names and files that cannot simply be carried across."""

import json
import os
import subprocess

from tests.cli.trees import MIB, noise, read_tree, write_tree


def reasons(report):
    return {problem["name"]: problem["reason"] for problem in report["problems"]}


def test_remote_names_never_lead_outside_the_target(cli, repo, bucket, tmp_path):
    outside = write_tree(tmp_path / "outside", {"kept": b"mine"})
    target = tmp_path / "target"
    target.mkdir()
    (target / "door").symlink_to(outside)
    (target / "link").symlink_to(outside / "kept")
    hostile = [
        "../outside/kept",
        f"{outside}/new",
        "a/../../new",
        "a//b",
        "./c",
        "door/kept",
        "door/d/e",
        "link",
        "..",
    ]
    bucket.put(
        dict.fromkeys(hostile, b"theirs") | {"door/large": noise(MIB), "../marker/": b"", "fine": b"ok"}
    )

    for command in (["cp", "-r"], ["sync", "--delete"]):
        report = cli.json(*command, repo, "target", status=1)
        assert set(reasons(report)) == {f"{repo}/{name}" for name in [*hostile, "door/large", "../marker/"]}
        assert read_tree(tmp_path) == {"outside/kept": b"mine", "target/fine": b"ok"}
        assert sorted(os.listdir(tmp_path)) == ["outside", "target"]
        assert os.listdir(outside) == ["kept"]
    assert "symbolic link" in reasons(report)[f"{repo}/door/kept"]
    assert "'..'" in cli("cp", f"{repo}/..", "target/", status=1).stderr


def test_control_characters_are_spelled_out(cli, repo, bucket):
    name = "../\x1b]0;title\x07\x9b\u202e"
    bucket.put({name: b"x"})
    spelled = "../\\x1b]0;title\\x07\\x9b\\u202e"
    assert spelled in cli("ls", "-r", repo).stdout
    assert spelled in cli("cp", "-r", repo, "out", status=1).stderr
    assert cli.json("ls", "-r", repo)[0]["name"] == name
    assert spelled in cli("rm", "-rv", repo).stdout
    assert bucket.names() == []


def test_a_name_that_is_both_file_and_folder_fails_alone(cli, repo, bucket, tmp_path):
    bucket.put({"file/inner": b"1", "directory": b"2", "x" * 256: b"3", "fine": b"4", "empty/": b""})
    local = {"file": b"mine", "directory/inner": b"mine"}
    out = write_tree(tmp_path / "out", local)
    failed = reasons(cli.json("cp", "-r", repo, "out", status=1))
    assert "out/file is a file" in failed[f"{repo}/file/inner"]
    assert "local directory" in failed[f"{repo}/directory"]
    assert "too long" in failed[f"{repo}/{'x' * 256}"]
    assert read_tree(out) == local | {"fine": b"4"}
    assert (out / "empty").is_dir()


def test_local_names_that_cannot_be_stored_fail_alone(cli, repo, bucket, tmp_path):
    too_long = "/".join(["d" * 250] * 5)
    write_tree(tmp_path / "tree", {os.fsdecode(b"caf\xe9"): b"1", too_long: b"2", "fine": b"3"})
    stderr = cli("sync", "tree", repo, status=1).stderr
    assert "tree/caf\\xe9: The name is not UTF-8" in stderr
    assert "1,024 bytes" in stderr
    assert "1 file copied, 2 files failed" in stderr
    assert bucket.names() == ["fine"]


def test_links_are_skipped_unless_followed(cli, repo, bucket, tmp_path):
    tree = write_tree(tmp_path / "tree", {"real/a": b"a"})
    (tree / "to-file").symlink_to("real/a")
    (tree / "to-folder").symlink_to("real")
    (tree / "loop").symlink_to(".")
    os.mkfifo(tree / "pipe")
    assert cli.json("sync", "tree", repo)["skipped"] == 4
    assert bucket.names() == ["real/a"]

    followed = cli.json("sync", "tree", repo, "--follow-symlinks")
    assert set(reasons(followed)) == {"tree/loop/", "tree/pipe"}
    assert cli.json("sync", "tree", repo, "--delete")["deleted"] == 0
    assert bucket.contents() == dict.fromkeys(["real/a", "to-file", "to-folder/a"], b"a")

    (tree / "broken").symlink_to("absent")
    assert "leads nowhere" in cli("sync", "tree", repo, "--follow-symlinks", status=1).stderr


def test_what_cannot_be_read_fails_and_is_not_taken_for_deleted(stowd, repo, bucket, tmp_path):
    tree = write_tree(tmp_path / "tree", {"closed/a": b"a", "secret": b"s", "fine": b"f"})
    bucket.put({"closed/a": b"a", "secret": b"s", "surplus": b"x"})
    (tree / "closed").chmod(0)
    (tree / "secret").chmod(0)
    bound_by_permissions = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    line = [*bound_by_permissions, *stowd.command, "sync", "--delete", "--json", "tree", repo]
    result = subprocess.run(line, cwd=tmp_path, env=stowd.env, capture_output=True, text=True, timeout=60)
    (tree / "closed").chmod(0o700)

    assert result.returncode == 1
    assert reasons(json.loads(result.stdout)) == dict.fromkeys(
        ["tree/closed/", "tree/secret"], "Permission denied"
    )
    assert "Nothing is deleted" in result.stderr
    assert bucket.names() == ["closed/a", "fine", "secret", "surplus"]
