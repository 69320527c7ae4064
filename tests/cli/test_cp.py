import json
import os
import stat

import pytest

from tests.cli.trees import MIB, noise, read_tree, write_tree

AWKWARD_NAMES = [
    "a b",
    "a+b",
    "100%",
    "%2F",
    "what?x=1",
    "#hash",
    "<&>\"'",
    "é/日本",
    "-dash",
    "line\nbreak\r",
    " pad ",
]


def test_a_tree_of_every_size_and_awkward_name_goes_there_and_back(cli, repo, bucket, tmp_path):
    sizes = (0, 1, 256 * 1024, 256 * 1024 + 1, 5 * MIB, 5 * MIB + 1, 10 * MIB)
    files = {name: name.encode() for name in AWKWARD_NAMES} | {f"size/{n}": noise(n, n) for n in sizes}
    files["n" * 255] = noise(MIB)
    write_tree(tmp_path / "tree", files)

    sent = cli.json("cp", "-r", "tree", f"{repo}/up", "--part-size", 5)
    assert (sent["copied"], sent["bytes_moved"]) == (len(files), sum(map(len, files.values())))
    assert bucket.contents() == {f"up/{name}": content for name, content in files.items()}

    assert cli.json("cp", "-r", f"{repo}/up", f"{repo}/twin")["bytes_moved"] == 0
    cli("cp", "-r", f"{repo}/twin", "back", "--part-size", 5)
    assert read_tree(tmp_path / "back") == files


def test_single_files_take_their_names_from_a_folder_target(cli, repo, bucket, boto, tmp_path):
    write_tree(tmp_path, {"a.html": b"a", "in/b": b"b"})
    cli("cp", "a.html", "in/b", f"{repo}/x/")
    cli("cp", "a.html", f"{repo}/odd//../name")
    assert bucket.contents() == {"x/a.html": b"a", "x/b": b"b", "odd//../name": b"a"}
    assert boto.head_object(Bucket=repo, Key="x/a.html")["ContentType"] == "text/html"

    cli("cp", f"{repo}/x/a.html", f"{repo}/x/b", "./out/")
    cli("cp", f"{repo}/odd//../name", "out/chosen")
    assert read_tree(tmp_path / "out") == {"a.html": b"a", "b": b"b", "chosen": b"a"}


@pytest.mark.parametrize("size", [0, 5 * MIB, 11 * MIB])
def test_standard_streams(cli, repo, size, tmp_path):
    content = noise(size)
    cli("cp", "-", f"{repo}/piped", "--part-size", 5, input=content, text=False)
    result = cli("cp", f"{repo}/piped", "-", "--json", text=False)
    assert result.stdout == content
    assert json.loads(result.stderr)["bytes_moved"] == size
    (tmp_path / "piped").write_bytes(content)
    assert cli.json("sync", repo, ".")["unchanged"] == 1


def test_no_summary_joins_the_payload_on_dev_stdout(cli, repo, bucket):
    bucket.put({"a": b"payload"})
    assert cli("cp", f"{repo}/a", "/dev/stdout").stdout == "payload"


def test_a_named_pipe_is_written_into_and_not_replaced(cli, repo, bucket, tmp_path):
    bucket.put({"a": b"through"})
    os.mkfifo(tmp_path / "pipe")
    process = cli.start("cp", f"{repo}/a", "./pipe")
    assert (tmp_path / "pipe").read_bytes() == b"through"
    assert process.wait(60) == 0
    assert (tmp_path / "pipe").is_fifo()


def test_a_replaced_file_keeps_its_permissions(cli, repo, bucket, tmp_path):
    files = {"small": b"new", "large": noise(MIB)}
    bucket.put(files)
    out = write_tree(tmp_path / "out", dict.fromkeys(files, b"old"))
    (out / "small").chmod(0o600)
    (out / "large").chmod(0o775)
    cli("cp", "-r", repo, "out")
    assert read_tree(out) == files
    assert [stat.S_IMODE((out / name).stat().st_mode) for name in files] == [0o600, 0o775]


def test_an_address_that_could_be_either_side_is_refused(cli, repo, bucket, tmp_path):
    bucket.put({"a": b"remote"})
    write_tree(tmp_path, {f"{repo}/a": b"local", "other": b"other"})
    assert "ambiguous" in cli("cp", "other", f"{repo}/a", status=2).stderr
    assert "ambiguous" in cli("sync", "--delete", repo, repo, status=2).stderr
    assert bucket.contents() == {"a": b"remote"}

    cli("cp", f"./{repo}/a", f"{repo}/b")
    cli("cp", f"stowd://{repo}/a", "fetched")
    assert bucket.contents()["b"] == b"local"
    assert read_tree(tmp_path) == {f"{repo}/a": b"local", "other": b"other", "fetched": b"remote"}


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cp REPO/d/a mistyped/a", 2, "neither a repository nor a local directory"),
        ("cp ./f mistyped/a", 2, "No files repository is named 'mistyped'"),
        ("cp ./f ./g", 2, "One side must be REPO/NAME"),
        ("cp f s3://REPO/a", 2, "is a URL"),
        ("cp - REPO/", 2, "Standard input has no name"),
        ("cp f dir/f REPO/", 2, "overwrite each other"),
        ("cp f dir REPO/x", 2, "Several sources need a folder"),
        ("cp dir REPO/x", 1, "Pass -r"),
        ("cp REPO/d ./x", 1, "Pass -r"),
        ("cp ./absent REPO/x", 1, "No such file"),
        ("cp -r REPO/absent ./x", 1, "Nothing is stored"),
        ("cp REPO/d/a ./f/x", 1, "Cannot write"),
        ("cp -r REPO/d ./f", 2, "not a directory"),
        ("cp -r REPO/d REPO/d/inner", 2, "overlap"),
        ("sync f REPO/x", 2, "single file"),
        ("rm ./f", 2, "local path"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(cli, repo, bucket, tmp_path, line, status, words):
    local = {"f": b"1", "dir/f": b"2"}
    write_tree(tmp_path, local)
    bucket.put({"d/a": b"3"})
    assert words in cli(*line.replace("REPO", repo).split(), status=status).stderr
    assert read_tree(tmp_path) == local
    assert bucket.contents() == {"d/a": b"3"}
