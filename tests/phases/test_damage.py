"""Tables come from the journal, and a record that is damaged is named and harms no other run."""

import errno
import json
import os
import shutil

import pytest
from support.faulty_disk import FaultyDisk
from support.papers import make_paper, submit
from support.project import Project, shell_agent

from sciworld_lib.compat import statuses
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError
from sciworld_lib.extras.writeup.follow_up import WRITEUPS
from sciworld_lib.extras.writeup.records import StageRecord
from sciworld_lib.files import hiccups
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.report import outputs
from sciworld_lib.report.terminal import Progress
from sciworld_lib.sweep import controls
from sciworld_lib.sweep.ledger import Ledger, spent_outside
from sciworld_lib.sweep.plan import Plan

HARMED, OTHER = (Run("toy", "a", "improve", seed) for seed in (0, 1))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished") / "project", forks=True)
    project.configure(agents={"a": shell_agent(submit("$((3 + SCIWORLD_SEED))"))}, seeds=2).run_all()
    yield project
    project.close()


@pytest.fixture
def record(finished, tmp_path):
    """The record that a test harms. It is put back afterwards."""
    folder = finished.record(HARMED).folder
    shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    yield finished.record(HARMED)
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "copy", folder, symlinks=True)


def tables(project):
    sweep = load_sweep(project.config, project.folder)
    outputs.write_results(sweep, outputs.read_leaderboard(sweep))
    return [project.table(name) for name in ("runs", "cells", "fni")]


@pytest.fixture(scope="module")
def before(finished):
    """The tables while no record is harmed."""
    sweep = load_sweep(finished.config, finished.folder)
    outputs.write_tables(sweep, outputs.read_leaderboard(sweep))
    return [finished.table(name) for name in ("runs", "cells", "fni")]


def edit(path, change):
    path.write_text(change(path.read_text()))


def without(kind):
    return lambda text: "".join(line for line in text.splitlines(True) if f'"event": "{kind}"' not in line)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace('"fni": 100.0', '"fni": 99.00'),
        lambda text: json.dumps(json.loads(text) | {"fni": 99}, indent=2) + "\n",
        lambda text: json.dumps({k: v for k, v in json.loads(text).items() if k != "checksum"} | {"fni": 99}),
        lambda text: text.replace('"run": 30.0', '"run": 31.0'),
        lambda text: text[:200],
        lambda text: "[]",
    ],
)
def test_an_edited_result_is_not_believed(finished, before, record, change):
    text = record.view("evaluate").read_text()
    edit(record.view("evaluate"), change)
    assert record.view("evaluate").read_text() != text
    (finished.folder / "results/cells.tsv").unlink()
    assert tables(finished) == before


def test_nor_is_another_runs_result_or_a_missing_one(finished, before, record):
    shutil.copy(finished.record(OTHER).view("evaluate"), record.view("evaluate"))
    assert tables(finished) == before
    record.view("evaluate").unlink()
    assert tables(finished) == before


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: "", "lost turn 1"),
        (lambda text: "\0" * 100, "lost turn 1"),
        (lambda text: text[: text.index('{"event": "turn"')], "lost turn 1"),
        (without("setup"), "no setup"),
        (without("measured"), "lost the measurement"),
        (lambda text: text.replace('"event": "frozen"', '"event"; "frozen" '), "is garbled"),
        (lambda text: text + '{"event": "turn"}\n', "is garbled"),
        (lambda text: text.replace('"input": 0', '"input": ""'), "is garbled"),
        (lambda text: text + "[1, 2]\n", "is garbled"),
        (lambda text: text + "[" * 5000 + "\n", "is garbled"),
        (lambda text: text.replace('"pinned"', '"pins"'), "KeyError"),
        (lambda text: text + '{"event": "attempt", "format": 9, "phase": "x", "time": 0}\n', "newer release"),
    ],
)
def test_a_damaged_journal_is_named_and_its_run_is_not_paid_for_again(finished, before, record, change, said):
    edit(record.journal, change)
    harmed, same = tables(finished)[0]
    assert same == before[0][1]
    assert harmed["outcome"] == "harness_error" and said in harmed["reason"]
    assert "sw redo toy/a-improve-s0" in harmed["reason"] or "upgrade" in harmed["reason"]
    assert said in (finished.folder / "results/runs/toy/a-improve-s0.html").read_text()
    assert len(list(statuses.statuses(record.paper))) == 2
    plan = Plan.make(load_sweep(finished.config, finished.folder), "the file")
    assert (list(plan.damaged), list(plan.final), plan.open, plan.targets) == ([HARMED], [OTHER], {}, [])


