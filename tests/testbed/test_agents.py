"""The real Claude Code and Codex against the scripted model."""

import json
import shutil
import time
from dataclasses import asdict

import pytest
from support.equipment import assert_was_equipped, equipped, reading_first, web_tools
from support.model_server import Call, Fail, Say, ScriptedModel, Shell
from support.papers import submit
from support.project import KEY, wait_for
from support.scientist import (
    AGENTS,
    PRICE,
    TOKENS,
    connect,
    is_reflecting,
    research,
    score_without_reflecting,
)

from sciworld_lib.config.run import Run

LONG_STEP = "[ -e began ] || { touch began; sleep 600; }"


@pytest.fixture(params=list(AGENTS))
def cli(request, project):
    project.configure(agents={request.param: AGENTS[request.param] | {"price": PRICE}})
    return request.param


@pytest.fixture
def model(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        yield model


def assert_exact(project, model):
    assert asdict(project.state().usage) == pytest.approx(model.bill.usage(PRICE))


def conversations(model):
    return {request.conversation for request in model.requests}


@pytest.mark.parametrize(("cli", "backend"), [("claude", "podman"), ("codex", "docker")], indirect=True)
def test_a_whole_run(project, cli, backend, model):
    model.script = research("env | tee leaked; cat /proc/[0-9]*/cmdline >commands")
    result = project.jobs()
    record = project.record()
    assert (result["outcome"], result["fni"], len(model.requests)) == ("finished", 100, 5)
    assert result["usage"] == pytest.approx(model.bill.usage(PRICE))
    assert conversations(model) == {project.state().conversation}
    assert (record.workspace / "reflection.md").read_text() == "It went well.\n"
    assert "method/mine.txt" in record.log.read_text() and "Submitted." in record.log.read_text()
    assert all(json.loads(line) for line in record.trajectory(1).read_text().splitlines())
    assert json.loads(record.stats.read_text())["cumulative_stats"]["output_tokens"] == 5 * 7

    own, other = (KEY, KEY[::-1]) if cli == "claude" else (KEY[::-1], KEY)
    assert {request.key for request in model.requests} == {own}
    assert own not in model.requests[1].tool_outputs[0] and other not in model.requests[1].tool_outputs[0]
    assert b"*" * len(KEY) not in (record.workspace / "commands").read_bytes()
    assert project.files_holding(own, "data") == []


def test_an_unknown_price_is_unknown_and_no_cap_rests_on_it(project, model):
    project.configure(agents={"codex": AGENTS["codex"] | {"model": "mystery-1"}}, budget={"run": {"usd": 5}})
    assert "Set agents.codex.price" in project.sweep(status=1) and model.requests == []
    project.configure(budget={}).jobs("fetch", "setup", "main")
    assert score_without_reflecting(project)["usage"]["usd"] is None


def test_a_lost_conversation_starts_anew_from_the_workspace(project, cli, model):
    model.script = research(LONG_STEP)
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "began").exists)
    wait_for(lambda: project.state().conversation)
    job.terminate()
    project.finish(job, status=75)
    shutil.rmtree(project.record().cli_state)
    project.job("main")
    assert project.state().main["outcome"] == "finished"
    assert (len(conversations(model)), len(project.events("conversation_lost"))) == (2, 1)
    prompt = "".join(model.requests[1].prompts)
    assert "Your task" in prompt and "that conversation can't be continued" in prompt
    assert_exact(project, model)


@pytest.mark.parametrize("cli", ["claude"], indirect=True)
def test_a_lasting_failure_is_no_score_even_with_a_method_in_place(project, cli, model):
    model.script = lambda request: (
        Fail("overloaded") if request.tool_outputs else Shell("echo 1 >method/mine.txt")
    )
    recovery = {"first_wait": "0.01s", "longest_wait": "0.05s", "provider_failures": 2, "failures": 1}
    project.configure(recovery=recovery).sweep(status=1)
    [row] = project.table()
    assert (row["outcome"], row["fni"], row["tokens"]) == ("provider_error", "", str(TOKENS[cli]))
    model.script = research()
    project.job("main")
    assert project.state().main["outcome"] == "finished" and len(conversations(model)) == 1


def test_a_spent_account_stops_the_agents_runs_after_the_first_few(project, model):
    model.script = lambda _: Fail("billing")
    agents = {"codex": AGENTS["codex"], "paper": {"cli": "paper"}}
    output = project.configure(agents=agents, seeds=4).sweep("--cores", "4", status=1)
    assert output.count("The provider refuses codex") == 1
    outcomes = sorted(row["outcome"] for row in project.table())
    assert outcomes == ["finished"] * 4 + ["pending"] + ["provider_error"] * 3
    assert not any(row["fni"] for row in project.table() if row["agent"] == "codex")


