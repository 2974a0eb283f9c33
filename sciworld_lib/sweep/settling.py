"""The gate's part in a stopping rule: it takes the looks, holds runs back for them, and spares the needless."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report import settlement_notes
from sciworld_lib.report.rows import Notes, read_rows
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.sweep.steps import Decision, Step

# A run with one of these outcomes has not failed. It lacks money or the user's leave, so a look waits for it.
_NOT_FAILED = ("pending", "stopped")


class Settling:
    """Takes a settlement further as runs end. `notes` are the gate's, which say why a run stays open."""

    def __init__(
        self, settlement: Settlement, data: DataFolder, notes: Notes, say: Callable[[str], None]
    ) -> None:
        self._settlement = settlement
        self._data = data
        self._notes = notes
        self._say = say
        self._steps: set[Step] | None = None  # These were left when the records were last read.
        self._stored = 0  # This many looks were taken when they were last stored.

    def look(self, steps: Iterable[Step]) -> None:
        """Takes the looks that none of these steps, which are ready or running, can change any more."""
        settlement = self._settlement
        left = {step for step in steps if not step.subject and step.rule != "all"}
        while not settlement.is_over and left != self._steps and not self._is_awaited(left):
            taken = settlement.taken
            settlement.advance()
            if settlement.taken == taken and not self._pass_over_failures():
                self._steps = left
        if settlement.taken > self._stored:
            self._store()
            for sentence in settlement_notes.standing(settlement):
                self._say(sentence)

    def sift(
        self, offered: list[Step], running: list[Step], runs_of: Callable[[Step], list[Run] | None]
    ) -> dict[Step, Decision]:
        """Holds or declines the steps that serve only runs which are not to begin now.

        `runs_of` gives the runs that a step serves, or None if it also serves work that has begun.
        """
        self.look([*offered, *running])
        settlement = self._settlement
        decisions = {}
        held = defaultdict(list)
        for step in offered:
            if not step.paper_id and not step.run:
                continue
            if (runs := runs_of(step)) is None:
                continue
            needed = [run for run in runs if not settlement.is_needless(run)]
            if not needed:
                decisions[step] = Decision.DECLINE
            elif not settlement.is_in_reach(needed[0].paper):
                decisions[step] = Decision.HOLD
                held[step] = needed
        if held:
            self._say(
                "stop_when_settled holds later papers back until a look shows that they are needed. "
                "Raise stop_when_settled.ahead to run more at once."
            )
        # A follow-up may itself be waiting for the runs to end, and can bring no look about.
        others = [step for step in (*offered, *running) if step not in decisions and not step.subject]
        if held and not others:
            reason = f"not started, as look {settlement.taken + 1} waits for {settlement.awaited[0]}"
            self._notes |= {run: ("pending", reason) for runs in held.values() for run in runs}
            decisions |= dict.fromkeys(held, Decision.DECLINE)
        return decisions

    def _is_awaited(self, steps: set[Step]) -> bool:
        """Says whether any of the steps leads to a run that the next look waits for."""
        runs = set(self._settlement.awaited)
        papers = {run.paper for run in runs}
        return any(step.run in runs if step.run else step.paper_id in {"", *papers} for step in steps)

    def _pass_over_failures(self) -> bool:
        """Takes the next look without the runs that it waits for, if this call has given all of them up."""
        settlement = self._settlement
        rows = read_rows(self._data, settlement.awaited, self._notes)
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
        settlement = self._settlement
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
