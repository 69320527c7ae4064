"""Kills and power cuts at random, under mixed load and upkeep. docs/faults.md describes it."""

import itertools
import random
import secrets
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

import click

from tests.faults.load import Load
from tests.faults.processes import Postgres, freeze_family
from tests.faults.rig import Rig
from tests.harness.loop_disk import LoopDisk

VICTIMS = ("gateway", "api", "worker", "postgres")
CUTS = ("everything", "volume")
UPKEEP = (
    ("gc", {"grace_seconds": 0}),
    ("rehome", {"volume": "main"}),
    ("gc", {"grace_seconds": 0}),
    ("rehome", {"volume": "second"}),
    ("scrub", {}),
)
# Acknowledged changes between two faults.
CALM = (10, 80)
POLL_SECONDS = 0.05


class Soak:
    """PostgreSQL and the volume `main` share one disk, and the volume `second` has another."""

    def __init__(self, directory, seed):
        self._directory, self._seed, self._chance = directory, seed, random.Random(seed)
        self._upkeep, self._job = itertools.cycle(UPKEEP), None
        self._lasting = []
        self.faults, self.jobs_done = Counter(), Counter()
        self.audits = self.own_exits = 0

    def __enter__(self):
        with ExitStack() as stack:
            self._system, self._second = (
                stack.enter_context(LoopDisk(self._directory, 16 << 30, name=name))
                for name in ("system", "second")
            )
            data = self._system.path / "data"
            postgres = stack.enter_context(closing(Postgres(data))).start()
            self._rig = stack.enter_context(Rig(postgres, "postgres", data, job_lease=timedelta(seconds=5)))
            self.ledger = self._rig.start().ledger
            self._rig.add_volume("second", self._second.path)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, *_):
        self._rig.prints_log = kind is not None
        self._stack.close()

    def run(self, faults):
        """Audits after each power cut, and at the end."""
        load, remaining = Load(self.ledger, self._lasting, self._seed, faults=True), list(faults)
        while remaining:
            self._add_lasting_object()
            with load.running(self._keep_up):
                while remaining:
                    load.await_changes(self._chance.randint(*CALM), self._supervise)
                    self._strike(fault := remaining.pop(0))
                    if fault in CUTS:
                        break
                load.await_changes(CALM[0], self._supervise)
            self._rig.audit()
            self.audits += 1
            self.ledger.abort_uploads()
            for writer in load.writers:
                writer.tidy()
        self._rig.await_idle()
        self._rig.audit_and_collect()

    def _add_lasting_object(self):
        """It lives through all later faults."""
        name = f"lasting/{len(self._lasting)}"
        self.ledger.put(name, self._chance.randbytes(self._chance.choice((2000, 60_000, 900_000))))
        self._lasting.append(name)

    def _strike(self, fault):
        rig = self._rig
        if fault == "everything":
            # No process outlives a real cut to act on what a dead disk tells it.
            for pid in (rig.postgres.pid, *(process.pid for process in rig.services.values())):
                freeze_family(pid)
            disks = (self._system, self._second)
            for disk in disks:
                disk.cut_power()
            for victim in VICTIMS:
                rig.kill(victim)
            rig.postgres.close()
            for disk in disks:
                disk.restore_power()
        elif fault == "volume":
            rig.cut_power(self._second)
        else:
            rig.kill(fault)
        rig.revive()
        rig.skip_waits()
        self.faults[fault] += 1

    def _supervise(self):
        """A worker ends by itself when it has lost a lease."""
        for name, process in list(self._rig.services.items()):
            if not process.is_alive():
                assert name == "worker" and "lost its lease" in self._rig.log(), f"the {name} ended by itself"
                self.own_exits += 1
                self._rig.replace(name)

    def _keep_up(self):
        """One step of keeping a job of upkeep under way at all times."""
        if self._job is None:
            kind, arguments = next(self._upkeep)
            self._job = self._rig.control("POST", kind, **arguments)
        elif (job := self._rig.job(self._job))["state"] == "done":
            assert not job["result"].get("damaged_objects") and not job["result"].get("alerts"), job
            self.jobs_done[job["kind"]] += 1
            self._job = None
        else:
            time.sleep(POLL_SECONDS)


def _listed(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))


@click.command()
@click.option("--kills", default=200, show_default=True, help="Of the gateway, api, worker and PostgreSQL.")
@click.option("--power-cuts", default=50, show_default=True, help="Of everything, and of one volume.")
@click.option("--seed", type=int, help="Chooses the faults and the load.  [default: random]")
def soak(kills, power_cuts, seed):
    """Kill services and cut the power under load, and check that nothing acknowledged is lost."""
    seed, began = secrets.randbelow(1_000_000) if seed is None else seed, time.monotonic()
    click.echo(f"Seed {seed}.")
    faults = [
        *itertools.islice(itertools.cycle(VICTIMS), kills),
        *itertools.islice(itertools.cycle(CUTS), power_cuts),
    ]
    random.Random(seed).shuffle(faults)
    with tempfile.TemporaryDirectory(prefix="stowd-soak-") as directory, Soak(Path(directory), seed) as run:
        run.run(faults)
    ledger = run.ledger
    click.echo(f"Faults: {_listed(run.faults)}. Workers that ended over a lost lease: {run.own_exits}.")
    click.echo(f"Changes: {ledger.acknowledged:,} acknowledged, {ledger.in_doubt:,} cut off or refused.")
    click.echo(f"Jobs finished: {_listed(run.jobs_done)}. Audits passed: {run.audits}.")
    click.echo(f"Nothing was lost, and nothing left behind, in {time.monotonic() - began:.0f} s.")
