"""Measures an agent's work from the test's own process, without the turns and the phases of a run.

The workspace, the sandbox, the snapshot and the warden are the real ones.
"""

from contextlib import contextmanager

from sciworld_lib.agents.access import Credentials
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.measure.evaluators import Measurement, measure, run_script
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.lease import Lease
from sciworld_lib.runs.phases.dispatch import open_sandbox
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.search.control import measure_method
from sciworld_lib.sweep.sweep_file import whole_sweep
from sciworld_lib.tasks.sources.allow_list import read_only
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import new_options, set_up_workspace


class Measurer:
    """Fetches one of a project's papers, and then measures any number of methods on it."""

    def __init__(self, project, paper):
        run = Run(paper, "measured", "improve", 0)
        project.job("fetch", run)
        sweep = whole_sweep(project.config, project.folder)
        self._record = project.record(run)
        self._record.folder.mkdir(parents=True)
        credentials = Credentials.find(sweep, Agent("paper", "paper"))
        self._sandbox = open_sandbox(sweep, paper, self._record, credentials)
        self._options = new_options(sweep, self._record.paper, paper, "improve", is_control=False)

    @property
    def log(self) -> str:
        """All that the last script and its evaluators printed."""
        return self._record.evaluator_log.read_text()

    def measure_the_paper(self) -> Measurement:
        """Finds what the paper's own method needs on the held-out split, as an admission does."""
        with self._new_workspace() as (attempt, sandbox):
            return measure(attempt, sandbox, "test", self._options, is_papers_method=True)

    def measure(self, script, splits=("test",)) -> Measurement:
        """Runs an agent's script in a new workspace, and returns the last split's measurement of its work."""
        snapshot = self._record.snapshot
        protected = read_only(Source(self._record.paper.source))
        command = Command(["bash", "-c", f"{script}\ntrue"], read_only=protected, network=False)
        with self._new_workspace() as (attempt, sandbox):
            run_script(attempt, sandbox, "the agent's script", command)
            restore(snapshot, freeze(sandbox.workspace, snapshot, sandbox.mask), sandbox.workspace)
            for split in splits:
                measurement = measure_method(attempt, sandbox, split, self._options, {})
        return measurement

    @contextmanager
    def _new_workspace(self):
        record = self._record
        record.evaluator_log.unlink(missing_ok=True)
        sandbox, _ = set_up_workspace(record.paper, self._sandbox, self._options, "improve", is_control=False)
        with Lease(record.lease) as lease:
            yield Attempt(record, lease, None), sandbox
