"""The report: one page for the sweep and one for each run. They hold no script, and load one style."""

import itertools
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2

from sciworld_lib import __version__
from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.config.agent import Strategy
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing, write_if_changed, write_text
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records import journal
from sciworld_lib.records.damage import explained
from sciworld_lib.records.events import Event
from sciworld_lib.records.layout import JOURNAL, DataFolder, Record
from sciworld_lib.records.log import last_lines
from sciworld_lib.records.state import MOST_HOSTS, State
from sciworld_lib.records.turns import Entry, Usage
from sciworld_lib.report import charts, summary
from sciworld_lib.report.additions import additions, linked_files
from sciworld_lib.report.charts import SearchView
from sciworld_lib.report.differences import in_order, words_for
from sciworld_lib.report.leaderboard import Leaderboard, Line
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.rows import Row, group
from sciworld_lib.text import count, printable, shown

STYLE = Path(__file__).with_name("templates") / "report.css"
_FIRST_ENTRIES = 1000
_LAST_ENTRIES = 300
_LAST_LOG_LINES = 200
_FAILURES_LISTED = 200
_COLOURS = 8


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STYLE.parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_inert,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "shown": shown,
    "clock": lambda moment: time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment)),
}


def page_of(run: Run) -> str:
    return f"runs/{run.paper}/{run.name}.html"


_TEMPLATES.globals |= {"summary": summary, "page_of": page_of, "count": count, "version": __version__}


def templates_in(folder: Path) -> jinja2.Environment:
    """Returns an extra's templates, which have the filters and the escaping of the report's own."""
    return _TEMPLATES.overlay(loader=jinja2.FileSystemLoader(folder))


@dataclass(frozen=True)
class Section:
    """The part of the index about one mode and origin of coefficients. No two parts share an axis."""

    lines: list[Line]
    axis: charts.Axis
    by_cost: charts.Scatter
    by_split: charts.Scatter
    heat: dict[str, dict[str, dict[str, Any]]]


def write_report(sweep: Sweep, board: Leaderboard) -> None:
    """Writes the index, and the page of each run whose row or journal has changed."""
    data = DataFolder(sweep.records_dir)
    memo = Memo(sweep.results_dir, "pages")
    stamps = [addition.write_tables(sweep) for addition in additions()]
    for row in board.rows:
        name = page_of(row.run)
        added = "".join(of_runs.get(row.run, "") for of_runs in stamps)
        memo.now[name] = _stamp(data, row) + added
        if memo.before.get(name) == memo.now[name] and os.path.exists(f"{sweep.results_dir}/{name}"):
            continue
        path = sweep.results_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        page, is_whole = _page_or_excuse(sweep, row)
        path.write_text(page, "utf-8")
        if not is_whole:
            del memo.now[name]
        guarded.remove(path.with_suffix(""))
        if added:
            for linked, original in linked_files(data.record(row.run)).items():
                with replacing(path.with_suffix("") / linked) as file:
                    file.write(original.read_bytes())
    memo.save()
    write_if_changed(sweep.results_dir / STYLE.name, STYLE.read_text())
    write_text(sweep.results_dir / "index.html", index_page(sweep, board))


def _stamp(data: DataFolder, row: Row) -> str:
    """Returns a text that changes whenever the run's page would."""
    length = 0 if row.is_damaged else journal.size(f"{data.record_path(row.run)}/{JOURNAL}")
    scores = (row.fni, row.fni_counted, row.basis.date)
    return repr((length, row.checksum, row.outcome, row.reason, *scores, row.seconds, row.flags, row.seal))


def _page_or_excuse(sweep: Sweep, row: Row) -> tuple[str, bool]:
    """Returns a run's page and True, or a page that says why its record can't be shown and False."""
    reason = row.reason
    if not row.is_damaged:
        try:
            return in_isolation(lambda: run_page(sweep, row)), True
        except Exception as error:
            reason = explained(DataFolder(sweep.records_dir).record(row.run), error)
    return _TEMPLATES.get_template("unreadable.html").render(row=row, reason=reason), False


def index_page(sweep: Sweep, board: Leaderboard) -> str:
    rows = group(board.rows, lambda row: (row.run.mode, row.coefficients))
    sections = {
        key: _section(board, list(lines), rows[key])
        for key, lines in itertools.groupby(board.lines, lambda line: (line.mode, line.coefficients))
    }
    troubled = [row for row in board.rows if row.has_failed and row.outcome != "pending"]
    return _TEMPLATES.get_template("index.html").render(
        sweep=sweep,
        board=board,
        sections=sections,
        added=[addition.index_section(sweep) for addition in additions()],
        native_lines=list(summary.native_lines(board)),
        colours={agent: f"agent{index % _COLOURS}" for index, agent in enumerate(sweep.agents)},
        failures=troubled[:_FAILURES_LISTED],
        more_failures=max(len(troubled) - _FAILURES_LISTED, 0),
        now=time.time(),
    )


