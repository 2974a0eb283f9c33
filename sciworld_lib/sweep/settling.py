"""The gate's part in a stopping rule: it takes the looks, holds runs back for them, and spares runs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report import settlement_notes
from sciworld_lib.report.rows import read_rows
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.retries import Retries
from sciworld_lib.sweep.steps import Decision, Step, Troubles

# A run with one of these outcomes has not failed. It lacks money or the user's leave, so a look waits for it.
_NOT_FAILED = ("pending", "stopped")
_HOLDING = (
    "stop_when_settled holds later papers back until a look shows that they are needed. "
    "Raise stop_when_settled.ahead to run more at once."
)


@dataclass
class Settling:
    """Takes a settlement further as runs end. `open_runs` has the open runs of each paper."""

    plan: Plan
    open_runs: dict[str, list[Run]]
    retries: Retries
    ledger: Ledger
    troubles: Troubles
    _steps: set[Step] | None = None  # These were left when the records were last read in vain.
    _stored: int = 0  # This many looks had been taken when they were last stored.

    def __post_init__(self) -> None:
        self._data = DataFolder(self.plan.sweep.records_dir)
        # These papers have a follow-up of a run that has begun.
        self._followed = {
            chain.paper_id for chain in self.plan.chains if not all(map(self.plan.is_new, chain.runs))
        }
        settlement = Settlement.of(self.plan.sweep)
        assert settlement
        self.settlement = settlement
        for sentence in settlement_notes.standing(settlement):
            self.retries.say(sentence)

    def sift(self, offered: list[Step], running: list[Step]) -> dict[Step, Decision]:
        """Holds or declines the steps that serve only runs which are not to begin now."""
        self.look([*offered, *running])
        decisions = {}
        for step in offered:
            with self.troubles.around(step):
                if decision := self._for_step(step):
                    decisions[step] = decision
        held = [step for step, decision in decisions.items() if decision == Decision.HOLD]
        if held:
            self.retries.say(_HOLDING)
        # A follow-up brings no look about, and may itself be waiting for the runs to end.
        if any(step not in decisions and not step.subject for step in (*offered, *running)):
            return decisions
        for step in held:
            reason = f"not started, as look {self.settlement.taken + 1} waits for runs that are not final"
            self.retries.notes |= dict.fromkeys(self._served(step), ("pending", reason))
            decisions[step] = Decision.DECLINE
        return decisions

    def look(self, steps: Iterable[Step] = ()) -> None:
        """Takes the looks that none of these steps, which are ready or running, can change any more."""
        settlement = self.settlement
        left = {step for step in steps if not step.subject and step.rule != "all"}
        while not settlement.is_over and left != self._steps and not self._is_awaited(left):
            taken = settlement.taken
            settlement.advance()
            if settlement.taken == taken and not self._pass_over_failures():
                self._steps = left
        if settlement.taken == self._stored:
            return
        self._store()
        for sentence in settlement_notes.standing(settlement):
            self.retries.say(sentence)
        # A run that has come as far as its main phase keeps its money until that step is declined.
        for run in filter(settlement.is_needless, self.plan.open):
            main = Step("main", run)
            if self.plan.is_new(run) and run not in self.retries.started and main not in left:
                self.spare(run)

    def _for_step(self, step: Step) -> Decision | None:
        if step.subject:
            return Decision.DECLINE if self.plan.spared.issuperset(self.plan.chain_of[step].runs) else None
        if not (runs := self._served(step)):
            return None
        if not all(map(self.settlement.is_needless, runs)):
            return None if self.settlement.is_in_reach(runs[0].paper) else Decision.HOLD
        for run in runs:
            self.spare(run)
        return Decision.DECLINE

    def _served(self, step: Step) -> list[Run]:
        """Returns the runs that the step is for, or none if it is also for work that has begun."""
        if run := step.run:
            if step.rule == "main":
                is_new = not (self.retries.state(run).has_begun or self.retries.is_taken(step, run))
            else:
                is_new = step.rule == "setup" and self.plan.is_new(run)
            return [run] if is_new else []
        runs = self.open_runs.get(step.paper_id, [])
        return runs if all(map(self.plan.is_new, runs)) and step.paper_id not in self._followed else []

    def spare(self, run: Run) -> None:
        if run not in self.plan.spared:
            self.plan.spared.add(run)
            self.ledger.spare(run, self.plan.open[run].usage)

    def _is_awaited(self, steps: set[Step]) -> bool:
        """Says whether any of the steps leads to a run that the next look waits for."""
        runs = set(self.settlement.awaited)
        # The image has no paper, and every run may need it.
        papers = {"", *(run.paper for run in runs)}
        return any(step.run in runs if step.run else step.paper_id in papers for step in steps)

    def _pass_over_failures(self) -> bool:
        """Takes the next look without the runs that it waits for, if this call has given all of them up."""
        settlement = self.settlement
        rows = read_rows(self._data, settlement.awaited, self.retries.notes)
        if any(row.outcome in _NOT_FAILED for row in rows):
            return False
        passed_over = settlement.looks.passed_over
        passed_over += ({} for _ in range(len(passed_over), settlement.taken + 1))
        passed_over[settlement.taken] |= {row.run: row.has_begun for row in rows if not row.is_final}
        settlement.advance()
        return True

    def _store(self) -> None:
        """Stores the looks before any run starts because of them.

        Those that found nothing final are taken again by the next call, or an outage would use them all up.
        """
        settlement = self.settlement
        looks = settlement.looks
        looks.passed_over += ({} for _ in range(len(looks.passed_over), settlement.taken))
        kept = settlement.taken
        while kept and not settlement.has_new_scores(kept - 1):
            kept -= 1
        lacks_only_the_last = 0 < kept == len(settlement.design.sizes) - 1
        if kept == settlement.taken or lacks_only_the_last:
            looks.write(self._data)
        elif kept:
            replace(looks, passed_over=looks.passed_over[:kept]).write(self._data)
        self._stored = settlement.taken
