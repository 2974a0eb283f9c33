"""What a run is doing now, from its record and the notes of the sweep's Slurm jobs."""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib.cluster import slurm
from sciworld_lib.cluster.slurm import JobNote
from sciworld_lib.config.run import Run
from sciworld_lib.errors import RunError
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.log import NOTE
from sciworld_lib.records.results import Result
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Entry
from sciworld_lib.report.progress import AGENT, HARNESS, Yardstick
from sciworld_lib.scoring.comparison import Native
from sciworld_lib.scoring.scores import Choice, parse_scores
from sciworld_lib.text import one_line, shown

# These are a run's activities.
WORKING = "working"  # A process holds its lease.
QUEUED = "queued"  # Slurm has a job for it, which has not begun to work.
WAITING = "waiting"  # It is open, and has no job.
FINAL = "final"

_ASK_SLURM_EVERY = 30.0
_LONGEST_UNSAVED = 60.0  # A turn journals its time at least this often.
_TAIL_BYTES = 2**18
_LONGEST_ACTION = 200
_DATED_NOTE = re.compile(rf"^{re.escape(NOTE)}\S+ \S+ ")


@dataclass(frozen=True)
class Live:
    """A run at this moment. What is unknown, or does not apply, is None."""

    activity: str
    phase: str | None = None  # It is in this phase, or has it next.
    job: str | None = None  # This is Slurm's id.
    since: float | None = None  # Its attempt began, or its job was submitted, at this time.
    hours: float | None = None  # This is the agent's time, which counts against the cap.
    cost_usd: float | None = None
    metric: str | None = None
    score: float | None = None  # This is the latest visible score, in the paper's own units.
    measured_by: str | None = None  # It says whose figure the score is: the agent's or the harness's.
    action: str | None = None

    @property
    def shown_time(self) -> str:
        if self.hours is None:
            return "-"
        minutes, seconds = divmod(round(self.hours * 3600), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    @property
    def shown_cost(self) -> str:
        return "-" if self.cost_usd is None else f"${self.cost_usd:,.2f}"

    @property
    def shown_score(self) -> str:
        whose = " (agent's own)" if self.score is not None and self.measured_by == AGENT else ""
        return shown(self.score, ".4g") + whose


class Jobs:
    """The Slurm jobs of a sweep's runs. Keep one object, since it spares Slurm repeated questions."""

    def __init__(self, data: DataFolder) -> None:
        self._data = data
        self._notes: dict[str, JobNote] = {}
        self._ended: set[Path] = set()
        self._next_question = 0.0

    def read(self) -> "Jobs":
        """Reads the jobs' notes. One outlives its job if the controller is gone, so Slurm is asked too."""
        with suppress(OSError):
            notes = [note for note in slurm.read_notes(self._data) if note.label != slurm.CONTROLLER]
            if notes and time.monotonic() >= self._next_question:
                self._find_ended(notes)
            self._notes = {note.label: note for note in notes if note.path not in self._ended}
        return self

    def of(self, run: Run | None) -> JobNote | None:
        return self._notes.get(slurm.label(run)) if run and self._notes else None

    def _find_ended(self, notes: list[JobNote]) -> None:
        jobs = slurm.queued_jobs(self._data)
        self._next_question = time.monotonic() + _ASK_SLURM_EVERY
        if jobs is not None:
            ids = {job.id for job in jobs.values()}
            alive = (note for note in notes if (note.job in ids if note.job else note.label in jobs))
            self._ended = {note.path for note in notes} - {note.path for note in alive}


def is_controller_working(data: DataFolder) -> bool:
    """Tells whether a controller holds the sweep. It does not ask Slurm for one that waits."""
    with suppress(OSError):
        return is_held(data.lease)
    return False


def live_state(record: Record, state: State, note: JobNote | None) -> Live:
    """Returns the live state of a run that has a journal. `note` is that of its job, from `Jobs`."""
    spent = Live(
        WAITING,
        hours=state.seconds / 3600 if state.turns else None,
        cost_usd=state.usage.usd if state.turns else None,
    )
    live = _with_score(spent, record, state)
    if state.tested:
        return replace(live, activity=FINAL)
    phase = next(phase for phase in ("setup", "main", "test") if not state.is_complete(phase))
    live = replace(live, phase=phase, action=_latest_action(record, state))
    if is_held(record.lease) or is_held(record.launcher("lease")):
        return _at_work(live, state)
    return _without_a_holder(live, note)


def final_state(result: Result) -> Live:
    """Returns the live state of a final run that the harness measured, without reading its journal."""
    native = Native(*result["native"])
    has_score = native.score_train is not None
    return Live(
        FINAL,
        hours=result["seconds"] / 3600 if result["turns"] else None,
        cost_usd=result["usage"]["usd"] if result["turns"] else None,
        metric=native.metric if has_score else None,
        score=native.score_train,
        measured_by=HARNESS if has_score else None,
    )


def unstarted_state(note: JobNote | None) -> Live:
    """Returns the live state of a planned run that has no journal yet."""
    return _without_a_holder(Live(WAITING, phase="setup"), note)


def _without_a_holder(live: Live, note: JobNote | None) -> Live:
    return replace(live, activity=QUEUED, job=note.job or None, since=note.written_at) if note else live


def _at_work(live: Live, state: State) -> Live:
    live = replace(live, activity=WORKING)
    if not state.attempts or state.attempts[-1].ending:
        return live
    attempt = state.attempts[-1]
    if live.hours is not None and _open_turn(state):
        unsaved = min(max(time.time() - attempt.time, 0), _LONGEST_UNSAVED)
        live = replace(live, hours=live.hours + unsaved / 3600)
    return replace(live, job=attempt.job, since=attempt.began)


def _open_turn(state: State) -> int | None:
    """Returns the number of the newest turn that the last attempt has begun and not ended."""
    last = len(state.attempts) - 1
    return max(
        (n for n, turn in state.turns.items() if turn.attempt == last and not turn.ending), default=None
    )


def _with_score(live: Live, record: Record, state: State) -> Live:
    """Adds the measured visible score, or until there is one that of the latest evaluation."""
    latest = state.latest_evaluation
    measured = state.scores("train")
    if not state.setup or not (latest or measured) or (state.tested and not measured):
        return live
    try:
        yardstick = Yardstick.read(record.paper, state.setup["run"]["mode"])
    except RunError:
        return live
    if latest and not measured:
        figures = yardstick.figures(latest["values"])
        whose = AGENT if latest["event"] == "progress" else HARNESS
    else:
        scores = parse_scores(measured or {})
        choice = Choice(**state.rows) if state.rows else Choice()
        cells = yardstick.anchor.scored("train")
        figures = yardstick.figures([scores.get(choice.cell(cell)) for cell in cells])
        whose = AGENT if state.measured["train"]["self_reported"] else HARNESS
    if figures.score is None:
        return live
    return replace(live, metric=figures.metric, score=figures.score, measured_by=whose)


def _latest_action(record: Record, state: State) -> str | None:
    """Returns the tool call that the gateway saw last in the open turn, or else the log's last line."""
    if turn := _open_turn(state):
        for line in _last_lines_first(record.seen(turn)):
            # The first line is cut off, and the last may be half written.
            with suppress(ValueError, LookupError, TypeError):
                entries = [Entry(*fields) for fields in json.loads(line)["steps"]]
                if calls := [entry for entry in entries if entry.kind == "call"]:
                    return one_line(f"{calls[-1].name}: {calls[-1].text}", _LONGEST_ACTION)
    said = next(filter(str.strip, _last_lines_first(record.log)), "")
    return one_line(_DATED_NOTE.sub("", said), _LONGEST_ACTION) or None


def _last_lines_first(path: Path) -> list[str]:
    """Reads only the end of the file, which may have gigabytes."""
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read(_TAIL_BYTES).decode(errors="replace").split("\n")[::-1]
    except FileNotFoundError:
        return []
