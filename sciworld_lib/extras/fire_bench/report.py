"""FIRE-Bench's own table: precision, recall and F1 of each agent, averaged over seeds and then over tasks."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from markupsafe import Markup

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import RunError
from sciworld_lib.extras.fire_bench.claims import FIGURES, METRIC, TRUE_CLAIMS, withheld
from sciworld_lib.extras.fire_bench.task_format import FireBench
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.additions import Addition
from sciworld_lib.report.pages.templating import templates_in
from sciworld_lib.report.rows import Row, group, read_rows
from sciworld_lib.report.tsv import as_frame, write_tsv
from sciworld_lib.tasks.formats.registry import spec_of
from sciworld_lib.text import count, shown, some

_TEMPLATES = templates_in(Path(__file__).with_name("templates"))


class Line(NamedTuple):
    """One agent in one mode. A figure is None while no run of it is final."""

    agent: str
    mode: str
    control: bool
    searched: bool  # Its search learnt the judge's scores.
    tasks: int  # This many have a final run.
    runs: int
    open: int
    precision: float | None
    recall: float | None
    f1: float | None
    f1_se: float | None
    judge: str
    judge_usd: float | None

    @property
    def title(self) -> str:
        marks = {"control": self.control, "searched against the judge": self.searched}
        return self.agent + "".join(f" ({mark})" for mark, holds in marks.items() if holds)


class FireBenchAddition(Addition):
    """Adds fire_bench.tsv and fire_bench_runs.tsv, and a section of the report's first page."""

    def write_tables(self, sweep: Sweep) -> dict[Run, str]:
        rows = _rows(sweep)
        table = sweep.results_dir / "fire_bench.tsv"
        if rows or table.exists():
            write_tsv(table, as_frame(Line._fields, _lines(sweep, rows)))
            columns = (*Run._fields, "outcome", *FIGURES, "judge", "judge_usd")
            write_tsv(table.with_name("fire_bench_runs.tsv"), as_frame(columns, map(_record, rows)))
        return {}

    def summary(self, sweep: Sweep) -> Iterator[str]:
        if not (rows := _rows(sweep)):
            return
        yield "FIRE-Bench, from 0 to 100 (all of it is in fire_bench.tsv):"
        for line in _lines(sweep, rows):
            figures = ", ".join(f"{name} {shown(getattr(line, name), '.1f')}" for name in FIGURES)
            yield f"  {line.title}, {line.mode}: {figures}, on {count(line.tasks, 'task')}"
        yield from _notes(rows)

    def index_section(self, sweep: Sweep) -> Markup:
        if not (rows := _rows(sweep)):
            return Markup()
        template = _TEMPLATES.get_template("index.html")
        return Markup(template.render(lines=_lines(sweep, rows), notes=list(_notes(rows))))


ADDITION = FireBenchAddition()


def _rows(sweep: Sweep) -> list[Row]:
    data = DataFolder(sweep.records_dir)
    tasks = {name for name, paper in sweep.papers.items() if _is_a_task(paper.path, data.paper(name).source)}
    return read_rows(data, sorted(run for run in sweep.runs() if run.paper in tasks), {}) if tasks else []


def _is_a_task(folder: str | None, source: Path) -> bool:
    """Tells whether a paper is of FIRE-Bench, by its source if it has been fetched."""
    if not folder:
        return False
    try:
        return spec_of(None if source.exists() else folder, source).format == FireBench.name
    except (OSError, RunError):
        # A run's row in the main table says what is wrong with a source.
        return False


def _figure(row: Row, name: str) -> float | None:
    """Returns a final run's figure. One that failed by its own doing, or whose score is void, has 0."""
    if not row.is_final:
        return None
    return 0.0 if "tampered" in row.flags else float(row.reported.get("train", {}).get(name, 0))


def _judges(rows: list[Row]) -> list[str]:
    """Names the models that gave these runs' labels, each with the hash of its prompts."""
    judgments = (row.judgment for row in rows if row.judgment)
    return sorted({f"{name} ({one['judge']['prompts']})" for one in judgments for name in one["served_by"]})


def _judges_cost(rows: list[Row]) -> float | None:
    costs = [row.judgment["usage"].get("usd") for row in rows if row.judgment]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _record(row: Row) -> tuple[object, ...]:
    figures = (_figure(row, name) for name in FIGURES)
    return (*row.run, row.outcome, *figures, ", ".join(_judges([row])), _judges_cost([row]))


def _lines(sweep: Sweep, rows: list[Row]) -> list[Line]:
    groups = group(rows, lambda row: (row.run.agent, row.run.mode))
    lines = [_line(sweep, label, mode, own) for (label, mode), own in groups.items()]
    return sorted(lines, key=lambda line: (line.control, -(line.f1 or 0), line.agent, line.mode))


def _line(sweep: Sweep, label: str, mode: str, rows: list[Row]) -> Line:
    final = [row for row in rows if row.is_final]
    tasks = group(final, lambda row: row.run.paper).values()
    by_task = {name: [fmean(_figure(row, name) or 0.0 for row in own) for own in tasks] for name in FIGURES}
    means = {name: fmean(values) if values else None for name, values in by_task.items()}
    agent = sweep.agents[label]
    return Line(
        agent=label,
        mode=mode,
        control=agent.is_for_comparison,
        searched=bool(agent.strategy),
        tasks=len(tasks),
        runs=len(rows),
        open=len(rows) - len(final),
        precision=means["precision"],
        recall=means["recall"],
        f1=means[METRIC],
        f1_se=stdev(by_task[METRIC]) / math.sqrt(len(tasks)) if len(tasks) > 1 else None,
        judge=", ".join(_judges(rows)),
        judge_usd=_judges_cost(rows),
    )


def _with_several_lists(rows: list[Row]) -> list[str]:
    """Names the tasks whose true claims were extracted more than once, with different results."""
    lists = {
        (row.run.paper, tuple(withheld(claim["text"]) for claim in row.judgment["lists"][TRUE_CLAIMS]))
        for row in rows
        if row.judgment
    }
    return sorted(task for task, number in Counter(task for task, _ in lists).items() if number > 1)


def _notes(rows: list[Row]) -> Iterator[str]:
    yield "These figures are model-labelled with our own prompts, and not comparable with published ones."
    if len(judges := _judges(rows)) > 1:
        yield f"The labels come from different models: {', '.join(judges)}."
    if mixed := _with_several_lists(rows):
        yield f"The runs of {some(mixed, 3)} were compared with different lists of true claims."
    if waiting := sum(not row.is_final for row in rows):
        yield f"The figures leave out {count(waiting, 'open run')}, so agents may stand on different tasks."
