"""Follows one run through its files alone, so that it can be watched from any machine that has them."""

import os
import time
from contextlib import suppress

from sciworld_lib.records import messages, side_files
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.log import Tail
from sciworld_lib.records.state import State
from sciworld_lib.sweep import controls
from sciworld_lib.sweep.live import FINAL, WAITING, Jobs, live_state
from sciworld_lib.text import one_line

# Every line of the log gets this, so that the agent's text can't pass for a line of the watch's own.
_MARGIN = "| "
_ASK_FOR_A_CONTROLLER_EVERY = 30.0
# A long journal takes a while to read, and reading it may take up only this share of the time.
_SHARE_FOR_READING = 0.1


class Watch:
    """Each call of `news` returns the lines that the watcher has not seen yet."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.state = State()
        self._data = DataFolder(record.paper.folder.parent.parent)
        self._jobs = Jobs(self._data)
        self._tail = Tail(record.log)
        self._journal_size = 0
        self._next_reading = self._next_question = 0.0
        self._message_states: dict[str, str] = {}
        self._shown_activity = ""
        self._read()

    @property
    def is_final(self) -> bool:
        return self._live.activity == FINAL

    @property
    def status(self) -> str:
        """Sums the run up in one line."""
        live = self._live
        parts = [self.record.name, self._activity, live.shown_time, live.shown_cost]
        if live.score is not None:
            parts.append(f"{live.metric} {live.shown_score}")
        return one_line(" · ".join(part for part in parts if part != "-"))

    def is_abandoned(self) -> bool:
        """Says whether the run is open, and has neither a job nor a controller that could give it one."""
        if self._live.activity != WAITING or time.monotonic() < self._next_question:
            return False
        self._next_question = time.monotonic() + _ASK_FOR_A_CONTROLLER_EVERY
        return not controls.has_controller(self._data)

    def opening(self, count: int) -> list[str]:
        """Returns the log's last lines, and where the run and its messages stand."""
        return [*(_MARGIN + line for line in self._tail.last(count)), *self._changes()]

    def news(self) -> list[str]:
        lines = []
        # What a failing disk hides now is shown at a later call.
        with suppress(OSError):
            self._read()
            for line in self._tail.lines():
                lines.append(_MARGIN + line)
            lines += self._changes()
        return lines

    def _read(self) -> None:
        began = time.monotonic()
        # NFS gives a file's present size only when the file is opened.
        with suppress(FileNotFoundError), self.record.journal.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            if size != self._journal_size and began >= self._next_reading:
                self.state = read_state(self.record.journal)
                self._journal_size = size
                self._next_reading = began + (time.monotonic() - began) / _SHARE_FOR_READING
        self._live = live_state(self.record, self.state, self._jobs.read().of(self.record.named_run))
        self._activity = self._described_activity()

    def _described_activity(self) -> str:
        live = self._live
        if self.state.tested:
            return f"final: {self.state.tested['outcome']}"
        activity = "stopped" if live.activity == WAITING and self.record.stop.exists() else live.activity
        job = f", job {live.job}" if live.job else ""
        return f"{live.phase}: {activity}{job}"

    def _changes(self) -> list[str]:
        lines = []
        delivered = messages.delivered(self.state)
        for number, name in enumerate(side_files.message_names(self.record), 1):
            if name in delivered:
                now = "was delivered"
            elif self.state.is_complete("main"):
                now = "came too late, and will never be delivered"
            else:
                now = "is waiting"
            if self._message_states.get(name) != now:
                self._message_states[name] = now
                lines.append(f"Message {number} {now}.")
        if self._activity != self._shown_activity:
            self._shown_activity = self._activity
            lines.append(self.status)
        return lines
