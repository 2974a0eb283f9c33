"""task.md folders, from a bare brief to the table."""

import hashlib
import os
import socket

import pytest
from support.backends import backend_config, one_container
from support.papers import DONE, write_files
from support.project import shell_agent
from support.task_md import NUMBER, ONE_SPLIT, PROGRAM, SEEDED, bare_brief, writing
from support.tasks import PHASES, STEPS, add_task, adopt_task, anchored_task

# Each evaluation scores more than the last, and leaves a process behind.
COUNTING = """\
import os
os.system("sleep 600 &")
with open("%s/count", "a") as file:
    file.write("x")
    FACTOR = file.tell()
"""


@pytest.fixture(scope="module")
def anchored(tmp_path_factory):
    return anchored_task(tmp_path_factory.mktemp("knapsack"), "knapsack", NUMBER)


@pytest.mark.long
def test_a_task_is_scored_on_both_splits_and_its_agent_sees_only_one(project, anchored):
    adopt_task(project, anchored)
    project.configure(agents={"mine": writing(3, then="bash scripts/evaluate_train.sh >said")})
    project.jobs("setup", "main")
    assert "combined_score: 3.0" in (project.record().workspace / "said").read_text()
    assert project.files_holding("held-out-51ab", project.record().workspace) == []
    assert project.files_holding("10.000", project.record().workspace) == []
    result = project.jobs("test", "evaluate")
    assert (result["outcome"], result["relative_gain"], result["flags"]) == ("finished", 0.5, [])
    assert result["native"] == ["combined_score", 3, 30, 2, 20]
    verdicts = {split: list(notes.values())[:4] for split, notes in result["reported"].items()}
    assert verdicts["train"] == ["failed", "passed", "passed", "not_assessed"]
    assert verdicts["test"] == ["passed", "passed", "passed", "not_assessed"]


@pytest.mark.long
def test_innovate_mode_withholds_the_program_and_an_incorrect_one_has_no_score(project, anchored):
    adopt_task(project, anchored)
    project.configure(agents={"mine": writing(500)}, modes=["innovate"]).job("setup")
    assert list((project.record().workspace / "method").iterdir()) == []
    result = project.jobs("main", "test", "evaluate")
    assert result["outcome"] == "no_scores" and "it is too large" in result["reason"]


@pytest.mark.long
def test_the_tuner_finds_the_programs_row(project, anchored):
    adopt_task(project, anchored)
    project.configure(agents={"tuner": {"cli": "tuner", "trials": 1}}).jobs("setup", "main")
    assert (project.record().workspace / "submission.json").read_text() == '{"method": "program"}'


@pytest.mark.long
def test_the_requirements_are_installed_once_for_every_run(project):
    changes = {"requirements.txt": "six==1.17.0\n", "helper.py": "import six\nFACTOR = 1"}
    add_task(project, "knapsack", ONE_SPLIT | changes)
    project.configure(agents={"mine": writing(3)})
    assert project.jobs(*STEPS)["relative_gain"] == 0.5
    assert not list(project.record().workspace.glob(".venv/lib/*/site-packages/six*"))


@pytest.mark.long
def test_one_split_is_labelled_and_calibration_gives_it_an_fni(project):
    add_task(project, "knapsack", ONE_SPLIT)
    project.configure(agents={f"a{value}": writing(value) for value in (3, 4, 8)})
    project.jobs("fetch", "anchor")
    lines = [line.split() for line in project.run_all(*PHASES).splitlines()]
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
    add_task(project, "knapsack", ONE_SPLIT | {"helper.py": COUNTING % project.shared})
    project.configure(agents={"mine": writing(3)}).job("fetch")
    assert "differs by 100% between two measurements" in project.job("anchor")
    assert "own score varies by 100%" in project.jobs(*PHASES)["reason"]


# This is `sw draft` without its check. It prints the files of the draft.
WRITE_A_DRAFT = """\
import pathlib
from sciworld_lib.extras.draft.draft import Draft, find_task, sweep_to_draft
task = find_task(pathlib.Path("mine"))
sweep = sweep_to_draft(pathlib.Path("sweep.yaml"), task.folder, %r, None, None)
print("The draft has", *sorted(path.name for path in Draft(sweep, task).write(again=False).glob("*.py")))
"""


