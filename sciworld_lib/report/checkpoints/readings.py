"""What a run scored at each point: the lines of checkpoints.tsv."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from sciworld_lib.config.budget import Point
from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.measure.checkpoints.agreement import has_agents_values
from sciworld_lib.records import checkpoints
from sciworld_lib.records.checkpoints import OWN, Checkpoints, Standing, is_within, standing_at, used_so_far
from sciworld_lib.records.circumstances import evaluators_of
from sciworld_lib.records.events import Used
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import Record
from sciworld_lib.records.seals import seal_of
from sciworld_lib.records.state import State
from sciworld_lib.report.evaluation import assess_measured, voiding
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.comparison import bounded_gain
from sciworld_lib.tasks.sources.source import read_coefficients
from sciworld_lib.text import one_line

# These are the statuses of a point, besides those of `records.checkpoints`.
MEASURED = "measured"
NOT_MEASURED = "not_measured"
NONE = "none"
PENDING = "pending"
# These say how a copy stands to its evaluation.
EXACT = "exact"
CONFIRMED = "confirmed"
LATE = "late"
_LOWEST_GAIN = -1.0


class Reading(NamedTuple):
    """A run at one point. Its fields are the columns of checkpoints.tsv that follow the run's."""

    unit: str
    point: float
    status: str
    checkpoint: int | None = None
    hours: float | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    fni: float | None = None
    fni_train: float | None = None
    fni_test: float | None = None
    fni_counted: float | None = None
    fni_test_counted: float | None = None
    gain_test_counted: float | None = None
    flags: str = ""
    seal: str = ""
    copy: str = ""
    reason: str = ""


def readings_of(sweep: Sweep, row: Row, memo: Memo | None = None) -> list[Reading]:
    """Returns the run at each of the sweep's points. A final run's journal is read once for the memo."""
    points = sweep.checkpoints.points if sweep.checkpoints else []
    if not (record := row.record) or not points:
        return [Reading(*point, PENDING, reason="the run is not final") for point in points]

    def read() -> list[Reading]:
        return list(map(_Reader(row, record, read_state(record.journal)).at, points))

    try:
        stored = (memo or Memo()).get(f"{row.run} {row.checksum} {points}", partial(in_isolation, read))
    except (OSError, RunError) as error:
        return [Reading(*point, NOT_MEASURED, reason=one_line(str(error))) for point in points]
    return [Reading(*fields) for fields in stored]


