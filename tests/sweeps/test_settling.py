"""A sweep that stops once its agents are settled."""

import shutil

import pytest
from support.papers import make_paper, submit
from support.project import shell_agent

from sciworld_lib.config.run import Run
from sciworld_lib.config.stopping import StoppingRule


@pytest.mark.long
def test_a_settled_sweep_succeeds_without_its_last_paper_and_every_command_agrees(project):
    papers = StoppingRule().ordered(f"p{number}" for number in range(7))
    last = papers[-1]
    for name in papers:
        make_paper(project.folder / name)
    project.configure(
        papers=[{"path": name, "admit": False} for name in papers],
        agents={"good": shell_agent(submit(3)), "paper": {"cli": "paper"}},
        stop_when_settled={"ahead": 0},
    )
    # The papers are all alike, so their records are copies. The sweep gets only the run that settles it.
    for name in papers[1:-1]:
        project.job("fetch", Run(name, "paper", "improve", 0))
    for agent, others in (("paper", papers[1:-1]), ("good", papers[1:-2])):
        real = Run(papers[0], agent, "improve", 0)
        project.jobs(run=real)
        for name in others:
            shutil.copytree(project.record(real).folder, project.record(real._replace(paper=name)).folder)

    output = project.sweep()
    for words in ("holds later papers back", "after 6 of 7 papers", "good beats paper", "spared 2 of 14"):
        assert words in output
    assert not project.data.paper(last).source.exists()
    assert [(row["papers"], row["verdict"]) for row in project.table("pairs")] == [("6", "better")]
    assert {row["paper"] for row in project.table() if row["outcome"] == "spared"} == {last}
    assert {run["arxiv_id"] for run in project.sw_json("status") if run["outcome"] == "spared"} == {last}
    states = project.sw_json("plan", "--configfile", "sweep.yaml")["states"]
    assert states["good"] == {"finished": 6, "spared": 1}
