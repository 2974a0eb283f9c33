"""The views of a journal: run.json, status.json, scores_test.json, `sw`'s stats.json, and result.json.

A final run's result.json spares the planner, the tables and `sw status` its journal. It is believed only
while it is as it was written, and the journal has not grown since.
"""

import hashlib
import json
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from sciworld_lib.files.atomic import write_bytes, write_json, write_text
from sciworld_lib.records import journal
from sciworld_lib.records.events import Counts, Finding, Judgment, Pinned, Rows
from sciworld_lib.records.layout import JOURNAL, VIEWS, Record
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Turn

# Raise this when the same journal gives another result, so that every stored result is worked out again.
_EDITION = 3
_FIRST_LINES = b'{\n  "checksum": "%s",\n'
_BODY_START = len(_FIRST_LINES % bytes(8))
# The cells and the keys that follow them are nine tenths of the file, and few readers need them.
_CELLS = b',\n  "cells": '
_DECODER = json.JSONDecoder()


class ResultBasis(TypedDict):
    """A result is current while the journal's size and the hash of the coefficients are these."""

    journal: int
    coefficients: str | None


class Tallies(TypedDict):
    turns: int
    estimates: int
    is_imported: bool


class Rescore(TypedDict):
    time: float
    fni: float | None
    relative_gain: float | None
    is_adopted: bool
    contradiction: NotRequired[str]  # An earlier release did not look for one.


class AsTested(TypedDict):
    """The test phase's own reason, and for each split whether it has scores."""

    reason: str
    has_scores: dict[str, bool]


class Result(Tallies):
    """The content of result.json. Most fields are columns of runs.tsv."""

    checksum: str  # `serialized` sets it.
    format: int
    basis: ResultBasis
    pinned: Pinned
    outcome: str
    reason: str
    fni: float | None
    fni_train: float | None
    fni_test: float | None
    relative_gain: float | None
    bounded_gain: float | None
    split_gains: dict[str, float | None]
    flags: list[str]
    seal: str
    seal_reason: str
    usage: Counts
    seconds: float
    conditions: dict[str, Any]  # These are the fields of `Conditions`.
    circumstances: dict[str, list[str]]
    evaluators: dict[str, str | None]
    choice: Rows | None
    dismissal: str
    distance: str
    findings: list[Finding]
    rescores: list[Rescore]
    tested: AsTested
    native: Sequence[Any]  # These are the values of `Native`.
    reported: dict[str, dict[str, str]]
    judgment: NotRequired[Judgment | None]  # Only a run that was judged has one.
    cells: NotRequired[dict[str, list[dict[str, Any]]]]  # Only the `whole` result has these three.
    progress: NotRequired[list[Sequence[Any]]]  # Each item has the values of a `Point`.
    coefficients: NotRequired[dict[str, Any]]  # These are the fields of `Basis`.


def basis(record: Record, coefficients: str | None) -> ResultBasis:
    return {"journal": journal.size(record.journal), "coefficients": coefficients}


def tallies(state: State) -> Tallies:
    return {
        "turns": len(state.turns),
        "estimates": sum(turn.estimates for turn in state.turns.values()),
        "is_imported": bool(state.imported),
    }


def scores_digest(result: Result) -> str:
    """Returns a digest of all that a manuscript states of a result."""
    stated = [result.get(key) for key in ("fni", "fni_train", "fni_test", "flags", "cells")]
    return hashlib.sha256(json.dumps(stated).encode()).hexdigest()


def serialized(record: Record, result: Result) -> bytes:
    """Gives the content of result.json, which begins with a checksum of the rest."""
    unchecked = {key: value for key, value in result.items() if key != "checksum"}
    body = json.dumps(unchecked, indent=2).removeprefix("{\n").encode() + b"\n"
    return _FIRST_LINES % _checksum(str(record.folder), body) + body


def store(record: Record, result: Result) -> None:
    write_bytes(record.view("evaluate"), serialized(record, result))


def backed_result(folder: str, *, whole: bool = False) -> Result | None:
    """Returns the stored result if it can be believed. Otherwise the caller has to read the journal."""
    try:
        content = _unedited(folder)
        size = os.stat(f"{folder}/{JOURNAL}").st_size
    except OSError:
        return None
    if not content:
        return None
    result: Result = json.loads(content if whole else content.partition(_CELLS)[0] + b"}")
    return result if result["basis"]["journal"] == size else None


def current_result(
    folder: str | os.PathLike[str], coefficients: str | None, *, whole: bool = False
) -> Result | None:
    result = backed_result(os.fspath(folder), whole=whole)
    return result if result and result["basis"]["coefficients"] == coefficients else None


def stored_part(folder: str, checksum: str, key: str) -> Any:
    """Parses the value of one key alone. It returns None unless the stored result has this checksum."""
    try:
        content = _unedited(folder)
    except OSError:
        return None
    if not content.startswith(_FIRST_LINES % checksum.encode()):
        return None
    _, _, rest = content.partition(b'\n  "%s": ' % key.encode())
    return _DECODER.raw_decode(rest.decode())[0]


def _unedited(folder: str) -> bytes:
    """Returns the content of result.json, or nothing if that does not have its checksum."""
    with open(f"{folder}/{VIEWS['evaluate']}", "rb", buffering=0) as file:
        content = file.read()
    first_lines = _FIRST_LINES % _checksum(folder, memoryview(content)[_BODY_START:])
    return content if content.startswith(first_lines) else b""


def _checksum(folder: str, body: bytes | memoryview) -> bytes:
    """Sums the body with the paper and the run's name, so that a copy of another run's result fails too."""
    name = "/".join(folder.rsplit("/", 3)[1:])
    return b"%08x" % zlib.crc32(body, zlib.crc32(os.fsencode(name), _EDITION))


def write_view(record: Record, phase: str, state: State) -> None:
    assert state.setup
    view: dict[str, Any]
    if phase == "setup":
        for name, text in state.setup["prompts"].items():
            write_text(record.folder / f"prompt_{name}.md", text + "\n")
        view = {**state.setup["run"], "workspace": str(record.workspace), "source": str(record.paper.source)}
    elif phase == "main":
        ended = state.main or {"outcome": None, "reason": ""}
        view = {"done": True, "outcome": ended["outcome"], "reason": ended["reason"]}
    else:
        view = state.scores("test") or {}
    write_json(record.view(phase), view)


def write_stats(record: Record, cli: str, state: State) -> None:
    turns = [_turn_stats(cli, turn) for turn in state.turns.values()]
    sums = ("input_tokens", "output_tokens", "num_turns", "duration_s")
    total = {key: sum(turn[key] for turn in turns) for key in sums} | {
        "cost_usd": state.usage.usd,
        "tool_uses": sum((Counter(turn["tool_uses"]) for turn in turns), Counter()),
    }
    write_json(record.stats, {"scaffold": cli, "turns": turns, "cumulative_stats": total})


def _turn_stats(cli: str, turn: Turn) -> dict[str, Any]:
    return {
        "phase": turn.phase,
        "agent": turn.cli or cli,
        "session_id": turn.conversation,
        "input_tokens": turn.usage.tokens - turn.usage.output,
        "output_tokens": turn.usage.output,
        "num_turns": turn.usage.requests,
        "duration_s": turn.seconds,
        "cost_usd": turn.usage.usd,
        "tool_uses": turn.tool_uses,
        "errors": [turn.reason] if turn.reason else [],
        "turn": turn.number,
    }
