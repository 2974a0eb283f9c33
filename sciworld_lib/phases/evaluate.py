"""Evaluate: cells, relative gain, FNI and flags, from the journal's measurements."""

from dataclasses import asdict
from typing import Any

from sciworld_lib.environments.source import Source, coefficients_hash, read_coefficients
from sciworld_lib.errors import PaperError
from sciworld_lib.files.atomic import write_json
from sciworld_lib.records import journal, results
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import FORMAT, SCORED, State
from sciworld_lib.scoring.assessment import assess, mean_of_known
from sciworld_lib.scoring.choice import Choice
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.scores import parse_scores


def assess_measured(
    record: Record, state: State, mode: str, coefficients: dict[str, Coefficients]
) -> dict[str, Any]:
    assert state.setup
    splits, source = state.setup["splits"], Source(record.paper.source)
    if not source.exists:
        raise PaperError(f"the source {source.root} is gone")
    measured = state.measured
    return assess(
        source.anchor(tuple(splits)),
        coefficients,
        mode,
        {split: parse_scores(event["scores"]) for split, event in measured.items() if event["scores"]},
        Choice(**measured["train"]["choice"]) if "train" in measured else Choice(),
        self_reported=any(event["self_reported"] for event in measured.values()),
    )


def write_result(record: Record) -> None:
    basis = results.basis(record, coefficients_hash(record.paper.coefficients))
    state = journal.read_state(record.journal)
    assert state.setup and state.tested
    mode = state.setup["run"]["mode"]
    assessment = assess_measured(record, state, mode, read_coefficients(record.paper.coefficients, mode))
    fni, is_scored = assessment["fni"], state.tested["outcome"] in SCORED
    reason = state.tested["reason"]
    if is_scored and fni["fni"] is None:
        reason = "; ".join(filter(None, [reason, f"no FNI: {fni['reason']}"]))
    result = {
        "format": FORMAT,
        "basis": basis,
        "pinned": state.setup["run"]["pinned"],
        "outcome": state.tested["outcome"],
        "reason": reason,
        "fni": fni["fni"],
        "fni_train": fni["fni_train"],
        "fni_test": fni["fni_test"],
        "relative_gain": mean_of_known([split["overall"] for split in assessment["splits"].values()]),
        "flags": [flag for flag in fni["flags"] if is_scored or flag != "missing_cells"],
        "usage": asdict(state.usage),
        "seconds": state.seconds,
        "choice": state.measured.get("train", {}).get("choice"),
        "cells": {split: comparison["rows"] for split, comparison in assessment["splits"].items()},
    }
    write_json(record.view("evaluate"), result)
