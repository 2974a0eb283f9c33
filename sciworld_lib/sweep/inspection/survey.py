"""Follows a sweep's file and its records. Each survey reads again only what has changed since the last."""

import math
import os
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from sciworld_lib.cluster.slurm import JobNote
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import JOURNAL, LAST_SWEEP, DataFolder, PaperFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import State
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.sweep import live
from sciworld_lib.sweep.live import Jobs, Live
from sciworld_lib.sweep.lookup import edited_sweep, present_sweep
from sciworld_lib.sweep.sweep_file import DEFAULT_CONFIG
from sciworld_lib.tasks.sources.source import scoring_hash
from sciworld_lib.text import one_line

# A sweep file that can't be read is tried again this often, as the fault may lie in a file that it names.
_RETRY_SECONDS = 10.0
_UNREADABLE = (UserError, RunError, OSError, ValueError)


@dataclass(frozen=True)
class Sighting:
    """One run, as a survey found it. `stamp` changes whenever its record or its paper's scoring does."""

    stamp: Hashable
    row: Row
    live: Live
    note: JobNote | None = None
    state: State | None = field(default=None, compare=False)  # This is kept only while the run is at work.


@dataclass(frozen=True)
class Survey:
    """The sweep at one moment. `edition` grows with each change, and `editions` has it for each paper."""

    sweep: Sweep
    time: float
    runs: dict[Run, Sighting]
    edition: int
    editions: dict[str, int]
    has_controller: bool
    notice: str  # It says why `sweep` is not what the sweep file has now, if it is not.


class Surveyor:
    """Takes surveys, one at a time. Making it raises UserError if there is no sweep to follow."""

    def __init__(self, configfile: Path | None) -> None:
        self._configfile = configfile
        self._file_stamps = self._stamps_of_files(None)
        self._sweep = present_sweep(configfile, pins=False)
        self._notice = ""
        self._retries_at = math.inf
        self._jobs = cache(Jobs)
        self._last: Survey | None = None

    def survey(self) -> Survey:
        began = time.time()
        self._follow_file()
        sweep = self._sweep
        last = self._last
        is_same_place = last is not None and last.sweep.records_dir == sweep.records_dir
        before = last.runs if last and is_same_place else {}
        data = DataFolder(sweep.records_dir)
        runs = _sightings(data, sorted(sweep.runs()), before, self._jobs(data).read())
        edition = last.edition if last else 0
        changed = {run.paper for run, now in runs.items() if _differs(now, before.get(run))}
        if not last or last.sweep is not sweep:
            changed = set(sweep.papers)
        if changed:
            edition += 1
        editions = (last.editions if last else {}) | dict.fromkeys(changed, edition)
        self._last = Survey(
            sweep, began, runs, edition, editions, live.is_controller_working(data), self._notice
        )
        return self._last

    def _follow_file(self) -> None:
        stamps = self._stamps_of_files(DataFolder(self._sweep.records_dir))
        if stamps == self._file_stamps and time.monotonic() < self._retries_at:
            return
        self._file_stamps = stamps
        try:
            sweep = present_sweep(self._configfile, pins=False)
        except _UNREADABLE as error:
            cause = one_line(str(error))
            self._notice = f"The sweep file can't be read, so this is the sweep as it last was: {cause}"
            self._retries_at = time.monotonic() + _RETRY_SECONDS
            return
        self._retries_at = math.inf
        self._notice = "" if self._configfile else _about_later_edits(sweep)
        if sweep != self._sweep:
            self._sweep = sweep

    def _stamps_of_files(self, data: DataFolder | None) -> list[Hashable]:
        """Stamps the sweep file, and the files that each call of a sweep writes."""
        files = [(self._configfile or Path(DEFAULT_CONFIG)).expanduser(), Path(LAST_SWEEP)]
        return list(map(_stamp, [*files, data.latest_config] if data else files))


def _about_later_edits(called: Sweep) -> str:
    """Says so if the project's sweep file has been given other runs since the sweep was last called."""
    # The next call reports a file that can't be read.
    with suppress(*_UNREADABLE):
        called_at = DataFolder(called.records_dir).latest_config.stat().st_mtime_ns
        if Path(DEFAULT_CONFIG).stat().st_mtime_ns <= called_at:
            return ""
        if set(edited_sweep(None, None).runs()) != set(called.runs()):
            return (
                f"{DEFAULT_CONFIG} now plans other runs than the last call, whose sweep this is. "
                "The page will follow when you call the sweep again."
            )
    return ""


def _differs(now: Sighting, before: Sighting | None) -> bool:
    """Tells whether the report would differ. The live state is no part of the report."""
    return now is not before and (before is None or (now.stamp, now.row) != (before.stamp, before.row))


def _sightings(
    data: DataFolder, runs: list[Run], before: dict[Run, Sighting], jobs: Jobs
) -> dict[Run, Sighting]:
    of_paper = cache(lambda paper_id: (_stamp_of_paper(data.paper(paper_id)), _stamp(data.image_error)))
    # A file that is made or replaced in a record, such as its lease or its result, changes the folder's time.
    stamps = {
        run: (_stamp(folder := data.record_path(run)), _stamp(f"{folder}/{JOURNAL}"), of_paper(run.paper))
        for run in runs
    }
    stale = [run for run in runs if not _has_current_row(data, before.get(run), stamps[run])]
    rows = dict(zip(stale, read_rows(data, stale, {}), strict=True))
    found = {}
    for run in runs:
        note = jobs.of(run)
        known = before.get(run)
        if run in rows or not known:
            found[run] = _sighting(data, Sighting(stamps[run], rows[run], Live(live.WAITING), note))
        elif known.live.activity == live.WORKING or known.note != note:
            found[run] = _sighting(data, replace(known, note=note))
        else:
            found[run] = known
    return found


def _has_current_row(data: DataFolder, known: Sighting | None, stamp: Hashable) -> bool:
    """Says whether the last survey's row still holds.

    A record that could not be read is tried again, and a lease can lapse with no change on the disk.
    """
    if not known or known.stamp != stamp or known.row.is_damaged:
        return False
    with suppress(OSError):
        return known.live.activity != live.WORKING or is_held(data.record(known.row.run).lease)
    return False


def _sighting(data: DataFolder, sighting: Sighting) -> Sighting:
    """Brings the live state up to date. The row says what is wrong with a record that can't be read."""
    row = sighting.row
    if row.is_final:
        return replace(sighting, live=Live(live.FINAL))
    if row.is_damaged:
        return sighting
    record = data.record(row.run)
    try:
        state = sighting.state or in_isolation(partial(read_state, record.journal))
        if not state.attempts:
            return replace(sighting, live=live.unstarted_state(sighting.note))
        now = in_isolation(partial(live.live_state, record, state, sighting.note))
    except OSError:
        return replace(sighting, stamp=None)
    return replace(sighting, live=now, state=state if now.activity == live.WORKING else None)


def _stamp_of_paper(paper: PaperFolder) -> Hashable:
    with suppress(OSError):
        return scoring_hash(paper), _stamp(paper.fetch_error)
    return None


def _stamp(path: str | Path) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
