"""Runs the task's own evaluator on the program in method/, and makes a score file of its results.

The argument is the split, or `packages`, which installs the task's requirements.txt.
"""

from __future__ import annotations

import hashlib
import json
import math
import operator
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path.cwd()
PACKAGES = ROOT / "data/downloads/packages"
# A task has this if its final evaluation only sends requests to the program.
PROXY = ROOT / "eval/test/candidate_proxy.py"
# A task with a contract has this.
TERMS = ROOT / "eval/test/terms.json"
SCORE = "combined_score"
EVIDENCE = "evaluation_evidence.json"
# A score is made of these files of the results folder.
SCORED_FILES = ["correct.json", "metrics.json", EVIDENCE]
EVALUATORS = {"train": "evaluate.py", "test": "evaluate_final.py"}
OPERATORS = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}
# Under -I, a neighbour can't be imported.
passed_on = runpy.run_path(str(Path(__file__).with_name("output.py")))["passed_on"]


def lay_out(split: str, task: Path) -> None:
    """Recreates the task's folder as its author had it, in a place that can be written to."""
    for name in dict.fromkeys(("train", split)):
        origin = ROOT / "eval" / name / "task"
        for folder, _, files in os.walk(origin, followlinks=True):
            (task / os.path.relpath(folder, origin)).mkdir(parents=True, exist_ok=True)
            for path in (Path(folder, file) for file in files):
                copy = task / path.relative_to(origin)
                # Code looks for its neighbours where it really is, so a link would not do.
                if path.suffix == ".py":
                    shutil.copy(path, copy)
                else:
                    copy.symlink_to(path)


def install(task: Path) -> None:
    if not (PACKAGES / ".complete").exists():
        shutil.copytree(ROOT / "eval/train/task", task)
        command = ["pip", "install", "--upgrade", "--target", str(PACKAGES), "-r", "requirements.txt"]
        if subprocess.run(command, cwd=task).returncode:
            sys.exit("the task's requirements.txt could not be installed")
        PACKAGES.mkdir(parents=True, exist_ok=True)
        (PACKAGES / ".complete").touch()


