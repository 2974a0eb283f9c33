"""An edit of the sweep's own copy of a paper is recorded, and the table says so."""

import json
import os
import time

import pytest
from support.papers import METHOD, ONE_TURN, make_paper, submit, write_files
from support.project import shell_agent

from sciworld_lib.config.run import Run
from sciworld_lib.tasks.sources.edits import Edits, current_edits, record_edits

HELD_OUT = "eval/test/run.py"


def report(project):
    return project.sw("report", "--configfile", "sweep.yaml")


@pytest.fixture
def place(project):
    project.configure(agents={"a": shell_agent(submit())}, seeds=2, budget=ONE_TURN).jobs("fetch")
    return project.data.paper("toy")


@pytest.mark.long
def test_runs_before_and_after_a_mend_are_named_and_can_be_made_alike(project, place):
    later = Run("toy", "a", "improve", 1)
    project.jobs()
    assert "Mended" not in report(project)
    assert "nothing to adopt" in project.sw("rescore", "--adopt", "--configfile", "sweep.yaml", status=1)
    write_files(place.source, {HELD_OUT: "import shared\nshared.evaluate('test', 20)\n"})
    project.jobs("setup", "main", "test", run=later)
    first, second = (project.state(run).measured for run in (project.first_run, later))
    assert [first[split]["evaluator"] == second[split]["evaluator"] for split in first] == [True, False]
    assert [entry["files"] for entry in Edits.read(place).entries] == [[HELD_OUT]]
    mend = f"toy: its evaluator was mended on {time.strftime('%Y-%m-%d', time.gmtime())} ({HELD_OUT})"
    assert (
        f"{mend}. Scored before: 1 run (a-improve-s0), and 1 after (a-improve-s1). "
        "To score all alike, use `sw rescore --paper toy --adopt`"
    ) in report(project)
    assert [row["fni_test"] for row in project.table()] == ["100", "400"]

    project.sw("rescore", "--paper", "toy", "--adopt", "--configfile", "sweep.yaml")
    assert [row["fni_test"] for row in project.table()] == ["400", "400"]
    assert project.state(later).rescored == []
    project.sw("export", "copy", "--configfile", "sweep.yaml")
    for table in ("results/fni.md", "copy/results/fni.md"):
        assert f"{mend}, and every run was scored after that" in (project.folder / table).read_text()


@pytest.mark.long
def test_an_edit_that_is_undone_draws_no_other_split_again_and_stays_in_the_table(project):
    # The row `noise` differs in each measurement, and moves no score.
    noisy = "import random, shared\nopen('method/noise.txt', 'w').write(str(random.random()))\n"
    train, test = f"{noisy}shared.evaluate('train', 1)\n", f"{noisy}shared.evaluate('test', 10)\n"
    make_paper(project.folder / "toy", {"eval/train/run.py": train, HELD_OUT: test})
    named = """echo '{"method": "mine"}' >submission.json"""
    project.configure(agents={"a": shell_agent(f"{named}; {submit()}")}, budget=ONE_TURN).jobs()
    first = project.state()
    for text in (f"{test}# Once more.\n", test):
        write_files(project.data.paper("toy").source, {HELD_OUT: text})
        project.sw("rescore", "--adopt", "--configfile", "sweep.yaml")
    last = project.state()
    assert last.scores("train") == first.scores("train") and last.scores("test") != first.scores("test")
    table = (project.folder / "results/fni.md").read_text()
    assert "has replaced the first scores of a-improve-s0" in table


@pytest.mark.long
def test_a_method_that_the_mended_evaluator_turns_down_loses_its_scores(project, place):
    project.configure(agents={"a": shell_agent(f"rm method/*; {submit()}")}).jobs()
    shared = place.source / "eval/shared.py"
    good = shared.read_text()
    shared.write_text("raise SystemExit(1)")
    project.sw("rescore", "--adopt", "--configfile", "sweep.yaml", status=1)
    assert project.table()[0]["fni"] == "100"
    shared.write_text(good.replace('endswith(".txt")', f'startswith(("plain", "{METHOD}"))'))
    project.sw("rescore", "--adopt", "--configfile", "sweep.yaml")
    assert project.table()[0]["fni_counted"] == "-100"


@pytest.mark.long
def test_edited_scores_reach_stored_results_and_the_table_says_so(project, place):
    project.jobs()
    file = place.source / "scoring/scores_test.json"
    published = file.read_text()
    file.write_text(json.dumps({"main": {"plain": {"score": 10}, METHOD: {"score": 30}}}))
    assert "its published scores or their contract were edited on " in report(project)
    assert project.table()[0]["relative_gain"] == "0.25"
    file.write_text(published)
    assert "Mended" not in report(project) and project.table()[0]["relative_gain"] == "0.5"


def test_a_touch_and_a_note_are_no_mend_and_an_unchanged_source_is_not_read(place, monkeypatch):
    os.utime(place.source / HELD_OUT)
    write_files(place.source, {"notes/mine.md": "x", f"{HELD_OUT}~": "x", "eval/__pycache__/a.pyc": "x"})
    assert record_edits(place).entries == []
    monkeypatch.delattr("hashlib.file_digest")
    assert record_edits(place).entries == []
    monkeypatch.delattr("os.scandir")
    assert current_edits(place).current == current_edits(place).original != {}


def test_an_edit_of_a_copy_that_an_earlier_release_made_is_found(place):
    place.mends.unlink()
    place.source_index.unlink()
    os.utime(place.source / ".sciworld.json", (time.time() + 5,) * 2)
    write_files(place.source, {HELD_OUT: "mended"})
    os.utime(place.source / HELD_OUT, (time.time() + 9,) * 2)
    found = record_edits(place)
    assert [entry["files"] for entry in found.entries] == [[HELD_OUT]]
    assert found.outdated({"train": None, "test": None}) == ["test"]