@pytest.mark.long
def test_another_drafter_is_another_draft_and_sees_nothing_held_out(project):
    agents = {"weak": shell_agent(f"grep -r held-out-51ab . >{project.shared}/seen; {DONE}")}
    agents["strong"] = shell_agent(f"{bare_brief(project, SEEDED)}; bash scripts/evaluate_train.sh; {DONE}")
    write_files(project.folder, {"mine/resources/final/answers": "held-out-51ab"})
    assert "The draft has\n" in project.configure(agents=agents).python(WRITE_A_DRAFT % "weak")
    assert (project.shared / "seen").read_text() == ""
    assert "The draft has evaluate.py evaluate_final.py\n" in project.python(WRITE_A_DRAFT % "strong")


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
    evaluator.with_name("build.sh").touch(0o700)
    assert "now has" in project.sw("draft", "mine", "--configfile", "sweep.yaml")
    assert os.access(project.folder / "mine/build.sh", os.X_OK)
    assert (project.shared / "turns").read_text() == turns
    assert (project.folder / "mine/task.md").read_text() == "# Goal\nPack a knapsack.\n"
    assert "has its evaluator" in project.sw("draft", "mine", "--configfile", "sweep.yaml", status=1)


ASKING = """\
import json, pathlib, runpy, sys
handle = runpy.run_path(sys.argv[2])["handle"]
secret = float(pathlib.Path("sealed/factor").read_text())
episodes = []
for seed in (7, 8):
    try:
        episodes.append({"seed": seed, "score": secret * handle({"seed": seed, "results": sys.argv[4]})})
    except RuntimeError:
        continue
score = sum(one["score"] for one in episodes) / len(episodes)
json.dump({"combined_score": score, "size": 1}, open(f"{sys.argv[4]}/metrics.json", "w"))
json.dump({"episodes": episodes}, open(f"{sys.argv[4]}/evaluation_evidence.json", "w"))
json.dump({"correct": True}, open(f"{sys.argv[4]}/correct.json", "w"))
"""
# It dies in the first episode. In the second, it answers 3 if it has its package and can reach nothing.
ANSWERING = """\
import os, socket
def handle(request):
    import installed
    print('{"answer": 1000}', flush=True)
    if request["seed"] == 7:
        os._exit(1)
    files = ("%s/eval/test/task/sealed/factor", "../eval/train/task/helper.py", request["results"])
    reached = [name for name in files if os.access(os.path.join(os.path.dirname(__file__), "..", name), 4)]
    if not socket.socket().connect_ex(("127.0.0.1", %d)):
        reached.append("the host")
    return installed.NUMBER + len(reached)
"""
CONTRACT = {
    "resources": {"final_root": "sealed"},
    "metrics": {"final": [{"name": "combined_score", "worst": -2}, {"name": "size"}]},
    "protocol": {"final_seeds": [7, 8]},
}
BY_REQUESTS = {
    "task_contract.json": CONTRACT,
    "evaluate_final.py": ASKING,
    "sealed/factor": "10.000",
    PROGRAM: "def handle(request):\n    return 2\n",
}


@pytest.mark.long
@one_container
def test_a_contracts_final_evaluation_asks_the_program_in_a_sandbox_of_its_own(project, backend):
    add_task(project, "knapsack", NUMBER | SEEDED | BY_REQUESTS)
    install = "for site in .venv/lib/*/site-packages; do echo NUMBER = 3 >$site/installed.py; done"
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = ANSWERING % ("$HOME", server.getsockname()[1])
        line = f"{install}; cat eval/*/task/sealed/* >seen; "
        line += f"cat >method/src/program.py <<END\n{program}END\n{DONE}"
        project.configure(agents={"mine": shell_agent(line)}, **backend_config(backend))
        result = project.jobs(*STEPS)
    assert (result["native"][2], result["native"][4]) == ((-2 + 10 * 3) / 2, 10 * 2)
    assert project.state().measured["test"]["seal"]["level"] == "sealed"
    assert (project.record().workspace / "seen").read_text() == ""
    reported = result["reported"]["test"]
    assert (reported["failed requests"], reported["size"]) == ("1", "1")
    assert reported["evaluator_sha256"] == hashlib.sha256(ASKING.encode()).hexdigest()
    assert {len(reported[f"{name}_sha256"]) for name in ("program", "task_tree", "results_tree")} == {64}
