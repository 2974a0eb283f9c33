"""One row for each planned run, from its record."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Literal, TypeVar

from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError, PaperError, RunError
from sciworld_lib.files.hiccups import in_isolation, patiently
from sciworld_lib.records.circumstances import Conditions
from sciworld_lib.records.damage import explained, failure_in, sound_state
from sciworld_lib.records.events import Finding, Judgment
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.results import Rescore, Result, current_result, stored_part, tallies
from sciworld_lib.records.state import FINAL, SCORED, SPARED, State
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.evaluation import whole_result, worked_out
from sciworld_lib.scoring.assessment import AGENT_FLAGS, Basis
from sciworld_lib.scoring.comparison import Native
from sciworld_lib.tasks.sources.source import read_coefficients, scoring_hash

# A run's outcome and reason, where the controller knows more than the record.
Notes = dict[Run, tuple[str, str]]
_Key = TypeVar("_Key", bound=Hashable)
_OF_A_RESULT = (
    "outcome",
    "reason",
    "fni",
    "fni_train",
    "fni_test",
    "relative_gain",
    "bounded_gain",
    "split_gains",
    "flags",
    "seal",
    "seal_reason",
    "seconds",
    "findings",
    "dismissal",
    "distance",
    "rescores",
    "reported",
    "turns",
    "estimates",
    "is_imported",
    "checksum",
    "circumstances",
    "evaluators",
)


@dataclass(frozen=True)
class Row:
    """All that the tables know of a run. `usage` and `seconds` are None if it has had no turn."""

    run: Run
    basis: Basis
    outcome: str
    reason: str
    usage: Usage | None = None
    seconds: float | None = None
    fni: float | None = None
    fni_train: float | None = None
    fni_test: float | None = None
    relative_gain: float | None = None
    bounded_gain: float | None = None
    flags: list[str] = field(default_factory=list)
    seal: str = ""
    seal_reason: str = ""
    record: Record | None = None  # This is set for a run that has a result.
    checksum: str = ""  # It changes whenever the result does.
    is_damaged: bool = False
    findings: list[Finding] = field(default_factory=list)
    dismissal: str = ""
    distance: str = ""  # How far the paper's own method is from its published scores.
    rescores: list[Rescore] = field(default_factory=list)
    conditions: Conditions = field(default_factory=Conditions)
    circumstances: dict[str, list[str]] = field(default_factory=dict)
    evaluators: dict[str, str | None] = field(default_factory=dict)  # By split, the version that scored it.
    native: Native = field(default_factory=Native)
    reported: dict[str, dict[str, str]] = field(default_factory=dict)
    judgment: Judgment | None = None
    turns: int = 0
    estimates: int = 0  # This many of its requests have no count from the server.
    is_imported: bool = False
    split_gains: dict[str, float | None] = field(default_factory=dict)  # Each split's bounded gain.
    is_untouched: bool = False  # It has done no work, and no job is working on it.
    is_beyond: bool = False  # A stopping rule has not looked at its paper for its agent, so no mean takes it.

    def read_cells(self) -> dict[str, list[dict[str, Any]]]:
        """Reads each split's cells. A row keeps none, as those of all runs would not fit in memory."""
        return dict(self._read("cells")) if self.record else {}

    def read_progress(self) -> list[Sequence[Any]]:
        """Reads a final run's visible evaluations, each as the values of a `Point`."""
        return list(self._read("progress"))

    def _read(self, key: Literal["cells", "progress"]) -> Any:
        assert self.record
        # The same checksum spares hashing the paper's coefficients again for each run.
        part = stored_part(str(self.record.folder), self.checksum, key)
        return patiently(partial(whole_result, self.record))[key] if part is None else part

    @property
    def coefficients(self) -> str:
        return self.basis.origin

    @property
    def contradiction(self) -> str:
        """Says how a rescore has contradicted the run's score. No later rescore takes that back."""
        return next(filter(None, (one.get("contradiction") for one in reversed(self.rescores))), "")

    @property
    def is_final(self) -> bool:
        return self.outcome in FINAL

    @property
    def has_begun(self) -> bool:
        return not self.is_untouched

    @property
    def is_spared(self) -> bool:
        return self.outcome == SPARED

    @property
    def is_open(self) -> bool:
        """Says whether the sweep has yet to finish it."""
        return not (self.is_final or self.is_spared)

    @property
    def is_scored(self) -> bool:
        return self.outcome in SCORED

    @cached_property
    def has_failed(self) -> bool:
        return not self.is_scored or any(flag in AGENT_FLAGS for flag in self.flags)

    @cached_property
    def fni_counted(self) -> float | None:
        """Returns what the fair FNI takes for the run, which for a failure is the floor."""
        if self.coefficients == "none" or not self.is_final:
            return None
        return self.basis.floor if self.why_floor else self.fni

    @property
    def why_floor(self) -> str:
        """Says why a final run with coefficients counts as the floor, if it does."""
        if not self.is_scored:
            return "it has no scores"
        if flags := [flag for flag in self.flags if flag in AGENT_FLAGS]:
            return f"it has the flag {flags[0]}"
        lacks_a_split = (self.fni_train is None) != (self.fni_test is None) and "one_split" not in self.flags
        if self.fni is None or lacks_a_split:
            return "its FNI overflows or can't be computed"
        return "its FNI is lower" if self.fni < self.basis.floor else ""


