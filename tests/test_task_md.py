"""task.md folders, from a bare brief to the table."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.backends import backend_config
from support.model_server import Say, ScriptedModel, Shell
from support.papers import DONE, write_files
from support.project import BIN, ROOT, shell_agent
from support.scientist import connect
from support.tasks import STEPS, add_task

from sciworld_lib.environments.formats.rubrics import read_rubrics
from sciworld_lib.errors import UserError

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
# Each evaluation scores more than the last, and leaves a process behind.
COUNTING = """\
import os
os.system("sleep 600 &")
with open("%s/count", "a") as file:
    file.write("x")
    FACTOR = file.tell()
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


def writing(value):
    return shell_agent(
        f"mkdir -p method/src; echo {value} >method/src/program.py; bash scripts/evaluate_train.sh; {DONE}"
    )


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


def test_innovate_mode_withholds_the_program_and_an_incorrect_one_has_no_score(project):
    add_task(project, "knapsack", NUMBER)
    project.configure(agents={"mine": writing(500)}, modes=["innovate"])
    project.jobs("fetch", "anchor", "setup")
    assert list((project.record().workspace / "method").iterdir()) == []
    result = project.jobs("main", "test", "evaluate")
    assert result["outcome"] == "no_scores" and "it is too large" in result["reason"]


def test_the_requirements_are_installed_once_for_every_run(project):
    changes = {"requirements.txt": "six==1.17.0\n", "helper.py": "import six\nFACTOR = 1"}
    add_task(project, "knapsack", NUMBER | changes)
    project.configure(agents={"mine": writing(3)})
    assert project.jobs(*STEPS)["relative_gain"] == 0.5
    assert not list(project.record().workspace.glob(".venv/lib/*/site-packages/six*"))


def test_one_split_is_labelled_and_calibration_gives_it_an_fni(project):
    add_task(project, "knapsack", NUMBER | {"evaluate_final.py": None})
    project.configure(agents={f"a{value}": writing(value) for value in (3, 4, 8)})
    lines = [line.split() for line in project.sweep().splitlines()]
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


def test_a_broken_task_stops_no_other_and_can_be_mended(project):
    root = add_task(project, "knapsack", NUMBER | {PROGRAM: "200"}, "suite/broken")
    add_task(project, "knapsack", NUMBER, "suite/sound")
    project.configure(papers=[{"path": "suite"}], agents={"mine": writing(3)})
    project.sweep(status=1)
    rows = project.rows_by("paper")
    assert (rows["broken"]["outcome"], rows["sound"]["outcome"]) == ("environment_error", "finished")
    (root / PROGRAM).write_text("1")
    project.sweep()
    assert float(project.rows_by("paper")["broken"]["relative_gain"]) == 2
    write_files(root, {"results/metrics.json": "{}", ".env": "A=1"})
    project.sw("export", "export")
    (project.folder / "suite").rename(project.folder / "away")
    project.sweep()
    assert list(project.rows_by("paper")) == ["broken", "sound"]
    (project.folder / "away").rename(project.folder / "suite")
    assert "2/2" in project.finish(project.spawn("env", "-C", "export", BIN / "sw", "sweep"))
    project.sw("plan", "--configfile", "sweep.yaml")
    (root / PROGRAM).write_text("2")
    assert "Runs of broken have begun" in project.sweep(status=1)


def test_the_skeleton_is_sound_as_it_is_and_drift_is_not(project):
    project.configure(agents={"paper": {"cli": "paper"}})
    project.sw("new", "--environment", "mine")
    assert "already exists" in project.sw("new", "--environment", "mine", status=1)
    drifting = NUMBER | {
        "helper.py": "import time\nFACTOR = time.time() ** 20 % 97",
        "evaluate_final.py": None,
    }
    add_task(project, "knapsack", drifting)
    sound, unsound = project.sw_json(
        "check", "mine", "knapsack", "--configfile", "sweep.yaml", "--tolerance=0", status=1
    )
    assert set(sound["checks"].values()) == {"ok"}
    assert unsound["checks"]["held_out"] == "skipped"
    assert list(unsound["problems"]) == ["reproduces"] and "drifts" in unsound["problems"]["reproduces"]


def test_an_anchor_that_drifts_is_noted_on_every_run(project):
    add_task(project, "knapsack", NUMBER | {"helper.py": COUNTING % project.folder})
    project.configure(agents={"mine": writing(3)}).job("fetch")
    assert "differs by 200% between two measurements" in project.job("anchor")
    assert "own score varies by 200%" in project.jobs("setup", "main", "test", "evaluate")["reason"]


