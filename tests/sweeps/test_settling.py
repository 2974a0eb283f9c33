"""A sweep that stops once its agents are settled."""

import pytest
from support.papers import make_paper, submit
from support.project import shell_agent

from sciworld_lib.config.run import Run
from sciworld_lib.config.stopping import StoppingRule


@pytest.mark.long
def test_a_settled_sweep_succeeds_without_its_last_paper_and_every_command_agrees(project):
    broken, *needed, last = StoppingRule().ordered(f"p{number}" for number in range(8))
    for name in (*needed, last):
        make_paper(project.folder / name)
    make_paper(project.folder / broken, {"scoring/reference.json": "no JSON"})
    project.configure(
        papers=[{"path": name, "admit": False} for name in (broken, *needed, last)],
        agents={"good": shell_agent(submit(3)), "paper": {"cli": "paper"}},
        stop_when_settled={"ahead": 0},
    )
    # Jobs are far cheaper without Snakemake, which gets only the paper that settles the sweep.
    for name in needed[:-1]:
        for agent in ("good", "paper"):
            project.jobs(run=Run(name, agent, "improve", 0))

    output = project.sweep(status=1)
    assert "holds later papers back" in output and "Settled in improve after 7 of 8 papers" in output
    assert "good beats paper" in output and f"{broken}/good-improve-s0: it could not begin" in output

    make_paper(project.folder / broken)
    assert "spared 2 of 16 runs" in project.sweep()
    assert not project.data.paper(last).source.exists()
    assert [(row["papers"], row["verdict"]) for row in project.table("pairs")] == [("6", "better")]
    assert {row["paper"] for row in project.table() if row["outcome"] == "spared"} == {last}
    assert {run["arxiv_id"] for run in project.sw_json("status") if run["outcome"] == "spared"} == {last}
    assert project.sw_json("plan", "--configfile", "sweep.yaml")["states"]["good"] == {
        "finished": 7,
        "spared": 1,
    }
