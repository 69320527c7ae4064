"""Transfers over a bad network, and after a killed client."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.cli.proxy import Proxy
from tests.cli.trees import MIB, noise, read_tree

SIZE = 60 * MIB
SMALL_PARTS = ("--part-size", 5)
# Eight parts travel at once, so by this point at least two of the twelve are acknowledged.
MOSTLY_SENT = 51 * MIB


@pytest.fixture(scope="module")
def content():
    return noise(SIZE)


@pytest.fixture
def local(tmp_path, content):
    (tmp_path / "large").write_bytes(content)
    return tmp_path / "large"


@pytest.fixture
def stored(bucket, repo, content):
    bucket.put({"large": content})
    return f"{repo}/large"


def start_until_stalled(cli, proxy, direction, *arguments):
    direction.stall_at = MOSTLY_SENT
    process = cli.start("cp", *arguments, *SMALL_PARTS, "--json", env=proxy.env)
    assert proxy.stalled.wait(60)
    return process


def kill_midway(cli, proxy, direction, *arguments):
    process = start_until_stalled(cli, proxy, direction, *arguments)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    proxy.release()
    direction.count = 0


def test_upload_survives_dropped_connections(cli, repo, bucket, proxy, local, content):
    proxy.up.cut_at = [10 * MIB, 30 * MIB, 50 * MIB]
    cli("cp", local, repo, *SMALL_PARTS, env=proxy.env)
    assert proxy.up.cut_at == []
    assert proxy.up.count < SIZE + 16 * MIB
    assert bucket.contents() == {"large": content}


@pytest.mark.parametrize("target", ["./large", "-"])
def test_download_survives_dropped_connections(cli, proxy, stored, content, tmp_path, target):
    proxy.down.cut_at = [10 * MIB, 30 * MIB, 50 * MIB]
    result = cli("cp", stored, target, env=proxy.env, text=False)
    assert proxy.down.cut_at == []
    assert proxy.down.count < SIZE + 12 * MIB
    assert (result.stdout if target == "-" else (tmp_path / "large").read_bytes()) == content


@pytest.mark.parametrize("source", ["./large", "-"])
def test_a_lost_reply_to_complete_is_no_failure(cli, repo, bucket, proxy, local, content, source):
    proxy.down.cut_on = b"CompleteMultipartUploadResult"
    with local.open("rb") as stdin:
        cli("cp", source, f"{repo}/large", env=proxy.env, stdin=stdin)
    assert proxy.down.cut_on is None
    assert proxy.up.count < SIZE + MIB
    assert bucket.contents() == {"large": content}


def test_killed_upload_continues(cli, repo, bucket, proxy, local, content):
    kill_midway(cli, proxy, proxy.up, local, repo)
    assert bucket.names() == []
    report = cli.json("cp", local, repo, *SMALL_PARTS, env=proxy.env)
    assert report["bytes_resumed"] >= 10 * MIB
    assert report["bytes_moved"] == SIZE - report["bytes_resumed"]
    assert proxy.up.count < SIZE - 9 * MIB
    assert (bucket.contents(), bucket.open_uploads()) == ({"large": content}, [])


def test_killed_download_continues(cli, proxy, stored, content, tmp_path):
    kill_midway(cli, proxy, proxy.down, stored, "large")
    assert not (tmp_path / "large").exists()
    report = cli.json("cp", stored, "large", *SMALL_PARTS, env=proxy.env)
    assert report["bytes_resumed"] >= 10 * MIB
    assert report["bytes_moved"] == SIZE - report["bytes_resumed"]
    assert proxy.down.count < SIZE - 9 * MIB
    assert read_tree(tmp_path) == {"large": content}


def test_a_file_changed_between_runs_is_sent_afresh(cli, repo, bucket, proxy, local, content):
    kill_midway(cli, proxy, proxy.up, local, repo)
    status = local.stat()
    local.write_bytes(content[::-1])
    os.utime(local, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cli.json("cp", local, repo, *SMALL_PARTS)["bytes_resumed"] == 0
    assert bucket.contents() == {"large": content[::-1]}


def test_an_object_replaced_between_runs_is_fetched_afresh(cli, bucket, proxy, stored, content, tmp_path):
    kill_midway(cli, proxy, proxy.down, stored, "large")
    bucket.put({"large": content[::-1]})
    assert cli.json("cp", stored, "large", *SMALL_PARTS)["bytes_resumed"] == 0
    assert read_tree(tmp_path) == {"large": content[::-1]}


def test_a_file_changed_during_its_upload_is_stored_as_one_version(cli, repo, bucket, proxy, local, content):
    process = start_until_stalled(cli, proxy, proxy.up, local, repo)
    with local.open("r+b") as file:
        file.write(content[::-1])
    proxy.release()
    assert process.wait(60) == 0
    assert (bucket.contents(), bucket.open_uploads()) == ({"large": content[::-1]}, [])


def test_an_object_replaced_during_its_download_arrives_as_one_version(
    cli, bucket, proxy, stored, content, tmp_path
):
    process = start_until_stalled(cli, proxy, proxy.down, stored, "large")
    assert "Another process" in cli("cp", stored, "large", status=1).stderr
    bucket.put({"large": content[::-1]})
    proxy.down.cut_at = [0]
    proxy.release()
    assert process.wait(60) == 0
    assert read_tree(tmp_path) == {"large": content[::-1]}


def test_a_damaged_partial_download_is_not_trusted(cli, proxy, stored, content, tmp_path):
    kill_midway(cli, proxy, proxy.down, stored, "large")
    (partial,) = tmp_path.iterdir()
    with partial.open("r+b") as file:
        file.write(bytes(SIZE))
    cli("cp", stored, "large", *SMALL_PARTS)
    assert read_tree(tmp_path) == {"large": content}


@pytest.mark.parametrize("size", [200_000, 6 * MIB])
def test_bytes_damaged_on_the_way_are_never_kept(cli, repo, bucket, proxy, tmp_path, size):
    files = {"file": noise(size)}
    (tmp_path / "file").write_bytes(files["file"])
    proxy.up.flips = proxy.down.flips = 1
    cli("cp", "file", repo, *SMALL_PARTS, env=proxy.env)
    cli("cp", f"{repo}/file", "file", env=proxy.env)
    assert proxy.up.flips == proxy.down.flips == 0
    assert bucket.contents() == read_tree(tmp_path) == files

    proxy.down.flips = 10_000
    for target in ("file", "-"):
        assert (
            b"do not match" in cli("cp", f"{repo}/file", target, env=proxy.env, status=1, text=False).stderr
        )
    assert read_tree(tmp_path) == files


def test_a_store_that_goes_away_ends_the_run(cli, proxy, stored, tmp_path):
    process = start_until_stalled(cli, proxy, proxy.down, stored, "large", "--retry-for", 0.2)
    proxy.down.cut_at = [0] * 10_000
    proxy.close()
    stdout, _ = process.communicate(timeout=60)
    assert process.returncode == 1
    assert json.loads(stdout)["copied"] == 0
    assert not (tmp_path / "large").exists()


def test_a_download_is_not_published_before_the_server_has_a_digest(start_stowd, local, content, tmp_path):
    store = start_stowd()
    address = f"{store.create_repo()}/large"
    worker = store.pid_of("worker")
    os.kill(worker, signal.SIGSTOP)
    try:
        store.run("cp", local, address)
        early = store.run("cp", address, tmp_path / "back", "--digest-wait", 0.1, check=False)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert (early.returncode, "not verified" in early.stderr) == (1, True)
    assert not (tmp_path / "back").exists()

    report = json.loads(store.run("cp", address, tmp_path / "back", "--json").stdout)
    assert (report["bytes_moved"], report["bytes_resumed"]) == (0, SIZE)
    assert (tmp_path / "back").read_bytes() == content


def test_transfers_outlast_a_crash_of_the_store(start_stowd, local, content, tmp_path):
    store = start_stowd()
    repository = store.create_repo()
    store.run("cp", local, f"{repository}/old")
    with ThreadPoolExecutor() as pool, closing(Proxy(store.port)) as out, closing(Proxy(store.port)) as back:
        out.up.stall_at = back.down.stall_at = MIB
        lines = {out: (local, f"{repository}/new"), back: (f"{repository}/old", tmp_path / "back")}
        runs = [
            pool.submit(store.run, "cp", *line, "--retry-for", 90, env=via.env) for via, line in lines.items()
        ]
        assert out.stalled.wait(60) and back.stalled.wait(60)
        store.kill()
        out.release()
        back.release()
        store.start()
        for run in runs:
            run.result()
    assert (tmp_path / "back").read_bytes() == content
    assert store.s3().get_object(Bucket=repository, Key="new")["Body"].read() == content
