"""What counts as a run of the visible evaluator, whatever the agent does to the score file."""

import json
import os
import random
import sys
import threading
from types import SimpleNamespace

import pytest
from support.papers import METHOD, make_paper
from support.project import wait_for

from sciworld_lib.agents import evaluations
from sciworld_lib.agents.evaluations import EvaluationWatch, evaluation_in
from sciworld_lib.agents.evaluator_signs import Sensor, Signs
from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.journal import Journal, read_state
from sciworld_lib.report.progress import Figures, Yardstick
from sciworld_lib.scoring.scores import Anchor, Cell, Contract
from sciworld_lib.tasks.sources.source import Source

RAN = Signs(was_written=True, may_have_run=True)


class Turn:
    """A workspace with the paper's own score file, and a journal."""

    def __init__(self, folder):
        self.workspace = make_paper(folder / "workspace")
        self.file = self.workspace / "scoring/scores_train.json"
        self.journal = folder / "journal.jsonl"
        journal = Journal(self.journal)
        self.attempt = SimpleNamespace(lock=threading.RLock(), state=journal.state, append=journal.append)
        sandbox = SimpleNamespace(
            workspace=self.workspace, mask=Mask([]), spec=SimpleNamespace(is_sealed=False)
        )
        source = Source(make_paper(folder / "source"))
        setting = SimpleNamespace(sandbox=sandbox, phase="main", number=1, source=source)
        self.watch = EvaluationWatch(self.attempt, setting, lambda: None)
        self._writes = 0

    def write(self, score, row="mine"):
        self.file.write_text(json.dumps({"main": {row: {"score": score}}}))
        # Two writes within one tick of the kernel's clock would have the same time.
        self._writes += 1
        os.utime(self.file, (self._writes, self._writes))

    @property
    def scores(self):
        state = read_state(self.journal)
        assert not state.damage
        return [event["score"] for event in state.progress]


@pytest.fixture
def turn(tmp_path):
    made = Turn(tmp_path)
    made.watch.look(Signs())
    return made


def test_a_repeat_counts_but_not_a_file_that_was_there_or_is_put_back(turn):
    turn.watch.look(RAN)
    for _ in range(2):
        turn.write(3)
        turn.watch.look(RAN)
    turn.watch.look(Signs())
    for score, row in ((2, METHOD), (3, "mine")):
        turn.write(score, row)
        turn.watch.look(Signs(was_written=True))
    assert turn.scores == [3, 3]


def test_nothing_in_the_files_place_is_followed_waited_on_or_believed(turn, tmp_path):
    outside = tmp_path / "outside/scores_train.json"
    outside.parent.mkdir()
    outside.write_text('{"main": {"mine": {"score": 7}}}')
    texts = ['{"main": {"mine": {"sco', "[" * 10**5, outside.read_text() + " " * guarded.MAX_BYTES]
    texts += [outside.read_text().replace("7", number) for number in ("NaN", "1e999", "9" * 5000, '"7"')]
    makers = [os.mkfifo, os.mkdir, lambda path: path.symlink_to(outside)]
    for make in (*makers, *(lambda path, text=text: path.write_text(text) for text in texts)):
        guarded.remove(turn.file)
        make(turn.file)
        turn.watch.look(RAN)
    guarded.remove(turn.file.parent)
    turn.file.parent.symlink_to(outside.parent)
    turn.watch.look(RAN)
    turn.file.parent.unlink()
    turn.file.parent.mkdir()
    turn.write(4)
    turn.watch.look(RAN)
    assert turn.scores == [4]


def test_an_evaluation_that_the_disk_refused_is_journalled_later_and_once(turn):
    def refuse(*_, **__):
        raise OSError("the disk is away")

    append = turn.attempt.append
    turn.attempt.append = refuse
    turn.write(3)
    turn.watch.look(RAN)
    turn.attempt.append = append
    for _ in range(2):
        turn.watch.look(Signs())
    assert turn.scores == [3]


def test_a_flood_is_thinned_and_its_last_score_kept(turn, monkeypatch):
    monkeypatch.setattr(evaluations, "MOST_AT_WILL", 3)
    for score in range(10, 60):
        turn.write(score)
        turn.watch.look(RAN)
    assert turn.scores == [10, 11, 12]
    with turn.watch:
        pass
    assert turn.scores == [10, 11, 12, 59]


@pytest.mark.parametrize("has_inotify", [True, False])
def test_the_watch_follows_a_folder_that_is_made_anew(tmp_path, monkeypatch, has_inotify):
    if not has_inotify:
        monkeypatch.setattr(Sensor, "open", lambda _: None)
    turn = Turn(tmp_path)
    with turn.watch:
        guarded.remove(turn.file.parent)
        turn.file.parent.mkdir()
        turn.file.write_text('{"main": {"mine": {"score": 3}}}')
        wait_for(lambda: turn.scores, 60)
        turn.file.write_text('{"main": {"mine": {"score": 45}}}')
    assert turn.scores == [3, 45]


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_git_putting_back_old_scores_is_told_from_the_evaluator_giving_them_again(tmp_path):
    turn = Turn(tmp_path)
    with turn.watch:
        turn.file.write_bytes(turn.file.read_bytes() + b"\n")
    assert turn.scores == []
    turn = Turn(tmp_path)
    with turn.watch, (turn.workspace / "scripts/evaluate_train.sh").open():
        turn.file.write_bytes(turn.file.read_bytes() + b"\n")
    assert turn.scores == [2]


def test_the_named_row_counts_or_else_the_best_and_a_part_of_the_cells_gives_no_gain():
    draw = random.Random(0)
    metrics = {"loss": {"higher_is_better": False}}
    contract = Contract({"experiments": {name: {"metrics": metrics} for name in "xy"}})
    anchor = Anchor({"train": {Cell(name, "paper", "loss"): 5.0 for name in "xy"}}, contract)
    for _ in range(50):
        losses = {row: draw.uniform(1, 9) for row in "abc"}
        scores = {Cell(name, row, "loss"): loss for name in "xy" for row, loss in losses.items()}
        scores[Cell("x", "partial", "loss")] = 0.0
        assert evaluation_in(scores, anchor, None).values == [min(losses.values())] * 2
        assert evaluation_in(scores, anchor, "b").values == [losses["b"]] * 2
    assert Yardstick(anchor, None).figures([4, None]) == Figures("loss")
    assert Yardstick(anchor, None).figures([4, 4]) == Figures("loss", 4, 0.2, 0.2, None)
