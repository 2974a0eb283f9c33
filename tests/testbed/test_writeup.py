"""Write-ups with the real CLIs."""

import pytest
from support.backends import backend_config
from support.cluster import fork_controllers, fork_jobs, queue
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.papers import submit
from support.project import shell_agent, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, connect, research
from support.writer import STEPS
from support.writeups import FILE, RUN, out, pages, states

from sciworld_lib.extras.writeup.records import Histories


def scripted(request):
    """Researches the toy paper, and then writes it up."""
    if line := next(
        (line for words, line in STEPS.items() if f"Your task: {words}" in "".join(request.prompts)), None
    ):
        return Say("Done.") if request.awaiting else Shell(line)
    return research()(request)


def test_a_submitted_controller_gives_each_stage_a_job_with_a_real_cli_in_a_container(project):
    fork_controllers(project)
    fork_jobs(project)
    # A revision runs the paper stage's code.
    settings = {"stages": ["ablations", "analysis", "paper", "review"], "replications": 1, "reviews": 1}
    project.configure(agents={"claude": AGENTS["claude"] | {"price": PRICE}}, **backend_config("apptainer"))
    project.configure(budget={"run": {"usd": 1}, "sweep": {"usd": 5}})
    with ScriptedModel(scripted) as model:
        connect(project, model)
        project.jobs()
        project.configure(writeup=settings | {"budget": {"usd": 1}}).sw("sweep", "--submit", *FILE)
        wait_for(lambda: not queue(project), 900)
    log = (project.folder / "results/controller.log").read_text()
    stages = [Histories.read(project.record())[name] for name in settings["stages"]]
    assert [stage.state for stage in stages] == ["completed"] * 4, log
    assert len({stage.journal.attempts[0].job for stage in stages} - {None, ""}) == 4
    assert "Gödel" in " ".join(pages(out(project, "paper") / "paper.pdf"))

    # The run makes four requests, and each of the write-up's six steps makes two.
    assert len(model.requests) == 4 + 12
    assert float(project.table()[0]["cost_usd"]) == pytest.approx(4 * DOLLARS["claude"])
    spent = sum(float(row["cost_usd"]) for row in project.table("writeups"))
    assert spent == pytest.approx(12 * DOLLARS["claude"])
    assert project.sw_json("plan", *FILE)["usd"]["used"] == pytest.approx(16 * DOLLARS["claude"])


def test_a_refusal_or_a_spent_budget_degrades_a_stage_until_it_is_mended(project):
    agents = {"mine": shell_agent(submit())}
    settings = {"stages": ["analysis"], "agent": AGENTS["claude"] | {"price": PRICE}, "budget": {"usd": 2}}
    project.configure(agents=agents, writeup=settings, budget={"run": {"usd": 1}, "sweep": {"usd": 1}})
    with ScriptedModel(lambda _: Fail("auth")) as model:
        connect(project, model)
        assert "the write-up can cost $2.00" in project.sweep(status=1)
        assert "the write-up can cost $2.00" in project.sw("writeup", RUN, status=1)
        assert not model.requests and project.table()[0]["fni"] == "100"
        assert "degraded (auth" in project.sw("writeup", RUN, "--usd", 1, status=1)
        model.script = lambda request: Say("Hm.") if request.awaiting else Shell("true")
        assert "its share of writeup.budget" in project.sw("writeup", RUN, "--usd", 0.005, status=1)
        model.script = scripted
        project.configure(budget={"run": {"usd": 1}, "sweep": {"usd": 3}}).sweep()
    assert states(project)["analysis"] == "completed"
