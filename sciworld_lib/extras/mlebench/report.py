"""What the tables and the report show of MLE-bench."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from markupsafe import Markup

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.extras.mlebench.medals import MEDALS
from sciworld_lib.extras.mlebench.standings import FIGURES, Entry, Estimate, Field, Line, lines, read_entries
from sciworld_lib.records.layout import Record
from sciworld_lib.report.additions import Addition
from sciworld_lib.report.pages.templating import templates_in
from sciworld_lib.report.tsv import as_frame, write_tsv
from sciworld_lib.text import count, some

_TEMPLATES = templates_in(Path(__file__).with_name("templates"))
_COLUMNS = (*Line._fields[:-1], *chain.from_iterable((name, f"{name}_se") for name in FIGURES))
_RUN_COLUMNS = (
    *Run._fields,
    *("competition", "missing", "valid", "score", "medal", "above_median", "percentile"),
    *("teams", "lower_is_better", *(f"{name}_threshold" for name in (*MEDALS, "median"))),
)


class MleBenchAddition(Addition):
    """Adds mlebench.tsv and mlebench_runs.tsv, and their sections of the report."""

    def write_tables(self, sweep: Sweep) -> dict[Run, str]:
        entries = read_entries(sweep)
        table = sweep.results_dir / "mlebench.tsv"
        if entries or table.exists():
            records = ((*line[:-1], *chain(*line.figures.values())) for line in lines(entries))
            write_tsv(table, as_frame(_COLUMNS, records))
            write_tsv(table.with_name("mlebench_runs.tsv"), as_frame(_RUN_COLUMNS, map(_record, entries)))
        return {}

    def summary(self, sweep: Sweep) -> Iterator[str]:
        if not (entries := read_entries(sweep)):
            return
        yield "MLE-bench, in % as mean ± standard error over seeds (all of it is in mlebench.tsv):"
        for line in _whole(entries):
            names = ("any_medal", "above_median", "valid", "percentile")
            figures = ", ".join(f"{_title(name)} {_shown(line.figures[name])}" for name in names)
            runs = count(line.competitions * line.seeds, "run")
            yield f"  {line.agent}, {line.mode}, {line.split}: {figures}; {line.missing} of {runs} missing"
        yield from _notes(sweep, entries)

    def index_section(self, sweep: Sweep) -> Markup:
        if not (entries := read_entries(sweep)):
            return Markup()
        values = {"lines": _whole(entries), "entries": entries, "notes": list(_notes(sweep, entries))}
        return _section("index.html", titles=map(_title, FIGURES), with_error=_shown, **values)

    def run_section(self, run: Run, record: Record) -> Markup:
        field = Field.imported(record.paper)
        return _section("run.html", teams=field.teams) if field else Markup()


ADDITION = MleBenchAddition()


def _whole(entries: list[Entry]) -> list[Line]:
    """Returns the lines of the splits whose competitions are all in the sweep."""
    return [line for line in lines(entries) if line.in_sweep == line.competitions]


def _notes(sweep: Sweep, entries: list[Entry]) -> Iterator[str]:
    yield "A missing run counts as no medal. A competition has no paper's method, and so no gain and no FNI."
    if len({entry.run.seed for entry in entries}) < 3:
        yield "MLE-bench asks for at least 3 seeds."
    if labels := sorted({entry.run.agent for entry in entries if sweep.agents[entry.run.agent].strategy}):
        yield f"The search of {some(labels, 3)} gave up to a tenth of the training data to its validation."


def _title(figure: str) -> str:
    return figure.replace("_", " ")


def _shown(estimate: Estimate) -> str:
    return f"{estimate.mean:.1f}" if estimate.error is None else f"{estimate.mean:.1f} ± {estimate.error:.1f}"


def _record(entry: Entry) -> tuple[object, ...]:
    own = (*entry.run, entry.field.name, entry.is_missing, entry.is_valid, entry.score, *entry.standing)
    if not (teams := entry.field.teams):
        return own + (None,) * (len(_RUN_COLUMNS) - len(own))
    return (*own, len(teams.scores), teams.is_lower_better, *teams.thresholds.values(), teams.median)


def _section(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))
