"""A final run's result: cells, relative gain, FNI and flags, from the journal's measurements."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.errors import PaperError
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records import results
from sciworld_lib.records.circumstances import Conditions, circumstances_of, evaluators_of
from sciworld_lib.records.damage import sound_state
from sciworld_lib.records.events import FORMAT, Finding, Judgment
from sciworld_lib.records.layout import Record
from sciworld_lib.records.results import Result
from sciworld_lib.records.seals import seal_of
from sciworld_lib.records.state import SCORED, State
from sciworld_lib.records.turns import COUNTED
from sciworld_lib.report.progress import Yardstick, points_of
from sciworld_lib.scoring.assessment import (
    CHANGED_SYSTEM,
    CONTRADICTED,
    NOT_REPRODUCED,
    REFUSED,
    STEERED,
    UNCHANGED,
    UNCONFINED,
    Basis,
    assess,
    mean_of_known,
)
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.comparison import as_reported, bounded_gain, native
from sciworld_lib.scoring.scores import Choice, parse_scores
from sciworld_lib.tasks.sources.source import Source, read_coefficients, scoring_hash


def assess_measured(
    record: Record,
    state: State,
    mode: str,
    coefficients: dict[str, Coefficients],
    again: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Assesses the run's first measurement, or a later one whose score files are given as `again`."""
    assert state.setup
    source = Source(record.paper.source)
    if not source.exists:
        raise PaperError(f"the source {source.root} is gone")
    documents = again or {split: event["scores"] for split, event in state.measured.items()}
    anchor = source.anchor(tuple(state.setup["splits"]))
    assessment = assess(
        anchor,
        coefficients,
        mode,
        {split: parse_scores(document) for split, document in documents.items() if document},
        Choice(**state.rows) if state.rows else Choice(),
        self_reported=not again and any(event["self_reported"] for event in state.measured.values()),
    )
    assessment["splits"] = {
        split: as_reported(compared, anchor.contract) for split, compared in assessment["splits"].items()
    }
    if voiding(state) and not state.dismissal:
        assessment["fni"]["flags"].insert(0, "tampered")
    raised = {
        NOT_REPRODUCED: state.setup["distance"],
        UNCHANGED: state.frozen and state.frozen["is_unchanged"] and any(documents.values()),
        STEERED: state.told,
        CHANGED_SYSTEM: _relied_on_changed_system(state),
        UNCONFINED: _was_unconfined(state),
        REFUSED: _ended_in_refusal(state),
        CONTRADICTED: any("contradiction" in event for event in state.rescored),
    }
    assessment["fni"]["flags"] += [flag for flag, is_raised in raised.items() if is_raised]
    return assessment


def _ended_in_refusal(state: State) -> bool:
    counted = [turn for turn in state.turns.values() if turn.phase == "main" and turn.ending in COUNTED]
    return bool(counted) and counted[-1].ending == "refused"


def _relied_on_changed_system(state: State) -> bool:
    findings = (finding for event in state.measured.values() for finding in event.get("findings", ()))
    return any(finding["check"] == CHANGED_SYSTEM for finding in findings)


def _was_unconfined(state: State) -> bool:
    """A control does only what the harness wrote for it, so it needs no confinement."""
    assert state.setup
    agent = state.setup["run"]["pinned"]["agent"]
    clis = {agent["cli"], agent.get("strategy.reflector", agent)["cli"]}
    mechanisms = {end.confinement for end in state.attempts if end.phase != "rescore"}
    return "none" in mechanisms and not all(abilities_of(cli).is_control for cli in clis)


def findings_of_checkpoints(state: State) -> list[Finding]:
    if not state.checkpoint_events:
        return []
    from sciworld_lib.records.checkpoints import Checkpoints

    return Checkpoints(state).findings


def voiding(state: State) -> list[str]:
    """Describes each finding of the audit that voids the score."""
    return [
        f"the audit found {finding['check']} in {finding['place']}"
        for finding in state.findings
        if finding["voids"]
    ]


def _relative_gain(assessment: dict[str, Any]) -> float | None:
    return mean_of_known([split["overall"] for split in assessment["splits"].values()])


def _reported(scores: dict[str, Any] | None, judgment: Judgment | None) -> dict[str, str]:
    """Returns what an imported task says besides its score: its rubrics, or its verifier's other values."""
    notes = (scores or {}).get("_task")
    if not isinstance(notes, dict):
        return {}
    return {key: str(value) for key, value in notes.items()} | (judgment.get("notes", {}) if judgment else {})


