"""A task.md folder whose scores can be worked out by hand."""

import shutil

from support.papers import DONE, write_files
from support.project import ROOT, shell_agent

PROGRAM = "program_0/src/program.py"
# Its score is the number in the program, and ten times that on the held-out split.
EVALUATOR = """\
import json, pathlib, sys
from helper import FACTOR
program, results = (pathlib.Path(sys.argv[index]) for index in (2, 4))
factor = FACTOR * float((pathlib.Path(__file__).resolve().parent / "resources/%s/factor").read_text())
value = float(program.read_text())
(results / "metrics.json").write_text(json.dumps({"combined_score": factor * value, "public": {"size": 3}}))
(results / "correct.json").write_text(json.dumps({"correct": value < 100, "message": "it is too large"}))
"""
RUBRICS = [
    {"id": "high", "metric": "combined_score", "operator": ">=", "threshold": 10},
    {"id": "small", "verification": {"metric": "public.size", "operator": "<", "threshold": 4}},
    {"id": "has_three", "source_contains": "3"},
    {"id": "elegant", "description": "<b>It is elegant</b>", "type": "implementation"},
]
NUMBER = {
    "evaluate.py": EVALUATOR % "search",
    "evaluate_final.py": EVALUATOR % "final" + "# held-out-51ab",
    "helper.py": "FACTOR = 1",
    "resources/search/factor": "1",
    "resources/final/factor": "10.000",
    "task_contract.json": '{"final_stream": "held-out-51ab"}',
    **dict.fromkeys((".env", "resources/.env", "program_0/.env", "evaluate_final.py~"), "held-out-51ab"),
    "notes/answer.txt": "held-out-51ab",
    ".agentic_task_ignore": "# mine\nnotes/\n",
    "rubrics.json": RUBRICS,
    PROGRAM: "2",
}

ONE_SPLIT = NUMBER | {"evaluate_final.py": None}

# A drafted task is tried many times. With these evaluators, a trial starts no program.
_SEEDED = """\
import json, random, sys
score = random.Random(x=1).random()
json.dump({"combined_score": score}, open(f"{sys.argv[4]}/metrics.json", "w"))
json.dump({"correct": True}, open(f"{sys.argv[4]}/correct.json", "w"))
"""
SEEDED = {"evaluate.py": _SEEDED, "evaluate_final.py": _SEEDED}


def writing(value, then=":"):
    return shell_agent(f"mkdir -p method/src; echo {value} >method/src/program.py; {then}; {DONE}")


def bare_brief(project, changes=None):
    """Returns the shell line of an agent that drafts the example knapsack task, with these changes."""
    shutil.copytree(ROOT / "examples/tasks/knapsack", project.shared / "written")
    write_files(project.shared / "written", changes or {})
    write_files(project.folder, {"mine/task.md": "# Goal\nPack a knapsack.\n"})
    return f"cp -r {project.shared}/written/* method/"