@dataclass
class _Reader:
    row: Row
    record: Record
    state: State

    def at(self, point: Point) -> Reading:
        state = self.state
        if not state.checkpoints or state.checkpoints["refusal"]:
            why = (
                state.checkpoints["refusal"] if state.checkpoints else "the run worked without `checkpoints`"
            )
            return Reading(*point, NONE, reason=why)
        standing = standing_at(state, point)
        if standing.kind == checkpoints.NOT_COUNTED or (point.kind == "tokens" and not self._has_known_usage):
            return Reading(
                *point, checkpoints.NOT_COUNTED, reason="the harness can't count this for the agent"
            )
        reading = Reading(*point, standing.kind)
        match standing.kind:
            case checkpoints.FINAL:
                return _scored(self._with_use(reading, used_so_far(state)), self.row)
            case checkpoints.HANDED_OVER if state.data["has_method"]:
                return _scored(reading._replace(reason="it still had the paper's method"), self._papers_own)
            case checkpoints.HANDED_OVER | checkpoints.NO_CANDIDATE:
                failure = Row(self.row.run, self.row.basis, "no_scores", "")
                return _scored(reading._replace(reason="it had no method yet"), failure)
            case checkpoints.NOT_KEPT:
                return reading._replace(reason="the search had no `checkpoints` then")
        return self._checkpoint(point, standing)

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self.state)

    @property
    def _has_known_usage(self) -> bool:
        assert self.state.setup
        facts = self.state.setup["run"]
        return has_known_usage(facts["agent"], facts.get("model"))

    @property
    def _papers_own(self) -> Row:
        """The paper's method scores 0 by definition, so it needs no measurement."""
        zero = None if self.row.coefficients == "none" else 0.0
        scores: dict[str, Any] = dict.fromkeys(("fni", "fni_train", "fni_test"), zero)
        return Row(self.row.run, self.row.basis, "finished", "", split_gains={"test": 0.0}, **scores)

    def _with_use(self, reading: Reading, used: Used) -> Reading:
        tokens = used["tokens"] if self._has_known_usage else None
        return reading._replace(hours=round(used["seconds"] / 3600, 6), tokens=tokens, cost_usd=used["usd"])

    def _checkpoint(self, point: Point, standing: Standing) -> Reading:
        assert standing.used
        number = standing.number
        reading = self._with_use(Reading(*point, MEASURED, number), standing.used)
        kept = self._checkpoints.kept.get(number)
        measured_as = self._checkpoints.measured_as(number)
        if not kept or measured_as is None:
            usual = "its job ended before the copy was made, or the point was named later"
            return reading._replace(
                status=checkpoints.NOT_KEPT, reason=(kept and kept.get("problem")) or usual
            )
        if problem := self._problem_with(measured_as):
            return reading._replace(status=NOT_MEASURED, reason=problem)
        state = self.state if measured_as == OWN else self._checkpoints.as_run(measured_as)
        row = replace(self.row, reason="") if measured_as == OWN else self._row_of(state)
        if not kept["late"]:
            return _scored(reading._replace(copy=EXACT, reason=row.reason), row)
        late = f"{', '.join(kept['late'])} may have changed after the evaluation"
        reading = reading._replace(reason="; ".join(filter(None, [row.reason, late])))
        if has_agents_values(self.record, state, number):
            return _scored(reading._replace(copy=CONFIRMED), row)
        # Such a copy may hold work that was paid for after the point. Else it counts, even if it fails:
        # an agent could otherwise take its bad points off the curve by making their copies late.
        if not is_within(kept["used"], point):
            return reading._replace(status=checkpoints.NOT_KEPT, copy=LATE)
        return _scored(reading._replace(copy=LATE), row)

    def _problem_with(self, number: int) -> str:
        if number == OWN:
            return ""
        ended = self._checkpoints.ended.get(number)
        if not ended or ended["problem"]:
            return ended["problem"] if ended else "its measurement was not finished"
        own = evaluators_of(self._checkpoints.as_run(number))
        is_outdated = any(own.get(split) != version for split, version in evaluators_of(self.state).items())
        return "it was measured with another version of the evaluator than the run" if is_outdated else ""

    def _row_of(self, state: State) -> Row:
        """Scores a checkpoint as a run with that state is scored."""
        mode = self.row.run.mode
        assessment = assess_measured(
            self.record, state, mode, read_coefficients(self.record.paper.coefficients, mode)
        )
        fni = assessment["fni"]
        cells = {split: compared["rows"] for split, compared in assessment["splits"].items()}
        is_scored = any(cell["run"] is not None for own in cells.values() for cell in own)
        reasons = [*(event["reason"] for event in state.measured.values()), *voiding(state)]
        return Row(
            self.row.run,
            self.row.basis,
            "finished" if is_scored else "no_scores",
            next(filter(None, reasons), ""),
            fni=fni["fni"],
            fni_train=fni["fni_train"],
            fni_test=fni["fni_test"],
            flags=[flag for flag in fni["flags"] if is_scored or flag != "missing_cells"],
            seal=seal_of(state).level,
            split_gains={split: bounded_gain({split: own}) for split, own in cells.items()},
        )


def _scored(reading: Reading, row: Row) -> Reading:
    """Adds a row's scores, and what the fair mean would count for them."""
    held_out = None
    if row.fni_counted is not None:
        has_score = not row.has_failed and row.fni_test is not None
        held_out = max(row.fni_test or 0.0, row.basis.floor) if has_score else row.basis.floor
    return reading._replace(
        fni=row.fni,
        fni_train=row.fni_train,
        fni_test=row.fni_test,
        fni_counted=row.fni_counted,
        fni_test_counted=held_out,
        gain_test_counted=_LOWEST_GAIN if row.has_failed else row.split_gains.get("test"),
        flags=",".join(row.flags),
        seal=row.seal,
    )
