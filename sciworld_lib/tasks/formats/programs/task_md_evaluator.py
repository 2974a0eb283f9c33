"""Runs the task's own evaluator on the program in method/, and makes a score file of its results.

The argument is the split, or `packages`, which installs the task's requirements.txt.
"""

from __future__ import annotations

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
from types import SimpleNamespace
from typing import Any

ROOT = Path.cwd()
PACKAGES = ROOT / "data/downloads/packages"
# A task has this if its final evaluation only sends requests to the program.
PROXY = ROOT / "eval/test/candidate_proxy.py"
# A task with a contract has these.
TERMS = ROOT / "eval/test/terms.json"
FINAL_RESULTS = ROOT / "eval/test/final_results.py"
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
    """Returns the program's metrics, or exits if the evaluator does not call it correct."""
    ending = run(name, program, task, results)
    correct, metrics = (read(name, results / one, ending) for one in ("correct.json", "metrics.json"))
    if correct.get("correct") is not True:
        why = " ".join(str(correct.get("message") or correct.get("error") or "it gives no reason").split())
        sys.exit(f"the correct.json of {name} does not call the program correct: {why[:200]}")
    if not is_finite(score := metrics.get("combined_score")):
        shown = json.dumps(score)[:60] if "combined_score" in metrics else "missing"
        sys.exit(f"combined_score in the metrics.json of {name} is {shown}, and must be a finite number")
    return metrics


def measure_by_contract(program: Path, task: Path, results: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs the final evaluation. Returns its metrics, and what is reported with them."""
    final = SimpleNamespace(**runpy.run_path(str(FINAL_RESULTS)))
    terms = json.loads(TERMS.read_bytes())
    name = EVALUATORS["test"]
    files = final.files_in(task)
    notes = {
        "task_tree_sha256": final.tree_sha256(task, files),
        "evaluator_sha256": final.sha256_of(task / name),
    }
    failures = results.with_name("failures")  # It gets a byte for each request that fails.
    failures.touch()
    os.environ["SCIWORLD_FAILURES"] = str(failures)
    try:
        metrics = measure(name, PROXY if PROXY.is_file() else program, task, results)
        final.check_names(metrics, terms["metrics"])
        score = final.score_with_all_episodes(metrics[final.SCORE], results, terms["seeds"], terms["worst"])
        metrics[final.SCORE] = score
    except (SystemExit, ValueError) as error:
        if terms["worst"] is None or not failures.stat().st_size:
            sys.exit(f"{name} gave no score: {error}" if isinstance(error, ValueError) else str(error))
        metrics = {final.SCORE: terms["worst"]}
        notes["worst case"] = str(error)
    if final.tree_sha256(task, files) != notes["task_tree_sha256"]:
        sys.exit(f"the task's own files changed while {name} ran")
    notes["results_tree_sha256"] = final.tree_sha256(results, final.files_in(results))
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
    if not (ROOT / settings["program"]).is_file():
        sys.exit(f"the entry point {settings['program']} is missing")
    lay_out(split, task)
    results.mkdir()
    program = ROOT / settings["program"]
    notes: dict[str, Any] = {}
    if split == "test" and TERMS.is_file():
        metrics, notes = measure_by_contract(program, task, results)
    else:
        metrics = measure(name, program, task, results)
    score = metrics["combined_score"]
    rubrics = {f"rubric {rubric['id']}": verdict(rubric, metrics) for rubric in settings["rubrics"]}
    cells = {"task": {"results": {"program": {"combined_score": score}}}}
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
