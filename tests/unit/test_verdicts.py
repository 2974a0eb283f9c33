"""What a verification makes of a difference, what it builds, and which runs it draws."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support.papers import METHOD, make_paper, write_files

from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError
from sciworld_lib.images import task_image
from sciworld_lib.measure.evaluators import Exit, Measurement
from sciworld_lib.records.state import State
from sciworld_lib.runs.repeats import PapersMethod
from sciworld_lib.sandboxes.spec import FILE as TASK
from sciworld_lib.scoring.noise import Repeats
from sciworld_lib.scoring.scores import Cell
from sciworld_lib.sharing.manifest import Manifest
from sciworld_lib.sharing.verification import machine
from sciworld_lib.sharing.verification.excuses import Excuses
from sciworld_lib.sharing.verification.review import Review
from sciworld_lib.sharing.verification.stand_in import Permissions, make_stand_in
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.source import Source

RUN = Run("toy", "a", "improve", 0)
DEFINITION = {"environment/container.def": "Bootstrap: docker\nFrom: ubuntu:22.04\n"}


def stand_in_of(folder, files, permissions, **values):
    make_paper(folder / "export/data/envs/toy/source", files)
    config = {"papers": [{"id": "toy"}], "agents": {"a": {"cli": "command"}}, "backend": "venv"} | values
    write_files(folder, {"export/config/config.yaml": yaml.safe_dump(config), "stand-in/empty": ""})
    return make_stand_in(folder / "export", folder / "stand-in", permissions)


def excuses_of(stand_in, place, papers_value, *, self_reported=False, prepared=""):
    record = stand_in.data.record(RUN)
    state = State(measured={"test": {"self_reported": self_reported, "evaluator": None}})
    conversation = SimpleNamespace(
        run=RUN,
        attempt=SimpleNamespace(record=record, state=state),
        sandbox=SimpleNamespace(is_container=True),
        source=Source(record.paper.source),
    )
    manifest = Manifest(prepared={"toy": prepared})
    return Excuses(stand_in, manifest, conversation, PapersMethod([{place: papers_value}]))


@pytest.mark.parametrize(
    ("metric", "values", "more", "said"),
    [
        ("score", [60, 61], {}, ""),
        ("sentiment", [60, 61], {}, ""),
        ("runtime", [60, 61], {}, "timing"),
        ("ms_per_query", [60, 61], {}, "timing"),
        # A simulated time is the same on every machine.
        ("runtime", [60, 60], {}, ""),
        ("score", [0, 0], {"bind_paths": ["/models"]}, "--bind"),
        ("score", [60, 60], {"bind_paths": ["/models"]}, ""),
        ("score", [0, 0], {"passthrough_env": ["TOKEN"]}, ""),
        ("score", [0, 0], {"backend": "apptainer"}, "--build"),
        ("score", [0, 0], {"backend": "apptainer", "image": "/their.sif"}, "--image"),
    ],
)
def test_another_value_is_excused_only_by_what_could_cause_it(tmp_path, metric, values, more, said):
    files = DEFINITION | {"scoring/scores_test.json": {"main": {METHOD: {metric: 20}}}}
    place = ("test", Cell("main", METHOD, metric))
    excuses = excuses_of(stand_in_of(tmp_path, files, Permissions(), **more), place, 20)
    found = excuses.for_another_value(place, Repeats(30, values))
    assert said in found and bool(found) == bool(said)


def test_other_data_a_self_report_and_missing_software_are_no_contradiction(tmp_path):
    stand_in = stand_in_of(tmp_path, {}, Permissions())
    paper_folder = stand_in.data.paper("toy")
    write_files(paper_folder.downloads, {"files.json": {"visible": {"data/x": [1, 1, "abc"]}}})
    place = ("test", Cell("main", METHOD, "score"))

    def for_a_value(papers_value, **facts):
        return excuses_of(stand_in, place, papers_value, **facts).for_another_value(place, Repeats(30, [60]))

    def for_a_failure(words):
        return excuses_of(stand_in, place, 20).for_a_failure("test", Measurement(Exit(1, words, 0), None, ""))

    assert "not the author's" in for_a_value(21) and not for_a_value(20)
    assert not for_a_value(21, prepared=prepared_files.digest_of(paper_folder))
    assert "reported that itself" in for_a_value(20, self_reported=True)
    assert "that software" in for_a_failure("gcc: command not found") and not for_a_failure("ValueError")


def test_a_tasks_own_image_is_built_only_if_the_reviewer_allows_it(tmp_path, monkeypatch):
    built = []
    for module in (machine, task_image):
        monkeypatch.setattr(module, "ensure_image", lambda sweep, image=None: built.append(image))
    monkeypatch.setattr(machine, "prepare", lambda *_: None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    stand_in = stand_in_of(tmp_path, {TASK: {"recipe": "abc"}}, Permissions(), backend="apptainer")
    paper_folder = stand_in.data.paper("toy")

    def ready(permissions):
        machine.ready_paper(
            machine.measuring_sweep(stand_in.sweep, permissions), paper_folder, State(), permissions
        )

    with pytest.raises(HarnessError, match=r"read data/envs/toy/source/\S+/Dockerfile, and give --build"):
        ready(Permissions())
    assert not any(built)
    ready(Permissions(may_build=True))
    assert built[-1].recipe == "abc"


def test_a_sample_says_what_it_may_miss_and_can_be_drawn_again():
    runs = [RUN._replace(seed=seed) for seed in range(30)]
    first = Verdict()
    drawn = Review(Path(), 10)._draw(runs, first)
    assert len(drawn) == 10 and Review(Path(), 10, first.seed)._draw(runs, Verdict()) == drawn
    last_line = list(first.lines())[-1]
    assert (
        f"VERIFIED IN A SAMPLE of 10 of 30 runs (--seed {first.seed})" in last_line and "66.7%" in last_line
    )
