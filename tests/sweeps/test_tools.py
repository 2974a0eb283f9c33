"""sw check, and sweeps after sw calibrate and sw export."""

import json
import shutil
from statistics import fmean

import pytest
from support.exports import cover_up
from support.papers import METHOD, make_paper, submit, write_files
from support.project import KEY, shell_agent

PAPER = {"paper": {"cli": "paper"}}


def fnis(project):
    return {(line["agent"], line["coefficients"]): line["fni"] for line in project.table("fni")}


@pytest.mark.long
def test_calibration_gives_an_fni_and_is_frozen(project):
    shutil.rmtree(project.folder / "toy/normalization")
    agents = {name: shell_agent(submit(value)) for name, value in {"a": 3, "b": 4, "c": 7}.items()}
    project.configure(agents=agents | PAPER, papers=[{"path": "toy", "admit": False}]).sweep()
    assert "needs 3 agents" in project.sw("calibrate", "--agent", "a", "--agent", "paper", status=1)
    journals = {path: path.read_bytes() for path in project.folder.rglob("journal.jsonl")}
    assert "3 members" in project.sw("calibrate", "--dry-run") and ("a", "none") in fnis(project)
    assert "100 by construction" in project.sw("calibrate")
    # The gains are 1, 2 and 5.
    expected = {("a", "own"): "37.5", ("b", "own"): "75", ("c", "own"): "187.5", ("paper", "own"): "0"}
    assert fnis(project) == expected
    file = json.loads((project.record().paper.coefficients / "own/coeffs_improve_test.json").read_text())
    assert file["cells"][0]["cohort_imp"] == {"a": 10, "b": 20, "c": 50} and file["locked"]
    assert project.table("fni")[0]["coefficients_date"] == file["last_updated"][:10]
    project.sw("export", "out")
    doubt = "own coefficients for improve are not those"
    assert doubt not in project.sw("verify", "out", "--sample", 0, status=3)
    file["cells"][0]["coefficient"] *= 2
    write_files(project.folder / "out/data/envs/toy/normalization", {"own/coeffs_improve_test.json": file})
    cover_up(project.folder / "out")
    assert doubt in project.sw("verify", "out", "--sample", 0, status=3)

    named = [word for name in ("a", "b", "paper") for word in ("--agent", name)]
    assert "are frozen" in project.sw("calibrate", *named)
    assert "done" not in project.sweep() and fnis(project) == expected
    project.sw("calibrate", *named, "--force")
    assert fmean(float(fnis(project)[name, "own"]) for name in ("a", "b", "paper")) == 100
    assert list(project.record().paper.coefficients.glob("own/until-*/coeffs_improve_test.json"))
    assert journals == {path: path.read_bytes() for path in journals}


@pytest.mark.long
def test_a_check_finds_each_fault_and_planning_warns_of_it(project):
    faults = {
        "installs": {"environment/setup.sh": "echo no such package >&2; exit 1"},
        "reproduces": {f"method/{METHOD}.txt": "2.1"},
        "held_out": {"scripts/evaluate_test.sh": "echo needs an argument >&2; exit 2"},
        "coefficients": {"normalization/coeffs_improve_test.json": {"cells": [{"experiment": "old"}]}},
        "hidden": {"eval/test/key.csv": "a,b\n" * 20, "data/extra.csv": "a,b\n" * 20},
    }
    for name, changes in faults.items():
        make_paper(project.folder / name, changes)
    papers = [{"path": name} for name in ("toy", *faults, "missing")]
    project.configure(agents={"a": shell_agent(submit())}, papers=papers)
    results = {one["paper"]: one for one in project.sw_json("check", "--configfile", "sweep.yaml", status=1)}
    assert {name: list(one["problems"]) for name, one in results.items()} == {
        "toy": [],
        "missing": ["not checked"],
        **{name: [name] for name in faults},
    }
    assert results["toy"]["sound"]
    assert results["installs"]["checks"]["reproduces"] == "skipped" and results["toy"]["seconds"]["test"] > 0
    warnings = project.sweep("--dry-run")
    assert "held_out failed `sw check` (held_out)" in warnings and "toy failed" not in warnings

    make_paper(project.folder / "held_out")
    admitted = project.data.paper("toy").check.read_bytes()
    project.sw("check", "toy", "held_out", "--configfile", "sweep.yaml")
    assert project.data.paper("toy").check.read_bytes() == admitted
    assert "held_out failed" not in project.sweep("--dry-run")


@pytest.mark.long
def test_a_check_measures_the_methods_memory(project):
    write_files(project.folder / "toy", {"scripts/method.sh": "python -c 'b\"x\" * 200_000_000'"})
    project.configure(agents=PAPER).job("fetch")
    # Only under a new interpreter is the method among the job's descendants.
    project.forks = False
    project.job("admit")
    project.forks = True
    [result] = project.sw_json("check", "--configfile", "sweep.yaml")
    assert result["sound"] and 190 < result["memory_mb"] < 400


@pytest.mark.long
def test_a_verdict_holds_for_its_modes_and_until_there_is_another(project):
    code = "def solve():\n    return 'the method of the paper, at some length'\n"
    write_files(project.folder / "toy", {"method/impl.py": code, "baseline/copy.py": code})
    project.configure(agents=PAPER).sw("check", "--configfile", "sweep.yaml")
    project.configure(modes=["innovate"]).sw("check", "--configfile", "sweep.yaml", status=1)
    project.sw("check", "--configfile", "sweep.yaml", "--profile", "nope", status=1)
    assert "toy failed `sw check` (hidden)" in project.sweep("--dry-run")


def test_one_paper_is_checked_outside_a_project(project):
    project.sw("init", "--data-dir", "D")
    write_files(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; touch data/test_labels.csv"})
    assert "toy, hidden: " in project.sw("check", "toy", status=1)


@pytest.mark.long
def test_another_lab_gets_the_same_tables_from_an_export(project):
    project.env["MY_TOKEN"] = KEY
    write_files(project.folder, {".env": f"GITHUB_TOKEN={KEY[::-1]}"})
    commits = f"echo $MY_TOKEN >kept; git add kept; git commit -qm Oops; {submit(4)}"
    agents = {
        "a": shell_agent(f"cat {project.folder}/.env; {submit()}")
        | {"env": {"URL": "http://me:pass-word@gateway"}},
        "b": shell_agent(commits),
    }
    # Only an unconfined agent can print .env.
    project.config |= {"confine": False, "papers": [{"path": "toy", "admit": False}]}
    project.configure(agents=agents, passthrough_env=["MY_TOKEN"], prompts={"system": ""}).sweep()
    assert "snapshot of toy/b-improve-s0 is left out" in project.sw("export", "out")
    assert "not empty" in project.sw("export", "out", status=1)
    assert project.files_holding(KEY, "out") == project.files_holding("pass-word", "out") == []
    assert project.files_holding(KEY[::-1], "out", "data") == []
    tables = {path.name: path.read_text() for path in project.folder.glob("results/*.t*")}
    for name in ("data", "toy", "out/results"):
        shutil.rmtree(project.folder / name)
    project.folder = (project.folder / "out").rename(project.folder / "lab")
    project.sw("report")
    assert len(tables) == 10 and tables == {
        p.name: p.read_text() for p in project.folder.glob("results/*.t*")
    }
    assert "main: done" not in project.sw("sweep", "--verbose")
    project.sw("rescore", "--agent", "a")
    assert project.rows_by("agent")["a"]["fni_rescored"] == "100"
