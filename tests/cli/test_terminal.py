import os
import pty
import signal
import subprocess
from contextlib import suppress

from tests.cli.trees import MIB, noise
from tests.harness import eventually


def on_a_terminal(cli, *arguments, typed=b""):
    keyboard, terminal = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "120"}
    process = cli.start(*arguments, env=env, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    os.write(keyboard, typed)
    screen = b""
    with suppress(OSError):  # EIO, once the command has let go of the terminal.
        while block := os.read(keyboard, 1 << 16):
            screen += block
    os.close(keyboard)
    return process.wait(60), screen.decode()


def test_progress_shows_on_a_terminal_only(cli, repo, tmp_path):
    (tmp_path / "large").write_bytes(noise(6 * MIB))
    line = ("cp", "large", f"{repo}/", "--part-size", 5)
    status, screen = on_a_terminal(cli, *line)
    assert status == 0
    assert "1 file done, 6.0 MiB moved" in screen
    piped = cli(*line)
    assert piped.stderr == ""
    assert piped.stdout.startswith("1 file copied; 6.0 MiB moved")


def test_deleting_everything_asks_first(cli, repo, bucket):
    bucket.put({"a": b"x"})
    for line in (("repo", "delete", repo, "--force"), ("rm", "-r", repo)):
        status, screen = on_a_terminal(cli, *line, typed=b"n\n")
        assert (status, "[y/N]" in screen) == (1, True)
        assert bucket.names() == ["a"]
    assert on_a_terminal(cli, "rm", "-r", repo, "--yes")[0] == 0
    assert bucket.names() == []
    assert on_a_terminal(cli, "repo", "delete", repo, "--force", typed=b"y\n")[0] == 0
    cli("repo", "show", repo, status=1)


def test_an_interrupted_stream_stores_nothing(cli, repo, bucket):
    process = cli.start("cp", "-", f"{repo}/piped", "--part-size", 5, stdin=subprocess.PIPE)
    process.stdin.write(noise(11 * MIB))
    process.stdin.flush()
    eventually(bucket.open_uploads)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert process.stderr.read() == b""
    assert (bucket.names(), bucket.open_uploads()) == ([], [])


def test_a_reader_that_leaves_early_causes_no_noise(cli, repo, bucket):
    bucket.put({"large": noise(MIB)})
    process = cli.start("cp", f"{repo}/large", "-")
    process.stdout.read(1)
    process.stdout.close()
    assert process.wait(60) == 1
    assert process.stderr.read() == b""
