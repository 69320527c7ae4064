import json
import subprocess
from urllib.parse import unquote_plus

import pytest

from tests.cli.proxy import Proxy


class Command:
    """The `stowd` command, run in the test's directory."""

    def __init__(self, store, directory):
        self._store = store
        self._directory = directory
        self.started = []

    def __call__(self, *arguments, status=0, **options):
        defaults = {"cwd": self._directory} | ({} if "input" in options else {"stdin": subprocess.DEVNULL})
        result = self._store.run(*arguments, check=False, **defaults | options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in str(result.stderr)
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        line = [*self._store.command, *map(str, arguments)]
        env = self._store.env | (env or {})
        self.started.append(subprocess.Popen(line, cwd=self._directory, env=env, **pipes | options))
        return self.started[-1]


class Bucket:
    """A repository as boto3 sees it, so that the command is not its own witness."""

    def __init__(self, s3, name):
        self._s3 = s3
        self._name = name

    def put(self, files):
        for name, content in files.items():
            self._s3.put_object(Bucket=self._name, Key=name, Body=content)

    def names(self):
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name, EncodingType="url")
        return [unquote_plus(item["Key"]) for page in pages for item in page.get("Contents", [])]

    def contents(self):
        return {
            name: self._s3.get_object(Bucket=self._name, Key=name)["Body"].read() for name in self.names()
        }

    def open_uploads(self):
        return self._s3.list_multipart_uploads(Bucket=self._name).get("Uploads", [])


@pytest.fixture
def cli(stowd, tmp_path):
    command = Command(stowd, tmp_path)
    yield command
    for process in command.started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def boto(stowd):
    return stowd.s3()


@pytest.fixture
def bucket(boto, repo):
    return Bucket(boto, repo)


@pytest.fixture
def proxy(stowd):
    proxy = Proxy(stowd.port)
    yield proxy
    proxy.close()
