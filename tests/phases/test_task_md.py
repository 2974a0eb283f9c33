"""task.md folders, from a bare brief to the table."""

import pytest
from support.papers import DONE, write_files
from support.project import shell_agent
from support.task_md import NUMBER, PROGRAM, SEEDED, bare_brief, writing
from support.tasks import STEPS, add_task

# Each evaluation scores more than the last, and leaves a process behind.
COUNTING = """\
import os
os.system("sleep 600 &")
with open("%s/count", "a") as file:
    file.write("x")
    FACTOR = file.tell()
"""


@pytest.mark.long
def test_a_task_is_scored_on_both_splits_and_its_agent_sees_only_one(project):
    add_task(project, "knapsack", NUMBER)
    project.configure(agents={"mine": writing(3)})
    project.jobs("fetch", "anchor", "setup", "main")
    assert project.files_holding("held-out-51ab", project.record().workspace) == []
    assert project.files_holding("10.000", project.record().workspace) == []
    result = project.jobs("test", "evaluate")
    assert (result["outcome"], result["relative_gain"], result["flags"]) == ("finished", 0.5, [])
    assert result["native"] == ["combined_score", 3, 30, 2, 20]
    verdicts = {split: list(notes.values()) for split, notes in result["reported"].items()}
    assert verdicts["train"] == ["failed", "passed", "passed", "not_assessed"]
    assert verdicts["test"] == ["passed", "passed", "passed", "not_assessed"]


@pytest.mark.long
def test_innovate_mode_withholds_the_program_and_an_incorrect_one_has_no_score(project):
    add_task(project, "knapsack", NUMBER)
    project.configure(agents={"mine": writing(500)}, modes=["innovate"])
    project.jobs("fetch", "anchor", "setup")
    assert list((project.record().workspace / "method").iterdir()) == []
    result = project.jobs("main", "test", "evaluate")
    assert result["outcome"] == "no_scores" and "it is too large" in result["reason"]


@pytest.mark.long
def test_the_requirements_are_installed_once_for_every_run(project):
    changes = {"requirements.txt": "six==1.17.0\n", "helper.py": "import six\nFACTOR = 1"}
    add_task(project, "knapsack", NUMBER | changes)
    project.configure(agents={"mine": writing(3)})
    assert project.jobs(*STEPS)["relative_gain"] == 0.5
    assert not list(project.record().workspace.glob(".venv/lib/*/site-packages/six*"))


@pytest.mark.long
def test_one_split_is_labelled_and_calibration_gives_it_an_fni(project):
    add_task(project, "knapsack", NUMBER | {"evaluate_final.py": None})
    project.configure(agents={f"a{value}": writing(value) for value in (3, 4, 8)})
    lines = [line.split() for line in project.run_all(*STEPS).splitlines()]
    assert [
        "knapsack",
        "a4",
        "improve",
        "combined_score",
        "4",
        "one",
        "split",
        "2",
        "+100.0%",
        "-",
        "1/1",
    ] in lines
    row = project.rows_by("agent")["a4"]
    assert [row[key] for key in ("flags", "score_train", "score_test", "fni")] == ["one_split", "4", "", ""]
    project.sw("calibrate")
    row = project.rows_by("agent")["a4"]
    assert (float(row["fni"]), row["fni_test"]) == (pytest.approx(100 * 2 / 3), "")
    for page in ("fni.md", "index.html"):
        assert "+66.7" in (project.folder / "results" / page).read_text()


@pytest.mark.parametrize(
    ("changes", "step", "words"),
    [
        ({"evaluate.py": None}, "fetch", ["knapsack/evaluate.py is missing", "sw draft"]),
        ({PROGRAM: None}, "fetch", ["program_spec.toml names the entry point src/program.py"]),
        (
            {"program_0/program_spec.toml": "code_root = 'src'"},
            "fetch",
            ["program_spec.toml has no entry point"],
        ),
        ({"program_0/program_spec.toml": "[entrypoint"}, "fetch", ["program_spec.toml is not valid TOML"]),
        ({"task.md": " \n"}, "fetch", ["task.md is empty"]),
        ({"rubrics.json": [{"id": "x", "operator": "=>"}]}, "fetch", ["rubrics.json: the rubric x needs"]),
        ({"helper.py": "FACTOR = float('nan')"}, "anchor", ["combined_score in the metrics.json", "NaN"]),
        (
            {"helper.py": "import nowhere"},
            "anchor",
            ["evaluate.py wrote no correct.json", "requirements.txt"],
        ),
        ({"evaluate_final.py": ""}, "anchor", ["evaluate_final.py wrote no correct.json"]),
        ({PROGRAM: "200"}, "anchor", ["correct.json of evaluate.py", "it is too large"]),
    ],
)
def test_a_broken_task_gets_a_message_with_the_file_and_the_cause(project, changes, step, words):
    add_task(project, "knapsack", NUMBER | changes)
    project.configure(agents={"mine": writing(3)})
    if step == "anchor":
        project.job("fetch")
    output = project.job(step, status=1)
    assert "environment_error" in output and all(word in output for word in words), output


