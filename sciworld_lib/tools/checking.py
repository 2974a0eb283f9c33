"""Whether papers are sound, by a sweep of the `paper` control that has a data folder of its own.

There its runs don't pin the paper's source, so a paper that fails can still be mended.
"""

import tarfile
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from sciworld_lib.config.loading import load_sweep
from sciworld_lib.config.model import ENGINES, Sweep
from sciworld_lib.config.writing import paper_values, place_values, sweep_values
from sciworld_lib.environments import downloads
from sciworld_lib.environments.leaks import leaks
from sciworld_lib.environments.source import Source, read_coefficients
from sciworld_lib.errors import RunError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.phases.pins import source_pin
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import CHECK_FOLDER, DataFolder, PaperFolder, Record
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.state import FORMAT
from sciworld_lib.report.rows import Row, read_rows
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.workflow import storage
from sciworld_lib.workflow.calling import Call, check_options
from sciworld_lib.workflow.soundness import failed_checks
from sciworld_lib.workflow.sources import obtain
from sciworld_lib.workflow.steering import holding

CHECKS = ("installs", "reproduces", "held_out", "coefficients", "hidden")


def check(
    sweep: Sweep,
    tolerance: float,
    profile: str | None,
    arguments: Sequence[str],
    *,
    force: bool,
    verbose: bool,
) -> list[dict[str, Any]]:
    """One result for each paper. One that has passed is not run again, unless `force` says so."""
    check_options(arguments)
    data, unchecked = DataFolder(sweep.records_dir), {}
    with holding(data.checks):
        storage.link(sweep, "the sweep")
        for paper in sweep.papers:
            try:
                obtain(sweep, paper)
            except (RunError, UserError) as error:
                unchecked[paper] = str(error)
        due = [
            p
            for p in sweep.papers
            if p not in unchecked and (force or not _has_passed(data.paper(p), sweep.modes, tolerance))
        ]
        for paper in due:
            _clear_last_check(data, paper)
    if due:
        trial = _run_controls(sweep, due, profile, arguments, verbose)
        for row in read_rows(data.checks, list(trial.runs()), {}):
            if row.is_final or row.outcome == "environment_error":
                _judge(sweep, row, tolerance)
            else:
                unchecked[row.run.paper] = f"{row.outcome}: {row.reason}"
    return [_result(data.paper(paper), sweep.modes, unchecked.get(paper)) for paper in sweep.papers]


def _has_passed(place: PaperFolder, modes: list[str], tolerance: float) -> bool:
    stored = read_json(place.check)
    return (
        failed_checks(place, []) == {} and stored["deviation"] <= tolerance and {*modes} <= {*stored["modes"]}
    )


def _clear_last_check(data: DataFolder, paper: str) -> None:
    """One that was cut short goes on. The last verdict stands until there is a new one."""
    place, trial = data.paper(paper), data.checks.paper(paper)
    copy = Source(trial.source)
    is_outdated = copy.exists and copy.origin.get("content") != Source(place.source).content_hash()
    if (trial.check.exists() or is_outdated) and not any(is_held(r.lease) for r in trial.every_record()):
        for folder in (trial.workspaces, trial.folder):
            guarded.remove(folder)


def _run_controls(
    sweep: Sweep, papers: list[str], profile: str | None, arguments: Sequence[str], verbose: bool
) -> Sweep:
    data = DataFolder(sweep.records_dir)
    copies = (replace(sweep.papers[p], path=str(data.paper(p).source), git=None, commit=None) for p in papers)
    values = (
        sweep_values(replace(sweep, writeup=None))
        | place_values(replace(sweep, notify=[]))
        | {
            "data_dir": str(sweep.data_dir / CHECK_FOLDER),
            "records_dir": str(data.checks.folder),
            "drop_workspaces": False,
            "results_dir": str(data.checks.folder / "results"),
            "papers": list(map(paper_values, copies)),
            "agents": {"paper": {"cli": "paper"}},
            "image_clis": list(sweep.clis),
            "modes": ["improve"],
            "seeds": [0],
            "budget": {},
            "recovery": sweep_values(sweep)["recovery"] | {"failures": 1},
        }
    )
    write_text(file := data.checks.folder / "sweep.yaml", yaml.safe_dump(values))
    # The image that is built here is the sweep's too.
    if not (images := data.checks.folder / "containers").is_symlink():
        (data.folder / "containers").mkdir(exist_ok=True)
        images.symlink_to("../containers")
    trial = load_sweep(values, sweep.project)
    Call(trial, file, {}, profile, arguments).run(verbose=verbose, shows_table=False)
    return trial


