"""Checks whether papers are sound. The work is their admission, which the sweep then finds done."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import load_sweep, refuse
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError, RunError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_text
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.records.lease import is_held
from sciworld_lib.records.seals import OPEN
from sciworld_lib.report.terminal import print_table
from sciworld_lib.runs.admission import verdict
from sciworld_lib.runs.admission.verdict import Verdict, failed_checks
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.scoring.scores import Contract
from sciworld_lib.sweep import storage
from sciworld_lib.sweep.call import Call, check_options
from sciworld_lib.sweep.channel.supervision import leaks
from sciworld_lib.sweep.controller import ONLY_ADMITS
from sciworld_lib.sweep.controls import holding
from sciworld_lib.sweep.preparations import obtain
from sciworld_lib.tasks.sources.source import CONTRACT, Source, read_coefficients
from sciworld_lib.text import one_line, shown

CHECKS = ("installs", "reproduces", "held_out", "submission", "coefficients", "hidden")


def check(
    sweep: Sweep,
    tolerance: float,
    profile: str | None,
    arguments: Sequence[str],
    *,
    force: bool,
    verbose: bool,
) -> list[dict[str, Any]]:
    """Returns a result for each paper. One that is admitted is not run again, unless `force` says so."""
    check_options(arguments)
    # The papers' code gets `passthrough_env`, in a call that knows nothing of the channel.
    refuse("the sweep file", list(leaks(sweep)))
    data = DataFolder(sweep.records_dir)
    unchecked = {}
    due = []
    with holding(data, data.check_lease):
        storage.link(sweep, "the sweep")
        for paper_id in sweep.papers:
            try:
                obtain(sweep, paper_id)
            except (RunError, UserError) as error:
                unchecked[paper_id] = str(error)
                continue
            if force or not verdict.passed(sweep, data.paper(paper_id), paper_id):
                _forget_last_admission(data.paper(paper_id), force)
                due.append(paper_id)
    if due:
        _admit(sweep, due, profile, arguments, verbose)
    for paper_id in due:
        if reason := _why_no_verdict(sweep, data.paper(paper_id), paper_id):
            unchecked[paper_id] = reason
    return [
        _result(data.paper(paper_id), sweep.modes, tolerance, unchecked.get(paper_id))
        for paper_id in sweep.papers
    ]


def print_checks(results: list[dict[str, Any]]) -> None:
    rows = (
        (
            result["paper"],
            *result["checks"].values(),
            result["seal"] or "skipped",
            *(shown(result["seconds"].get(phase), ",.0f") for phase in ("main", "test")),
            shown(result["memory_mb"], ",d"),
        )
        for result in results
    )
    print_table(("paper", *CHECKS, "seal", "main s", "test s", "memory MB"), rows, 2 + len(CHECKS))
    for result in results:
        for name, problem in result["problems"].items():
            print(one_line(f"{result['paper']}, {name}: {problem}", 1200))
        for line in (*result["cells"], *result["warnings"], *result["notes"]):
            print(one_line(f"{result['paper']}: {line}"))
        if result["seal"] not in (None, "sealed"):
            print(one_line(f"{result['paper']} is {result['seal']}: {result['seal_reason']}."))
        if result["checks"]["hidden"] == "partly":
            print(f"{result['paper']}: only the names and contents of its files were searched for answers.")
        if modes := result["modes_without_fni"]:
            print(f"{result['paper']} has no coefficients for {' or '.join(modes)}; see `sw calibrate`.")


def _forget_last_admission(paper_folder: PaperFolder, force: bool) -> None:
    """Lets a paper that has a verdict be tried anew. An admission that was cut short goes on.

    What the last one found is shown until there is a new verdict.
    """
    last = Verdict.read(paper_folder)
    if last.inputs and (force or last.failed) and not is_held(paper_folder.admission_record.lease):
        replace(last, inputs="", settings="").store(paper_folder)
        guarded.remove(paper_folder.admission_record.folder)


def _admit(
    sweep: Sweep, papers: list[str], profile: str | None, arguments: Sequence[str], verbose: bool
) -> None:
    own = replace(sweep, papers={name: replace(sweep.papers[name], admit=True) for name in papers})
    values = (
        sweep_values(replace(own, writeup=None))
        | place_values(replace(own, notify=[], channel=None))
        | {"agents": {"paper": {"cli": "paper"}}, "image_clis": list(sweep.clis), "budget": {}}
    )
    file = DataFolder(sweep.records_dir).sweep / "check.yaml"
    write_text(file, yaml.safe_dump(values))
    call = Call(replace(load_sweep(values, sweep.project), only_admits=True), file, {}, profile, arguments)
    call.run(verbose=verbose, shows_table=False, env={ONLY_ADMITS: "1"})


def _why_no_verdict(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> str | None:
    """Says why a paper has no verdict. If its software or data could not be made, this writes one."""
    if Verdict.read(paper_folder).inputs == verdict.inputs(sweep, paper_folder, paper_id):
        return None
    error = read_json(paper_folder.fetch_error) or read_json(DataFolder(sweep.records_dir).image_error)
    if error.get("outcome") != PaperError.outcome:
        return f"{error['outcome']}: {error['reason']}" if error else "its check did not end"
    Verdict(
        Source(paper_folder.source).pin, failed={"installs": error["reason"]}, looked_at=["installs"]
    ).store(paper_folder)
    return None


def _result(
    paper_folder: PaperFolder, modes: list[str], tolerance: float, why_unchecked: str | None
) -> dict[str, Any]:
    found = Verdict() if why_unchecked else Verdict.read(paper_folder)
    failed = {} if why_unchecked else failed_checks(paper_folder, modes, tolerance) or {}
    origins = {
        mode: Basis.of(read_coefficients(paper_folder.coefficients, mode)).origin
        for mode in modes
        if not why_unchecked
    }
    looked_at = set(found.looked_at)
    if set(origins.values()) - {"none"}:
        looked_at.add("coefficients")
    words = {name: "ok" if name in looked_at else "skipped" for name in CHECKS}
    words |= {name: "failed" for name in CHECKS if name in failed}
    leak = next(filter(None, map(found.leak, modes)), "")
    seal = {"level": OPEN, "reason": leak} if leak else found.seal
    has_one_split = list(found.measurements) == ["train"]
    if words["hidden"] == "ok" and (found.warnings or (found.opened is None and not has_one_split)):
        words["hidden"] = "doubtful" if found.warnings else "partly"
    uncalibrated = [mode for mode, origin in origins.items() if origin == "none"]
    return {
        "paper": paper_folder.folder.name,
        "sound": not (why_unchecked or failed),
        "checks": words,
        "problems": failed | ({"not checked": why_unchecked} if why_unchecked else {}),
        "seal": seal.get("level"),
        "seal_reason": seal.get("reason"),
        "cells": list(map(verdict.in_words, verdict.cells_beyond(found.cells, tolerance))),
        "warnings": found.warnings,
        "notes": found.notes,
        "opened": found.opened,
        "modes_without_fni": uncalibrated if _has_method(paper_folder) else [],
        "seconds": found.seconds,
        "memory_mb": found.memory_mb,
    }


def _has_method(paper_folder: PaperFolder) -> bool:
    """Says whether the paper has a method to beat. Without one it can't be calibrated."""
    return Contract(read_json(paper_folder.source / CONTRACT)).has_method
