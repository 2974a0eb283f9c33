"""The part of the gate that decides on the steps that runs share: fetches, images and preparations."""

import math
import time
from collections import defaultdict
from contextlib import suppress

from sciworld_lib.cluster.queue import Queue
from sciworld_lib.config.run import Admission, Run
from sciworld_lib.errors import PaperError
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.turns import Usage
from sciworld_lib.runs.admission.verdict import current_failure
from sciworld_lib.sweep import preparations
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.retries import Retries, Tries
from sciworld_lib.sweep.steps import Decision, Step, Troubles

_FETCHES_A_ROUND = 16
# These limit builds and downloads together: beside the controller, and as Slurm's jobs.
_LOCAL_DOWNLOADS = 2
_QUEUED_DOWNLOADS = 8


class PaperGate:
    def __init__(
        self, plan: Plan, retries: Retries, ledger: Ledger, queue: Queue, troubles: Troubles
    ) -> None:
        self._plan = plan
        self._sweep = plan.sweep
        self._data = DataFolder(plan.sweep.records_dir)
        self._retries = retries
        self._ledger = ledger
        self._queue = queue
        self._troubles = troubles
        self._has_work: dict[Step, bool] = {}
        self.open_runs = defaultdict[str, list[Run]](list)  # This has them by paper.
        for run in plan.open:
            self.open_runs[run.paper].append(run)

    def for_fetches_and_images(self, ready: list[Step]) -> dict[Step, Decision]:
        """Decides on the steps that need no money and wait for no run's turn."""
        fetches = sorted((step for step in ready if step.rule == "fetch"), key=self._place_of)
        others = [step for step in ready if not step.run and step.rule not in ("fetch", *preparations.RULES)]
        decisions = {}
        for step in others + fetches[:_FETCHES_A_ROUND]:
            with self._troubles.around(step):
                decisions[step] = self._try_once(step)
        return decisions

    def hold_later_fetches(self, decisions: dict[Step, Decision], running: list[Step]) -> None:
        """Lets an earlier run's setup, and the first agent, go before a fetch. Snakemake prefers those."""
        has_agent = any(step.rule == "main" for step in running)
        rules = ("setup",) if has_agent else ("setup", "main")
        starting = [step for step, decision in decisions.items() if decision == Decision.START]
        first = min((self._place_of(step) for step in starting if step.rule in rules), default=math.inf)
        for step in starting:
            if step.rule == "fetch" and self._place_of(step) > first:
                decisions[step] = Decision.HOLD

    def for_preparation(self, step: Step) -> Decision | None:
        """Returns None for a preparation that may start as soon as its paper's runs could."""
        paper_id = step.paper_id
        stops = self._retries.stops
        tries = self._retries.tries.get(step, Tries(0))
        paper_folder = self._data.paper(paper_id)
        record = {"admit": paper_folder.admission_record, "anchor": paper_folder.anchor_record}.get(step.rule)
        if tries.unseen and stops.hold(step, (record or paper_folder.preparation_record).stop):
            # A try that `sw stop` has ended is no failure.
            tries.unseen = 0
            return Decision.DECLINE
        decision = self._for_admission(step) if step.rule == "admit" else self._try_once(step)
        # The runs behind a stopped preparation keep their money, since they may yet start.
        if decision == Decision.DECLINE and step not in stops:
            for run in filter(self._plan.is_new, self.open_runs[paper_id]):
                self._ledger.settle(run, Usage())
        if decision != Decision.START:
            return decision
        if step not in self._has_work:
            self._has_work[step] = preparations.has_work(self._sweep, paper_folder, paper_id, step.rule)
        if not self._has_work[step]:
            return Decision.REWRITE
        return None if self.open_runs[paper_id] else Decision.START

    def are_all_runs_stopped(self, step: Step) -> bool:
        files = (self._data.record(run).stop for run in self.open_runs[step.paper_id])
        return self._retries.stops.hold(step, *files)

    def has_room(self, step: Step, preparing: set[Step]) -> bool:
        """Says whether a preparation may start beside the others. Only admissions have no limit."""
        downloads = sum(other.rule != "admit" for other in preparing)
        most = _QUEUED_DOWNLOADS if self._queue.takes(step) else _LOCAL_DOWNLOADS
        return step.rule == "admit" or downloads < most

    def _place_of(self, step: Step) -> int:
        """Returns the place in the plan of the step's run, or of its paper's first open run."""
        runs = [step.run] if step.run else self.open_runs[step.paper_id]
        return self._plan.places.get(runs[0], -1) if runs else -1

    def _try_once(self, step: Step) -> Decision:
        """Decides on a step that has no journal, and so gets a single try unless the disk failed it."""
        tries = self._retries.tries[step]
        file = self._data.paper(step.paper_id).fetch_error if step.paper_id else self._data.image_error
        gets_another = 0 < tries.unseen < self._sweep.recovery.failures and read_json(file).get("may_pass")
        if gets_another and tries.not_before > time.time():
            return Decision.HOLD
        if not tries.unseen or gets_another:
            # `sw check` may be at the same work.
            is_held_here = step.paper_id and is_held(self._data.paper(step.paper_id).preparation_record.lease)
            is_queued = self._queue.takes(step) and self._queue.has(step.label)
            return Decision.HOLD if is_held_here or is_queued else Decision.START
        if step.rule != "all" and not file.exists():
            reason = tries.refusal or "its job was killed"
            with suppress(OSError):
                write_json(file, {"outcome": "harness_error", "reason": f"{step.rule} failed: {reason}"})
        return Decision.DECLINE

    def _for_admission(self, step: Step) -> Decision:
        """Decides as for a run, since an admission's jobs are as long and are killed in the same ways."""
        paper_folder = self._data.paper(step.paper_id)
        admission = Admission.of(step.paper_id)
        notes = self._retries.notes
        if step not in self._has_work and (
            failure := current_failure(self._sweep, paper_folder, step.paper_id)
        ):
            decision = self._retries.decline(admission, PaperError.outcome, failure)
        else:
            decision = self._retries.by_record(step, admission) or Decision.START
        if decision == Decision.DECLINE and not paper_folder.fetch_error.exists() and admission in notes:
            outcome, reason = notes[admission]
            with suppress(OSError):
                write_json(paper_folder.fetch_error, {"outcome": outcome, "reason": reason})
        return decision