def group(rows: Iterable[Row], key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    """Groups rows in the order in which the keys first appear. Planning uses it, and so it has no pandas."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def read_rows(data: DataFolder, runs: list[Run], notes: Notes) -> list[Row]:
    """An error in one run's record shows in that run's row, and in no other."""
    hashes = cache(lambda paper_id: scoring_hash(data.paper(paper_id)))
    bases: dict[tuple[str, str], Basis] = {}

    def basis_of(run: Run, result: Result | None = None) -> Basis:
        if (run.paper, run.mode) not in bases:
            bases[run.paper, run.mode] = _basis(data, run, result)
        return bases[run.paper, run.mode]

    def read(run: Run) -> Row:
        if result := current_result(data.record_path(run), hashes(run.paper)):
            return _final_row(data, run, basis_of(run, result), result)
        return _journals_row(data, run, basis_of(run), notes)

    rows = []
    for run in runs:
        try:
            rows.append(in_isolation(partial(read, run)))
        except Exception as error:
            basis = Basis()
            with suppress(Exception):
                basis = basis_of(run)
            outcome = error.outcome if isinstance(error, RunError) else HarnessError.outcome
            # What it has cost is unknown, and so then is its agent's total.
            reason = explained(data.record(run), error)
            rows.append(Row(run, basis, outcome, reason, Usage(usd=None), is_damaged=True))
    return rows


def _final_row(data: DataFolder, run: Run, basis: Basis, result: Result) -> Row:
    stored: Mapping[str, Any] = result
    return Row(
        run,
        basis,
        usage=Usage(**result["usage"]),
        record=data.record(run),
        conditions=Conditions(**result["conditions"]),
        native=Native(*result["native"]),
        judgment=result.get("judgment"),
        **{key: stored[key] for key in _OF_A_RESULT},
    )


def _journals_row(data: DataFolder, run: Run, basis: Basis, notes: Notes) -> Row:
    record = data.record(run)
    state = sound_state(record)
    if state.tested:
        return _final_row(data, run, basis, worked_out(record))
    outcome, reason = notes.get(run) or _open_outcome(data, record, state)
    usage = state.usage if state.turns else None
    seconds = state.seconds if state.turns else None
    return Row(
        run,
        basis,
        outcome,
        reason,
        usage,
        seconds,
        conditions=Conditions.of(state),
        is_untouched=not state.has_begun and not (state.attempts and is_held(record.lease)),
        **tallies(state),
    )


def _basis(data: DataFolder, run: Run, result: Result | None) -> Basis:
    """Takes the basis from a current result, which is quicker than adding the cohort's gains up again."""
    if result and (stored := stored_part(data.record_path(run), result["checksum"], "coefficients")):
        return Basis(**stored)
    try:
        return Basis.of(read_coefficients(data.paper(run.paper).coefficients, run.mode))
    except PaperError:
        return Basis()


def _open_outcome(data: DataFolder, record: Record, state: State) -> tuple[str, str]:
    """Returns the outcome and the reason of a run that is not final."""
    if record.stop.exists():
        return "stopped", "stopped by sw stop"
    if is_held(record.lease):
        return "pending", "a job is working on it"
    for path in (record.paper.fetch_error, record.error, data.image_error):
        if failure := failure_in(path):
            return failure
    if not state.attempts or (last := state.attempts[-1]).ending == "complete":
        return "pending", "its next phase has not started"
    return last.outcome, last.reason or "its job was killed"