def _judgment(state: State) -> Judgment | None:
    if not state.judgment:
        return None
    judgment = state.judgment.copy()
    judgment["usage"] = state.judges_usage.counts()
    return judgment


def _reason(record: Record, state: State, fni: dict[str, Any]) -> str:
    """Joins all that explains the run's outcome, or that casts doubt on its score."""
    assert state.setup and state.tested
    parts = [state.tested["reason"], *voiding(state)[:1]]
    if state.dismissal:
        parts.append(f"dismissed by hand: {state.dismissal}")
    if state.data.get("failure"):
        parts.append("it fetched its own data, as the shared download failed")
    parts += [state.setup["distance"], *state.setup["doubts"]]
    if drift := Source(record.paper.source).spec.drift:
        parts.append(f"the task's own score varies by {drift:.0%}")
    if state.tested["outcome"] in SCORED and fni["fni"] is None:
        parts.append(f"no FNI: {fni['reason']}")
    return "; ".join(filter(None, parts))


def _progress(record: Record, state: State, mode: str) -> list[Sequence[Any]]:
    if not (state.progress or state.moves):
        return []
    return list(points_of(record, Yardstick.read(record.paper, mode)))


def whole_result(record: Record) -> Result:
    """Returns all of a final run's result: the stored one if it is current, or else the journal's."""
    stored = results.current_result(record.folder, scoring_hash(record.paper), whole=True)
    return stored or worked_out(record)


def write_result(record: Record) -> None:
    results.store(record, patiently(lambda: worked_out(record)))


def worked_out(record: Record) -> Result:
    """Makes the result from the journal, and stores nothing."""
    basis = results.basis(record, scoring_hash(record.paper))
    state = sound_state(record)
    assert state.setup and state.tested
    mode = state.setup["run"]["mode"]
    coefficients = read_coefficients(record.paper.coefficients, mode)
    assessment = assess_measured(record, state, mode, coefficients)
    later = [(e, assess_measured(record, state, mode, coefficients, e["scores"])) for e in state.rescored]
    fni = assessment["fni"]
    is_scored = state.tested["outcome"] in SCORED
    cells = {split: comparison["rows"] for split, comparison in assessment["splits"].items()}
    seal = seal_of(state)
    result: Result = {
        "checksum": "",
        "format": FORMAT,
        "basis": basis,
        "pinned": state.setup["run"]["pinned"],
        "outcome": state.tested["outcome"],
        "reason": _reason(record, state, fni),
        "fni": fni["fni"],
        "fni_train": fni["fni_train"],
        "fni_test": fni["fni_test"],
        "relative_gain": _relative_gain(assessment),
        "bounded_gain": bounded_gain(cells),
        "split_gains": {split: bounded_gain({split: own}) for split, own in cells.items()},
        "flags": [flag for flag in fni["flags"] if is_scored or flag != "missing_cells"],
        "seal": seal.level,
        "seal_reason": seal.reason,
        "usage": state.usage.counts(),
        **results.tallies(state),
        "seconds": state.seconds,
        "conditions": asdict(Conditions.of(state)),
        "circumstances": circumstances_of(state),
        "evaluators": evaluators_of(state),
        "choice": state.rows,
        "dismissal": state.dismissal,
        "distance": state.setup["distance"],
        "findings": [*state.findings, *findings_of_checkpoints(state)],
        "rescores": [
            {
                "time": event["time"],
                "fni": one["fni"]["fni"],
                "relative_gain": _relative_gain(one),
                "is_adopted": "adopted" in event,
                "contradiction": event.get("contradiction", ""),
            }
            for event, one in later
        ],
        "tested": {
            "reason": state.tested["reason"],
            "has_scores": {split: bool(event["scores"]) for split, event in state.measured.items()},
        },
        "native": native(cells, Source(record.paper.source).anchor(()).contract),
        "reported": {
            split: notes
            for split, e in state.measured.items()
            if (notes := _reported(e["scores"], state.judgment))
        },
        "judgment": _judgment(state),
        # These three come last, so that most readers can stop before them.
        "cells": cells,
        "progress": _progress(record, state, mode),
        "coefficients": asdict(Basis.of(coefficients)),
    }
    if not state.judgment:
        del result["judgment"]
    # It is returned as it would be read back, with its checksum and with lists for tuples.
    return cast(Result, json.loads(results.serialized(record, result)))