def test_another_drafter_is_another_draft_and_sees_nothing_held_out(project):
    agents = {"weak": shell_agent(f"grep -r held-out-51ab . >{project.folder}/seen; {DONE}")}
    agents["strong"] = shell_agent(f"{bare_brief(project)}; bash scripts/evaluate_train.sh; {DONE}")
    write_files(project.folder, {"mine/resources/final/answers": "held-out-51ab"})
    project.configure(agents=agents).sw("draft", "mine", "--configfile=sweep.yaml", "--agent=weak", status=1)
    assert (project.folder / "seen").read_text() == ""
    assert "now has" in project.sw("draft", "mine", "--configfile=sweep.yaml", "--agent=strong")


def bare_brief(project):
    shutil.copytree(ROOT / "examples/tasks/knapsack", project.folder / "written")
    write_files(project.folder, {"mine/task.md": "# Goal\nPack a knapsack.\n"})
    return f"cp -r {project.folder}/written/* method/"


def test_a_draft_that_drifts_is_rejected_and_is_not_paid_for_twice(project):
    drift = "sed -i 's/seed=1/seed=None/' method/evaluate.py"
    count = f"echo turn >>{project.folder}/turns"
    agent = shell_agent(f"{count}; {bare_brief(project)}; {drift}; bash scripts/evaluate_train.sh; {DONE}")
    project.configure(agents={"drafter": agent})
    output = project.sw("draft", "mine/task.md", "--configfile", "sweep.yaml", status=1)
    assert "drifts" in output and "The draft is rejected" in output
    assert [path.name for path in (project.folder / "mine").iterdir()] == ["task.md"]
    turns = (project.folder / "turns").read_text()
    assert turns.count("turn") == 4  # it was sent back three times

    [evaluator] = project.folder.glob("data/.drafts/envs/*/.sciworld/*/draft/evaluate.py")
    evaluator.write_text(evaluator.read_text().replace("seed=None", "seed=1"))
    assert "now has" in project.sw("draft", "mine", "--configfile", "sweep.yaml")
    assert (project.folder / "turns").read_text() == turns
    assert (project.folder / "mine/task.md").read_text() == "# Goal\nPack a knapsack.\n"
    assert "has its evaluator" in project.sw("draft", "mine", "--configfile", "sweep.yaml", status=1)


@pytest.mark.testbed
def test_a_real_cli_drafts_in_a_container_outside_any_project(project):
    bare_brief(project)
    files = {
        str(p.relative_to(project.folder / "written")): p for p in (project.folder / "written").rglob("*.*")
    }
    commands = ["mkdir -p method/program_0/src"]
    commands += [f"cat >method/{name} <<'END'\n{path.read_text()}END" for name, path in files.items()]
    line = "\n".join([*commands, "bash scripts/evaluate_train.sh", DONE])
    project.configure(agents={"paper": {"cli": "paper"}}, **backend_config("apptainer"))
    with ScriptedModel(lambda request: Say("Drafted.") if request.awaiting else Shell(line)) as model:
        connect(project, model)
        options = ("--configfile", "sweep.yaml", "--agent", "claude-code", "--model", "claude-opus-4-6")
        project.sw("draft", "mine/task.md", *options, "--usd", 5)
    assert len(model.requests) == 2 and "both times" in model.requests[1].tool_outputs[0]
    assert all((project.folder / "mine" / name).is_file() for name in files)


@pytest.mark.parametrize(
    "section",
    [
        "- `fast`: It is\n  fast\n* **exact**: It is exact\n",
        "```json\n" + json.dumps([{"id": "fast", "description": "It is fast"}, {"id": "exact"}]) + "\n```",
        "~~~yaml\n# a comment\nrubrics:\n- id: fast\n  description: It is fast\n- id: exact\n~~~",
        "- id: fast\n  description: It is fast\n- id: exact\n",
    ],
)
def test_rubrics_as_people_write_them(tmp_path, section):
    rubrics = read_rubrics(tmp_path, f"# Goal\n- Win\n\n### RUBRICS:\n{section}\n\n## Constraints\n- None\n")
    assert [rubric["id"] for rubric in rubrics] == ["fast", "exact"]
    assert rubrics[0]["description"] == "It is fast"


@given(
    st.lists(
        st.sampled_from(["# Rubrics", "- ", "id: ", "```", "\n", "[", "{", "]", "}", "threshold: ", "1", "a"])
    )
)
def test_any_rubrics_are_read_or_refused_with_the_files_name(pieces):
    try:
        rubrics = read_rubrics(ROOT, "# Rubrics\n" + "".join(pieces))
    except UserError as error:
        assert "task.md" in str(error)
    else:
        assert all(rubric["id"] for rubric in json.loads(json.dumps(rubrics)))
