"""sw calibrate, sw check, sw rescore and sw export."""

import json
import shutil
from statistics import fmean

import pytest
from support.model_server import ScriptedModel
from support.papers import METHOD, make_paper, submit, write_files
from support.project import KEY, shell_agent
from support.scientist import AGENTS, connect, research

from sciworld_lib.scoring.calibration import CohortCell, calibrate
from sciworld_lib.scoring.scores import Cell

PAPER = {"paper": {"cli": "paper"}}


def fnis(project):
    return {(line["agent"], line["coefficients"]): line["fni"] for line in project.table("fni")}


def test_calibration_gives_an_fni_and_is_frozen(project):
    shutil.rmtree(project.folder / "toy/normalization")
    agents = {
        name: shell_agent(submit(f"$(({value} + SCIWORLD_SEED))"))
        for name, value in zip("abc", (2, 3, 6), strict=True)
    }
    project.configure(agents=agents | PAPER, seeds=[0, 2]).sweep()
    assert "needs 3 agents" in project.sw("calibrate", "--agent", "a", "--agent", "paper", status=1)
    journals = {path: path.read_bytes() for path in project.folder.rglob("journal.jsonl")}
    assert "3 members" in project.sw("calibrate", "--dry-run") and ("a", "none") in fnis(project)
    assert "100 by construction" in project.sw("calibrate")
    # The mean gains are 1, 2 and 5.
    expected = {("a", "own"): "37.5", ("b", "own"): "75", ("c", "own"): "187.5", ("paper", "own"): "0"}
    assert fnis(project) == expected
    file = json.loads((project.record().paper.coefficients / "own/coeffs_improve_test.json").read_text())
    assert file["cells"][0]["cohort_imp"] == {"a": 10, "b": 20, "c": 50} and file["locked"]
    assert project.table("fni")[0]["coefficients_date"] == file["last_updated"][:10]

    named = [word for name in ("a", "b", "paper") for word in ("--agent", name)]
    assert "are frozen" in project.sw("calibrate", *named)
    assert "done" not in project.sweep() and fnis(project) == expected
    project.sw("calibrate", *named, "--force")
    assert fmean(float(fnis(project)[name, "own"]) for name in ("a", "b", "paper")) == 100
    assert list(project.record().paper.coefficients.glob("own/until-*/coeffs_improve_test.json"))
    assert journals == {path: path.read_bytes() for path in journals}


def test_a_member_that_fails_does_not_take_the_paper_out_of_the_table(project):
    shutil.rmtree(project.folder / "toy/normalization")
    agents = {"a": shell_agent("exit 1"), "b": shell_agent(submit(3)), "c": shell_agent(submit(4))}
    project.configure(agents=agents).sweep()
    assert "a failed and counts as 0" in project.sw("calibrate")
    assert fnis(project) == {("a", "own"): "0", ("b", "own"): "100", ("c", "own"): "200"}


def test_gains_that_are_only_rounding_are_no_spread():
    noise = CohortCell(Cell("main", "m", "accuracy"), 0.3, True, 1, {"a": 0.1 + 0.2 - 0.3, "b": 0, "c": 0})
    real = CohortCell(Cell("main", "m", "score"), 2, True, 1, {"a": 1, "b": 2, "c": 3})
    assert [cell["spread"] for cell in calibrate([noise, real], ["a", "b", "c"])["cells"]] == [0, 1]


def test_degenerate_coefficients_are_repaired_from_their_cohort(project):
    for split, factor in (("train", 1), ("test", 10)):
        cell = {"experiment": "main", "method": METHOD, "metric": "score", "source": 2 * factor}
        cell |= {"higher_is_better": True, "prior_weight": 1, "coefficient": 1e12, "spread": 1e-15}
        cell["cohort_imp"] = {"x": factor, "y": 2 * factor, "z": 3 * factor}
        write_files(project.folder / "toy", {f"normalization/coeffs_improve_{split}.json": {"cells": [cell]}})
    assert "degenerate_coefficients" in project.configure(agents={"a": shell_agent(submit(3))}).sweep()
    assert "by construction" not in project.sw("calibrate", "--repair")
    assert fnis(project) == {("a", "own"): "50"}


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
    write_files(project.folder / "toy", {"scripts/method.sh": "python -c 'b\"x\" * 200_000_000'"})
    papers = [{"path": name} for name in ("toy", *faults, "missing")]
    project.configure(agents={"a": shell_agent(submit())}, papers=papers)
    results = {one["paper"]: one for one in project.sw_json("check", "--configfile", "sweep.yaml", status=1)}
    assert {name: list(one["problems"]) for name, one in results.items()} == {
        "toy": [],
        "missing": ["not checked"],
        **{name: [name] for name in faults},
    }
    assert results["toy"]["sound"] and 190 < results["toy"]["memory_mb"] < 400
    assert results["installs"]["checks"]["reproduces"] == "skipped" and results["toy"]["seconds"]["test"] > 0
    warnings = project.sweep("--dry-run")
    assert "held_out failed `sw check` (held_out)" in warnings and "toy failed" not in warnings

    make_paper(project.folder / "held_out")
    output = project.sw("check", "toy", "held_out", "--configfile", "sweep.yaml")
    assert "1/1 runs final" in output and "held_out failed" not in project.sweep("--dry-run")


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


