import socket
import subprocess
import sys

import pytest


def test_help_imports_no_subcommand():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stowd", "--help"], capture_output=True, text=True
    )
    assert "sync" in result.stdout
    assert not any(heavy in result.stderr for heavy in ("aiohttp", "grpc", "rich", "stowd.files"))


def test_life_of_a_repository(cli, stowd):
    created = cli("repo", "create", "life", "--description", "first\x1b[2J").stdout
    assert f"aws s3 cp FILE s3://life/ --endpoint-url {stowd.url}" in created
    assert "exists" in cli("repo", "create", "life", status=1).stderr
    assert "first\\x1b[2J" in cli("repo", "list").stdout
    cli("cp", "-", "life/note", input="12345")

    changed = cli.json("repo", "set", "life", "--read-only")
    assert (changed["read_only"], changed["description"]) == (True, "first\x1b[2J")
    assert (changed["entries"], changed["live_bytes"]) == (1, 5)
    assert "read-only" in cli("cp", "-", "life/other", input="x", status=1).stderr
    assert "writable" in cli("repo", "set", "life", "--writable", "--description", "").stdout
    assert cli.json("repo", "show", "life")["description"] == ""

    assert "--force" in cli("repo", "delete", "life", status=1).stderr
    assert cli.json("repo", "delete", "life", "--force") == {"name": "life", "deleted": True}
    assert "life" not in [found["name"] for found in cli.json("repo", "list")]


@pytest.mark.parametrize(
    ("arguments", "env", "status", "words"),
    [
        (["repo", "create", "Not_Valid"], {}, 2, "lower-case"),
        (["repo", "show", "absent"], {}, 1, "No repository"),
        (["repo", "set", "absent"], {}, 2, "Name a setting"),
        (["repo", "list"], {"STOWD_CONTROL_URL": "", "STOWD_KEY": ""}, 2, "source DIR/admin.env"),
        (["ls"], {"STOWD_KEY": "no-colon"}, 2, "ID:SECRET"),
        (["ls"], {"STOWD_KEY": "nobody:secret"}, 1, "key"),
        (["rm", "any/name"], {"STOWD_KEY": "nobody:secret"}, 1, "key"),
        (["ls"], {"STOWD_URL": "localhost:8700"}, 2, "http://HOST:PORT"),
        (["ls"], {"STOWD_CA_FILE": "absent.pem"}, 2, "absent.pem"),
    ],
)
def test_bad_input_is_explained(cli, arguments, env, status, words):
    assert words in cli(*arguments, env=env, status=status).stderr


def test_a_store_that_is_not_running_is_named(cli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"Cannot connect to {url}" in cli("ls", "--url", url, status=1).stderr


def test_tls_is_verified(stowd_tls):
    stowd_tls.run("repo", "create", "cli-over-tls")
    stowd_tls.run("cp", "-", "cli-over-tls/a", input="secret")
    assert stowd_tls.run("cp", "cli-over-tls/a", "-").stdout == "secret"
    untrusted = stowd_tls.run("ls", env={"STOWD_CA_FILE": ""}, check=False)
    assert untrusted.returncode == 1
    assert "STOWD_CA_FILE" in untrusted.stderr
