"""Runs in the layout of sw 0.3: status, evaluate and import."""

import socket

import pytest
from support.old_runs import AGENTS, PAPER, RUN, make_old_run
from support.papers import git, submit, write_files
from support.project import shell_agent

from sciworld_lib.sweep.live import Live


@pytest.fixture
def old(project, github):
    return make_old_run(project, github)


def test_it_is_listed_and_scored_and_left_alone(project, old):
    before = project.contents()
    [run] = project.sw_json("status")
    assert run == vars(Live("final")) | {
        "arxiv_id": PAPER,
        "run": RUN,
        "state": "finished",
        "done": True,
        "scores_train": True,
        "scores_test": True,
        "last_activity": (old.parent / ".sciworld" / RUN / "agent.log").stat().st_mtime,
        "path": str(old),
        "log": str(old.parent / ".sciworld" / RUN / "agent.log"),
        "launcher_pid": None,
        "launcher_host": None,
        "exit_status": 0,
        "outcome": None,
        "reason": "",
    }
    fni = project.sw_json("evaluate", PAPER)["fni"]
    assert (fni["fni"], fni["flags"]) == (pytest.approx(700), ["self_reported"])
    assert project.sw("logs", RUN) == "Working.\n" and project.contents() == before


def test_without_github_the_comparison_stands(project, old, github):
    github.failures = [(500, {})] * 4
    result = project.sw_json("evaluate", "--path", old)
    assert result["splits"]["test"]["overall"] == 3.5 and "GitHub answered 500" in result["fni"]["reason"]


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"scoring/scores_test.json": None}, "finished (no test scores)"),
        ({"status.json": "{}"}, "stopped"),
        ({"status.json": "{", "R/launcher.exit": "1\n"}, "failed"),
        ({"status.json": "{}", "R/launcher.exit": None, "R/agent.log": None}, "not started"),
        ({"R/launcher.pid": "pid=5\npgid=5\nhost=another\n"}, "test phase"),
        ({"R/launcher.pid": "pid=LIVE\nhost=HERE\n", "scripts/evaluate_test.sh": None}, "running"),
        ({"R/launcher.pid": "pid=1\nhost=HERE\n", "status.json": "{}"}, "stopped"),
    ],
)
def test_each_state(project, old, changes, state):
    live = project.spawn("bash", "-c", "sleep 600; true", "launch.sh")
    for name, text in changes.items():
        path = old / name.replace("R/", f"../.sciworld/{RUN}/")
        path.unlink(missing_ok=True)
        if text:
            path.write_text(text.replace("LIVE", str(live.pid)).replace("HERE", socket.gethostname()))
    assert project.sw_json("status", PAPER)[0]["state"] == state


def test_what_cannot_be_imported(project, old):
    def refusal(**changes):
        before = dict(project.config)
        output = project.configure(**changes).sw("import", old, "--configfile", "sweep.yaml", status=1)
        project.config = before
        assert not project.record().journal.exists()
        return output

    assert "not among the sweep's modes" in refusal(modes=["innovate"])
    assert "Add such an agent" in refusal(agents={"gpt": {"cli": "codex", "model": "gpt-4"}})
    assert "Give --agent gpt or twin" in refusal(agents=AGENTS | {"twin": AGENTS["gpt"]})
    assert "backend venv" in refusal(backend="apptainer")
    git(project.folder / "upstream", "commit", "--allow-empty", "-qm", "Revise")
    project.job("fetch")
    assert "The run worked on commit" in refusal()
    (old / "status.json").write_text("{}")
    assert "never said that it was done" in refusal()


def test_a_sweep_in_the_old_data_folder_fetches_the_coefficients_that_it_lacks(project, old):
    project.configure(data_dir="old", agents={"a": shell_agent(submit())}).jobs("fetch")
    assert len(list(old.parent.glob("normalization/coeffs_*.json"))) == 4


def test_fetching_keeps_coefficients_of_the_users_own(project, old):
    write_files(old.parent, {"normalization/coeffs_improve_test.json": "{}"})
    output = project.sw("select", PAPER, "--overwrite")
    assert "is your own" in output and "1 run in" in output
    assert (old.parent / "normalization/coeffs_improve_test.json").read_text() == "{}"