def test_a_journal_that_is_no_file_harms_no_other_run_nor_the_ledger(finished, record):
    record.journal.unlink()
    record.journal.mkdir()
    assert "Is a directory" in tables(finished)[0][0]["reason"]
    paid = {"b": {"cli": "codex", "model": "gpt-5.5"}}
    config = finished.config | {"agents": paid, "budget": {"run": {"usd": 4}, "sweep": {"usd": 7}}}
    ledger = Ledger(Plan.make(load_sweep(config, finished.folder), "the file"))
    assert "has $3.00 unreserved" in ledger.fund(Run("toy", "b", "improve", 0))


def sweep_of(project, **changes):
    return load_sweep(project.config | changes, project.folder)


def make_unreadable(path):
    """A link to itself fails for root too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(path.name)


def reopen(record):
    edit(record.journal, without("tested"))


def test_a_journal_that_has_lost_its_end_lets_no_agent_into_the_measured_workspace(finished, record):
    edit(record.journal, lambda text: text[: text.index('{"event": "main_ended"')])
    record.trajectory(2).unlink(missing_ok=True)
    assert "lost the end of the agent's work" in Plan.make(sweep_of(finished), "the file").damaged[HARMED]


def test_redo_mends_a_record_with_neither_journal_nor_workspace(finished, record, tmp_path):
    record.journal.unlink()
    record.workspace.rename(tmp_path / "workspace")
    try:
        selection = controls.Selection(names=[record.name])
        assert list(controls.redo(finished.data, selection, dry_run=True)) == [HARMED]
    finally:
        (tmp_path / "workspace").rename(record.workspace)


def test_a_lease_or_a_stop_file_that_cant_be_used_stops_no_command(finished, record, capsys):
    reopen(record)
    record.view("evaluate").unlink()
    record.lease.mkdir()
    record.error.mkdir()
    make_unreadable(record.stop)
    assert controls.stop(finished.data, controls.Selection()) == [HARMED]
    assert "toy/a-improve-s0 may not have been stopped" in capsys.readouterr().err
    controls.begin_call(sweep_of(finished), [HARMED])
    Progress(sweep_of(finished)).update(force=True)
    assert "1/2 runs final" in capsys.readouterr().err


@pytest.mark.parametrize("content", [{"memory_mb": "8G"}, {"exhausted": 3}, {"outcome": "finished"}])
def test_a_garbled_note_beside_the_journal_counts_as_none(finished, record, content):
    reopen(record)
    for path in (record.raised_memory, record.error):
        path.write_text(json.dumps(content))
    assert MemoryNote.read(record) == MemoryNote()
    assert tables(finished)[0][0]["outcome"] == "pending"


def test_a_write_up_that_cant_be_read_is_left_out_and_counts_as_its_cap(finished, record, tmp_path):
    make_unreadable(StageRecord.of(record, "paper").journal)
    StageRecord.of(record, "analysis").journal.mkdir(parents=True)
    writeup = {"stages": ["paper"], "agent": shell_agent(":"), "runs": "all", "budget": {"usd": 4}}
    plan = Plan.make(sweep_of(finished, writeup=writeup), "the file")
    assert list(plan.left_out) == [f"The write-up of {HARMED}"]
    assert [(chain.paper_id, chain.subject) for chain in plan.chains] == [("toy", OTHER.name)]
    assert spent_outside(plan.sweep, {HARMED, OTHER})[""] == 4
    (finished.folder / "results/runs/toy/a-improve-s0.html").unlink(missing_ok=True)
    assert [row["outcome"] for row in tables(finished)[0]] == ["finished"] * 2
    assert "be used" in (finished.folder / "results/runs/toy/a-improve-s0.html").read_text()


def test_a_damaged_run_that_has_a_manuscript_still_gets_its_tables(finished, record):
    stage = StageRecord.of(record, "paper")
    stage.out.mkdir(parents=True)
    (stage.out / "manifest.json").write_text('{"scores_digest": "0", "sha256": {}}')
    writer = Journal(stage.journal)
    writer.append({"event": "attempt", "format": 2, "phase": "paper"})
    writer.append({"event": "step"})
    writer.append({"event": "stage_ended", "state": "completed", "reason": "", "may_resume": False})
    edit(record.journal, without("setup"))
    tables(finished)
    assert "sw redo" in finished.table("writeups")[0]["reason"]


def test_a_folder_that_stays_stale_costs_no_other_run_its_plan_or_its_tables(finished, monkeypatch):
    def stat(path, *, real=os.stat, **options):
        if f".sciworld/{HARMED.name}" in str(path):
            raise OSError(errno.ESTALE, "Stale file handle", os.fspath(path))
        return real(path, **options)

    monkeypatch.setattr(hiccups, "_WAITS", ())
    monkeypatch.setattr(hiccups._watch, "folders", (f"{finished.folder}/",))
    monkeypatch.setattr(os, "stat", hiccups._made_patient(stat))
    assert [row["outcome"] for row in tables(finished)[0]] == ["harness_error", "finished"]
    plan = Plan.make(sweep_of(finished, budget={"run": {"usd": 1}, "sweep": {"usd": 9}}), "the file")
    assert (list(plan.damaged), list(plan.final)) == ([HARMED], [OTHER])
    assert not any(hiccups.patiently(lambda: spent_outside(plan.sweep, {HARMED, OTHER})).values())


def test_no_run_is_taken_for_the_best_while_another_cant_be_read(finished, record):
    make_unreadable(record.journal)
    with pytest.raises(HarnessError, match="can't be told without toy/a-improve-s0"):
        WRITEUPS.choose(sweep_of(finished), [HARMED, OTHER])


def test_an_export_goes_on_after_a_record_that_cant_be_read(finished, record, tmp_path):
    record.journal.unlink()
    record.journal.mkdir()
    assert "toy/a-improve-s0 is not exported whole" in finished.sw("export", tmp_path / "export")
    assert "finished" in (tmp_path / "export/results/runs.tsv").read_text()


def test_a_paper_whose_folder_cant_be_read_holds_up_no_other(project):
    make_paper(project.folder / "other")
    project.configure(agents={"a": shell_agent(":")}, papers=[{"path": "toy"}, {"path": "other"}]).jobs(
        "fetch"
    )
    (project.data.paper("toy").coefficients / "coeffs_folder.json").mkdir()
    plan = Plan.make(sweep_of(project), "the file")
    assert "Is a directory" in plan.left_out["toy"] and [run.paper for run in plan.open] == ["other"]
    project.sw("report", "--configfile", "sweep.yaml")
    assert [row["outcome"] for row in project.table()] == ["pending", "harness_error"]


@pytest.mark.parametrize("seconds", [0, pytest.param(4, marks=pytest.mark.long)])
def test_a_held_out_file_that_cant_be_looked_up_is_not_taken_for_missing(project, seconds):
    evaluator = "[ -e eval/test/answers ] || echo 0 >method/mine.txt; PYTHONPATH=eval python eval/test/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": evaluator, "eval/test/answers/a": "1"})
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup", "main")
    disk = FaultyDisk(project)
    disk.fail(errno.ESTALE, seconds, part="source/eval/test/answers")
    project.job("test", status=75 if seconds else 0)
    assert disk.begun
    disk.mend()
    project.forks = True
    assert project.jobs("test", "evaluate")["fni"] == 100


def test_an_evaluator_that_the_disk_failed_runs_once_more(project):
    once = "[ -e tried ] || { touch tried; echo 'OSError: Stale file handle' >&2; exit 1; }"
    evaluator = f"{once}; PYTHONPATH=eval python eval/test/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_test.sh": evaluator})
    assert project.configure(agents={"a": shell_agent(submit())}).jobs()["fni_test"] == 100
