"""The short cuts that a large sweep takes give what the long way gives."""

import shutil

import pytest
from support.exports import copy_run
from support.papers import submit
from support.project import shell_agent

from sciworld_lib.compat import statuses
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.report import outputs
from sciworld_lib.report.rows import Row


@pytest.fixture
def three(project):
    """Two final runs, and one that is set up."""
    project.configure(agents={"a": shell_agent(submit("$((SCIWORLD_SEED + 3))"))}, seeds=3)
    runs = list(load_sweep(project.config, project.folder).runs())
    project.jobs()
    copy_run(project, runs[0], runs[2], factor=2)
    project.job("evaluate", runs[2])
    project.job("setup", runs[1])
    return project


def written(project):
    sweep = load_sweep(project.config, project.folder)
    outputs.write_results(sweep, outputs.read_leaderboard(sweep))
    return {path.name: path.read_bytes() for path in sweep.results_dir.glob("*.tsv")}


def test_tables_read_only_what_changed_and_equal_fresh_ones(three, monkeypatch):
    written(three)
    three.jobs("main", "test", "evaluate", run=(late := Run("toy", "a", "improve", 1)))
    read, read_cells = [], Row.read_cells
    monkeypatch.setattr(Row, "read_cells", lambda row: read.append(row.run) or read_cells(row))
    updated = written(three)
    assert set(read) == {late} and len(three.table("cells")) == 6
    (three.folder / "results/cells.tsv").write_text("saved by a spreadsheet")
    assert written(three) == updated
    shutil.rmtree(three.folder / "results")
    assert written(three) == updated


def test_the_status_of_a_final_run_needs_no_journal_and_is_the_same(project, monkeypatch):
    project.configure(agents={"a": shell_agent(submit())}, seeds=2).jobs()
    project.job("setup", Run("toy", "a", "improve", 1))
    place = project.data.paper("toy")
    expected, read, read_state = list(map(statuses.status_of, place.every_run())), [], statuses.sound_state
    monkeypatch.setattr(statuses, "sound_state", lambda one: read.append(one.folder.name) or read_state(one))
    assert list(statuses.statuses(place)) == expected and read == ["a-improve-s1"]
