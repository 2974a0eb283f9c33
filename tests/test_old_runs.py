"""Runs in the layout of sw 0.3: status, evaluate and import."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
from support.papers import METHOD, git, make_repository, submit, write_files
from support.project import shell_agent

PAPER, RUN = "2502.13759", "codex-improve"
AGENTS = {"gpt": {"cli": "codex", "model": "gpt-5.5"}}


@pytest.fixture
def old(project, github):
    """A finished venv run, whose method earns an FNI of 100 and claims 700."""
    evaluator = "import installed, shared\nshared.evaluate('test', 10)"
    repository = make_repository(project.folder / "upstream", {"eval/test/run.py": evaluator})
    github.add(f"{PAPER}-a-paper", repository)
    for file in (project.folder / "toy/normalization").iterdir():
        github.coefficients[f"{PAPER}-a-paper", file.name] = json.loads(file.read_text())
    place = project.folder / "old/envs" / PAPER
    workspace = place / RUN
    for copy in (place / "source", workspace):
        shutil.copytree(repository, copy, ignore=shutil.ignore_patterns(".git", "notes"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    described = {
        "arxiv_id": PAPER,
        "mode": "improve",
        "agent": "codex",
        "model": "gpt-5.5",
        "backend": "venv",
    }
    totals = {"input_tokens": 900, "output_tokens": 100, "num_turns": 2, "duration_s": 1800, "cost_usd": 0}
    files = {
        "source/.sciworld.json": {"arxiv_id": PAPER, "commit": git(repository, "rev-parse", "HEAD")},
        f".sciworld/{RUN}/run.json": described | {"workspace": str(workspace), "sciworld": "0.3.2"},
        f".sciworld/{RUN}/agent.log": "\x1b[1mWorking.\x1b[0m\n",
        f".sciworld/{RUN}/launcher.exit": "0\n",
        f".sciworld/{RUN}/trajectory/stats.json": {"cumulative_stats": totals},
        f"{RUN}/status.json": {"done": True},
        f"{RUN}/READMEs/problem.md": "",
        f"{RUN}/.codex/auth.json": "a login",
        f"{RUN}/value": "3",
        # An absolute path, as sw's venv backend writes them.
        f"{RUN}/.venv/lib/python3.{sys.version_info.minor}/site-packages/installed.py": (
            f"open('{workspace}/touched', 'w').close()\n"
        ),
    }
    for split, factor in (("train", 1), ("test", 10)):
        rows = {METHOD: {"score": 2 * factor}, "mine": {"score": 9 * factor}}
        files[f"{RUN}/scoring/scores_{split}.json"] = {"main": rows}
    write_files(place, files)
    (workspace / "method/mine.txt").symlink_to(workspace / "value")
    write_files(project.home, {".sciworld/config.json": {"data_dir": str(project.folder / "old")}})
    project.configure(papers=[PAPER], agents=AGENTS)
    return workspace


def of_old(project):
    return {path: content for path, content in project.contents().items() if "old" in path.parts}


def test_it_is_listed_and_scored_and_left_alone(project, old):
    before = project.contents()
    [run] = project.sw_json("status")
    assert run == {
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


@pytest.mark.parametrize("option", ["--measure", "--no-measure"])
def test_an_import_is_measured_again_and_calls_no_agent(project, old, option):
    write_files(project.folder / "upstream", {"briefing/problem.md": "Revised."})
    git(project.folder / "upstream", "commit", "-qam", "Revise")
    before = of_old(project)
    output = project.sw("import", old, "--configfile", "sweep.yaml", option)
    assert ("FNI +100.0" in output and "gave +700.0" in output) == (option == "--measure")
    project.sweep()
    [row] = project.table()
    assert [row[key] for key in ("fni", "flags", "cost_usd", "tokens", "hours")] == [
        "100",
        "",
        "",
        "1000",
        "0.5",
    ]
    assert of_old(project) == before and (project.record().workspace / "touched").exists()
    assert project.files_holding("a login", "data") == []
    project.configure(seeds=2)
    assert "already in the sweep" in project.sw("import", old, "--configfile", "sweep.yaml", status=1)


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