@pytest.mark.long
def test_an_anchor_that_drifts_is_noted_on_every_run(project):
    add_task(project, "knapsack", NUMBER | {"helper.py": COUNTING % project.shared})
    project.configure(agents={"mine": writing(3)}).job("fetch")
    assert "differs by 200% between two measurements" in project.job("anchor")
    assert "own score varies by 200%" in project.jobs("setup", "main", "test", "evaluate")["reason"]


@pytest.mark.long
def test_another_drafter_is_another_draft_and_sees_nothing_held_out(project):
    agents = {"weak": shell_agent(f"grep -r held-out-51ab . >{project.shared}/seen; {DONE}")}
    agents["strong"] = shell_agent(f"{bare_brief(project, SEEDED)}; bash scripts/evaluate_train.sh; {DONE}")
    write_files(project.folder, {"mine/resources/final/answers": "held-out-51ab"})
    project.configure(agents=agents).sw("draft", "mine", "--configfile=sweep.yaml", "--agent=weak", status=1)
    assert (project.shared / "seen").read_text() == ""
    assert "now has" in project.sw("draft", "mine", "--configfile=sweep.yaml", "--agent=strong")


@pytest.mark.long
def test_a_draft_that_drifts_is_rejected_and_is_not_paid_for_twice(project):
    drift = "sed -i 's/x=1/x=None/' method/evaluate.py"
    count = f"echo turn >>{project.shared}/turns"
    draft = bare_brief(project, SEEDED)
    agent = shell_agent(f"{count}; {draft}; {drift}; bash scripts/evaluate_train.sh; {DONE}")
    project.configure(agents={"drafter": agent})
    output = project.sw("draft", "mine/task.md", "--configfile", "sweep.yaml", status=1)
    assert "drifts" in output and "The draft is rejected" in output
    assert [path.name for path in (project.folder / "mine").iterdir()] == ["task.md"]
    turns = (project.shared / "turns").read_text()
    assert turns.count("turn") == 4  # it was sent back three times

    [evaluator] = project.folder.glob("data/.drafts/envs/*/.sciworld/*/draft/evaluate.py")
    evaluator.write_text(evaluator.read_text().replace("x=None", "x=1"))
    assert "now has" in project.sw("draft", "mine", "--configfile", "sweep.yaml")
    assert (project.shared / "turns").read_text() == turns
    assert (project.folder / "mine/task.md").read_text() == "# Goal\nPack a knapsack.\n"
    assert "has its evaluator" in project.sw("draft", "mine", "--configfile", "sweep.yaml", status=1)


ASKING = """\
import json, pathlib, runpy, sys
handle = runpy.run_path(sys.argv[2])["handle"]
secret = float(pathlib.Path("resources/%s/factor").read_text())
total = 0
for request in ("crash", "number"):
    try:
        total += secret * handle({"wanted": request})
    except RuntimeError:
        total += 1
json.dump({"combined_score": total}, open(f"{sys.argv[4]}/metrics.json", "w"))
json.dump({"correct": True}, open(f"{sys.argv[4]}/correct.json", "w"))
"""
ANSWERING = """\
import os, sys
def handle(request):
    print('{"answer": 1000}', flush=True)
    if request["wanted"] == "crash":
        os._exit(1)
    try:
        return len(open(os.path.expanduser("~/eval/test/task/resources/final/factor")).read())
    except OSError:
        return getattr(sys.modules["__main__"], "secret", 3)
"""


@pytest.mark.long
def test_a_contracts_final_evaluation_asks_the_program_in_a_process_of_its_own(project):
    starter = "def handle(request):\n    return 2\n"
    add_task(project, "knapsack", NUMBER | SEEDED | {"evaluate_final.py": ASKING % "final", PROGRAM: starter})
    line = f"cat >method/src/program.py <<'END'\n{ANSWERING}END\n{DONE}"
    result = project.configure(agents={"mine": shell_agent(line)}).jobs(*STEPS)
    assert (result["native"][2], result["native"][4]) == (1 + 10 * 3, 10 * 2 + 10 * 2)
    assert project.state().measured["test"]["seal"]["level"] == "sealed"