def _judge(sweep: Sweep, row: Row, tolerance: float) -> None:
    data = DataFolder(sweep.records_dir)
    place, record = data.paper(row.run.paper), data.checks.record(row.run)
    state, source, failed = read_state(record.journal), Source(place.source), {}
    cells = [
        cell | {"split": split}
        for split, cells in row.read_cells().items()
        for cell in cells
        if cell["weight"]
    ]
    worst = max(cells, key=_deviation, default=None)
    steps = {
        "installs": state.is_complete("main"),
        "reproduces": "train" in state.measured,
        "held_out": row.is_final,
    }
    reached = list(steps)[: [*steps.values(), False].index(False) + 1]
    if not row.is_final:
        failed[reached[-1]] = row.reason
    elif "test" not in state.measured and not source.spec.format:
        failed["held_out"] = "it has no held-out evaluator, or no scores of one"
    if worst and _deviation(worst) > tolerance:
        cell = "/".join(worst[key] for key in ("split", "experiment", "metric"))
        before = "it drifts: the first time it was" if source.spec.format else "the paper has"
        failed["reproduces"] = f"{cell} is {worst['run']}, and {before} {worst['source']}"
    if found := list(dict.fromkeys(leaks(source, sweep.modes, _files_after_main(record)))):
        failed["hidden"] = found[0] + f" (and {len(found) - 1} more)" * (len(found) > 1)
    # A run that is not final has no cells to compare. An imported task may have one split by design.
    skipped = [name for name in steps if name not in (*failed, "installs") and not row.is_final]
    skipped += ["held_out"] if row.is_final and "test" not in state.measured else []
    ended = [attempt for attempt in state.attempts if attempt.ending == "complete"]
    write_json(
        place.check,
        {
            "format": FORMAT,
            "time": time.time(),
            "source": source_pin(source),
            "modes": sweep.modes,
            "failed": failed,
            "skipped": skipped,
            "deviation": _deviation(worst) if worst else 0,
            "seconds": {a.phase: round(a.time - a.began, 1) for a in ended if a.phase in ("main", "test")},
            # An engine's containers are not the harness's children.
            "memory_mb": None
            if sweep.backend in ENGINES
            else max((a.memory_mb or 0 for a in ended), default=None),
        },
    )
    write_json(record.paper.check, {"judged": True})
    if not failed:
        downloads.adopt(place, record.paper)
        guarded.remove(record.workspace)
        guarded.remove(record.snapshot)


def _deviation(cell: dict[str, Any]) -> float:
    """A missing cell is as far off as can be."""
    return 1e9 if cell["relative"] is None else abs(float(cell["relative"]))


def _files_after_main(record: Record) -> list[str]:
    if not record.snapshot.exists():
        return []
    with tarfile.open(record.snapshot) as snapshot:
        files = [member.name for member in snapshot if not member.isdir()]
    for path, host in read_state(record.journal).data.get("shared", {}).items():
        files += (f"{path}/{file}" for file in Source(record.paper.folder / host).files() if file != ".")
    return files


def _result(place: PaperFolder, modes: list[str], why_unchecked: str | None) -> dict[str, Any]:
    stored = {} if why_unchecked else read_json(place.check)
    failed = (stored and failed_checks(place, modes)) or {}
    words = {
        name: "failed" if name in failed else "skipped" if name in stored.get("skipped", CHECKS) else "ok"
        for name in CHECKS
    }
    without = [
        mode for mode in modes if Basis.of(read_coefficients(place.coefficients, mode)).origin == "none"
    ]
    return {
        "paper": place.folder.name,
        "sound": bool(stored) and not failed,
        "checks": words,
        "problems": failed | ({"not checked": why_unchecked} if why_unchecked else {}),
        "modes_without_fni": without if stored else [],
        "seconds": stored.get("seconds", {}),
        "memory_mb": stored.get("memory_mb"),
    }
