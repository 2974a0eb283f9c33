"""What the tables and the report show of write-ups."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import STAGES, Sweep
from sciworld_lib.extras.writeup.records import COMPLETED, FOLDER, Histories, History, StageRecord
from sciworld_lib.files.atomic import read_json
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.records.damage import trouble_in
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.results import scores_digest
from sciworld_lib.report.evaluation import whole_result
from sciworld_lib.report.pages.templating import templates_in
from sciworld_lib.report.tsv import as_frame, write_tsv
from sciworld_lib.text import one_line

_COLUMNS = (*Run._fields, "stage", "state", "reason", "writer", "cost_usd", "tokens", "hours")
_LINKED = (
    "paper.pdf",
    "paper.tex",
    "manifest.json",
    "review.json",
    "ablations.json",
    "figure.png",
    "table.csv",
)
_SHOWN = 8
_TEMPLATES = templates_in(Path(__file__).with_name("templates"))


@dataclass(frozen=True)
class View:
    """Holds the stages of one run that have begun."""

    record: Record
    stages: dict[str, History]

    @classmethod
    def of(cls, record: Record) -> "View":
        return cls(
            record, {name: one for name, one in Histories.read(record).items() if one.journal.attempts}
        )

    @property
    def stamp(self) -> list[tuple[str, int, str]]:
        """Changes whenever what is shown does."""
        return [
            (name, int(one.journal.attempts[-1].time * 1000), one.state) for name, one in self.stages.items()
        ]

    @property
    def files(self) -> dict[str, Path]:
        """Gives the files to link to, by their path below the run's folder in the report."""
        files: dict[str, Path] = {}
        for name, stage in self.stages.items():
            out = stage.record.out
            paths = sorted(out.glob("*"))
            if name == "analysis":
                paths += sorted(out.glob("*/*"))
            files |= {f"{name}/{path.relative_to(out)}": path for path in paths if path.name in _LINKED}
        return files

    @property
    def pdf(self) -> str | None:
        """Gives the path of the latest PDF."""
        return next((path for path in ("revision/paper.pdf", "paper/paper.pdf") if path in self.files), None)

    def document(self, stage: str, name: str) -> dict[str, Any]:
        one = self.stages.get(stage)
        return read_json(one.record.out / name) if one and one.state == COMPLETED else {}

    def state(self, stage: str) -> tuple[str, str]:
        """Returns the stage's state, and the reason for it."""
        try:
            return in_isolation(partial(self._state, stage))
        except Exception as error:
            return self.stages[stage].state, f"it may be out of date: {trouble_in(self.record.folder, error)}"

    def _state(self, stage: str) -> tuple[str, str]:
        one = self.stages[stage]
        if not one.state:
            return "pending", one.journal.attempts[-1].reason or "a job is working on it, or was killed"
        manifest = self.document(stage, "manifest.json")
        if not (digest := manifest.get("scores_digest")):
            return one.state, one.reason
        for earlier, file in (("ablations", "ablations.json"), ("analysis", "analyses.json")):
            if self.document(earlier, file) and f"evidence/{earlier}/{file}" not in manifest["sha256"]:
                return one.state, f"out of date: it was written before the {earlier}"
        if digest != scores_digest(whole_result(self.record)):
            return one.state, "out of date: the run's FNI or flags have changed since"
        return one.state, one.reason


def views(sweep: Sweep) -> dict[Run, View]:
    data = DataFolder(sweep.records_dir)
    found = {}
    for run in sorted(sweep.runs()):
        # The run's page says why its write-up can't be read.
        with suppress(OSError):
            if view := in_isolation(partial(_view, data, run)):
                found[run] = view
    return found


def _view(data: DataFolder, run: Run) -> View | None:
    # A plain string is quicker, and most sweeps have thousands of runs and no write-up.
    if not os.path.isdir(f"{data.record_path(run)}/{FOLDER}"):
        return None
    view = View.of(data.record(run))
    return view if view.stages else None


class WriteupAddition:
    """Adds writeups.tsv and the write-ups' sections to the report."""

    def write_tables(self, sweep: Sweep) -> dict[Run, str]:
        found = views(sweep)
        lines = [_line(run, view, stage) for run, view in found.items() for stage in view.stages]
        table = sweep.results_dir / "writeups.tsv"
        if lines or table.exists():
            write_tsv(table, as_frame(_COLUMNS, lines))
        return {run: repr(view.stamp) for run, view in found.items()}

    def summary(self, sweep: Sweep) -> Iterator[str]:
        states = [
            (run, name, *view.state(name)) for run, view in views(sweep).items() for name in view.stages
        ]
        if counts := Counter(state for _, _, state, _ in states):
            yield f"Stages of write-ups: {', '.join(f'{n} {state}' for state, n in counts.most_common())}."
        troubled = [one_line(f"  {run} {name}, {state}: {why}") for run, name, state, why in states if why]
        yield from troubled[:_SHOWN]
        if len(troubled) > _SHOWN:
            yield f"  ... and {len(troubled) - _SHOWN} more: see writeups.tsv"

    def index_section(self, sweep: Sweep) -> Markup:
        found = views(sweep)
        return _section("index.html", writeups=found) if found else Markup()

    def run_section(self, run: Run, record: Record) -> Markup:
        if not os.path.isdir(f"{record.folder}/{FOLDER}"):
            return Markup()
        view = View.of(record)
        return _section("run.html", run=run, writeup=view) if view.stages else Markup()

    def linked_files(self, record: Record) -> dict[str, Path]:
        return View.of(record).files

    def exported_files(self, record: Record) -> Iterator[Path]:
        for name in STAGES:
            stage = StageRecord.of(record, name)
            yield from (stage.journal, stage.log, *filter(Path.is_file, stage.out.rglob("*")))


ADDITION = WriteupAddition()


def _section(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def _line(run: Run, view: View, name: str) -> tuple[object, ...]:
    stage = view.stages[name]
    usage = stage.journal.usage
    tokens = usage.tokens if has_known_usage(stage.writer.get("agent"), stage.writer.get("model")) else None
    hours = stage.journal.seconds / 3600
    return (*run, name, *view.state(name), stage.writer.get("label"), usage.usd, tokens, hours)