def _section(board: Leaderboard, lines: list[Line], rows: list[Row]) -> Section:
    ends = [value for line in lines for value in (line.fni, line.fni_low, line.fni_high) if value is not None]
    costs = [
        charts.Point(line.cost_usd / line.runs, line.fni, line.agent, line.agent, line.fni_low, line.fni_high)
        for line in lines
        if line.cost_usd is not None and line.fni is not None
    ]
    splits = []
    heat: dict[str, dict[str, dict[str, Any]]] = {}
    for (paper_id, agent), runs in group(rows, lambda row: (row.run.paper, row.run.agent)).items():
        is_left_out = (paper_id, runs[0].run.mode) in board.left_out
        heat.setdefault(paper_id, {})[agent] = _heat_cell(runs, is_left_out)
        both = [
            (row.fni_train, row.fni_test)
            for row in runs
            if not row.has_failed and row.fni_train is not None and row.fni_test is not None
        ]
        if both and not is_left_out:
            train, test = map(fmean, zip(*both, strict=True))
            splits.append(charts.Point(train, test, agent, f"{paper_id}, {agent}"))
    by_split = charts.Scatter.of(splits, is_square=True)
    return Section(lines, charts.Axis.over(ends, 14, 346), charts.Scatter.of(costs), by_split, heat)


def _heat_cell(runs: list[Row], is_left_out: bool) -> dict[str, Any]:
    """Describes one paper and agent in the heat map. Without coefficients, it shows the bounded gain."""
    has_fni = runs[0].coefficients != "none"
    if has_fni:
        values = [row.fni_counted for row in runs if row.fni_counted is not None]
    else:
        values = [row.bounded_gain for row in runs if row.bounded_gain is not None and not row.has_failed]
    value = fmean(values) if values else None
    is_grey = is_left_out and has_fni
    return {
        "text": shown(value, "+z.0f" if has_fni else "+z.1%"),
        "shade": "none" if value is None or is_grey else charts.shade(value, 200 if has_fni else 0.2),
        "runs": [(row, row.outcome != "pending" and row.has_failed) for row in runs],
    }


def run_page(sweep: Sweep, row: Row) -> str:
    record = DataFolder(sweep.records_dir).record(row.run)
    state = journal.read_state(record.journal)
    agent = sweep.agents[row.run.agent]
    entries = _entries(record, state, agent.cli)
    first = list(itertools.islice(entries, _FIRST_ENTRIES))
    last = deque[Entry](maxlen=_LAST_ENTRIES)
    skipped = 0
    for entry in entries:
        if len(last) == _LAST_ENTRIES:
            skipped += 1
        last.append(entry)
    # The strategy is the one that the run began with, whatever the config says now.
    strategy = state.setup and state.setup["run"]["pinned"]["agent"].get("strategy")
    # What a program prints is in its log alone, even where the gateway saw its model's entries.
    has_talk = not agent.abilities.is_users_program and any(entry.kind != "prompt" for entry in first)
    return _TEMPLATES.get_template("run.html").render(
        row=row,
        added=[addition.run_section(row.run, record) for addition in additions()],
        measured=row.read_cells(),
        agent=agent,
        circumstances={words_for(name): in_order(values) for name, values in row.circumstances.items()},
        shares=_shares_by_model(journal.events(record.journal), state.usage, row.estimates),
        state=state,
        most_hosts=MOST_HOSTS,
        search=SearchView.of(Strategy.restore(strategy), state) if strategy else None,
        notes={name: record.note(f"{name}.md") for name in ("idea", "reflection")},
        diff=guarded.read_note(record.folder, record.method_diff.name).splitlines(),
        first=first,
        last=last,
        skipped=skipped,
        log=[] if has_talk else [line[:2000] for line in last_lines(record.log, _LAST_LOG_LINES)],
    )


def _entries(record: Record, state: State, cli: str) -> Iterator[Entry]:
    for number, turn in state.turns.items():
        yield from (entry.shortened() for entry in turn_entries(record, number, turn.cli or cli))


@dataclass
class _Share:
    """A model's part of a run's usage. `model` is None for the usage that the journal ties to no request."""

    model: str | None
    usage: Usage = field(default_factory=Usage)
    estimates: int = 0


def _shares_by_model(events: Iterable[Event], total: Usage, estimates: int) -> list[_Share]:
    """Splits the run's `total` and `estimates` by the model that answered, with the most tokens first."""
    shares: dict[str, _Share] = {}
    for event in events:
        request = event.get("request", {}) if event["event"] == "usage" else {}
        if "usage" in request:
            model = request.get("served_by") or request.get("model", "")
            share = shares.setdefault(model, _Share(model))
            share.usage += Usage(**request["usage"])
            share.estimates += bool(request.get("is_estimate"))
    found = sorted(shares.values(), key=lambda share: -share.usage.tokens)
    rest = _without(total, sum((share.usage for share in found), Usage()))
    # This is left by a request that was under way at a kill, and by a release that had no gateway.
    if rest.tokens:
        found.append(_Share(None, rest, estimates - sum(share.estimates for share in found)))
    return found


def _without(total: Usage, part: Usage) -> Usage:
    return Usage(
        total.input - part.input,
        total.output - part.output,
        total.cache_read - part.cache_read,
        total.cache_write - part.cache_write,
        total.requests - part.requests,
        None if total.usd is None or part.usd is None else total.usd - part.usd,
    )
