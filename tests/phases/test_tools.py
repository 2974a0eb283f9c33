"""sw calibrate and sw rescore."""

import shutil

import pytest
from support.boards import made_up
from support.exports import copy_run, sw_with_few_repeats
from support.papers import METHOD, submit, write_files
from support.project import shell_agent

from sciworld_lib.config.run import Run
from sciworld_lib.report.cohorts import Calibration
from sciworld_lib.report.rows import Row
from sciworld_lib.tasks.sources.source import Source


def fnis(project):
    return {(line["agent"], line["coefficients"]): line["fni"] for line in project.table("fni")}


@pytest.mark.long
def test_a_member_that_fails_does_not_take_the_paper_out_of_the_table(project):
    shutil.rmtree(project.folder / "toy/normalization")
    agents = {"a": shell_agent("exit 1"), "b": shell_agent(submit(3)), "c": shell_agent(submit(3))}
    a, b, c = (Run("toy", label, "improve", 0) for label in agents)
    project.configure(agents=agents).jobs(run=a)
    project.jobs(run=b)
    copy_run(project, b, c, factor=4 / 3)
    project.run_all("evaluate")
    shutil.rmtree(project.folder / "results")
    assert "3 members" in project.sw("calibrate", "--dry-run") and not (project.folder / "results").exists()
    assert "a failed and joins with no gain" in project.sw("calibrate")
    assert fnis(project) == {("a", "own"): "-100", ("b", "own"): "100", ("c", "own"): "200"}


def test_a_members_gain_is_the_mean_of_its_seeds(project, monkeypatch):
    cell = {"experiment": "main", "method": METHOD, "metric": "score", "source": 20, "higher_is_better": True}

    def read_cells(row):
        return {"test": [cell | {"run": {"a": 20, "b": 30, "c": 60}[row.run.agent] + 20 * row.run.seed}]}

    monkeypatch.setattr(Row, "read_cells", read_cells)
    sweep, board = made_up(project.folder, "abc", papers=1, seeds=2, change=lambda _: {"outcome": "finished"})
    anchor = Source(project.folder / "toy").anchor()
    body = Calibration(sweep, list("abc")).from_runs(anchor, "test", board.rows)
    assert body["cells"][0]["cohort_imp"] == {"a": 10, "b": 20, "c": 50}


def test_degenerate_coefficients_are_repaired_from_their_cohort(project):
    for split, factor in (("train", 1), ("test", 10)):
        cell = {"experiment": "main", "method": METHOD, "metric": "score", "source": 2 * factor}
        cell |= {"higher_is_better": True, "prior_weight": 1, "coefficient": 1e12, "spread": 1e-15}
        cell["cohort_imp"] = {"x": factor, "y": 2 * factor, "z": 3 * factor}
        write_files(project.folder / "toy", {f"normalization/coeffs_improve_{split}.json": {"cells": [cell]}})
    assert "degenerate_coefficients" in project.configure(agents={"a": shell_agent(submit(3))}).run_all()
    assert "by construction" not in project.sw("calibrate", "--repair")
    assert fnis(project) == {("a", "own"): "50"}


@pytest.mark.long
def test_a_rescore_stands_beside_the_first_measurement(project):
    noisy = f"import shared\nshared.evaluate('test', int(open('{project.shared}/factor').read()))"
    write_files(project.folder, {"shared/factor": "10", "toy/eval/test/run.py": noisy})
    project.configure(agents={"a": shell_agent(submit(), "echo Fine. >reflection.md")}).run_all()
    write_files(project.shared, {"factor": "20"})
    write_files(project.record().workspace, {"method/mine.txt": "99"})
    assert "+250.0" in sw_with_few_repeats(project, "rescore")
    [row] = project.table()
    assert (row["fni"], row["fni_rescored"]) == ("100", "250")
    assert (project.record().workspace / "reflection.md").read_text() == "Fine.\n"
    write_files(project.shared, {"factor": "broken"})
    assert "was not measured: scoring/scores_test.json was not written" in project.sw("rescore", status=1)
    with project.record().snapshot.open("ab") as archive:
        archive.write(b"more")
    assert "is missing or changed" in project.sw("rescore", status=1) and project.table() == [row]
