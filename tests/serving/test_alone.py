"""The three services without the supervisor."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from stowd_common.settings import SERVICES
from tests.harness import eventually
from tests.harness.store import STOWD, clean_environment
from tests.serving.probes import get, is_ready, store_sample


def run(*arguments):
    command = [*STOWD, *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=60)


def test_services_run_alone_from_one_file_in_any_order(database, start_stowd, tmp_path):
    store = start_stowd(start=False)
    config = tmp_path / "stowd.toml"
    config.write_text(f'data = "{store.data}"\nport = {store.port}\ndatabase = "{database}"\n')
    assert run("init", "--config", config).returncode == 0
    key = store.key
    assert run("init", "--config", config).returncode == 0
    assert store.key == key

    with ExitStack() as stack:

        def launch(service):
            log = stack.enter_context(open(tmp_path / service, "w"))
            env = clean_environment() | {"STOWD_CONFIG": str(config)}
            process = stack.enter_context(subprocess.Popen([*STOWD, service], env=env, stderr=log))
            stack.callback(process.kill)
            eventually(lambda: get(f"{store.status_url(service)}/_/live")[0] == 200)
            return process

        processes = [launch("gateway")]
        assert not is_ready(store.url)
        processes += [launch("worker"), launch("api")]
        eventually(lambda: all(is_ready(store.status_url(service)) for service in SERVICES))
        assert store_sample(store)(store)
        for process in processes:
            process.terminate()
            assert process.wait(60) == 0

    for service in SERVICES:
        assert all(json.loads(line) for line in (tmp_path / service).read_text().splitlines())


def test_a_service_alone_imports_nothing_from_its_surroundings(database, start_stowd, tmp_path):
    store = start_stowd(start=False)
    (tmp_path / "uvloop.py").write_text("raise SystemExit('imported from outside')")
    flags = ["--data", str(store.data), "--port", str(store.port)]
    assert run("init", *flags, "--database", database).returncode == 0
    env = clean_environment() | {"STOWD_DATABASE": database, "PYTHONPATH": str(tmp_path)}
    for service in SERVICES:
        with subprocess.Popen(
            [sys.executable, "-m", "stowd", service, *flags], env=env, cwd=tmp_path
        ) as process:
            try:
                live = f"{store.status_url(service)}/_/live"
                eventually(lambda live=live, process=process: get(live)[0] == 200 or process.poll())
                assert process.poll() is None
            finally:
                process.kill()


@pytest.mark.parametrize("command", ["init", "api", "worker"])
def test_a_missing_database_is_named(command, tmp_path):
    result = run(command, "--data", tmp_path)
    assert result.returncode == os.EX_CONFIG
    assert "--database or STOWD_DATABASE" in result.stderr


def test_a_service_names_a_taken_port(database, start_stowd):
    store = start_stowd(start=False)
    flags = ("--data", store.data, "--port", store.port)
    assert run("init", *flags, "--database", database).returncode == 0
    with socket.create_server(("127.0.0.1", store.port)):
        result = run("gateway", *flags)
    assert result.returncode == os.EX_CONFIG
    assert str(store.port) in result.stderr
    assert "Traceback" not in result.stderr
