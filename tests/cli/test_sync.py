import os

from boto3.s3.transfer import TransferConfig

from tests.cli.trees import MIB, noise, read_tree, write_tree


def actions(report):
    return sorted((action["action"], action["target"]) for action in report["actions"])


def change_in_disguise(path):
    """Change the last byte, and keep the size and the time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_only_content_decides_what_moves(cli, repo, bucket, boto, tmp_path):
    sizes = {"ours": 10, "ours-parts": 6 * MIB, "theirs": 10, "theirs-parts": 6 * MIB}
    files = {name: noise(size, name) for name, size in sizes.items()}
    tree = write_tree(tmp_path / "tree", files)
    in_parts = TransferConfig(multipart_threshold=5 * MIB, multipart_chunksize=5 * MIB)
    for name in ("theirs", "theirs-parts"):
        boto.upload_file(str(tree / name), repo, name, Config=in_parts)
    first = cli.json("sync", "tree", repo, "--part-size", 5)
    assert (first["copied"], first["unchanged"]) == (2, 2)

    for name in files:
        os.utime(tree / name, (0, 0))
    assert cli.json("sync", "tree", repo)["unchanged"] == 4
    assert cli.json("sync", repo, "tree")["unchanged"] == 4

    for name in files:
        change_in_disguise(tree / name)
    assert cli.json("sync", repo, "tree")["copied"] == 4
    assert read_tree(tree) == files

    for name in files:
        change_in_disguise(tree / name)
    assert cli.json("sync", "tree", repo)["copied"] == 4
    assert bucket.contents() == read_tree(tree)


def test_both_sides_stay_in_step_across_pages_and_awkward_order(cli, repo, bucket, tmp_path):
    names = ["a-b", "a.b/c", "a/b", "a0", "B", "\ue000", "\U00010000", *(f"many/{n}" for n in range(2100))]
    files = {name: name.encode() for name in names}
    write_tree(tmp_path / "tree", files)
    assert cli.json("sync", "tree", repo)["copied"] == len(files)
    again = cli.json("sync", "tree", repo, "--delete")
    assert (again["unchanged"], again["copied"], again["deleted"]) == (len(files), 0, 0)
    assert [row["name"] for row in cli.json("ls", "-r", repo)] == sorted(names, key=str.encode)
    assert cli.json("rm", "-r", f"{repo}/many")["deleted"] == 2100
    assert cli.json("sync", repo, "tree", "--delete")["deleted"] == 2100
    assert sorted(read_tree(tmp_path / "tree")) == bucket.names() == sorted(names[:7])
    assert not (tmp_path / "tree/many").exists()


def test_delete_spares_exclusions_and_neighbours_and_a_dry_run_changes_nothing(cli, repo, bucket, tmp_path):
    write_tree(tmp_path / "tree", {"new": b"1", "deep/a.log": b"2", "cache/x": b"3", "deep/cache/y": b"4"})
    before = {"t/surplus": b"5", "t/old.log": b"6", "t/cache/z": b"7", "t-neighbour": b"8", "t": b"9"}
    bucket.put(before)
    line = ("sync", "tree", f"{repo}/t", "--delete", "--exclude", "*.log", "--exclude", "./cache")
    plan = [("copy", f"{repo}/t/deep/cache/y"), ("copy", f"{repo}/t/new"), ("delete", f"{repo}/t/surplus")]

    assert actions(cli.json(*line, "--dry-run")) == plan
    assert bucket.contents() == before
    assert actions(cli.json(*line, "--verbose")) == plan
    assert bucket.names() == ["t", "t-neighbour", "t/cache/z", "t/deep/cache/y", "t/new", "t/old.log"]


def test_delete_lets_a_file_and_a_directory_change_places(cli, repo, bucket, tmp_path):
    files = {"was-file/a": b"1", "was-directory": b"2"}
    bucket.put(files)
    before = {"was-file": b"3", "was-directory/deep/b": b"4", "own.log": b"5"}
    out = write_tree(tmp_path / "out", before)
    line = ("sync", repo, "out", "--delete", "--exclude", "*.log")
    assert "would delete out/was-file" in cli(*line, "--dry-run").stdout
    assert read_tree(out) == before
    cli(*line)
    assert read_tree(out) == files | {"own.log": b"5"}


def test_an_absent_or_empty_source_never_empties_the_target(cli, repo, bucket, tmp_path):
    (tmp_path / "unmounted").mkdir()
    out = write_tree(tmp_path / "out", {"a": b"local"})
    assert "has no files" in cli("sync", "--delete", repo, "out", status=1).stderr
    bucket.put({"a": b"remote"})
    assert "has no files" in cli("sync", "--delete", "unmounted", repo, status=1).stderr
    assert "does not exist" in cli("sync", "--delete", "./absent", repo, status=1).stderr
    assert "does not exist" in cli("sync", "--delete", f"{repo}/absent", "out", status=1).stderr
    assert (read_tree(out), bucket.contents()) == ({"a": b"local"}, {"a": b"remote"})


def test_between_repositories_no_bytes_move(cli, stowd, repo, bucket, proxy):
    other = stowd.create_repo()
    bucket.put({"same": noise(MIB), "changed": b"old", "gone": b"x"})
    cli("sync", repo, other, env=proxy.env)
    assert proxy.up.count + proxy.down.count < MIB / 10
    bucket.put({"changed": b"new"})
    cli("rm", f"{repo}/gone")
    report = cli.json("sync", repo, other, "--delete", "-v")
    assert actions(report) == [("copy", f"{other}/changed"), ("delete", f"{other}/gone")]
    assert cli("cp", f"{other}/changed", "-").stdout == "new"
