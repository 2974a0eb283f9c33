"""The table that `sw status` prints."""

import shutil
import sys
import time
from collections import Counter
from dataclasses import fields
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from sciworld_lib.records.state import SPARED
from sciworld_lib.report.progress import AGENT
from sciworld_lib.sweep.live import QUEUED, WAITING, WORKING, Live
from sciworld_lib.text import one_line, shown

_Run = dict[str, Any]
_HEADER = ("paper", "run", "state", "phase", "job", "time", "dollars", "visible", "last activity")
_LAST_HEADING = "latest action, or reason"
_NUMBERS = ("time", "dollars", "visible")
_LIVE_KEYS = [field.name for field in fields(Live)]
_FOOTNOTE = "* The agent's own figure, from its latest run of the visible evaluator."
_GAP = "  "
# With less room than this, the last column gets a line of its own.
_NARROWEST = 30
_LINES_BESIDE_RUNS = 5


class StatusTable:
    """`runs` are the dicts of `sciworld.status()`. `has_controller` says that a sweep is under way."""

    def __init__(self, runs: list[_Run], *, has_controller: bool) -> None:
        self._runs = runs
        self._has_controller = has_controller

    def print(self, controller: str | None) -> None:
        if self._runs:
            print(*self._lines(self._runs), *self._summary(self._runs), sep="\n")
        elif controller:
            print("No run that matches has started yet.")
        else:
            print("There are no runs that match. Start one with `sw research` or `sw sweep`.")
        if controller:
            print(controller)

    def fill_screen(self) -> None:
        """Shows as many runs as fit, those at work first."""
        console = Console()
        console.clear()
        if not self._runs:
            self.print(None)
            return
        room = max(console.height - _LINES_BESIDE_RUNS, 2)
        listed = sorted(self._runs, key=_urgency)[:room]
        lines = (set_cell_size(line, console.width).rstrip() for line in self._lines(listed)[: room + 1])
        print(*lines, *self._summary(listed), sep="\n")

    def _summary(self, listed: list[_Run]) -> list[str]:
        """Counts the states of all runs, and explains the star if a listed run has one."""
        states = Counter(map(self._state, self._runs))
        counts = ", ".join(f"{number} {state}" for state, number in states.items())
        return [counts, _FOOTNOTE] if any(run["measured_by"] == AGENT for run in listed) else [counts]

    def _state(self, run: _Run) -> str:
        """Returns the run's `state`, unless it only stands still until its job or its turn comes."""
        if run["activity"] == QUEUED:
            return QUEUED
        if run["outcome"] == SPARED:
            return SPARED
        is_next_in_line = run["activity"] == WAITING and run["outcome"] == "pending" and self._has_controller
        return WAITING if is_next_in_line else str(run["state"])

    def _lines(self, listed: list[_Run]) -> list[str]:
        """Lays the table out, without its empty columns. rich would take a minute for a large sweep."""
        rows = list(map(self._cells, listed))
        columns = [column for column in zip(_HEADER, *rows, strict=True) if set(column[1:]) != {"-"}]
        heading, *starts = map(_GAP.join, zip(*map(_padded, columns), strict=True))
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
        room = width - len(heading) - len(_GAP)
        is_beside = room >= _NARROWEST
        remarks = [_remark(run, room if is_beside else width - len(_GAP)) for run in listed]
        lines = [f"{heading}{_GAP}{_LAST_HEADING}" if is_beside and any(remarks) else heading]
        for start, remark in zip(starts, remarks, strict=True):
            if remark and not is_beside:
                lines += [start, f"{_GAP}{remark}"]
            else:
                lines.append(f"{start}{_GAP}{remark}")
        return [line.rstrip() for line in lines]

    def _cells(self, run: _Run) -> tuple[str, ...]:
        live = Live(**{key: run[key] for key in _LIVE_KEYS})
        state = self._state(run) + (f" on {run['launcher_host']}" if run["launcher_host"] else "")
        score = shown(live.score, ".4g") + ("*" if live.measured_by == AGENT else "")
        seconds = run["last_activity"]
        when = time.strftime("%m-%d %H:%M", time.localtime(seconds)) if seconds else "-"
        texts = (run["arxiv_id"], run["run"], state, live.phase or "-", live.job or "-")
        return *map(one_line, texts), live.shown_time, live.shown_cost, score, when


def _padded(column: tuple[str, ...]) -> list[str]:
    width = max(map(cell_len, column))
    if column[0] in _NUMBERS:
        return [cell.rjust(width) for cell in column]
    return [set_cell_size(cell, width) for cell in column]


def _remark(run: _Run, room: int) -> str:
    """Gives a working run's latest action, cut to fit, or else the reason, which may hold advice."""
    if run["activity"] == WORKING:
        return one_line(run["action"] or "", room)
    return one_line(run["reason"])


def _urgency(run: _Run) -> tuple[bool, bool, float]:
    return run["activity"] != WORKING, run["activity"] != QUEUED, -(run["last_activity"] or 0)
