"""When a sweep downloads a paper's data, and when it does not."""

import json

import pytest
from support.downloads import MAKE, SIZE, paper_with, shared_run
from support.papers import git, make_paper, submit
from support.project import shell_agent

from sciworld_lib.config.run import Run


@pytest.mark.long
def test_a_paper_is_downloaded_once_and_its_held_out_data_stays_hidden(project):
    download = f"""echo ran >>{project.shared}/count; mkdir -p data/downloads eval/test
        mkdir -p data/empty; echo 5 >data/five; ln -sf $PWD/data/five data/downloads/n
        echo labels >eval/test/labels
        [ ! -e eval/test/run.py ] || touch data/late"""
    evaluator = "[ -e eval/test/labels -a -e data/late ] && PYTHONPATH=eval python eval/test/run.py"
    make_paper(
        project.folder / "toy", {"scripts/download.sh": download, "scripts/evaluate_test.sh": evaluator}
    )
    agent = shell_agent(
        f"[ -d data/empty -a ! -e eval/test -a ! -e data/late ] && {submit('$(cat data/downloads/n)')}"
    )
    agents = {"a": agent, "paper": {"cli": "paper"}}
    project.configure(agents=agents).sweep()
    assert [row["fni"] for row in project.table()] == ["300", "0"]
    assert (project.shared / "count").read_text() == "ran\n" * 2


def test_a_failed_download_starts_no_run(project):
    make_paper(project.folder / "toy", {"scripts/download.sh": "echo no route >&2; exit 3"})
    project.configure(agents={"a": shell_agent(submit())}).sweep(status=1)
    [row] = project.table()
    assert row["outcome"] == "environment_error" and "no route" in row["reason"] and not project.state().turns


def test_no_agent_changes_what_another_run_is_measured_on(project, backend):
    paper_with(project, MAKE, **{"data/tracked": "7" * SIZE})
    script = f"{submit()}; for f in data/tracked data/downloads/big; do chmod u+w $f; echo 1 >$f; done; true"
    shared_run(project, script).job("main")
    place = project.record().paper
    assert (place.source / "data/tracked").stat().st_size == SIZE
    assert (place.downloads / "visible/data/downloads/big").stat().st_size == SIZE
    assert project.jobs("test", "evaluate")["fni"] == 100 and len(project.state().turns) == 2


def test_data_that_an_unconfined_agent_changed_is_made_again(project):
    paper_with(project, MAKE)
    project.config["confine"] = False
    shared_run(project, f"{submit()}; chmod u+w data/downloads/big; echo 1 >data/downloads/big").job("main")
    assert "data/downloads/big was changed or lost" in project.job("test", status=1)
    project.sweep()
    assert project.table()[0]["fni"] == "100" and len(project.state().turns) == 2


@pytest.mark.long
def test_purged_downloads_are_fetched_again_and_no_turn_is_repeated(project):
    paper_with(project, MAKE)
    shared_run(project, submit()).job("main")
    project.finish(project.spawn("rm", "-rf", project.record().paper.downloads))
    project.sweep()
    assert project.table()[0]["fni"] == "100" and project.state().counted_turns("work") == 1


def test_a_paper_can_give_each_run_its_own_copy_of_the_data(project):
    paper_with(project, f"echo ran >>{project.shared}/count; {MAKE}")
    agent = shell_agent(f"[ ! -L data/downloads/big ] && bash scripts/download.sh && {submit()}")
    project.configure(agents={"a": agent}, papers=[{"path": "toy", "share_data": False}]).sweep()
    assert project.table()[0]["fni"] == "100"
    assert (project.shared / "count").read_text() == "ran\n"
    assert "big" not in git(project.record().workspace, "ls-files")


@pytest.mark.long
def test_a_later_seed_uses_the_downloads_of_the_first(project):
    paper_with(project, f"echo ran >>{project.shared}/count; {MAKE}")
    shared_run(project, submit()).configure(seeds=2).sweep()
    assert (project.shared / "count").read_text() == "ran\n"
    assert json.dumps(project.state(Run("toy", "a", "improve", 1)).data["shared"]).count("big") == 2
