"""What a task.md's contract holds its files and its final evaluation to."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
from support.papers import write_files

from sciworld_lib.errors import UserError
from sciworld_lib.tasks.formats.task_md import TaskMd

BRIEF = "# Goal\nAnswer.\n"
TASK = {
    "task.md": BRIEF,
    "evaluate.py": "",
    "evaluate_final.py": "",
    "program_0/program_spec.toml": "[entrypoint]\npath = 'program.py'",
    "program_0/src/program.py": "",
}
HASHED = {"canonical_task": {"path": "task.md", "sha256": hashlib.sha256(BRIEF.encode()).hexdigest()}}


def converted(folder, contract, changes=None):
    write_files(folder / "task", TASK | {"task_contract.json": contract} | (changes or {}))
    (folder / "source").mkdir()
    return TaskMd(folder / "task").convert(folder / "source")


def evaluated(folder, split):
    """Runs the converted task's evaluator, and returns what it printed."""
    command = [sys.executable, "-I", "-S", "eval/train/evaluate.py", split]
    ran = subprocess.run(command, cwd=folder / "source", capture_output=True, text=True)
    return ran.stdout + ran.stderr


def test_a_contract_names_the_interface_and_the_plan_names_what_is_passed_over(tmp_path):
    contract = HASHED | {"candidate": {"interface": "python_rpc_v1:handle"}, "compute": {"final": {}}}
    spec = converted(tmp_path, contract, {"task.md": BRIEF.replace("\n", "\r\n")})
    assert spec.answerer == "method/src/program.py"
    assert [note.split()[0] for note in spec.notes] == ["`compute`"]


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        ("{", "is not valid JSON"),
        (
            {"provenance": {"artifacts": [{"path": "evaluate.py", "sha256": "00"}]}},
            "does not have the sha256",
        ),
        ({"evaluators": {"final": "other.py"}}, "expected evaluate_final.py"),
        ({"resources": {"final_root": "../final"}}, "a folder inside"),
        ({"metrics": {"final": [{"name": "size"}]}}, "combined_score among them"),
        ({"metrics": {"final": [{"name": "combined_score", "worst": "low"}]}}, "a number for its worst"),
    ],
)
def test_a_wrong_contract_is_refused(tmp_path, contract, words):
    with pytest.raises(UserError, match=words):
        converted(tmp_path, contract)


EVALUATOR = """\
import json, os, sys
from math import nan
metrics = {"combined_score": 6, "size": 1}
episodes = [{"seed": 1, "score": 4}, {"seed": 2, "score": 8}]
%s
json.dump(metrics, open(f"{sys.argv[4]}/metrics.json", "w"))
json.dump({"episodes": episodes}, open(f"{sys.argv[4]}/evaluation_evidence.json", "w"))
json.dump({"correct": True}, open(f"{sys.argv[4]}/correct.json", "w"))
"""
FAILED_REQUEST = "open(os.environ['SCIWORLD_FAILURES'], 'w').write('.'); raise RuntimeError"


@pytest.mark.parametrize(
    ("line", "worst", "expected"),
    [
        ("", -2, "combined_score: 6\n"),
        ("metrics['more'] = metrics.pop('size')", -2, "differ in more, size"),
        ("metrics['size'] = nan", -2, "its size is NaN"),
        ("episodes[0]['correct'] = False", -2, "combined_score: 3.0\n"),
        ("del episodes[0]", -2, "combined_score: 3.0\n"),
        ("del episodes[0]", None, "lacks 1 of the contract's final seeds"),
        (FAILED_REQUEST, -2, "combined_score: -2\n"),
        (FAILED_REQUEST, None, "wrote no correct.json"),
        ("raise RuntimeError", -2, "wrote no correct.json"),
        ("open('evaluate.py', 'w').write('.')", -2, "the task's own files changed"),
    ],
)
def test_a_final_evaluation_is_held_to_the_contract(tmp_path, line, worst, expected):
    metrics = [{"name": "combined_score", "worst": worst}, {"name": "size"}]
    contract = {"metrics": {"final": metrics}, "protocol": {"final_seeds": [1, 2]}}
    converted(tmp_path, json.dumps(contract), {"evaluate_final.py": EVALUATOR % line})
    assert expected in evaluated(tmp_path, "test")
    has_score = os.path.exists(tmp_path / "source/scoring/scores_test.json")
    assert has_score == expected.startswith("combined_score")


# It leaves a process behind. That writes the metrics at the moment when they are read, through a FIFO.
LATE_WRITER = """\
import json, os, sys
os.chdir(sys.argv[4])
with open("correct.json", "w") as file:
    json.dump({"correct": True}, file)
os.mkfifo("metrics.json")
if not os.fork():
    os.closerange(0, 3)
    with open("metrics.json", "w") as metrics:
        with open("evaluation_evidence.json", "w") as evidence:
            evidence.write("{}")
        json.dump({"combined_score": 9}, metrics)
"""


def test_results_that_change_while_they_are_read_give_no_score(tmp_path):
    converted(tmp_path, "{}", {"evaluate_final.py": LATE_WRITER})
    assert "the results of evaluate_final.py changed after it had ended" in evaluated(tmp_path, "test")
    assert not (tmp_path / "source/scoring/scores_test.json").exists()


@pytest.mark.parametrize(
    ("split", "changes", "words"),
    [
        (
            "train",
            {"evaluate.py": EVALUATOR % "metrics['combined_score'] = nan"},
            ["combined_score in the metrics.json", "NaN"],
        ),
        (
            "train",
            {"evaluate.py": "import nowhere"},
            ["evaluate.py wrote no correct.json", "requirements.txt"],
        ),
        ("test", {}, ["evaluate_final.py wrote no correct.json"]),
    ],
)
def test_a_broken_evaluator_is_named_with_the_cause(tmp_path, split, changes, words):
    converted(tmp_path, {}, changes)
    printed = evaluated(tmp_path, split)
    assert all(word in printed for word in words), printed
