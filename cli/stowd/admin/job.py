"""`stowd job`."""

import json
from datetime import timedelta

import click

from stowd.admin.waiting import Job, describe_progress, paged, print_findings, wait_for
from stowd.client.control import Control, with_control
from stowd.failures import BadArguments
from stowd.output import json_option, print_fields, print_json, print_table
from stowd_common.quantities import format_duration

_id_argument = click.argument("job_id", metavar="ID", type=click.IntRange(min=0))


@click.group()
def job() -> None:
    """Watch, retry and cancel background jobs."""


@job.command("list")
@click.option("--all", "-a", "ended", is_flag=True, help="Include those that ended in the last day.")
@json_option
@with_control
async def list_all(control: Control, ended: bool, as_json: bool) -> None:
    """List the jobs that wait, run or fail."""
    jobs = [found async for found in paged(control, "jobs", ended=json.dumps(ended))]
    if as_json:
        print_json(jobs)
        return
    print_table(
        ("id", "kind", "state", "every", "detail"),
        ((found["id"], found["kind"], found["state"], _every(found), _detail(found)) for found in jobs),
    )


@job.command()
@_id_argument
@click.option("--wait", is_flag=True, help="Wait until it is done.")
@json_option
@with_control
async def show(control: Control, job_id: int, wait: bool, as_json: bool) -> None:
    """Show a job, its last result, and the objects that it names."""
    found = await control.call("GET", "jobs", str(job_id))
    if wait and found["every_seconds"]:
        raise BadArguments(f"Job {job_id} recurs, and so is never done.")
    found = await wait_for(control, found) if wait else found
    if as_json:
        print_json(
            found | {"findings": [item async for item in paged(control, "jobs", str(job_id), "findings")]}
        )
    else:
        _print_job(found)
        await print_findings(control, found)


@job.command()
@_id_argument
@json_option
@with_control
async def retry(control: Control, job_id: int, as_json: bool) -> None:
    """Run a waiting, failing or cancelled job now."""
    (print_json if as_json else _print_job)(await control.call("POST", "jobs", str(job_id), "retry"))


@job.command()
@_id_argument
@json_option
@with_control
async def cancel(control: Control, job_id: int, as_json: bool) -> None:
    """Stop a job. What it has finished stays done; a recurring one runs again after its pause."""
    (print_json if as_json else _print_job)(await control.call("POST", "jobs", str(job_id), "cancel"))


def _every(found: Job) -> str:
    return format_duration(timedelta(seconds=found["every_seconds"])) if found["every_seconds"] else ""


def _detail(found: Job) -> str:
    if found["state"] == "running":
        return describe_progress(found["progress"])
    return found["error"] or (f"due {found['due'][:19]}Z" if found["due"] else "")


def _print_job(found: Job) -> None:
    fields = {
        "Job": found["id"],
        "Kind": found["kind"],
        "Arguments": found["arguments"] and json.dumps(found["arguments"]),
        "State": found["state"],
        "Every": _every(found),
        "Progress": describe_progress(found["progress"]),
        "Attempts": found["attempts"],
        "Error": found["error"],
        "Worker": found["worker"],
        "Created": found["created"],
        "Due": found["due"],
        "Finished": found["finished"],
        "Result": found["result"] and json.dumps(found["result"]),
    }
    print_fields({label: value for label, value in fields.items() if value})
