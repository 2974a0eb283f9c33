"""sw research, status, logs and evaluate, with the real agent CLIs."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.backends import BASE_TAG, backend_config
from support.cluster import WAIT
from support.machines import move_to
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.papers import git, make_repository, write_files
from support.project import BIN, KEY, OWNER, wait_for
from support.scientist import connect, research

PAPER = "2502.13759"
RESEARCH = ("research", f"arXiv:{PAPER}v2", "--mode", "innovate", "--agent")
# Codex starts much sooner than Claude Code, so it serves wherever the CLI is not the subject.
START = (*RESEARCH, "codex")
CLAUDE = "claude-code-innovate"


@pytest.fixture
def model(project, github):
    github.add(f"{PAPER}-a-paper", make_repository(project.folder / "upstream"))
    project.sw("init", "--data-dir", "D", "--backend", "venv")
    project.sw("config", "set", "passthrough_env", OWNER)
    with ScriptedModel(research()) as model:
        connect(project, model)
        yield model


def workspace(project, name="codex-innovate"):
    return project.folder / "D/envs" / PAPER / name


def record(project, name="codex-innovate"):
    return workspace(project, ".sciworld") / name


def launch(project, name="codex-innovate"):
    return project.spawn("bash", record(project, name) / "launch.sh")


def work(project, status=0):
    """Does what launch.sh does, but in a fork. Returns the output."""
    script = record(project) / "launch.sh"
    arguments = [str(script), *script.read_text().rpartition('"$record/launch.sh"')[2].split()]
    code = f"import sciworld\nfrom sciworld_lib.compat import launcher\nexit(launcher.main(*{arguments}))"
    return project.finish(project.spawn(sys.executable, "-c", code), status)


def ended(project):
    # A search of the folder fails if a run is removing files in it.
    wait_for(lambda: not project.processes() and list(project.folder.glob("**/launcher.exit")))
    [run] = project.sw_json("status")
    return run["state"], run["exit_status"]


def test_where_nothing_confines_a_run_starts_only_with_the_setting(project, model):
    move_to(project, "neither")
    assert "`sw config set confine false`" in project.sw(*START, status=1)
    assert not workspace(project).exists() and not model.requests
    project.sw("config", "set", "confine", "false")
    project.sw("config", "set", "session", "nohup")
    project.sw(*START)
    assert ended(project) == ("finished", 0)
    assert project.sw_json("evaluate", "--path", workspace(project))["fni"]["flags"] == ["unconfined"]


def test_a_detached_run_in_a_tmux_server_that_has_other_keys(project, model):
    stale = project.env | {"ANTHROPIC_API_KEY": "sk-stale-00000000", "ANTHROPIC_AUTH_TOKEN": "stale-00000000"}
    subprocess.run(["tmux", "new-session", "-d", "sleep 600"], env=stale, check=True)
    model.script = research(WAIT)
    project.sw(*RESEARCH, "claude-code", "--loop")
    [run] = project.sw_json("status")
    assert (run["state"], run["done"], run["launcher_host"]) == ("running", False, None)
    assert f"pid={run['launcher_pid']}\n" in (record(project, CLAUDE) / "launcher.pid").read_text()
    assert project.files_holding(KEY, "D") == []
    assert "is in use by process" in project.sw(*RESEARCH, "claude-code", "--overwrite", status=1)
    project.finish(launch(project, CLAUDE), status=75)
    following = project.spawn(BIN / "sw", "logs", PAPER, "-f")
    (workspace(project, CLAUDE) / "go").touch()
    assert "Submitted." in project.finish(following)
    subprocess.run(["tmux", "kill-session", "-t", "=0"], env=stale, check=True)
    assert ended(project) == ("finished", 0) and "finished" in project.sw("status")
    assert {request.key for request in model.requests} == {KEY}
    assert "FNI +100.0" in (printed := project.sw("evaluate", PAPER)) and "It went well." in printed
    described = json.loads((record(project, CLAUDE) / "run.json").read_text())
    expected = {"run_name": CLAUDE, "model": None, "tag": None, "session_manager": "tmux"}
    assert described == described | expected | {"session": "sw_2502_13759_claude-code-innovate"}


def detach(project, manager, script):
    """Has the manager start a launch.sh that is this script, and returns what `sw research` would say."""
    write_files(project.folder, {"D/envs/toy/.sciworld/run/launch.sh": script})
    return project.python(f"""
        from pathlib import Path
        from sciworld_lib.compat import sessions
        from sciworld_lib.records.layout import Record
        sessions._SECONDS_WATCHED = 0
        try:
            sessions.detach(Record(Path("D/envs/toy/.sciworld/run").absolute()), {manager!r}, "mine")
        except RuntimeError as error:
            print(error)
    """)


@pytest.mark.parametrize(("manager", "seen"), [("tmux", "tmux"), ("screen", "screen"), ("nohup", "")])
def test_each_manager_keeps_a_launcher_going(project, manager, seen):
    script = 'printf "${TMUX:+tmux}${STY:+screen}" >seen; touch launcher.pid; '
    script += "until [ -e go ]; do sleep 0.2; done; rm go"
    assert f"has started under {manager}" in detach(project, manager, script)
    folder = project.folder / "D/envs/toy/.sciworld/run"
    assert (folder / "seen").read_text() == seen
    (folder / "go").touch()
    wait_for(lambda: not (folder / "go").exists())


def test_a_failure_in_the_first_seconds_is_reported(project):
    output = detach(project, "nohup", "echo No credit. >&2; echo 3 >exit; mv exit launcher.exit")
    assert "its launcher exited with 3" in output and "No credit." in output


def test_the_same_through_python(project, model):
    output = project.python(f"""
        import time, pathlib
        sciworld.init(data_dir="D", backend="venv", session="screen")
        assert sciworld.list_environments(min_milestone="core_claim")[0]["arxiv_id"] == "{PAPER}"
        pathlib.Path("mode.md").write_text("A task of my own.")
        run = sciworld.research(id="{PAPER}", agent="codex", mode=" Scratch", model="gpt-5.5",
                                tag="my try", loop=True, system_prompt="", compute="2 cores",
                                mode_prompt=pathlib.Path("mode.md"))
        assert run["env_dir"].name == run["run_name"] and run["log"].exists()
        while sciworld.status()[0]["state"] != "finished":
            time.sleep(0.5)
        print(*run, run["run_name"], sciworld.evaluate(id="{PAPER}")["fni"]["fni"])
    """)
    keys = "arxiv_id run_name mode agent env_dir source_dir launch_script session log"
    assert output.endswith(f"{keys} codex-innovate-my-try 100.0\n")
    assert model.requests[0].prompts[-1].startswith("A task of my own.\n\n## Compute\n2 cores")


def test_launch_sh_in_a_slurm_job_and_again(project, model):
    project.sw(*START, "--no-launch")
    assert project.sw_json("status")[0]["state"] == "not started"
    modes = {
        name: (record(project) / name).stat().st_mode & 0o777 for name in (".", "launch.sh", "launch.env")
    }
    assert modes == {".": 0o700, "launch.sh": 0o700, "launch.env": 0o600}
    del project.env["OPENAI_API_KEY"]
    project.finish(project.spawn("sbatch", "--wait", "--wrap", f"bash {record(project)}/launch.sh"))
    assert "Submitted." in next(project.folder.glob("slurm-*.out")).read_text()
    project.finish(launch(project))
    assert ended(project) == ("finished", 0) and len(model.requests) == 4


def test_launch_sh_carries_on_after_each_signal_and_nohup_keeps_a_hang_up_from_it(project, model):
    model.script = research(WAIT.replace("touch began", "echo >began"))
    project.sw(*START, "--no-launch")
    began = workspace(project) / "began"
    began.touch()
    for number, status, state in (
        (signal.SIGTERM, 143, "failed"),
        (signal.SIGKILL, -9, "stopped"),
        (signal.SIGHUP, 129, "failed"),
    ):
        launcher = launch(project)
        wait_for(began.read_text)
        launcher.send_signal(number)
        project.finish(launcher, status)
        assert project.sw_json("status")[0]["state"] == state, number
        wait_for(lambda: not project.processes())
        began.write_text("")
    launcher = project.spawn("nohup", "bash", record(project) / "launch.sh")
    wait_for(began.read_text)
    launcher.send_signal(signal.SIGHUP)
    (workspace(project) / "go").touch()
    project.finish(launcher)
    assert ended(project) == ("finished", 0) and len({r.conversation for r in model.requests}) == 1


def test_an_agent_that_is_not_done_stays_open(project, model):
    model.script = lambda _: Say("Thinking.")
    project.sw(*START, "--no-launch", "--loop", "--max-loops", "2")
    assert "To carry on: bash" in work(project, status=1) and len(model.requests) == 2
    model.script = research()
    work(project)
    assert project.sw_json("evaluate", PAPER)["fni"]["flags"] == []


def test_setup_only_leaves_no_record(project, model):
    project.sw(*START, "--setup-only", "--path", "own/try")
    assert sorted(os.listdir(project.folder / "own")) == ["normalization", "source", "try"]
    assert "/home/user" in (project.folder / "own/try/scripts/evaluate_train.sh").read_text()


def test_a_failed_run_keeps_its_source_and_overwrite_archives_it(project, model):
    model.script = lambda request: Fail("billing") if request.tool_outputs else Shell("touch method/mine.txt")
    project.sw(*START, "--no-launch")
    work(project, status=1)
    assert ended(project) == ("failed", 1) and "billing" in project.sw("status")
    assert "are scored against this source" in project.sw("select", PAPER, "--overwrite", status=1)
    project.sw(*START, "--no-launch", "--overwrite")
    [archive] = record(project, ".archive").iterdir()
    assert (archive / "workspace/method/mine.txt").exists() and not list(workspace(project).glob("method/*"))


def test_mistakes_change_nothing(project, model):
    project.sw(*START, "--no-launch")
    before = project.contents()

    def refusal(*command):
        [line] = project.sw(*command, status=1).splitlines()
        assert project.contents() == before
        return line

    assert "launch.sh` carries it on" in refusal(*START)
    assert "has no repository for 2599.00001" in refusal("research", "2599.00001", *START[2:])
    assert "sw build --env apptainer" in refusal(*START, "--tag", "b", "--env", "container")
    assert "no letter or digit" in refusal(*START, "--tag", "///")
    assert "is no workspace" in refusal(*START, "--path", "toy", "--overwrite")
    assert "only ASCII letters" in refusal(*START, "--path", "a b/c")
    assert "scores_train.json" in refusal("evaluate", PAPER)
    assert "no run named other" in refusal("evaluate", PAPER, "--run", "other")
    del project.env["OPENAI_API_KEY"]
    assert "Export OPENAI_API_KEY" in refusal(*START, "--tag", "b")
    project.env["PATH"] = str(BIN)
    assert "needs `codex`" in refusal(*START, "--tag", "b", "--no-launch")
    assert "docker, which is not on PATH" in refusal(*START, "--tag", "b", "--no-launch", "--env", "docker")


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_an_engines_image_is_found_and_a_run_is_set_up_in_it(project, model, engine):
    image = backend_config(engine)["image"]
    project.sw("config", "set", "container", engine)
    assert project.sw("build", "--base-image", BASE_TAG) == f"{image}\n"
    project.sw(*START, "--no-launch")
    stored = json.loads((record(project) / "launch.json").read_text())
    assert (stored["backend"], stored["image"]) == (engine, "sciworld-agent:latest")


def test_a_run_in_a_container(project, model):
    project.sw("config", "set", "container", "apptainer")
    (project.folder / "D/containers/agent.sif").symlink_to(backend_config("apptainer")["image"])
    project.sw("config", "set", "bind_paths", "/no/such/folder:/data")
    assert "It is left out" in project.sw(*START, "--no-launch")
    work(project)
    assert project.sw_json("evaluate", PAPER)["fni"]["fni"] == 100


def test_a_later_launch_needs_the_variables_that_the_first_had(project, model):
    model.script = lambda _: Say("Not yet.")
    project.sw(*RESEARCH, "claude-code", "--no-launch")
    assert "To carry on: bash" in project.finish(launch(project, CLAUDE), status=1)
    write_files(project.folder, {".env": f"ANTHROPIC_BASE_URL={project.env.pop('ANTHROPIC_BASE_URL')}"})
    login = {"claudeAiOauth": {"accessToken": "dummy", "expiresAt": 4e12, "scopes": ["user:inference"]}}
    write_files(project.home, {".claude/.credentials.json": login})
    del project.env["ANTHROPIC_API_KEY"]
    assert "prepared with ANTHROPIC_API_KEY" in project.finish(launch(project, CLAUDE), status=1)
    assert len(model.requests) == 1


def test_a_run_prepared_in_a_thread_keeps_its_workspace_when_the_source_changes(project, model):
    project.python(f"""
        from concurrent.futures import ThreadPoolExecutor
        options = dict(id="{PAPER}", mode="innovate", agent="codex", no_launch=True)
        ThreadPoolExecutor().submit(sciworld.research, **options).result()
    """)
    (workspace(project) / "hint.md").touch()
    git(project.folder / "upstream", "commit", "-qm", "A revision", "--allow-empty")
    project.sw("select", PAPER, "--overwrite")
    assert "has changed since it was prepared" in work(project, status=1)
    assert (workspace(project) / "hint.md").exists()
