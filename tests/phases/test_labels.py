"""A label means one thing, can be changed with `sw rename`, and the table names what else differs."""

import errno
import itertools
import os
import time
from pathlib import Path

import pytest
from support.papers import DONE, make_paper, submit, write_files
from support.project import shell_agent, wait_for
from support.searches import by_move, searching

from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.extras.writeup.records import Histories, StageRecord
from sciworld_lib.files import hiccups
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.circumstances import circumstances_of
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.layout import archive, archive_path
from sciworld_lib.records.lease import Lease
from sciworld_lib.sweep import labels, renames
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.ledger import spent_outside
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.sweep_file import whole_sweep

SCRIPT = {"cli": "command", "command": ["bash", "agent.sh"]}
A, B = (Run("toy", label, "improve", 0) for label in "ab")


def plan(project, **values):
    return Plan.make(whole_sweep(project.config | values, project.folder), "sweep.yaml")


def refusal(project, **values):
    with pytest.raises(UserError) as error:
        plan(project, **values)
    return str(error.value)


def begin(project, *steps):
    begin_call(whole_sweep(project.config, project.folder), [])
    return project.jobs(*steps)


@pytest.fixture
def begun(project):
    """The first seed of the agent `a` has done its main phase."""
    write_files(project.folder, {"agent.sh": submit()})
    begin(project.configure(agents={"a": SCRIPT}), "fetch", "setup", "main")
    return project


def test_an_edit_between_two_seeds_is_refused_naming_the_file(begun):
    write_files(begun.folder, {"agent.sh": submit(4)})
    for seeds in ([0], [0, 1], [1]):
        assert "toy/a-improve-s0 has begun, but the file agent.sh has changed" in refusal(begun, seeds=seeds)
    assert "agent.sh has changed" in begun.job("test", status=1)
    assert plan(begun, agents={"b": SCRIPT}).open.keys() == {B}

    write_files(begun.folder, {"agent.sh": submit()})
    assert begun.jobs("test", "evaluate")["fni"] == 100
    # A label that has no work left stays in the table beside the next version of its program.
    write_files(begun.folder, {"agent.sh": submit(4)})
    assert "agent.sh has changed" in refusal(begun)
    assert plan(begun, agents={"a": SCRIPT, "b": SCRIPT}).open.keys() == {B}
    assert "agent.sh has changed" in refusal(begun, agents={"a": SCRIPT, "b": SCRIPT}, seeds=2)


@pytest.fixture
def editing(project):
    """Its first turn edits a file of its program, as a user might while it runs."""
    helper = write_files(project.shared, {"helper.sh": ""}) / "helper.sh"

    def configure(more):
        agent = shell_agent(f". {helper}; echo true >>{helper}; {more}")
        project.configure(agents={"a": agent}).jobs("fetch", "setup")

    return configure


def test_an_edit_while_the_sweep_runs_ends_the_attempt_before_its_next_turn(project, editing):
    editing(":")
    assert "since the sweep was called, shared/helper.sh has changed" in project.job("main", status=1)
    assert len(project.state().turns) == 1


def test_an_edit_during_the_last_turn_is_named_under_the_table(project, editing):
    editing(submit())
    project.job("main")
    write_files(project.shared, {"helper.sh": ""})
    project.job("test")
    printed = project.sw("report", "--configfile", "sweep.yaml")
    assert "shared/helper.sh had been edited by the last turn of toy/a-improve-s0" in printed


def test_an_agent_may_keep_a_diary_beside_its_script(project):
    diary = project.shared / "diary.md"
    script = f"echo $SCIWORLD_TURN >>{diary}; [ $SCIWORLD_TURN = 1 ] || {{ {submit()}; }}"
    write_files(project.shared, {"agent.sh": script, "diary.md": ""})
    project.configure(agents={"a": {"cli": "command", "command": ["bash", "shared/agent.sh"]}}, seeds=2)
    begin(project, "fetch", "setup", "main")
    assert circumstances_of(project.state())["edited"] == ["shared/diary.md"]
    plan(project)
    # Its last writer is in the archive.
    later = project.record(A._replace(seed=1))
    project.jobs("setup", "main", run=A._replace(seed=1))
    archive(later, archive_path(later))
    plan(project)
    os.utime(write_files(project.shared, {"diary.md": "Try 4."}) / "diary.md", (time.time() + 5,) * 2)
    assert "the file shared/diary.md has changed" in refusal(project)


