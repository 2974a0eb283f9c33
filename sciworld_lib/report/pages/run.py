"""A run's page."""

import itertools
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.config.agent import Strategy
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records import journal
from sciworld_lib.records.damage import explained
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.log import last_lines
from sciworld_lib.records.state import MOST_HOSTS, State
from sciworld_lib.records.turns import Entry
from sciworld_lib.report.additions import additions
from sciworld_lib.report.differences import in_order, words_for
from sciworld_lib.report.evaluation import findings_of_checkpoints
from sciworld_lib.report.pages.cells import split_tables
from sciworld_lib.report.pages.charts import SearchView
from sciworld_lib.report.pages.run_sections import ProgressView, read_changes, usage_by_model
from sciworld_lib.report.pages.templating import render
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.tasks.sources.source import read_coefficients

if TYPE_CHECKING:
    from sciworld_lib.report.checkpoints.readings import Reading

_ROOT = "../../"
_FIRST_ENTRIES = 1000
_LAST_ENTRIES = 300
_LAST_LOG_LINES = 200
_PAPERS_REMEMBERED = 4


class RunPages:
    """Makes the pages of a sweep's runs. What a paper's runs share is read once if they come together."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._data = DataFolder(sweep.records_dir)
        self._additions = additions()
        self._coefficients = lru_cache(_PAPERS_REMEMBERED)(self._read_coefficients)

    def page_or_excuse(self, row: Row, why_not_in_mean: str, live: object = None) -> tuple[str, bool]:
        """Returns a run's page and True, or a page that says why its record can't be shown and False."""
        reason = row.reason
        if not row.is_damaged:
            try:
                return in_isolation(lambda: self._page(row, why_not_in_mean, live)), True
            except Exception as error:
                reason = explained(self._data.record(row.run), error)
        return render("unreadable.html", root=_ROOT, live=live, row=row, reason=reason), False

    def _read_coefficients(self, paper_id: str, mode: str) -> dict[str, Coefficients]:
        return read_coefficients(self._data.paper(paper_id).coefficients, mode)

    def _readings(self, row: Row) -> "list[Reading]":
        if not self._sweep.checkpoints or not row.record:
            return []
        from sciworld_lib.report.checkpoints.readings import readings_of

        return readings_of(self._sweep, row)

    def _page(self, row: Row, why_not_in_mean: str, live: object) -> str:
        run = row.run
        record = self._data.record(run)
        state = State()
        events = [event for event in journal.events(record.journal) if state.took(event)]
        agent = self._sweep.agents[run.agent]
        trajectory = _Trajectory.of(_entries(record, state, agent.cli))
        # The strategy is the one that the run began with, whatever the config says now.
        strategy = state.setup and state.setup["run"]["pinned"]["agent"].get("strategy")
        # What a program prints is in its log alone, even where the gateway saw its model's entries.
        has_talk = not agent.abilities.is_users_program and trajectory.has_talk
        return render(
            "run.html",
            root=_ROOT,
            live=live,
            row=row,
            agent=agent,
            state=state,
            why_not_in_mean=why_not_in_mean,
            splits=split_tables(row, state, self._coefficients(run.paper, run.mode)) if row.record else [],
            changes=read_changes(record, state),
            notes=dict(_notes(record)),
            progress=ProgressView.of(record, run.mode) if state.progress else None,
            checkpoints=self._readings(row),
            checkpoint_findings=findings_of_checkpoints(state),
            added=[addition.run_section(run, record) for addition in self._additions],
            search=SearchView.of(Strategy.restore(strategy), state) if strategy else None,
            most_hosts=MOST_HOSTS,
            models=usage_by_model(events, state.usage, row.estimates),
            circumstances={words_for(name): in_order(values) for name, values in row.circumstances.items()},
            trajectory=trajectory,
            log=[] if has_talk else [line[:2000] for line in last_lines(record.log, _LAST_LOG_LINES)],
        )


def _notes(record: Record) -> Iterator[tuple[str, str]]:
    """Yields those of the agent's notes that are more than the comment with which they were handed over."""
    for name in ("idea", "reflection"):
        text = record.note(f"{name}.md").strip()
        if text and not (text.startswith("<!--") and text.endswith("-->")):
            yield name, text


class _Trajectory(NamedTuple):
    """The start and the end of a trajectory, and the number of entries between them."""

    first: list[Entry]
    skipped: int
    last: list[Entry]

    @classmethod
    def of(cls, entries: Iterator[Entry]) -> Self:
        first = list(itertools.islice(entries, _FIRST_ENTRIES))
        last = deque(enumerate(entries, 1), maxlen=_LAST_ENTRIES)
        skipped = last[-1][0] - len(last) if last else 0
        return cls(first, skipped, [entry for _, entry in last])

    @property
    def has_talk(self) -> bool:
        return any(entry.kind != "prompt" for entry in self.first)


def _entries(record: Record, state: State, cli: str) -> Iterator[Entry]:
    for number, turn in state.turns.items():
        yield from (entry.shortened() for entry in turn_entries(record, number, turn.cli or cli))