def test_a_new_call_tries_again_at_once_and_then_waits_for_a_usage_limit_to_end(project, model):
    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = project.env.pop("ANTHROPIC_API_KEY")
    limits = [10**5, 25]
    script = research()
    model.script = lambda request: (
        Fail("usage_limit", time.time() + limits.pop(0)) if limits else script(request)
    )
    project.configure(agents={"claude": AGENTS["claude"]}).jobs("fetch", "setup")
    project.job("main", status=75)
    output = project.sweep()
    assert "wait for its provider, and hold no allocation" in output and "+100.0" in output
    first, second, resumed = [attempt for attempt in project.state().attempts if attempt.phase == "main"]
    assert [first.ending, second.ending, resumed.ending] == ["waiting", "waiting", "complete"]
    assert second.not_before <= project.events("attempt")[3]["time"] < first.not_before


def test_a_refused_agent_can_get_another_model_and_a_refused_reflection_changes_nothing(project, model):
    model.script = lambda _: Fail("billing")
    project.configure(agents={"codex": AGENTS["codex"] | {"model": "gpt-typo"}}).jobs("fetch", "setup")
    project.job("main", status=1)
    script = research()
    model.script = lambda request: Fail("billing") if is_reflecting(request) else script(request)
    project.configure(agents={"codex": AGENTS["codex"]}).sweep()
    assert project.state().setup["run"]["model"] == "gpt-5.5" and is_reflecting(model.requests[-1])
    [row] = project.table()
    assert (row["outcome"], row["fni"]) == ("finished", "100")


def test_missing_credentials_start_nothing(project, cli):
    assert f"agent {cli} has no credentials" in project.sweep(status=1)
    assert not project.record().journal.exists()


def test_a_sweeps_cap_leaves_whole_blocks_pending_until_it_is_raised(project, model):
    model.script = lambda _: Shell(f"{submit()}; sleep 0.5")
    agents = {"claude": AGENTS["claude"] | {"price": PRICE}, "paper": {"cli": "paper"}}
    budget = {"run": {"usd": 0.02}, "sweep": {"usd": 0.03}}
    output = project.configure(agents=agents, seeds=2, budget=budget).sweep("--cores", "4", status=1)
    assert [row["seed"] for row in project.table() if row["outcome"] == "pending"] == ["1", "1"]
    assert "budget.sweep.usd ($0.03) has $0.01 unreserved" in output and len(model.requests) == 2
    assert not project.record(Run("toy", "paper", "improve", 1)).journal.exists()
    project.configure(budget=budget | {"sweep": {"usd": 0.04}}).sweep()
    assert sum(float(row["cost_usd"]) for row in project.table()) == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("cli", "backend", "transport"),
    [("claude", "apptainer", "sse"), ("codex", "venv", "stdio")],
    indirect=["cli", "backend"],
)
def test_a_skill_and_the_allowed_tools_reach_the_model(project, cli, backend, transport, model):
    model.script = reading_first(research("env"))
    project.configure(agents={cli: AGENTS[cli] | equipped(project, transport)}).jobs("fetch", "setup", "main")
    assert_was_equipped(project, model)
    assert web_tools(model) == [] and project.state().last_turn().ending == "finished"
    assert "42 to ***" in project.record().log.read_text()


def test_web_search_and_a_gateway_of_its_own(project, cli):
    def searching_first(request):
        if request.tools == ["web_search"]:
            return Say("Zeppelins float.")
        is_first = cli == "claude" and not request.tool_outputs
        return Call("WebSearch", {"query": "zeppelins"}) if is_first else research()(request)

    with ScriptedModel(searching_first) as model:
        project.env["LAB_KEY"] = KEY
        own = {"base_url": model.url + "/v1" * (cli == "codex"), "api_key_env": "LAB_KEY", "web_search": True}
        project.configure(agents={cli: AGENTS[cli] | own}).jobs("fetch", "setup", "main")
    assert (
        web_tools(model) == {"claude": ["WebFetch", "WebSearch", "web_search"], "codex": ["web_search"]}[cli]
    )
    assert "The gateway refused" not in project.record().log.read_text()
    assert {request.key for request in model.requests} == {KEY}
    assert project.files_holding(KEY, "data") == []
