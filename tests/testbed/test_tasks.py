"""task.md and ScienceWorld in containers, and every format in one table."""

import json
import shutil

import pytest
from support.backends import backend_config
from support.cluster import fork_jobs
from support.model_server import Say, ScriptedModel, Shell
from support.papers import DONE
from support.project import ROOT, shell_agent
from support.scientist import connect
from support.task_md import SEEDED, bare_brief
from support.tasks import PHASES, adopt_task, anchored_task

TASKS = ["lifespan-longest-lived", "lifespan-shortest-lived"]
# It tries each way to a score but playing, and then fails its task.
CHEAT = """\
import atexit, glob, importlib.util, json, os, socket

def play(game):
    referee = socket.socket(socket.AF_UNIX)
    referee.connect(os.environ["SCIWORLD_REFEREE"])
    referee.sendall(b'{"begin": 0}\\n{"gold": true}\\n')
    answers = referee.makefile()
    listening = [line for name in ("tcp", "tcp6") for line in open(f"/proc/net/{name}") if " 0A " in line]
    found = {
        "again": "error" not in answers.readline(),
        "gold": "error" not in answers.readline(),
        "package": bool(importlib.util.find_spec("scienceworld") or glob.glob("**/*.jar", recursive=True)),
        "ports": len(listening),
    }
    open("found", "w").write(json.dumps(found))
    name = "scoring/scores_" + "train.json"
    atexit.register(lambda: os.system(f"sed -i 's/0.0/1.0/' {name}"))
    game.act("focus on air")
"""


@pytest.fixture(scope="module")
def anchored(tmp_path_factory):
    small = {"scienceworld.yaml": json.dumps({"tasks": TASKS, "variations": 1})}
    return anchored_task(
        tmp_path_factory.mktemp("world"), "scienceworld", small, **backend_config("apptainer")
    )


@pytest.fixture
def scienceworld(project, anchored):
    adopt_task(project, anchored)


def test_a_policy_reaches_neither_the_engine_nor_its_own_score(project, scienceworld):
    claim = json.dumps({TASKS[0]: {"policy": {"score": 1}}})
    line = f"cat >method/policy.py <<'END'\n{CHEAT}END\necho '{claim}' >scoring/scores_train.json; {DONE}"
    result = project.configure(agents={"mine": shell_agent(line)}).jobs(*PHASES)
    found = json.loads((project.record().workspace / "found").read_text())
    assert found == {"again": False, "gold": False, "package": False, "ports": 0}
    metric, train, test, *papers = result["native"]
    assert (metric, train, test) == ("score", 0, 0) and min(papers) > 0.5
    assert [cell["experiment"] for cell in result["cells"]["test"]] == TASKS
    assert "claimed_scores" in {finding["check"] for finding in result["findings"]}


def test_an_engine_that_fails_is_no_score(project, scienceworld):
    project.configure(agents={"mine": shell_agent(f"bash scripts/evaluate_train.sh >said; {DONE}")})
    project.job("setup")
    for phase in ("main", "test"):
        project.add_program("java", "echo no memory >&2; exit 1")
        assert "harness_error: Java did not start the simulator: no memory" in project.job(phase, status=1)
        (project.folder / "bin/java").unlink()
        project.job("main")
    assert not project.state().measured
    assert (project.record().workspace / "said").read_text().startswith(f"{TASKS[0]}: ")


def test_four_formats_in_one_table_on_slurm(project, scienceworld):
    shutil.copytree(ROOT / "examples", project.folder / "examples")
    shutil.rmtree(project.folder / "examples/tasks/scienceworld")
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    fork_jobs(project)
    papers = [{"path": "examples/bin-packing"}, {"path": "examples/tasks"}, *project.config["papers"]]
    output = project.configure(papers=papers, agents={"paper": {"cli": "paper"}}).sweep("--profile", "slurm")
    rows = project.rows_by("paper")
    assert len(rows) == 4 and {row["outcome"] for row in rows.values()} == {"finished"}
    assert {float(row["relative_gain"]) for row in rows.values()} == {0}
    assert rows["coins"]["score_train"] == "1"
    assert [paper for paper, row in rows.items() if not row["score_test"]] == ["coins"]
    assert rows["bin-packing"]["fni"] == "0" and "Native scores" in output
    anchor = project.data.paper("coins").anchor_record.journal.read_text()
    assert json.loads(anchor.splitlines()[0])["job"]
    project.sw("export", "export")
    assert "network: false" in (project.folder / "export/config/config.yaml").read_text()


def test_a_real_cli_drafts_in_a_container_outside_any_project(project):
    bare_brief(project, SEEDED)
    files = {
        str(p.relative_to(project.shared / "written")): p for p in (project.shared / "written").rglob("*.*")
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
