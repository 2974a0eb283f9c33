"""What an earlier release or sw 0.3 stored is carried on by this one."""

import subprocess
import sys

import pytest
from support.old_runs import make_old_run
from support.papers import git, make_paper, submit, write_files
from support.project import ROOT, shell_agent

from sciworld_lib.config.run import Run

RELEASES = {1: "c18f586f4020cab6dcec1cd199a60db538bcde78", 2: "b0daeccb3ab5f55d0cd55dd2c2f5d480e130bca6"}
_JOB = """import os, sys, yaml
from pathlib import Path
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
sys.path.insert(0, "release")
# The release starts its keepers as new interpreters, which must run its code too.
os.environ["PYTHONPATH"] = os.path.abspath("release")
from sciworld_lib.config.loading import load_sweep
from sciworld_lib.workflow import job
Path("old.json").write_text(load_sweep(yaml.safe_load(open("sweep.yaml")), Path.cwd()).dumps())
sys.exit(any(job.main("old.json", *step.split()) for step in sys.argv[1:]))"""


@pytest.mark.parametrize(
    ("version", "site"),
    [(1, {}), (2, {}), (2, {"jobs": {"download": "local"}})],
    ids=["1", "2", "downloaded"],
)
@pytest.mark.long
def test_a_sweep_of_an_earlier_release_is_carried_on(project, version, site):
    code = subprocess.run(
        ["git", "archive", RELEASES[version], "sciworld_lib"], cwd=ROOT, capture_output=True
    )
    if code.returncode:
        pytest.skip("needs the repository's history")
    (project.folder / "release").mkdir()
    subprocess.run(["tar", "-x"], input=code.stdout, cwd=project.folder / "release", check=True)
    make_paper(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; echo 5 >data/n"})
    agent = shell_agent(f"bash scripts/download.sh; {submit('$(cat data/n)')}")
    project.configure(agents={"a": agent}, seeds=4, site=project.config["site"] | site)
    phases = ("setup", "main", "test", "evaluate")
    steps = ["fetch toy", *["download toy"] * bool(site)]
    steps += [f"{phase} toy a improve {seed}" for seed in range(4) for phase in phases[: seed + 1]]
    project.finish(project.spawn(sys.executable, "-c", _JOB, *steps))
    runs = [Run("toy", "a", "improve", seed) for seed in range(4)]
    assert {project.events("attempt", run)[0]["format"] for run in runs} == {version}
    final = project.record(runs[-1]).journal.read_bytes()

    project.sweep()
    assert [(row["outcome"], row["fni"]) for row in project.table()] == [("finished", "300")] * 4
    assert [project.state(run).counted_turns("work") for run in runs] == [1] * 4
    assert project.record(runs[-1]).journal.read_bytes() == final
    assert len(project.table("cells")) == 8
    # Only the first run had no turn under that release.
    assert [row["seal"] for row in project.table()[1:]] == ["open"] * 3
    assert [run["state"] for run in project.sw_json("status")] == ["finished"] * 4


@pytest.fixture
def old(project, github):
    return make_old_run(project, github)


def of_old(project):
    return {path: content for path, content in project.contents().items() if "old" in path.parts}


@pytest.mark.parametrize("option", ["--measure", "--no-measure"])
def test_an_import_is_measured_again_and_calls_no_agent(project, old, option):
    write_files(project.folder / "upstream", {"briefing/problem.md": "Revised."})
    git(project.folder / "upstream", "commit", "-qam", "Revise")
    before = of_old(project)
    output = project.sw("import", old, "--configfile", "sweep.yaml", option)
    assert ("FNI +100.0" in output and "gave +700.0" in output) == (option == "--measure")
    project.sweep()
    [row] = project.table()
    counts = ("turns", "requests", "input_tokens", "cached_tokens", "output_tokens")
    assert [row[key] for key in counts] == ["", "2", "", "", "100"]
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
