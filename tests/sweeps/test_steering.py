"""What passes between people and a sweep's controller: notices, stops and resumes."""

import time

import pytest
from support.gateway import error, raw_server, whole
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import shell_agent, wait_for
from support.scientist import PRICE, research
from support.serving import SHELL_AGENT

from sciworld_lib.config.run import Run


@pytest.fixture(autouse=True)
def without_admission(project):
    project.config["papers"] = [{"path": "toy", "admit": False}]


@pytest.mark.long
def test_the_end_is_sent_once_and_an_address_that_fails_only_warns(project, notices):
    project.config["notify"].insert(0, project.env["HOOK"].replace("json:", "jsons:")[:-18])
    output = project.configure(agents={"a": shell_agent(submit())}).sweep()
    assert "notify[0] could not be reached" in output
    project.sweep()
    [(title, runs, seals, line)] = map(str.splitlines, notices)
    assert (title, runs) == ("Sciworld Sweep in project: the sweep has ended", "Runs: 1 finished.")
    assert seals.startswith("Seals: ") and line == "a, improve: FNI +100.0 on 1 paper"
    assert project.files_holding("token-5e1f0c9a77b3", "data", "results") == []


@pytest.mark.long
def test_a_blocked_agent_and_a_spent_budget_are_sent(project, notices):
    # At PRICE, this one answer costs a dollar.
    usage = {"prompt_tokens": 0, "completion_tokens": 1000}
    answer = whole({"choices": [{"message": {"content": "No."}, "finish_reason": "stop"}], "usage": usage})
    with raw_server(error(402, "No credit")) as unpaid, raw_server(answer) as paid:
        agent = SHELL_AGENT | {"model": "lab/m", "price": PRICE}
        agents = {
            "blocked": agent | {"base_url": f"{unpaid.url}/v1"},
            "poor": agent | {"base_url": f"{paid.url}/v1", "budget": {"usd": 1}},
        }
        project.configure(agents=agents, seeds=2, budget={"run": {"usd": 1}}).sweep(status=1)
    titles = [notice.split("\n")[0].partition(": ")[2] for notice in notices]
    assert titles == ["blocked is blocked", "a budget is spent", "the sweep has ended"]
    assert "agents.poor.budget.usd ($1)" in notices[1] and "3 runs not final" in notices[2]


def test_an_address_that_cannot_work_stops_the_sweep_before_it_starts(project):
    project.configure(agents={"a": shell_agent(submit())}, notify=["${HOOK}", "slak://secret-token"])
    output = project.sweep(status=1)
    assert (
        "notify[0] needs HOOK" in output and "notify[1] is no URL" in output and "secret-token" not in output
    )
    assert not project.record().journal.exists()


@pytest.mark.long
def test_the_living_controller_starts_a_resumed_run_again_on_the_dollars_reserved_for_it(project):
    agent = shell_agent(f"echo >>starts; until [ -e go ]; do sleep 0.1; done; {submit()}")
    a, b = (project.record(Run("toy", label, "improve", 0)) for label in "ab")
    with ScriptedModel(research()) as model:
        agent |= {"model": "lab/m", "base_url": f"{model.url}/v1", "price": PRICE}
        project.configure(agents={"a": agent, "b": agent}, budget={"run": {"usd": 1}, "sweep": {"usd": 2}})
        sweep = project.start("--cores", "2")
        wait_for(lambda: all((record.workspace / "starts").exists() for record in (a, b)))
        assert "No run of the sweep that matches is stopped" in project.sw("resume")
        project.sw("stop", a.name)
        wait_for(lambda: "paused: stopped" in sweep.log.read_text())
        # A round of the gate must have declined it by now, or the test would show less.
        time.sleep(2)
        assert "The controller starts 1 run again" in project.sw("resume", "--agent", "a")
        wait_for(lambda: (a.workspace / "starts").read_text() == "\n\n")
        for record in (a, b):
            (record.workspace / "go").touch()
        project.finish(sweep)
    assert [(row["outcome"], row["flags"]) for row in project.table()] == [("finished", "")] * 2