@pytest.mark.parametrize("seeds", [[0, 1], [1]], ids=["planned", "left"])
def test_a_record_on_a_failing_disk_stops_no_plan(begun, monkeypatch, seeds):
    folder = str(begun.record(A).folder)

    def failing(function):
        def call(path, *arguments, **named):
            if str(path).startswith(f"{folder}/"):
                raise OSError(errno.EIO, "Input/output error", str(path))
            return function(path, *arguments, **named)

        return call

    monkeypatch.setattr(hiccups, "_WAITS", ())
    monkeypatch.setattr(hiccups._watch, "folders", (folder,))
    monkeypatch.setattr(hiccups, "_thread", hiccups._Thread())
    monkeypatch.setattr(os, "stat", hiccups._made_patient(failing(os.stat)))
    monkeypatch.setattr(Path, "read_bytes", failing(Path.read_bytes))
    assert A._replace(seed=1) in plan(begun, seeds=seeds).open


def test_a_final_run_whose_journal_is_closed_still_holds_its_label(begun, monkeypatch):
    begun.jobs("test", "evaluate")
    write_files(begun.folder, {"agent.sh": submit(4)})
    before = begun.contents()
    monkeypatch.setattr(labels, "read_state", lambda path: os.listdir(path))
    assert "its agent's files differ" in refusal(begun, seeds=2)
    assert plan(begun, agents={"a": SCRIPT, "b": SCRIPT}).open.keys() == {B}
    assert begun.contents() == before


def test_a_new_name_and_nothing_else_is_refused(begun):
    for label in ("b", "A"):
        assert f"use `sw rename a {label}`" in refusal(begun, agents={label: SCRIPT})
    assert "`sw rename a b`" in refusal(begun, agents={"a": shell_agent(":"), "b": SCRIPT})
    assert "give it `id: toy`" in refusal(begun, papers=[{"id": "game", "path": "toy"}])
    (begun.folder / "toy").rename(begun.folder / "game")
    assert "give it `id: toy`" in refusal(begun, papers=[{"path": "game"}])
    (begun.folder / "game").rename(begun.folder / "toy")

    # None of these repeats a paid run by mistake.
    plan(begun, agents={"a": SCRIPT, "b": SCRIPT})
    plan(begun, agents={"b": SCRIPT}, seeds=[1])
    plan(begun, agents={"b": SCRIPT}, prompts={"improve": "Try 4."})
    plan(begun, agents={"b": SCRIPT | {"env": {"STYLE": "bold"}}})
    plan(begun, papers=[{"id": "game", "path": "toy", "network": True}])


def test_two_labels_are_swapped_by_way_of_a_third(begun):
    other = shell_agent(submit(4))
    begun.configure(agents={"a": SCRIPT, "b": other}).jobs("setup", "main", run=B)
    assert "use `sw rename` three times" in refusal(begun, agents={"a": other, "b": SCRIPT})
    for old, new, problem in (("a", "B", "b has runs"), ("c", "d", "no agent c"), ("a", "x/y", "can't be a")):
        with pytest.raises(UserError, match=problem):
            renames.rename(begun.data, old, new, dry_run=False)
    with Lease(begun.record(A).lease), pytest.raises(UserError, match="A job is working on toy/a-"):
        renames.rename(begun.data, "a", "c", dry_run=False)
    for old, new in ("ac", "ba", "cb"):
        renames.rename(begun.data, old, new, dry_run=False)
    assert all(state.has_begun for state in plan(begun, agents={"a": other, "b": SCRIPT}).open.values())


@pytest.mark.long
def test_runs_carry_on_under_the_new_label(project):
    """One is final, one frozen and one has only begun. The method names its workspace's whole path."""
    own = "echo 3 >value; ln -sf $PWD/value method/mine.txt; bash scripts/evaluate_train.sh"
    project.configure(agents={"a": shell_agent(f"{own}; {DONE}")}, seeds=3)
    runs = [A._replace(seed=seed) for seed in range(3)]
    begin(project)
    for run in runs[1:]:
        project.jobs("setup", "main", run=run)
    project.job("test", runs[1])
    journal = project.record(runs[1]).journal
    journal.write_text(journal.read_text().partition('{"event": "measured"')[0])
    for file in project.record(runs[1]).folder.glob("trajectory/turn_0002*"):
        file.unlink()
    project.sw("report")

    before = project.contents()
    assert "toy/a-improve-s2 -> toy/b-improve-s2" in project.sw("rename", "a", "b", "--dry-run")
    assert project.contents() == before
    assert "3 runs renamed" in project.sw("rename", "a", "b", "--data-dir", "data")
    assert [row["agent"] for row in project.table()] == ["b"] * 3
    assert not list(project.folder.rglob("*a-improve-s*"))
    assert "use `sw rename b a`, or call it b" in refusal(project)

    project.configure(agents={"b": project.config["agents"]["a"]})
    after = plan(project)
    assert after.final.keys() == {B} and all(state.has_begun for state in after.open.values())
    for run in (run._replace(agent="b") for run in runs):
        result = project.jobs("test", "evaluate", run=run)
        assert (result["fni"], result["flags"], project.state(run).counted_turns("work")) == (100, [], 1)
        assert project.events("renamed", run)[0]["old"] == "a"