def run(name: str, program: Path, task: Path, results: Path) -> str:
    """Runs the task's evaluator, and says how it ended."""
    evaluator = subprocess.Popen(
        [sys.executable, name, "--program_path", str(program), "--results_dir", str(results)],
        cwd=task,
        env={**os.environ, "PYTHONPATH": str(PACKAGES), "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    last = passed_on(evaluator)
    hint = "; list its packages in requirements.txt" if last.startswith("ModuleNotFoundError") else ""
    return f"it exited with {evaluator.wait()}" + (f" after '{last}'" if last else "") + hint


def read(name: str, file: Path, ending: str) -> dict[str, Any]:
    try:
        value = json.loads(file.read_bytes())
    except FileNotFoundError:
        sys.exit(f"{name} wrote no {file.name}; {ending}")
    except ValueError as error:
        sys.exit(f"the {file.name} of {name} is not valid JSON ({error})")
    return value if isinstance(value, dict) else {}


def is_finite(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)


def measure(name: str, program: Path, task: Path, results: Path) -> dict[str, Any]:
    return read_metrics(name, results, run(name, program, task, results))


def read_metrics(name: str, results: Path, ending: str) -> dict[str, Any]:
    """Returns the program's metrics, or exits if the evaluator does not call it correct."""
    correct = read(name, results / "correct.json", ending)
    metrics = read(name, results / "metrics.json", ending)
    if correct.get("correct") is not True:
        why = " ".join(str(correct.get("message") or correct.get("error") or "it gives no reason").split())
        sys.exit(f"the correct.json of {name} does not call the program correct: {why[:200]}")
    if not is_finite(metrics.get(SCORE)):
        shown = json.dumps(metrics[SCORE])[:60] if SCORE in metrics else "missing"
        sys.exit(f"combined_score in the metrics.json of {name} is {shown}, and must be a finite number")
    return metrics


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


def measure_by_contract(program: Path, task: Path, results: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs the final evaluation. Returns its metrics, and what is reported with them."""
    terms = json.loads(TERMS.read_bytes())
    name = EVALUATORS["test"]
    files = files_in(task)
    notes: dict[str, Any] = {
        "task_tree_sha256": tree_sha256(task, files),
        "evaluator_sha256": sha256_of(task / name),
    }
    failures = results.with_name("failures")  # It gets a byte for each request that fails.
    failures.touch()
    os.environ["SCIWORLD_FAILURES"] = str(failures)
    ending = run(name, PROXY if PROXY.is_file() else program, task, results)
    scored_sha256 = tree_sha256(results, SCORED_FILES)
    try:
        metrics = read_metrics(name, results, ending)
        check_names(metrics, terms["metrics"])
        metrics[SCORE] = score_with_all_episodes(metrics[SCORE], results, terms["seeds"], terms["worst"])
    except (SystemExit, ValueError) as error:
        if terms["worst"] is None or not failures.stat().st_size:
            sys.exit(f"{name} gave no score: {error}" if isinstance(error, ValueError) else str(error))
        metrics = {SCORE: terms["worst"]}
        notes["worst case"] = str(error)
    if tree_sha256(task, files) != notes["task_tree_sha256"]:
        sys.exit(f"the task's own files changed while {name} ran")
    notes["results_tree_sha256"] = tree_sha256(results, files_in(results))
    # The hash must be of the files that were scored, and a process that was left running could change them.
    if tree_sha256(results, SCORED_FILES) != scored_sha256:
        sys.exit(f"the results of {name} changed after it had ended")
    if PROXY.is_file():
        notes["failed requests"] = failures.stat().st_size
    return metrics, {**{key: metrics[key] for key in terms["metrics"] if key in metrics}, **notes}


def verdict(rubric: dict[str, Any], metrics: dict[str, Any]) -> str:
    if "contains" in rubric:
        files = (path for path in (ROOT / "method").rglob("*") if path.is_file() and path.suffix != ".pyc")
        contents = [path.read_bytes() for path in files if path.stat().st_size < 2**20]
        holds = all(any(text.encode() in one for one in contents) for text in rubric["contains"])
    else:
        value: Any = metrics
        name = rubric.get("metric", "")
        keys = [name] if name in metrics else name.split(".")
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if not is_finite(value):
            return "not_assessed"
        holds = OPERATORS[rubric["operator"]](value, rubric["threshold"])
    return "passed" if holds else "failed"


def evaluate(split: str, task: Path, results: Path) -> None:
    settings = json.loads(Path(__file__).with_name("task.json").read_bytes())
    name = EVALUATORS[split]
    file = ROOT / f"scoring/scores_{split}.json"
    file.unlink(missing_ok=True)
    program = ROOT / settings["program"]
    if not program.is_file():
        sys.exit(f"the entry point {settings['program']} is missing")
    lay_out(split, task)
    results.mkdir()
    notes: dict[str, Any] = {}
    if split == "test" and TERMS.is_file():
        metrics, notes = measure_by_contract(program, task, results)
    else:
        metrics = measure(name, program, task, results)
    score = metrics[SCORE]
    rubrics = {f"rubric {rubric['id']}": verdict(rubric, metrics) for rubric in settings["rubrics"]}
    cells = {"task": {"results": {"program": {SCORE: score}}}}
    scores = {"experiments": cells, "_task": {**rubrics, **notes}}
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(scores, indent=2) + "\n")
    print(f"combined_score: {score}", *(f"{key}: {word}" for key, word in rubrics.items()), sep="\n")


def main(action: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if action == "packages":
            install(Path(folder, "task"))
        else:
            evaluate(action, Path(folder, "task"), Path(folder, "results"))


if __name__ == "__main__":
    main(sys.argv[1])
