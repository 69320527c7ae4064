"""`stowd pool`."""

import click

from stowd.admin.upkeep import follow_rehome
from stowd.admin.waiting import no_wait_option
from stowd.client.control import Control, with_control
from stowd.output import json_option, print_json, print_table


@click.group()
def pool() -> None:
    """Choose how many copies are kept."""


@pool.command("list")
@json_option
@with_control
async def list_all(control: Control, as_json: bool) -> None:
    """List the pools."""
    pools = await control.call("GET", "pools")
    if as_json:
        print_json(pools)
    else:
        rows = ((found["name"], found["copies"], found["writable_volumes"]) for found in pools)
        print_table(("name", "copies", "writable volumes"), rows)


@pool.command("set")
@click.argument("name")
@click.option("--copies", type=click.IntRange(min=1), required=True, help="How many volumes hold each byte.")
@no_wait_option
@json_option
@with_control
async def change(control: Control, name: str, copies: int, no_wait: bool, as_json: bool) -> None:
    """Set the number of copies, for new uploads and for what is stored."""
    await follow_rehome(
        control, await control.call("PATCH", "pools", name, body={"copies": copies}), no_wait, as_json
    )
