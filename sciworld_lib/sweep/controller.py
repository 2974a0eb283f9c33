"""One call of the sweep, in the process that plans and submits."""

import atexit
import hashlib
import os
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.cluster import executor, slurm
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.cluster.servers.fleet import Fleet
from sciworld_lib.cluster.servers.launchers import OnSlurm, OnThisMachine
from sciworld_lib.config.loader import refuse
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.files.deferral import deferring
from sciworld_lib.files.hiccups import patiently, watch_lookups
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import Busy, Lease, live_holder
from sciworld_lib.sweep import patches, preflight, storage
from sciworld_lib.sweep.channel.supervision import Supervisor
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.gate import Gate
from sciworld_lib.sweep.plan import EXAMINED_PAPERS, Plan
from sciworld_lib.sweep.steps import named
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG, read_assignments, read_sweep
from sciworld_lib.sweep.waves import Waves
from sciworld_lib.text import count, printable, say

# `sw check` sets this. Its controller admits the papers and starts no run.
ONLY_ADMITS = "SCIWORLD_ONLY_ADMITS"


class Controller:
    """Plans as the Snakefile is read. Then comes `preview`, or `begin`, `open_gate` and `finish`."""

    def __init__(self, workflow: Any) -> None:
        given = workflow.config_settings
        files = list(given.configfiles) or [Path(workflow.basedir, DEFAULT_CONFIG)]
        overrides = read_assignments(given.config_args)
        self._origin = ", ".join(map(str, files))
        # Snakemake also reads the Snakefile for a dry run or a listing, which must change nothing.
        with deferring() as self._pinning:
            self.sweep = patiently(lambda: read_sweep(files, overrides, Path.cwd(), self._origin))
        self.sweep = replace(self.sweep, only_admits=bool(os.environ.pop(ONLY_ADMITS, "")))
        watch_lookups((self.sweep.data_dir, self.sweep.records_dir))
        self._data = DataFolder(self.sweep.records_dir)
        self._lease = self._data.check_lease if self.sweep.only_admits else self._data.lease
        self._rival = patiently(lambda: live_holder(self._lease))
        self._planned_at = self._last_use()
        self.plan = Plan.make(self.sweep, self._origin)
        refuse(self._origin, patiently(lambda: list(preflight.config_problems(self.plan))))
        self.resources = Resources(self.sweep)
        # This is set where this controller carries on the call of `sw sweep --submit`.
        self._since = float(os.environ.pop(slurm.SUBMITTED_AT, 0))
        self._stored = self.sweep.dumps()
        digest = hashlib.sha256(self._stored.encode()).hexdigest()[:16]
        self.config = self._data.sweep / f"config-{digest}.json"
        # A Snakemake inside a job reads this in place of the user's file. It only names `config`.
        self.job_config = self.config.with_suffix(".job.json")
        self.waves: Waves | None = None  # Without them, Snakemake plans the whole call at once.
        self._gate: Gate | None = None
        self._held: Lease | None = None
        self._said: set[str] = set()
        executor.register()
        patches.install(workflow, self)

    @property
    def has_lease(self) -> bool:
        return self._held is not None and not self._held.is_lost

    @property
    def targets(self) -> list[Path]:
        return self.waves.first_targets if self.waves else self.plan.targets

    def finish(self) -> None:
        """Writes and prints the tables. Exits with 1 while any run is not final, or any follow-up is open."""
        if self.sweep.only_admits:
            return
        from sciworld_lib.report import summary
        from sciworld_lib.report.additions import summaries
        from sciworld_lib.report.outputs import read_leaderboard, write_results
        from sciworld_lib.report.terminal import print_results

        if self._gate and self._gate.settling and self.has_lease:
            patiently(self._gate.settling.look)
        board = read_leaderboard(self.sweep, self._gate.notes if self._gate else None)
        added = patiently(lambda: summaries(self.sweep))
        print_results(board, self.sweep.results_dir, added)
        try:
            write_results(self.sweep, board)
        except OSError as error:
            sys.exit(f"The tables could not be written: {error}")
        finally:
            if self._gate and self.plan.open:
                self._gate.notifier.send("the sweep has ended", summary.in_brief(board))
        if self.plan.left_out or any(row.is_open for row in board.rows):
            sys.exit(1)
        spared = {row.run for row in board.rows if row.is_spared}
        chains = [chain for chain in self.plan.chains if not spared.issuperset(chain.runs)]
        unfinished = Counter(
            chain.follow_up.noun for chain in chains if not chain.marker(chain.rules[-1]).exists()
        )
        if self._gate and unfinished:
            counts = " and ".join(count(number, noun) for noun, number in unfinished.items())
            sys.exit(f"{counts} not finished. The same command carries on.")

    def _write_tables_early(self) -> None:
        """Writes the tables once only follow-ups are left, since those can take hours and change no score."""
        from sciworld_lib.report.outputs import read_leaderboard, write_results

        with suppress(Exception):
            write_results(self.sweep, read_leaderboard(self.sweep, self._gate.notes if self._gate else None))
            nouns = dict.fromkeys(f"{chain.follow_up.noun}s" for chain in self.plan.chains)
            self._say(f"The tables are in {self.sweep.results_dir}. The {' and '.join(nouns)} go on.")

    def preview(self) -> list[str]:
        """Says what a real call would, and returns the outputs that it would make again."""
        for problem in preflight.machine_problems(self.plan, is_local=False):
            self._say(problem)
        self._warn()
        # The default profile hides Snakemake's own counts, together with its line for each finished job.
        self._say(f"Runs still to do: {len(self.plan.open)}. Not yet set up: {len(self.plan.new)}.")
        return [named(path, self.sweep.project) for path in self.plan.stale]

    def begin(self, *, is_local: bool) -> None:
        """Takes the sweep's lease, and makes the first changes to the disk."""
        try:
            if self._rival:
                raise self._rival
            problems = patiently(lambda: list(preflight.machine_problems(self.plan, is_local=is_local)))
            refuse(self._origin, problems)
            is_outdated = self._last_use() != self._planned_at
            storage.try_writing(self.sweep)
            self._held = Lease(self._lease).__enter__()
            atexit.register(self._held.__exit__)
            if is_outdated:
                self.plan = Plan.make(self.sweep, self._origin)
            self._prepare()
            self._warn(EXAMINED_PAPERS)
        except Busy as holder:
            advice = "Let it finish, or use `sw stop`. `sw resume` has it start stopped runs again."
            sys.exit(f"This sweep already has a controller: {holder}. {advice}")
        except (UserError, OSError) as error:
            sys.exit(printable(str(error)))

    def _last_use(self) -> int | None:
        """Returns when a lease of the sweep was last taken or given back, as by `sw rename` or `sw redo`."""
        folder = self._data.sweep
        return folder.stat().st_mtime_ns if folder.exists() else None

    def _warn(self, most_papers: int | None = None) -> None:
        for name, reason in (*self.plan.damaged.items(), *self.plan.left_out.items()):
            self._say(f"{name} is left out: {reason}.")
        # A paper's own jobs say what is wrong with its files.
        with suppress(OSError, RunError):
            for warning in preflight.warnings(self.plan, most_papers):
                self._say(warning)

    def open_gate(self, on_slurm: executor.Executor | None) -> Gate:
        """Makes the gate, and links it with Slurm's executor if that runs the jobs."""
        wave_size = self.waves.size if self.waves else 0
        try:
            fleets = patiently(lambda: self._fleets(on_slurm))
            gate = patiently(
                lambda: Gate(
                    self.plan, self.resources, bool(on_slurm), self._since, self._say, fleets, wave_size
                )
            )
        except OSError as error:
            sys.exit(printable(f"Nothing was started, as what the sweep has spent can't be read: {error}"))
        if self.plan.open:
            gate.follow_ups.on_runs_done = self._write_tables_early
        if on_slurm:
            on_slurm.serve(executor.SweepLink(self._data, self.resources, gate.refused, self._say))
        if self.sweep.channel and (self.plan.open or self.plan.chains) and not self.sweep.only_admits:
            atexit.register(Supervisor(self.config, lambda: self.has_lease, self._say).close)
        self._gate = gate
        return gate

    def _fleets(self, on_slurm: executor.Executor | None) -> dict[str, Fleet]:
        """Takes charge of the model servers. `sw check` leaves them to the sweep's own controller."""
        sweep = self.sweep
        if sweep.only_admits:
            return {}
        launcher = (
            OnSlurm(sweep, self.config, on_slurm.placed) if on_slurm else OnThisMachine(sweep, self.config)
        )
        return {name: Fleet(sweep, name, launcher, bool(on_slurm), self._say) for name in sweep.servers}

    def _prepare(self) -> None:
        for pin in self._pinning:
            patiently(pin)
        self.plan = self.plan.settled(self._origin)
        write_text(self.config, self._stored)
        write_json(self.job_config, {"sweep": str(self.config)})
        if not self._since:
            patiently(lambda: begin_call(self.sweep, self.plan.open))

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            # The log may lie on a disk that is failing.
            with suppress(OSError):
                say(message)
