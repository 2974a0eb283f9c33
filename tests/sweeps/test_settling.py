"""A sweep that stops once its agents are settled."""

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
    # Jobs are far cheaper without Snakemake, which gets only the run that settles the sweep.
    for name in papers[:-1]:
        project.jobs(run=Run(name, "paper", "improve", 0))
    for name in papers[:-2]:
        project.jobs("setup", "main", "test", "evaluate", run=Run(name, "good", "improve", 0))

    output = project.sweep()
    for words in ("holds later papers back", "after 6 of 7 papers", "good beats paper", "spared 2 of 14"):
        assert words in output
    assert not project.data.paper(last).source.exists()
    assert [(row["papers"], row["verdict"]) for row in project.table("pairs")] == [("6", "better")]
    assert {row["paper"] for row in project.table() if row["outcome"] == "spared"} == {last}
    assert {run["arxiv_id"] for run in project.sw_json("status") if run["outcome"] == "spared"} == {last}
    states = project.sw_json("plan", "--configfile", "sweep.yaml")["states"]
    assert states["good"] == {"finished": 6, "spared": 1}
