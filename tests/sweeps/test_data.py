"""When a sweep downloads a paper's data, and when it does not."""

import pytest
from support.downloads import MAKE, paper_with, shared_run
from support.papers import make_paper, submit
from support.project import shell_agent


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


@pytest.mark.long
def test_purged_downloads_are_fetched_again_and_no_turn_is_repeated(project):
    paper_with(project, MAKE)
    shared_run(project, submit()).job("main")
    project.finish(project.spawn("rm", "-rf", project.record().paper.downloads))
    project.sweep()
    assert project.table()[0]["fni"] == "100" and project.state().counted_turns("work") == 1
    assert "100" in project.sw("rescore", "--configfile", "sweep.yaml")
