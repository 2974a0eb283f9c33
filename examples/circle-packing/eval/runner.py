"""Runs every method on a split's plates and writes the score file."""

import json
import random
import subprocess
import sys
from pathlib import Path

import plates
import worker

ROOT = Path(__file__).resolve().parents[1]
TIME_LIMIT_SECONDS = 20.0
WORST = {"radius_score": 0.0, "uncovered_percent": 100.0}


def find_rows() -> dict[str, Path]:
    rows: dict[str, Path] = {}
    for folder in ("baseline", "method"):
        for path in sorted((ROOT / folder).glob("[!_.]*.py")):
            if rows.setdefault(path.stem, path) != path:
                print(f"{folder}/{path.name} is skipped: a baseline has that name", file=sys.stderr)
    return rows


def solve(path: Path, tasks: list[plates.Plate]) -> list[tuple[plates.Plate, list[plates.Circle]]]:
    """Return each plate with the method's circles, once these have been checked."""
    command = [sys.executable, "-I", "-S", "-u", worker.__file__, str(path)]
    child = subprocess.run(
        command, input=json.dumps(tasks).encode(), stdout=subprocess.PIPE, timeout=TIME_LIMIT_SECONDS
    )
    if child.returncode or not child.stdout:
        raise ChildProcessError("the method crashed")
    packed = list(zip(tasks, json.loads(child.stdout, parse_int=float), strict=True))
    for plate, circles in packed:
        plates.check(plate, circles)
    return packed


def evaluate(split: str, seed: int) -> None:
    rng = random.Random(seed)
    families = json.loads((ROOT / "data" / "families.json").read_text())
    labels, tasks = [], []
    for experiment, family in families.items():
        for count in family["counts"]:
            labels.append(experiment)
            tasks.append(plates.draw_plate(rng, count, family["holes"]))
    scores: dict[str, dict] = {experiment: {} for experiment in families}
    diagnostics = {}
    for name, path in find_rows().items():
        try:
            solved = list(zip(labels, solve(path, tasks), strict=True))
        except (OSError, TypeError, ValueError, subprocess.TimeoutExpired) as error:
            print(f"{name} gets the worst values: {error}", file=sys.stderr)
            solved = []
        diagnostics[name] = {"plates_scored": len(solved)}
        for experiment, table in scores.items():
            own = [packed for label, packed in solved if label == experiment]
            table[name] = plates.measure(own) if own else WORST
            print(experiment, name, table[name])
    output = ROOT / "scoring" / f"scores_{split}.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps({**scores, "_diagnostics": diagnostics}, indent=2) + "\n")
