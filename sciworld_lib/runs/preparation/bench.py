"""The bench, at which a paper's own scripts run for all of its runs: a record and a sandbox with no agent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Exit, run_script
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.runs.phases.dispatch import open_sandbox
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.tasks.data.placement import WorkspaceOptions
from sciworld_lib.tasks.sources.repository import git
from sciworld_lib.tasks.sources.source import ORIGIN, Source, is_within
from sciworld_lib.tasks.workspace import copy_files, new_options, set_up_workspace


@dataclass
class Bench:
    attempt: Attempt
    sandbox: Sandbox
    env: dict[str, str]  # These are the variables of `passthrough_env`.

    @property
    def paper_folder(self) -> PaperFolder:
        return self.attempt.record.paper

    @property
    def source(self) -> Source:
        return Source(self.paper_folder.source, self.sandbox.paper.submission)

    @property
    def see_log(self) -> str:
        return f"see {self.attempt.record.evaluator_log}"

    def options(self, mode: str = "improve", *, is_control: bool = True) -> WorkspaceOptions:
        """Returns the options of a new run, by default those of the paper's own method."""
        return new_options(
            self.sandbox.sweep, self.paper_folder, self.sandbox.paper.id, mode, is_control=is_control
        )

    def set_up_workspace(self, options: WorkspaceOptions) -> Sandbox:
        """Builds the workspace of the paper's own method, and returns the sandbox that has its data."""
        return set_up_workspace(self.paper_folder, self.sandbox, options, "improve", is_control=True)[0]

    def lay_out_whole_source(self) -> None:
        workspace = self.sandbox.workspace
        guarded.remove(workspace)
        workspace.mkdir(parents=True)
        paths = [path for path in self.source.files() if not is_within(path, ORIGIN, "normalization")]
        copy_files(self.source, {path: path for path in paths}, workspace, not self.sandbox.is_container)
        # Some scripts ask git for their root.
        git(workspace, "init", "--quiet", "--template=")

    def silence(self, *scripts: str) -> None:
        """Empties these scripts in the workspace, for a caller that would run them out of turn."""
        for script in scripts:
            guarded.write(self.sandbox.workspace, script, b"#!/bin/sh\n", 0o755)

    def run(self, name: str, *argv: str, env: dict[str, str] | None = None) -> Exit:
        hosts = self.sandbox.paper.hosts if self.sandbox.sweep.is_foreign else None
        command = Command(list(argv), self.env | (env or {}), hosts=hosts, prepares=True)
        return run_script(self.attempt, self.sandbox, name, command)


@contextmanager
def at_the_bench(
    sweep: Sweep, paper_id: str, record: Record, phase: str, deadline: float | None = None
) -> Iterator[Bench]:
    """Opens the bench, as an attempt at the phase.

    Another job may have done the work while this one waited for the lease, so the caller looks again.
    """
    credentials = Credentials.find(sweep, Agent("paper", "paper"))
    sandbox = open_sandbox(sweep, paper_id, record, credentials)
    with waiting_for(record.lease) as lease:
        attempt = Attempt(record, lease, deadline)
        was_killed = attempt.state.was_killed
        with attempt.working_on(phase):
            try:
                if was_killed:
                    sandbox.recover()
                yield Bench(attempt, sandbox, credentials.passed_through)
            finally:
                guarded.remove(sandbox.workspace)
