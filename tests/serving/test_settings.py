"""Settings from flags, variables and a file."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from stowd_common.quantities import parse_duration, parse_size
from stowd_common.settings import Settings, default_data_directory
from stowd_common.settings_options import as_variables, settings_command


@pytest.fixture
def load(tmp_path):
    """Gives the settings that a command receives, or the message with which it refuses."""

    def run(*flags, env=None, toml=None, without=()):
        received = []
        command = settings_command(without=without)(lambda settings: received.append(settings))
        if toml is not None:
            (tmp_path / "stowd.toml").write_bytes(toml.encode() if isinstance(toml, str) else toml)
            flags = (*flags, "--config", str(tmp_path / "stowd.toml"))
        result = CliRunner().invoke(command, flags, env=env, catch_exceptions=False)
        return received[0] if result.exit_code == 0 else result.stderr

    return run


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    settings = load(
        "--port=1000",
        env={"STOWD_PORT": "2000", "STOWD_NODE": "variable"},
        toml='port = 3000\nnode = "file"\nhost = "::1"',
    )
    assert settings == Settings(port=1000, node="variable", host="::1")


def test_data_defaults_to_the_xdg_directory(load, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert load().data == default_data_directory() == tmp_path / "stowd"


def test_a_file_saved_on_windows(load):
    toml = '\ufeffLog-Level = "DEBUG "\r\nupload_expiry = "2 Days"\r\njob_lease = 5\r\nport = "9000"\r\n'
    assert load(toml=toml) == Settings(
        log_level="debug", upload_expiry=timedelta(days=2), job_lease=timedelta(seconds=5), port=9000
    )


def test_variables_from_a_file_with_crlf(load):
    assert load(env={"STOWD_HOST": "::1\r", "STOWD_PORT": "9000\r"}) == Settings(host="::1", port=9000)


def test_paths_start_at_home_the_working_directory_or_the_file(load, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "/home/ada")
    assert load("--data=~/store").data == load(toml='data = "~/store"').data == Path("/home/ada/store")
    assert load("--data=store").data == Path.cwd() / "store"
    assert load(toml='data = "store"').data == tmp_path / "store"


def test_every_way_to_write_a_list(load):
    assert (
        load("--domain=A.test", "--domain=b.test")
        == load(env={"STOWD_DOMAIN": "a.test, b.test"})
        == load(toml='domain = ["a.test", "b.test"]')
        == load(toml='domain = "a.test,b.test"')
        == Settings(domain=("a.test", "b.test"))
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "prot = 1"}, "Did you mean port?"),
        ({"toml": "colour = 1"}, "Unknown setting colour in "),
        ({"toml": "[gateway]\nport = 1"}, "has a table [gateway]"),
        ({"toml": "port = [1, 2]"}, "gives port more than one value"),
        ({"toml": "port = 1\nPORT = 2"}, "gives port more than one value"),
        ({"toml": "port = true"}, "'--port'"),
        ({"toml": "idle_timeout = 30s"}, "line 1"),
        ({"toml": "port = 1".encode("utf-16")}, "as TOML in UTF-8"),
        ({"toml": 'data = ""'}, "The path is empty"),
        ({"env": {"STOWD_DATABSE": "x"}}, "Unknown setting STOWD_DATABSE. Did you mean STOWD_DATABASE?"),
        ({"env": {"stowd_port": "1"}}, "Did you mean STOWD_PORT?"),
        ({"env": {"STOWD_CONFIG": "/absent.toml"}}, "Cannot read /absent.toml"),
        ({"env": {"STOWD_PORT": "65530"}}, "not in the range"),
        ({"env": {"STOWD_TOKEN_TTL": "soon"}}, "'soon' is not a duration"),
        ({"env": {"STOWD_JOB_LEASE": "0s"}}, "more than zero"),
        ({"env": {"STOWD_TLS_KEY": "key.pem"}}, "needs both --tls-cert and --tls-key"),
    ],
)
def test_bad_settings_are_named(load, given, message):
    assert message in load(**given)


def test_the_clients_variables_are_not_unknown(load):
    variables = dict.fromkeys(["STOWD_URL", "STOWD_CONTROL_URL", "STOWD_KEY", "STOWD_CA_FILE"], "x")
    assert load(env=variables) == Settings()


def test_a_withheld_setting_is_not_read_from_a_shared_file(load):
    given = {"toml": 'database = "a"', "env": {"STOWD_DATABASE": "b"}}
    assert load(**given, without=["database"]).database == ""


def test_settings_survive_the_trip_to_a_child(load):
    settings = Settings(
        data=Path("/a b,'c'/é"),
        database="postgresql://u:p%40@h/d",
        tls_cert=Path("/c"),
        tls_key=Path("/k"),
        domain=("a.test", "b.test"),
        job_lease=timedelta(milliseconds=1500),
        token_ttl=timedelta(minutes=90),
    )
    assert load(env=as_variables(settings)) == settings


@pytest.mark.parametrize(
    ("text", "seconds"), [("7d", 604800), ("30 s", 30), ("1H30M", 5400), ("250ms", 0.25), ("45", 45)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "size"), [("10 gb", 10**10), ("1.5GiB", 3 << 29), ("10Gi", 10 << 30), ("512", 512)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize("text", ["", "-5", "1,5 m", "1:30", "1.2.3m", "many"])
def test_an_ambiguous_quantity_is_refused(parse, text):
    with pytest.raises(ValueError, match="such as"):
        parse(text)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "stowd", "up", "--help"]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "click" in loaded
    assert not loaded & {
        "aiohttp",
        "asyncio",
        "cryptography",
        "grpc",
        "psycopg",
        "pydantic",
        "rattler",
        "rich",
    }


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/running.md").read_text()
    assert [name for name in Settings.__annotations__ if f"| `{name}` |" not in page] == []
