"""A sweep after a purge, and on a full disk."""

import shutil

import pytest
from support.papers import submit
from support.project import shell_agent, wait_for

APART = {"data_dir": "scratch", "records_dir": "kept"}
REFLECTING = shell_agent(f"echo Go big. >idea.md; {submit()}", "echo It went well. >reflection.md")


def tables(project):
    return [project.table(name) for name in ("runs", "fni", "cells")]


@pytest.mark.long
def test_a_purge_after_the_sweep_loses_nothing(project):
    project.configure(agents={"a": REFLECTING}, papers=[{"path": "toy", "admit": False}], **APART).sweep()
    workspace, before, journal = (
        project.record().workspace,
        tables(project),
        project.record().journal.read_bytes(),
    )
    assert workspace == project.folder / "scratch/envs/toy/a-improve-s0"
    assert project.sw_json("evaluate", "--path", workspace)["fni"]["flags"] == []
    for folder in ("scratch", "results"):
        shutil.rmtree(project.folder / folder)
    assert project.sw_json("evaluate", "toy")["fni"]["fni"] == 100
    assert [(run["state"], run["scores_test"]) for run in project.sw_json("status")] == [("finished", True)]
    project.sweep()
    assert tables(project) == before and project.record().journal.read_bytes() == journal
    assert "It went well." in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    shutil.rmtree(project.folder / "scratch")
    project.sw("rescore")
    assert project.table()[0]["fni_rescored"] == "100" and not workspace.exists()


def test_launches_pause_while_the_disk_is_nearly_full(project):
    controller = project.configure(agents={"a": shell_agent(submit())}, site={"min_free": "900P"}).start()
    wait_for(lambda: "No run starts while" in controller.log.read_text())
    project.sw("stop")
    project.finish(controller, status=1)
    assert not project.state().attempts
