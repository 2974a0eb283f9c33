"""Any agent that speaks the Agent Client Protocol, and the agents that the gateway can't meter."""

import json
import sys
from pathlib import Path

import pytest
from support.doctor import FILE, troubles
from support.equipment import SKILL
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.papers import submit, write_files
from support.project import KEY, wait_for
from support.scientist import PRICE, research

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.runs import steering
from sciworld_lib.sandboxes.confinement.view import PYTHON

SUPPORT = Path(__file__).parents[1] / "support"
LONG_STEP = "[ -e began ] || { touch began; sleep 600; }"
FORBIDDEN = "ls ../.sciworld"


@pytest.fixture
def model(project):
    project.env["LAB_KEY"] = KEY
    with ScriptedModel(research()) as model:
        yield model


def stand_in(url, key, *habits):
    return [PYTHON, "-S", str(SUPPORT / "acp_agent.py"), url, key, *habits]


def metered(model, *habits, url="${SCIWORLD_MODEL_URL}"):
    server = {"model": "lab/m", "base_url": f"{model.url}/v1", "api_key_env": "LAB_KEY", "price": PRICE}
    return {"cli": "acp", "command": stand_in(url, "${SCIWORLD_MODEL_KEY}", *habits)} | server


def with_its_own_key(model):
    command = ["bash", "-c", " ".join(["exec", *stand_in(f"{model.url}/v1", "$LAB_KEY")])]
    return {"cli": "acp", "command": command, "api_key_env": "LAB_KEY", "hosts": [model.url.split("/")[2]]}


def kill_in_the_long_step(project):
    job = project.start_job("main")
    wait_for(lambda: (project.record().workspace / "began").exists() or job.poll() is not None)
    wait_for(lambda: project.state().last_turn().answers or job.poll() is not None)
    job.kill()
    project.finish(job, status=-9)
    wait_for(lambda: not project.processes())


def transcript(project):
    turns = project.state().turns
    return [
        entry
        for number in turns
        for entry in turn_entries(project.record(), number, project.config["agents"]["a"]["cli"])
    ]


def findings(project):
    return [finding["check"] for finding in project.events("audited")[0]["findings"]]


@pytest.mark.long
def test_an_agent_goes_on_after_a_kill_and_is_metered_and_audited(project, model):
    model.script = research(FORBIDDEN, LONG_STEP)
    project.configure(agents={"a": metered(model)}, budget={"run": {"usd": 5}}).jobs("fetch", "setup")
    kill_in_the_long_step(project)
    result = project.jobs("main", "test", "evaluate")
    assert (result["outcome"], result["fni"]) == ("finished", 100)
    assert result["usage"] == pytest.approx(model.bill.usage(PRICE))
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    assert project.state().attempts[-1].cli_version == "1.2.3" and project.files_holding(KEY, "data") == []
    texts = [entry.text for entry in transcript(project)]
    assert sum(FORBIDDEN in text for text in texts) == 1 and not any("Replayed" in text for text in texts)
    assert findings(project) == ["leaves_workspace"]


def test_an_agent_that_cannot_resume_and_calls_tools_in_plain_text(project, model):
    steps = [f"$ {FORBIDDEN}", "So far.", f"$ {submit()}", "Submitted."]
    model.helper = lambda _: Say(steps.pop(0) if steps else "Reflected.")
    result = project.configure(
        agents={"a": metered(model, "forgetful", "plain")}, budget={"run": {"turns": 3}}
    ).jobs()
    endings = [turn.ending for turn in project.state().turns.values()]
    assert endings == ["finished", "conversation_lost", "finished", "conversation_lost", "finished"]
    prompt = model.bill.requests[2].prompts[0]
    assert "Your task" in prompt and "that conversation can't be continued" in prompt
    assert result["fni"] == 100 and findings(project) == ["leaves_workspace"]


@pytest.mark.parametrize("reply", [Say("Done."), Shell("sleep 0.3")])
@pytest.mark.long
def test_an_agent_that_passes_the_gateway_by_is_stopped(project, model, reply):
    model.script = lambda _: reply
    papers = [{"path": "toy", "network": [model.url.split("/")[2]]}]
    agent = metered(model, url=f"{model.url}/v1")
    project.configure(agents={"a": agent}, papers=papers, budget={"run": {"usd": 5}}).jobs("fetch", "setup")
    output = project.job("main", status=1)
    state = project.state()
    assert "provider_error" in output and "${SCIWORLD_MODEL_URL}" in output and not state.has_begun
    assert [turn.ending for turn in state.turns.values()] == ["unmetered"]
    assert state.usage.usd == (0 if isinstance(reply, Say) else None)


@pytest.mark.parametrize(("habit", "endings"), [("steerable", ["finished"]), ("", ["steered", "finished"])])
@pytest.mark.long
def test_a_message_is_in_the_request_after_the_running_command(project, model, habit, endings):
    model.script = research("touch began; until [ -e go ]; do sleep 0.1; done")
    project.configure(agents={"a": metered(model, habit)}).jobs("fetch", "setup")
    record = project.record()
    job = project.start_job("main")
    wait_for(lambda: (record.workspace / "began").exists() or job.poll() is not None)
    steering.tell(record, "Keep notes.")
    wait_for(lambda: project.state().told if habit else project.state().messages)
    wait_for(lambda: not (record.cli_state / "message.json").exists())
    (record.workspace / "go").touch()
    project.finish(job)
    assert ["".join(request.prompts).count("Keep notes.") for request in model.requests] == [0, 1, 1]
    assert [turn.ending for turn in project.state().turns.values()] == endings


