"""The commands that serve. Each imports what it needs when it runs, so that `stowd --help` stays quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from stowd.serving.isolation import isolate
from stowd_common.errors import SetupError
from stowd_common.settings import Settings
from stowd_common.settings_options import settings_command


class SetupFailed(click.ClickException):
    """Its exit code tells a supervisor that starting again will not help."""

    exit_code = os.EX_CONFIG


@settings_command()
def up(settings: Settings) -> None:
    """Run a whole store on this machine."""
    from stowd.serving.supervisor import supervise

    with _serving(settings):
        supervise(settings)


@settings_command(without=["postgres"])
def init(settings: Settings) -> None:
    """Prepare a store whose services run alone."""
    from stowd.install import prepare
    from stowd.serving.admin_env import Endpoint, write_admin_env
    from stowd.serving.data_directory import claim

    with _serving(settings):
        _require_database(settings)
        endpoint = Endpoint.of(settings)
        with claim(settings.data):
            write_admin_env(settings, endpoint, prepare(settings))
    click.echo(
        f"The store is prepared. The admin key is in {click.format_filename(settings.admin_env_file)}."
    )


@settings_command(without=["postgres"])
def api(settings: Settings) -> None:
    """Run the api alone: admission, catalog, control."""
    isolate("api", settings)
    from stowd_api.main import serve

    with _serving(settings):
        _require_database(settings)
        serve(settings)


@settings_command(without=["database", "postgres"])
def gateway(settings: Settings) -> None:
    """Run the gateway alone: the client protocols."""
    isolate("gateway", settings)
    from stowd_gateway.main import serve

    with _serving(settings):
        serve(settings)


@settings_command(without=["postgres"])
def worker(settings: Settings) -> None:
    """Run the worker alone: the background jobs."""
    isolate("worker", settings)
    from stowd_worker.main import serve

    with _serving(settings):
        _require_database(settings)
        serve(settings)


def _require_database(settings: Settings) -> None:
    if not settings.database:
        raise SetupError("Name the database with --database or STOWD_DATABASE. Only `stowd up` runs its own.")


@contextmanager
def _serving(settings: Settings) -> Iterator[None]:
    """Keep the database's password out of `ps`, and report a set-up error without a traceback."""
    context = click.get_current_context()
    if context.get_parameter_source("database") is click.core.ParameterSource.COMMANDLINE:
        from setproctitle import setproctitle

        setproctitle(f"stowd {context.info_name} --data {click.format_filename(settings.data)}")
    try:
        yield
    except SetupError as error:
        raise SetupFailed(str(error)) from None