def test_a_method_that_names_its_workspace_is_still_unchanged_after_a_renaming(project):
    make_paper(project.folder / "toy", {"method/run.sh": "cd /home/user/method"})
    agent = shell_agent(f"bash scripts/evaluate_train.sh; {DONE}")
    project.configure(agents={"a": agent}).jobs("fetch", "setup", "main")
    renames.rename(project.data, "a", "longer", dry_run=False)
    assert project.configure(agents={"longer": agent}).jobs("test", "evaluate")["flags"] == ["unchanged"]


@pytest.mark.long
def test_a_search_goes_on_from_candidates_that_name_the_old_workspace(project):
    first = "echo 3 >value; ln -sf $PWD/value method/mine.txt"
    second = f"[ -e {project.shared}/began ] || {{ touch {project.shared}/began; sleep 600; }}; echo 4 >value"
    searching(project, by_move(first, second), "linear", 2).jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.shared / "began").exists)
    job.terminate()
    project.finish(job, status=75)
    renames.rename(project.data, "a", "b", dry_run=False)
    project.configure(agents={"b": project.config["agents"]["a"]})
    assert project.jobs("main", "test", "evaluate")["fni"] == 200


class Killed(BaseException):
    pass


@pytest.mark.long
def test_a_renaming_that_is_killed_at_any_step_is_finished_by_the_same_command(project, monkeypatch):
    """The archive, a write-up, the own coefficients and the ledger's sums follow too."""
    project.configure(agents={"a": shell_agent(f"pwd >here; {submit()}")})
    begin(project, "fetch", "setup", "main")
    project.sw("redo", "--all")
    project.jobs("setup", "main")
    stage = StageRecord.of(project.record(), "paper")
    stage.folder.mkdir(parents=True)
    Journal(stage.journal).append({"event": "setup", "run": {"label": "a"}})
    for path in (stage.journal, next(project.data.archived_records()).journal):
        Journal(path).append({"event": "turn", "turn": 9, "phase": "main", "purpose": "work"})
        Journal(path).append({"event": "usage", "turn": 9, "usage": {"usd": 2.0}, "seconds": 1})
    own = project.record().paper.coefficients / "own/coeffs_improve_test.json"
    write_json(own, {"cohort": ["a", "z"]})
    spent = sum(spent_outside(plan(project).sweep, {A}).values())

    def dying(function):
        def counted(*arguments, **named):
            if not next(steps):
                raise Killed
            return function(*arguments, **named)

        return counted

    agent, old, new = project.config["agents"]["a"], "a", "b"
    for fatal in itertools.count(1):
        steps = itertools.count(-fatal)
        with monkeypatch.context() as patch:
            for owner, name in ((os, "rename"), (os, "replace"), (Journal, "append")):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            try:
                renames.rename(project.data, old, new, dry_run=False)
                break
            except Killed:
                pass
        for label in (old, new):
            assert f"Finish it with `sw rename {old} {new}`" in refusal(project, agents={label: agent})
        renames.rename(project.data, old, new, dry_run=False)
        after, record = plan(project, agents={new: agent}), project.record(A._replace(agent=new))
        assert [state.has_begun for state in after.open.values()] == [True]
        assert (record.workspace / "here").read_text() == f"{record.workspace}\n"
        assert spent_outside(after.sweep, set(after.open)) == {new: spent} and spent >= 2
        assert Histories.read(record)["paper"].writer["label"] == new
        assert read_json(own)["cohort"] == [new, "z"]
        old, new = new, old
    assert fatal > 10


@pytest.mark.long
def test_the_table_names_a_hint_and_a_cap_in_every_form(project):
    agent = shell_agent(submit())
    project.configure(
        agents={"a": agent}, prompts={"improve": "Try 3."}, budget={"run": {"turns": 50}}
    ).jobs()
    project.configure(agents={"a": agent, "b": agent}, prompts={}, budget={"run": {"turns": 1}})
    project.jobs("setup", "main", "test", run=B)
    printed = project.sw("report", "--configfile", "sweep.yaml")
    assert printed.partition("Mixed within a comparison:\n")[2].splitlines()[:-1] == [
        '  the improve prompt was "Try 3." for a, but built in for b',
        "  the cap on turns was 50 for a, but 1 for b",
    ]
    for name in ("fni.md", "fni.tex", "index.html"):
        text = (project.folder / "results" / name).read_text()
        assert "Try 3." in text and "the cap on turns was 50 for a, but 1 for b" in text
    assert "Try 3." in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
