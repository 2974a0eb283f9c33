"""Dollar caps of the sweep and of one agent."""

from dataclasses import asdict
from types import SimpleNamespace

from sciworld_lib.cluster.resources import Resources
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.turns import Usage
from sciworld_lib.sweep.gate import Gate
from sciworld_lib.sweep.judge_costs import JudgeCosts
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.outlook import Outlook
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.steps import Decision, Step

MODEL = {"cli": "codex", "model": "gpt-5.5"}
VALUES = {"papers": ["2502.13759"], "agents": {"a": MODEL}}


def ledger(tmp_path, usd=None, agents=None):
    """A block is two agents in two modes, and can cost $40."""
    budget = {"run": {"usd": 10}} | ({"sweep": {"usd": usd}} if usd else {})
    values = {
        "papers": ["2502.13759"],
        "agents": agents or {"a": MODEL, "b": MODEL},
        "seeds": 3,
        "budget": budget,
    }
    return Ledger(Plan.make(load_sweep(values, tmp_path), "the config"))


def run(seed, agent="a", mode="improve"):
    return Run("2502.13759", agent, mode, seed)


def spend(tmp_path, spender, usd):
    record = DataFolder(tmp_path / "data").record(spender)
    record.folder.mkdir(parents=True)
    journal = Journal(record.journal)
    pinned = {"agent": load_sweep(VALUES, tmp_path).pinned_agent("a"), "source": None}
    if spender.agent == "gone":
        pinned["agent"]["model"] = "gpt-5"
    described = {"pinned": pinned, "backend": "venv", "agent": "codex"}
    journal.append(
        {
            "event": "setup",
            "run": described,
            "home": str(record.workspace),
            "inputs": "",
            "prompts": {"main": ""},
        }
    )
    journal.append({"event": "turn", "turn": 1, "phase": "main", "purpose": "work"})
    journal.append({"event": "usage", "turn": 1, "usage": asdict(Usage(requests=1, usd=usd)), "seconds": 1})
    return record


def test_workspaces_that_wait_for_money_hold_up_no_funded_run_and_are_not_kept(tmp_path):
    budget = {"run": {"usd": 10}, "sweep": {"usd": 10}}
    values = {"papers": ["2502.13759"], "agents": {"a": MODEL}, "modes": ["improve"], "seeds": 9}
    plan = Plan.make(load_sweep(values | {"budget": budget, "site": {"min_free": "1M"}}, tmp_path), "it")
    gate, unfunded = (
        Gate(plan, Resources(plan.sweep), False, 0, print),
        [Step("main", run(s)) for s in range(1, 9)],
    )
    assert gate.decide([Step("setup", run(0)), *unfunded], [])[Step("setup", run(0))] == Decision.START
    (workspace := DataFolder(tmp_path / "data").record(run(1)).workspace).mkdir(parents=True)
    assert set(gate.decide(unfunded, []).values()) == {Decision.DECLINE} and not workspace.exists()


def test_a_block_starts_whole_and_what_it_leaves_is_free_again(tmp_path):
    books = ledger(tmp_path, 70)
    assert books.fund(run(0)) is None and books.is_funded(run(0, "b", "innovate"))
    assert "has $30.00 unreserved" in books.fund(run(1)) and not books.is_funded(run(1, "b"))
    books.settle(run(0), Usage(usd=1.0))
    assert books.fund(run(1))
    books.settle(run(0, "b"), Usage(usd=9.0))
    assert books.fund(run(1)) is None


def test_an_agents_own_cap(tmp_path):
    books = ledger(tmp_path, agents={"a": MODEL | {"budget": {"usd": 30}}, "b": MODEL})
    assert books.fund(run(0)) is None and "agents.a.budget.usd ($30)" in books.fund(run(1, "b"))


def test_a_block_that_has_begun_comes_first_in_the_next_call(tmp_path):
    spend(tmp_path, run(2), 4)
    books = ledger(tmp_path, 50)
    assert books.is_funded(run(2, "b")) and books.fund(run(0))


def test_money_stays_spent_when_its_run_is_archived_or_leaves_the_config(tmp_path):
    spend(tmp_path, run(0, "gone"), 6)
    record = spend(tmp_path, run(0), 5)
    (record.paper.archive / "old").mkdir(parents=True)
    record.folder.rename(record.paper.archive / "old/record")
    assert "has $39.00 unreserved" in ledger(tmp_path, 50).fund(run(0))


def test_a_write_up_waits_for_the_runs_and_then_has_a_steps_tries_and_money(tmp_path):
    budget = {"run": {"usd": 10}, "sweep": {"usd": 15}}
    values = VALUES | {"modes": ["improve"], "seeds": 2, "budget": budget, "writeup": {"stages": ["paper"]}}
    plan = Plan.make(load_sweep(values | {"recovery": {"failures": 1}}, tmp_path), "it")
    said = []
    gate = Gate(plan, Resources(plan.sweep), False, 0, said.append)
    first, second = plan.chain_of
    assert gate.decide([first, second], [Step("main", run(1))]) == {}
    assert gate.decide([first, second], []) == {first: Decision.START, second: Decision.HOLD}
    gate.launched(first)
    assert gate.decide([first, second], [])[first] == Decision.DECLINE
    assert "waits for the next call: its job died before it could begin" in said[-1]
    assert gate.decide([second], []) == {second: Decision.START}


def test_the_plans_dollars_include_the_judges(tmp_path, monkeypatch):
    values = VALUES | {"budget": {"run": {"usd": 10}}, "judge": {"model": "gpt-4.1", "usd": 2}}
    plan = Plan.make(load_sweep(values, tmp_path), "the config")
    plan.specs["2502.13759"] = SimpleNamespace(judged=True, search_refusal="")
    monkeypatch.setattr(JudgeCosts, "spent", lambda costs: 0.5)
    usd = Outlook(plan).summary()["usd"]
    # Each of the two runs has its own cap and the judge's, and the task's trial has the judge's.
    assert (usd["used"], usd["most"]) == (0.5, 0.5 + 2 * (10 + 2) + 2)
