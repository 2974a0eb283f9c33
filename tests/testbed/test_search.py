"""Searches with the real CLIs."""

import json
import re
import shutil

import pytest
from support.equipment import DESCRIPTION, equipped
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.project import KEY, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, answered, connect
from support.searches import moves, searching

from sciworld_lib.sweep.sweep_file import read_sweep


def scientist(request):
    """One command and one word for each move."""
    text = "".join(request.prompts)
    if request.awaiting:
        return Say("Done.")
    if "plans only" in text:
        plans = [{"plan": f"Use <b>{value}</b>.", "prior": value / 10} for value in (3, 5, 4)]
        return Shell(f"echo '{json.dumps({'plans': plans})}' >.search/plans.json")
    return Shell(f"echo {re.findall(r'Use <b>(.)', text)[-1]} >method/mine.txt; env >leaked")


def test_a_tree_search_with_real_clis_is_charged_for_both_and_stops_at_the_cap(project):
    executor = "claude"
    reflector = "codex"
    strategy = {"name": "tree", "selection": "greedy", "reflector": AGENTS[reflector] | {"price": PRICE}}
    strategy["reflector"] |= equipped(project)
    cap = 4 * (DOLLARS[executor] + DOLLARS[reflector]) + 0.001
    agent = AGENTS[executor] | {"price": PRICE, "strategy": strategy}
    with ScriptedModel(scientist) as model:
        connect(project, model)
        project.configure(agents={"a": agent}, budget={"run": {"usd": cap}}).sweep("--quiet")

    row, found = project.table()[0], moves(project)
    assert (row["outcome"], row["fni"]) == ("out_of_budget", "300") and "candidate 4 won" in row["reason"]
    assert [(m.role[0], m.node) for m in found[:4]] == [("r", ""), ("e", "1.1"), ("r", "1.1"), ("e", "3.2")]
    dollars = {"anthropic": DOLLARS["claude"], "openai": DOLLARS["codex"]}
    spent = sum(dollars[request.protocol] for request in answered(model))
    assert float(row["cost_usd"]) == pytest.approx(spent) and cap <= spent <= cap + max(dollars.values())
    for request in model.requests:
        is_planning = "plans only" in "".join(request.prompts)
        assert request.model == AGENTS[reflector if is_planning else executor]["model"]
        assert (DESCRIPTION in str(request.body)) == is_planning
        assert ("mcp__critic" in str(request.body)) == is_planning
    assert len({request.conversation for request in model.requests}) == len(found)
    assert row["served_model"] == AGENTS[executor]["model"]
    assert project.files_holding(KEY, "data") == project.files_holding(KEY[::-1], "data") == []
    page = (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    assert "Use &lt;b&gt;5" in page and "Use <b>" not in page

    project.sw("export", "handed-on")
    shutil.rmtree(project.folder / "tuning")
    export = project.folder / "handed-on"
    again = read_sweep([export / "config/config.yaml"], {}, export, "the export").pinned_agent("a")
    assert again == project.state().setup["run"]["pinned"]["agent"]


def test_a_killed_move_goes_on_in_its_own_conversation_and_a_refusal_costs_no_move(project):
    def script(request):
        if refusing:
            return Fail("billing")
        if "cut short" in "".join(request.prompts):
            return Say("Done.") if request.awaiting else Shell("cp half method/mine.txt")
        return Shell("echo 5 >half; sleep 600")

    refusing = True
    with ScriptedModel(script) as model:
        connect(project, model)
        searching(project, AGENTS["claude"], "linear", 1).jobs("fetch", "setup")
        project.job("main", status=1)
        refusing, job = False, project.start_job("main")
        wait_for(lambda: (project.record().workspace / "half").exists() or job.poll() is not None)
        wait_for(lambda: project.state().usage.requests)
        job.kill()
        wait_for(lambda: not project.processes())
        assert project.jobs("main", "test", "evaluate")["fni"] == 300
    assert len({request.conversation for request in answered(model)}) == 1 and len(answered(model)) == 3
