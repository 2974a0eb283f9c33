"""Carries out a command of the channel, and words its answer for a narrow screen."""

import re
from collections import Counter
from collections.abc import Callable

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.damage import sound_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.log import last_lines
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.runs.steering import tell
from sciworld_lib.sweep import controls, live
from sciworld_lib.sweep.channel import orders
from sciworld_lib.sweep.channel.orders import Order
from sciworld_lib.sweep.channel.outbox import Post
from sciworld_lib.sweep.channel.service import Message
from sciworld_lib.text import count, one_line, shown, some

_RUNS_SHOWN = 12
_LINES_SHOWN = 20
_LINE_WIDTH = 160
_HELP = """\
status [PART]: how the runs stand
log RUN: a run's last lines
table: the results so far
figure [NAME]: a figure
{number} tell RUN: MESSAGE
{number} stop RUN, or {number} stop all
{number} resume RUN: undo a stop
RUN is any part of a name that only one run has, such as opus s1."""


class Answers:
    """Answers for the sweep that has `number` in its channel."""

    def __init__(self, sweep: Sweep, number: str, mask: Mask) -> None:
        self._sweep = sweep
        self._number = number
        self._mask = mask
        self._data = DataFolder(sweep.records_dir)
        self._runs = sorted(sweep.runs())
        self._jobs = live.Jobs(self._data)

    def is_meant(self, order: Order) -> bool:
        """Tells a command from one for another sweep, and from talk that begins with the same word."""
        if order.number:
            return order.number == self._number
        if order.verb in ("help", "table"):
            return not order.rest
        if order.verb == "figure":
            return len(order.rest.split()) <= 2
        words = order.rest.partition(":")[0].split()
        if len(words) <= 1 or words[0].lower() in ("all", self._number):
            return True
        return bool(orders.runs_named(words[0], self._runs))

    def to(self, order: Order, message: Message) -> Post:
        """Carries the order out. Doing so again after a kill has no further effect."""
        if order.changes_runs and not order.number:
            rest = re.sub(rf"^{self._number}\b[\s:,]*", "", order.rest)
            again = f"{self._number} {order.verb} {rest or 'RUN'}"
            return Post(f"Nothing was done. If you mean this sweep, put its number first:\n{again}")
        actions: dict[str, Callable[[], Post]] = {
            "status": lambda: self._status(order.rest),
            "log": lambda: self._log(order.rest),
            "tell": lambda: self._tell(order.rest, message),
            "stop": lambda: self._stop(order.rest),
            "resume": lambda: self._resume(order.rest),
            "table": self._table,
            "figure": lambda: self._figure(order.rest),
        }
        try:
            return actions.get(order.verb, self.help)()
        except UserError as error:
            return Post(f"Nothing was done. {error}" if order.changes_runs else str(error))

    def help(self) -> Post:
        return Post(_HELP.format(number=self._number))

    def _status(self, words: str) -> Post:
        is_all = orders.pieces(words) in ([], ["all"])
        runs = self._runs if is_all else orders.runs_named(words, self._runs)
        if not runs:
            raise UserError(f"No run is named {words}.")
        rows = read_rows(self._data, runs, {})
        if self._sweep.stop_when_settled:
            from sciworld_lib.report.outputs import read_leaderboard

            named = set(runs)
            rows = [row for row in read_leaderboard(self._sweep).rows if row.run in named]
        self._jobs.read()
        states = {row.run: self._state_of(row) for row in rows}
        counts = ", ".join(f"{number} {state}" for state, number in Counter(states.values()).most_common())
        spent = sum(row.usage.usd or 0 for row in rows if row.usage)
        rows.sort(key=lambda row: (states[row.run] != live.WORKING, row.is_final))
        lines = [self._line_of(row, states[row.run]) for row in rows[:_RUNS_SHOWN]]
        if len(rows) > _RUNS_SHOWN:
            lines.append(f"... and {len(rows) - _RUNS_SHOWN} more. `status PART` shows others.")
        return Post("\n".join([f"{count(len(rows), 'run')}: {counts}. Known cost: ${spent:,.2f}.", *lines]))

    def _state_of(self, row: Row) -> str:
        record = self._data.record(row.run)
        if row.is_final:
            return row.outcome
        if record.stop.exists():
            return "stopped"
        if is_held(record.lease):
            return live.WORKING
        return live.QUEUED if self._jobs.of(row.run) else row.outcome

    def _line_of(self, row: Row, state: str) -> str:
        record = self._data.record(row.run)
        if row.is_final:
            return f"{row.run}: {state}, FNI {shown(row.fni)}"
        if state != live.WORKING:
            return self._narrow(f"{row.run}: {state}, {row.reason}".removesuffix(", "))
        try:
            now = live.live_state(record, sound_state(record), self._jobs.of(row.run))
        except (RunError, OSError) as error:
            return self._narrow(f"{row.run}: {error}")
        facts = [now.phase or state, now.shown_time, now.shown_cost]
        if now.score is not None:
            facts.append(f"{now.metric} {now.shown_score}")
        line = self._narrow(f"{row.run}: {', '.join(fact for fact in facts if fact != '-')}")
        return f"{line}\n  {self._narrow(now.action)}" if now.action else line

    def _narrow(self, text: str) -> str:
        """Shortens a line. It is masked first, since a part of a secret would not be recognised."""
        return one_line(self._mask.text(text), _LINE_WIDTH)

    def _log(self, words: str) -> Post:
        run = orders.one_run(words, self._runs)
        lines = last_lines(self._data.record(run).log, _LINES_SHOWN)
        return Post("\n".join([f"{run}:", *map(self._narrow, lines or ["It has no log yet."])]))

    def _tell(self, rest: str, message: Message) -> Post:
        run, text = orders.run_and_message(rest, self._runs)
        return Post(tell(self._data.record(run), text, sender=message.sender, key=message.id))

    def _stop(self, words: str) -> Post:
        if not (runs := controls.stop(self._data, self._selected(words))):
            raise UserError("That has no work left to stop.")
        return Post(f"Told {some(list(map(str, runs)), 3)} to stop. The work so far is kept.")

    def _resume(self, words: str) -> Post:
        if not (runs := controls.resume(self._data, self._selected(words))):
            raise UserError("That is not stopped.")
        return Post(f"The controller starts {some(list(map(str, runs)), 3)} again.")

    def _selected(self, words: str) -> controls.Selection:
        """Selects one run, or with the word `all` the whole sweep."""
        if orders.pieces(words) != ["all"]:
            return controls.Selection(names=[str(orders.one_run(words, self._runs))])
        if orders.runs_named(words, self._runs):
            raise UserError("`all` is also a part of a run's name. Name a whole run, or use a terminal.")
        return controls.Selection()

    def _table(self) -> Post:
        from sciworld_lib.report import summary
        from sciworld_lib.report.outputs import read_leaderboard

        board = read_leaderboard(self._sweep)
        lines = []
        for line in board.lines:
            cells = list(zip(summary.HEADER, summary.cells(line), strict=True))
            numbers = (f"{name} {cell}" for name, cell in cells[summary.TEXT_COLUMNS :] if cell != "-")
            lines.append(f"{summary.name(line)}, {line.mode} ({line.coefficients}): {', '.join(numbers)}")
        return Post("\n".join([*summary.open_runs(board), *lines, *summary.notes(board)]))

    def _figure(self, words: str) -> Post:
        from sciworld_lib.report.figures import DrawingError, figures_of, png_of
        from sciworld_lib.report.outputs import read_leaderboard

        figures = figures_of(self._sweep, read_leaderboard(self._sweep))
        if not figures:
            raise UserError("There is no figure yet.")
        names = f"The figures are {some([one.name for one in figures], 20)}."
        found = [one for one in figures if not orders.pieces(words) or orders.is_named(one.name, words)]
        if not found:
            raise UserError(f"No figure is named {words}. {names}")
        try:
            return Post(f"{found[0].title}\n{names}", f"{found[0].name}.png", png_of(found[0]))
        except DrawingError as error:
            raise UserError(f"{found[0].name} can't be drawn: {error}") from None
