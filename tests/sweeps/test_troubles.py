"""One run's trouble stays with that run, and looking ahead changes nothing."""

import errno
import json
import re

import pytest
from support.cluster import WAIT, release, wait_until_working
from support.faulty_disk import FaultyDisk
from support.interpreters import spare_drawing
from support.papers import make_paper, submit, write_files
from support.project import QUICK, shell_agent, wait_for

from sciworld_lib.config.run import Run

RUNS = [Run("toy", "a", "improve", seed) for seed in (0, 1)]


@pytest.mark.long
def test_a_failing_disk_has_a_fetch_tried_again_and_holds_up_only_the_run_that_it_hits(project):
    spare_drawing(project)
    disk = FaultyDisk(project)
    disk.fail(errno.ENOSPC, part="eval/test/run.py")
    recovery = QUICK | {"first_wait": "0.5s", "longest_wait": "5min"}
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}, seeds=2, recovery=recovery)
    controller = project.start("--cores", "2")
    wait_until_working(project, RUNS)
    assert re.search("toy fetch: .*No space left", controller.log.read_text())

    disk.fail(errno.ESTALE, 600, part=f".sciworld/{RUNS[0].name}/")
    release(project, RUNS)
    wait_for(project.record(RUNS[1]).view("evaluate").exists)
    assert disk.begun > 1 and controller.poll() is None and not project.state(RUNS[0]).tested
    disk.mend()
    assert "Traceback" not in project.finish(controller)
    assert [row["fni"] for row in project.table()] == ["100", "100"]
    assert len(project.events("attempt", RUNS[1])) == 3


@pytest.mark.long
def test_a_record_that_is_damaged_under_a_running_sweep_is_named_and_the_rest_go_on(project):
    project.configure(agents={"a": shell_agent(f"{WAIT}; {submit()}")}, seeds=2)
    controller = project.start("--cores", "2")
    wait_until_working(project, RUNS)
    with project.record(RUNS[0]).journal.open("a") as journal:
        journal.write('{"event": "usage", "turn": 1}\n')
    release(project, RUNS)
    output = project.finish(controller, status=1)
    assert "Traceback" not in output and "sw redo toy/a-improve-s0" in output
    assert [row["outcome"] for row in project.table()] == ["harness_error", "finished"]


def test_a_paper_and_a_note_that_cant_be_read_are_named_and_the_rest_go_on(project):
    make_paper(project.folder / "other")
    papers = [{"path": "toy"}, {"path": "other"}]
    project.configure(agents={"a": shell_agent(submit())}, papers=papers, seeds=2)
    for paper in ("toy", "other"):
        project.jobs("fetch", run=Run(paper, "a", "improve", 0))
    (project.data.paper("other").coefficients / "coeffs_folder.json").mkdir()
    project.record(RUNS[0]).raised_memory.mkdir(parents=True)
    output = project.sweep("--cores", "2", status=1)
    assert "Traceback" not in output and "other is left out" in output
    assert [row["outcome"] for row in project.table()] == ["harness_error"] * 3 + ["finished"]
    assert "memory.json can't be used" in project.table()[2]["reason"]


@pytest.mark.long
def test_a_dry_run_or_a_plan_changes_nothing(project):
    skill = "---\nname: tidy\ndescription: Always.\n---\nBe tidy.\n"
    write_files(project.folder, {"tidy/SKILL.md": skill, "memory.json": {"format": 1, "runs": []}})
    project.configure(agents={"a": shell_agent(submit())}, records_dir="records").run_all()
    coefficients = project.folder / "toy/normalization/coeffs_improve_test.json"
    coefficients.write_text(json.dumps(json.loads(coefficients.read_text()) | {"note": "new"}))
    equipped = {"cli": "codex", "model": "gpt-5.5", "skills": ["./tidy"], "memory": "memory.json"}
    project.configure(agents=project.config["agents"] | {"b": equipped}, data_dir="dtaa")

    def contents():
        found = project.contents() | {path: path.readlink() for path in project.folder.glob("*/.workspaces")}
        return {path: value for path, value in found.items() if not {".snakemake", ".cache"} & {*path.parts}}

    before = contents()
    assert "evaluate toy a improve 0" in project.sw("sweep", "--configfile", "sweep.yaml", "--dry-run")
    project.sweep("--list-rules")
    project.sw("plan", "--configfile", "sweep.yaml")
    assert contents() == before


@pytest.mark.long
def test_a_failed_jobs_last_words_are_shown_and_stay_in_its_rules_log(project):
    project.configure(
        agents={"a": shell_agent(submit())}, site={"before_job": ["echo no such module; false"]}
    )
    output = project.sweep(status=1)
    [said] = project.data.paper("toy").fetched.with_name(".fetched.log").read_text().splitlines()
    assert said.startswith("toy fetch: harness_error:") and "no such module" in said and said in output
