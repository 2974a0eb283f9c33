"""Holds the results of a final evaluation to the task's contract."""

from __future__ import annotations

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

SCORE = "combined_score"
EVIDENCE = "evaluation_evidence.json"


def is_finite(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)


def files_in(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def sha256_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for chunk in iter(lambda: stream.read(2**20), b""):
            digest.update(chunk)
    return digest.hexdigest()


def tree_sha256(folder: Path, files: list[str]) -> str:
    """Hashes what `sha256sum` prints for the files."""
    lines = (f"{sha256_of(folder / name)}  {name}\n" for name in files if (folder / name).is_file())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def check_names(metrics: dict[str, Any], declared: list[str]) -> None:
    """Raises ValueError unless the metrics are the declared ones, and finite. A contract may declare none."""
    if declared and set(metrics) != set(declared):
        names = ", ".join(sorted(set(metrics) ^ set(declared)))
        raise ValueError(f"its metrics are not those that the contract declares, and differ in {names}")
    for name in declared:
        if not is_finite(metrics[name]):
            raise ValueError(f"its {name} is {json.dumps(metrics[name])[:60]}, and must be a finite number")


def score_with_all_episodes(score: float, results: Path, seeds: list[Any], worst: float | None) -> float:
    """Returns the score, in which no failed episode is left out. Raises ValueError if it can't be had."""
    if not (results / EVIDENCE).is_file():
        return score
    evidence = json.loads((results / EVIDENCE).read_bytes())
    episodes = evidence.get("episodes") if isinstance(evidence, dict) else None
    if not isinstance(episodes, list) or not all(isinstance(one, dict) for one in episodes):
        return score
    played = [one.get("seed") for one in episodes]
    dropped = [seed for seed in seeds if seed not in played]
    passed = [one["score"] for one in episodes if one.get("correct", True) and is_finite(one.get("score"))]
    failures = len(dropped) + len(episodes) - len(passed)
    if failures and worst is not None:
        return min(score, float(sum(passed) + failures * worst) / (len(passed) + failures))
    if dropped:
        raise ValueError(f"its {EVIDENCE} lacks {len(dropped)} of the contract's final seeds")
    return score