def test_held_out_downloads_are_a_leak_only_where_each_run_fetches_its_own(project):
    write_files(project.folder / "toy", {"scripts/download.sh": "mkdir -p eval/test; touch eval/test/labels"})
    project.configure(agents=PAPER, papers=[{"path": "toy", "share_data": False}])
    check = ("check", "--configfile", "sweep.yaml")
    assert "toy, hidden: the main phase gets eval/test/labels" in project.sw(*check, status=1)
    project.configure(papers=[{"path": "toy"}]).sw(*check)
    assert (project.data.paper("toy").downloads / "held-out/eval/test/labels").exists()


@pytest.mark.testbed
def test_a_check_runs_as_slurm_jobs(project):
    project.configure(agents=PAPER).sw("check", "--configfile", "sweep.yaml", "--profile", "slurm")
    [journal] = project.folder.glob("data/.check/envs/toy/.sciworld/*/journal.jsonl")
    assert sum(bool(json.loads(line).get("job")) for line in journal.read_text().splitlines()) == 2


def test_a_rescore_stands_beside_the_first_measurement(project):
    noisy = f"import shared\nshared.evaluate('test', int(open('{project.folder}/factor').read()))"
    write_files(project.folder, {"factor": "10", "toy/eval/test/run.py": noisy})
    project.configure(agents={"a": shell_agent(submit(), "echo Fine. >reflection.md")}).sweep()
    write_files(project.folder, {"factor": "20"})
    write_files(project.record().workspace, {"method/mine.txt": "99"})
    assert "+250.0" in project.sw("rescore")
    [row] = project.table()
    assert (row["fni"], row["fni_rescored"]) == ("100", "250")
    assert (project.record().workspace / "reflection.md").read_text() == "Fine.\n"
    write_files(project.folder, {"factor": "broken"})
    assert "was not measured: scoring/scores_test.json was not written" in project.sw("rescore", status=1)
    with project.record().snapshot.open("ab") as archive:
        archive.write(b"more")
    assert "is missing or changed" in project.sw("rescore", status=1) and project.table() == [row]


def test_another_lab_gets_the_same_tables_from_an_export(project):
    project.env["MY_TOKEN"] = KEY
    write_files(project.folder, {".env": f"GITHUB_TOKEN={KEY[::-1]}"})
    commits = f"echo $MY_TOKEN >kept; git add kept; git commit -qm Oops; {submit(4)}"
    agents = {
        "a": shell_agent(f"cat {project.folder}/.env; {submit()}")
        | {"env": {"URL": "http://me:pass-word@gateway"}},
        "b": shell_agent(commits),
    }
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
    assert len(tables) == 7 and tables == {p.name: p.read_text() for p in project.folder.glob("results/*.t*")}
    assert "main: done" not in project.sw("sweep", "--verbose")
    project.sw("rescore", "--agent", "a")
    assert project.rows_by("agent")["a"]["fni_rescored"] == "100"


@pytest.mark.testbed
def test_harbor_accepts_the_trajectories_of_both_clis(project):
    with ScriptedModel(research("env")) as model:
        connect(project, model)
        project.configure(agents=AGENTS).sweep()
    project.sw("export", "out", "--only-trajectories")
    assert project.files_holding(KEY, "out") == []
    for label in AGENTS:
        file = project.folder / f"out/trajectories/toy/{label}-improve-s0.json"
        project.finish(project.spawn("validate-atif", file))
        steps = (document := json.loads(file.read_text()))["steps"]
        assert [step["source"][0] for step in steps] == list("uaaauaa") and "Your task" in steps[0]["message"]
        assert "step 0 is over" in steps[1]["observation"]["results"][0]["content"]
        assert document["final_metrics"]["total_completion_tokens"] == 5 * 7
    file.write_text(json.dumps(document | {"steps": steps[1:]}))
    project.finish(project.spawn("validate-atif", file), status=1)