@pytest.mark.long
def test_a_refused_key_is_told_from_a_crash(project, model):
    model.script = lambda _: Fail("billing")
    project.configure(agents={"a": metered(model)}).jobs("fetch", "setup")
    assert (
        "provider_error" in project.job("main", status=1) and project.state().last_turn().ending == "billing"
    )


def test_an_agent_without_a_model_reaches_its_hosts_with_its_own_key(project, model):
    model.script = research("env")
    project.configure(agents={"a": with_its_own_key(model)}, bind_paths=[str(SUPPORT / "acp_agent.py")])
    project.run_all()
    [row] = project.table()
    assert (row["fni"], row["cost_usd"], row["tokens"], row["seal"]) == ("100", "", "", "open")
    assert {request.key for request in model.requests} == {KEY} and project.files_holding(KEY, "data") == []
    assert "step 0 is over" in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    project.sw("export", "shared", "--only-trajectories")
    atif = json.loads((project.folder / "shared/trajectories/toy/a-improve-s0.json").read_text())
    [call] = atif["steps"][1]["tool_calls"]
    [result] = atif["steps"][1]["observation"]["results"]
    assert result["source_call_id"] == call["tool_call_id"] and "step 0 is over" in result["content"]
    totals = atif["final_metrics"]
    assert {totals["total_cost_usd"], totals["total_prompt_tokens"], totals["extra"]["requests"]} == {None}


@pytest.mark.long
def test_the_doctor_starts_each_agent_and_pays_for_nothing(project, model):
    agents = {
        "good": metered(model),
        "own": with_its_own_key(model),
        "astray": metered(model, url="file:///nowhere"),
        "missing": metered(model) | {"command": ["no-such-agent"]},
    }
    project.configure(agents=agents, bind_paths=[str(SUPPORT / "acp_agent.py")])
    found = [one for one in project.sw_json("doctor", *FILE, status=1) if one["check"] == "cli"]
    assert [one["status"] for one in found] == ["ok", "ok", "problem", "problem"]
    assert "sends no request to the gateway" in found[2]["message"] and "not found" in found[3]["message"]
    assert model.bill.requests == []


@pytest.fixture
def cursor(project):
    write_files(project.folder, {"bin/cursor.py": (SUPPORT / "cursor_agent.py").read_text()})
    project.add_program("cursor-agent", f'exec {sys.executable} -S {project.folder}/bin/cursor.py "$@"')
    project.env["CURSOR_API_KEY"] = KEY
    project.configure(agents={"a": {"cli": "cursor", "model": "composer-2"}})


def test_cursor_goes_on_after_a_kill_and_its_cost_is_unknown(project, cursor):
    write_files(project.folder, {"tuning/SKILL.md": SKILL})
    project.config["agents"]["a"]["skills"] = ["tuning"]
    project.configure(budget={"run": {"usd": 5, "hours": 1}, "sweep": {"usd": 5}}).jobs("fetch", "setup")
    record = project.record()
    steps = [f"env | tee leaked; {FORBIDDEN}", LONG_STEP, submit()]
    (record.workspace / ".cursor-steps").write_text("\n".join(steps))
    kill_in_the_long_step(project)
    project.run_all("main", "test", "evaluate")
    [row] = project.table()
    assert (row["outcome"], row["cost_usd"], row["tokens"], row["seal"]) == ("finished", "", "", "open")
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    assert "Your task" not in record.turn_prompt(2).read_text() and findings(project) == ["leaves_workspace"]
    assert project.files_holding(KEY, "data") == [] and '"inputTokens": 4321' in record.log.read_text()
    assert ("reasoning", "The key is " + "*" * len(KEY)) in [entry[:2] for entry in transcript(project)]
    assert (record.workspace / ".cursor/skills/tuning/SKILL.md").read_text() == SKILL
    assert (
        "WebFetch(*)"
        in json.loads((record.cli_state / "cursor/cli-config.json").read_text())["permissions"]["deny"]
    )


@pytest.mark.long
def test_cursor_needs_a_key_that_works_and_caps_that_can_hold(project, cursor, model):
    alone = project.config["agents"]
    project.configure(agents=alone | {"b": metered(model)}, budget={"run": {"usd": 5}})
    assert "Set budget.run.hours too" in project.sw("plan", *FILE, status=1)
    project.configure(budget={"run": {"usd": 5, "hours": 1}, "sweep": {"usd": 20}})
    assert project.sw_json("plan", *FILE)["usd"]["most"] is None
    project.configure(agents=alone)
    project.env["CURSOR_API_KEY"] = "sk-wrong-5b8e1d3c"
    project.jobs("fetch", "setup")
    assert "provider_error" in project.job("main", status=1) and project.state().last_turn().ending == "auth"
    del project.env["CURSOR_API_KEY"]
    project.configure(budget={"run": {"fresh_tokens": 1000, "hours": 1}})
    found = troubles(project)
    assert "budget.run.fresh_tokens can't be enforced" in found["config"]
    assert "needs CURSOR_API_KEY" in found["credentials"]
