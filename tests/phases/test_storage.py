"""Purges and quotas: records_dir, vanished workspaces, sw clean and sw restore."""

import shutil
import subprocess

import pytest
from support.backends import one_container
from support.clocks import falling_asleep, measure_until_asleep
from support.cluster import WAIT, release, wait_until_working
from support.papers import make_paper, submit
from support.project import shell_agent

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.errors import UserError
from sciworld_lib.sweep.plan import Plan

APART = {"data_dir": "scratch", "records_dir": "kept"}
REFLECTING = shell_agent(f"echo Go big. >idea.md; {submit()}", "echo It went well. >reflection.md")


def plan(project, **changes):
    return Plan.make(load_sweep(project.config | changes, project.folder), "the file")


def test_a_config_that_would_overlook_the_records_is_refused(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs()
    with pytest.raises(UserError, match=r"have their records in \S+/data, and the config says \S+/kept"):
        plan(project, records_dir="kept")
    (project.folder / "data").rename(project.folder / "kept")
    assert plan(project, records_dir="kept").settled("the file").final
    for changes in ({}, {"records_dir": "kepd"}):
        with pytest.raises(UserError, match=r"have their records in \S+/kept"):
            plan(project, **changes)
    assert plan(project, records_dir="kept", data_dir="elsewhere").final


def test_paid_runs_whose_records_were_purged_are_not_begun_again(project):
    (project.folder / "results").mkdir()
    table = "paper\tagent\tmode\tseed\ttokens\thours\ntoy\ta\timprove\t0\t{}\t0.5\n"
    project.configure(agents={"a": shell_agent(submit())})
    (project.folder / "results/runs.tsv").write_text(table.format(0))
    assert plan(project).open
    for tokens in (5000, ""):
        (project.folder / "results/runs.tsv").write_text(table.format(tokens))
        with pytest.raises(UserError, match="shows 1 paid run, such as toy/a-improve-s0, with no record"):
            plan(project)
    for command in ("plan", "doctor"):
        assert "shows 1 paid run" in project.sw(command, "--configfile", "sweep.yaml", status=1)


def test_a_data_dir_that_would_hide_an_open_runs_workspace_is_refused(project):
    project.configure(agents={"a": shell_agent(submit())}, **APART)
    plan(project)
    project.jobs("fetch", "setup", "main")
    with pytest.raises(UserError, match="toy/a-improve-s0 is open, with its workspace in"):
        plan(project, data_dir="scrach")
    assert project.record().workspace.exists() and project.jobs()["fni"] == 100
    assert plan(project, data_dir="scrach").final


def test_redo_and_a_copy_of_the_project_keep_to_their_own_folders(project):
    project.configure(agents={"a": shell_agent(submit())}, **APART).run_all()
    original, copy = project.folder, project.folder.with_name("copy")
    project.folder = shutil.copytree(original, copy, symlinks=True)
    project.sw("redo", "--all")
    assert list(copy.glob("kept/envs/toy/.sciworld/.archive/*/record/journal.jsonl"))
    assert list(copy.glob("scratch/envs/toy/.sciworld/.archive/*/workspace/method/mine.txt"))
    assert (original / "scratch/envs/toy/a-improve-s0/method/mine.txt").exists()


@pytest.mark.parametrize("ending", ["terminate", "kill"])
@pytest.mark.long
def test_a_workspace_that_lost_files_between_jobs_is_not_worked_in(project, ending):
    project.configure(agents={"a": shell_agent(f"touch draft; {WAIT}; {submit()}")}).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    getattr(job, ending)()
    project.finish(job, status=None)
    lost = project.record().workspace / ("draft" if ending == "terminate" else "baseline/plain.txt")
    lost.rename(project.folder / "lost")
    assert f"has lost 1 file, such as {lost.relative_to(project.record().workspace)}" in project.job(
        "main", status=1
    )
    assert len(project.state().turns) == 1
    (project.folder / "lost").rename(lost)
    release(project, [project.first_run])
    assert project.jobs()["fni"] == 100


def test_a_purge_that_leaves_the_folders_ends_the_turn_and_is_no_score(project):
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    subprocess.run(["find", project.record().workspace, "-type", "f", "-delete"], check=True)
    assert "is gone" in project.finish(job, status=1)
    assert "is gone" in project.job("main", status=1) and len(project.state().turns) == 1


@pytest.mark.long
def test_a_frozen_workspace_that_lost_files_between_two_jobs_is_restored(project):
    wait = f"[ -e {project.shared}/go ] || {falling_asleep(project)}"
    evaluator = f"{wait}; PYTHONPATH=eval python eval/test/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": evaluator})
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    measure_until_asleep(project)
    assert list(project.state().measured) == ["train"]
    assert project.state().attempts[-1].ending == "handed_over"
    (project.record().workspace / "method/mine.txt").unlink()
    (project.shared / "go").touch()
    assert project.jobs()["fni_test"] == 100


def test_the_remains_of_a_workspace_are_not_scored(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    (project.record().workspace / "method/mine.txt").unlink()
    assert "such as method/mine.txt" in project.job("test", status=1) and not project.state().frozen


@one_container
@pytest.mark.long
def test_a_purge_before_the_first_turn_or_after_the_last_loses_nothing(project, backend):
    project.configure(agents={"a": shell_agent(submit())}, **APART)
    plan(project).settled("the file")
    project.jobs("fetch", "setup")
    shutil.rmtree(project.record().workspace)
    assert project.jobs()["fni"] == 100
    shutil.rmtree(project.folder / "scratch")
    project.sw("rescore", "--configfile", "sweep.yaml")
    assert project.table()[0]["fni_rescored"] == "100" and not project.record().workspace.exists()


@pytest.mark.long
def test_clean_shows_sizes_first_and_restore_brings_a_workspace_back(project):
    project.configure(agents={"a": REFLECTING}, seeds=2).run_all()
    good, damaged = (project.record(project.first_run._replace(seed=seed)) for seed in (0, 1))
    names = ("method/mine.txt", "reflection.md", "scoring/scores_test.json")
    before = [(good.workspace / name).read_text() for name in names]
    output = project.sw("clean", status=1)
    assert "Dropping 2 workspaces frees" in output and "--yes" in output and good.workspace.exists()
    damaged.snapshot.write_bytes(b"")
    assert "s1 is left as it is" in project.sw("clean", "--yes", status=1)
    assert not good.workspace.exists() and damaged.workspace.exists()
    assert "It went well." in project.sw("evaluate", good.name)
    assert "1 workspace still had files" in project.sw("restore", "--all")
    assert [(good.workspace / name).read_text() for name in names] == before


def test_redo_in_a_copied_project_leaves_the_original_alone(project):
    project.configure(agents={"a": shell_agent(":")}).run_all("fetch", "setup")
    original = project.record()
    project.folder = shutil.copytree(project.folder, project.folder.with_name("copy"), symlinks=True)
    project.sw("redo", "--all")
    assert original.journal.exists() and not project.record().journal.exists()
