"""The real Claude Code and Codex against the scripted model."""

import json
import shutil
import signal
import time
from itertools import count

import pytest
from support.equipment import assert_was_equipped, equipped, reading_first, web_tools
from support.model_server import Fail, Say, ScriptedModel, Shell, Stall
from support.papers import submit, write_files
from support.project import KEY, QUICK, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, TOKENS, answered, connect, is_reflecting, research

from sciworld_lib.config.model import Run

# The scripted model answers faster than Claude Code saves its conversation, hence the first sleep.
LONG_STEP = "[ -e began ] || { sleep 1; touch began; sleep 600; }"


@pytest.fixture(params=list(AGENTS))
def cli(request, project):
    project.configure(agents={request.param: AGENTS[request.param] | {"price": PRICE}})
    return request.param


@pytest.fixture
def model(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        yield model


def failing(times, failure, then):
    numbers = count()
    return lambda request: failure if next(numbers) < times else then(request)


def assert_exact(result, model, cli):
    requests = len(answered(model))
    usage = result["usage"]
    assert sum(usage[kind] for kind in PRICE) == requests * TOKENS[cli]
    assert (usage["requests"], usage["usd"]) == (requests, pytest.approx(requests * DOLLARS[cli]))


def conversations(model):
    return {request.conversation for request in model.requests}


def test_a_whole_run(project, cli, backend, model):
    model.script = research("env | tee leaked; cat /proc/[0-9]*/cmdline >commands")
    result = project.jobs()
    record = project.record()
    assert (result["outcome"], result["fni"], len(model.requests)) == ("finished", 100, 5)
    assert_exact(result, model, cli)
    assert conversations(model) == {project.state().conversation}
    assert (record.workspace / "reflection.md").read_text() == "It went well.\n"
    assert "method/mine.txt" in record.log.read_text() and "Submitted." in record.log.read_text()
    assert all(json.loads(line) for line in record.trajectory(1).read_text().splitlines())
    assert json.loads(record.stats.read_text())["cumulative_stats"]["output_tokens"] == 5 * 7

    own, other = (KEY, KEY[::-1]) if cli == "claude" else (KEY[::-1], KEY)
    assert {request.key for request in model.requests} == {own}
    assert other not in model.requests[1].tool_outputs[0]
    assert b"*" * len(KEY) not in (record.workspace / "commands").read_bytes()
    assert project.files_holding(own, "data") == []


def test_a_model_that_answers_in_anothers_place_is_named(project, cli, model):
    model.substitute = "stand-in"
    output = project.sweep()
    [row] = project.table()
    assert row["served_model"] == {"claude": "stand-in", "codex": "gpt-5.5,stand-in"}[cli]
    assert cli == "claude" or "stand-in" in output


def test_list_prices(project, cli, model):
    usage = project.configure(agents={cli: AGENTS[cli]}).jobs()["usage"]
    # Per million: Opus 4.6 is $5, $0.50 (read), $6.25 (write) and $25; GPT-5.5 is $5, $0.50 and $30.
    assert usage["usd"] == pytest.approx(4 * {"claude": 1237.5, "codex": 1210}[cli] / 1e6)


def test_an_unknown_price_is_unknown_and_no_cap_rests_on_it(project, cli, model):
    project.configure(agents={cli: AGENTS[cli] | {"model": "mystery-1"}}, budget={"run": {"usd": 5}})
    assert f"Set agents.{cli}.price" in project.sweep(status=1) and model.requests == []
    assert project.configure(budget={}).jobs()["usage"]["usd"] is None


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_goes_on_in_the_same_conversation(project, cli, model, number):
    model.script = research("echo first", LONG_STEP)
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "began").exists)
    job.send_signal(number)
    project.finish(job, status=75 if number == signal.SIGTERM else -9)
    wait_for(lambda: not project.processes())
    result = project.jobs("main", "test", "evaluate")
    assert (result["fni"], len(conversations(model)), len(model.requests)) == (100, 1, 6 + 1)
    assert "cut short by the infrastructure" in "".join(model.requests[2].prompts)
    assert_exact(result, model, cli)
    assert project.files_holding(KEY, "data") == project.files_holding(KEY[::-1], "data") == []


def test_a_lost_conversation_starts_anew_from_the_workspace(project, cli, model):
    model.script = research(LONG_STEP)
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for((project.record().workspace / "began").exists)
    job.terminate()
    project.finish(job, status=75)
    shutil.rmtree(project.record().cli_state)
    result = project.jobs("main", "test", "evaluate")
    assert (result["fni"], len(conversations(model)), len(project.events("conversation_lost"))) == (100, 2, 1)
    prompt = "".join(model.requests[1].prompts)
    assert "Your task" in prompt and "that conversation can't be continued" in prompt
    assert_exact(result, model, cli)


def test_a_full_context_starts_a_new_conversation(project, cli, model):
    first, script = [], research("true")

    def overflowing(request):
        first.append(request.conversation)
        return Fail("context") if len(first) > 1 and request.conversation == first[0] else script(request)

    model.script = overflowing
    assert project.jobs()["fni"] == 100 and len(project.events("conversation_lost")) == 1


@pytest.mark.parametrize("cap", ["usd", "tokens"])
def test_a_cap_ends_a_turn_and_the_method_is_scored_as_it_stands(project, cli, model, cap):
    model.script = lambda _: Shell("echo 4 >method/mine.txt; sleep 0.5")
    amount = {"usd": 2.5 * DOLLARS[cli], "tokens": int(2.5 * TOKENS[cli])}[cap]
    result = project.configure(budget={"run": {cap: amount}}).jobs()
    assert (result["outcome"], result["fni"], len(model.requests)) == ("out_of_budget", 200, 3)
    assert_exact(result, model, cli)


def test_the_cap_on_hours(project, cli, model):
    model.script = research("echo 4 >method/mine.txt; sleep 600")
    result = project.configure(budget={"run": {"hours": 15 / 3600}}).jobs()
    assert (result["outcome"], result["fni"]) == ("out_of_budget", 200) and 15 <= result["seconds"] < 60


@pytest.mark.parametrize("kind", ["rate_limit", "overloaded"])
def test_a_passing_failure_is_waited_out_and_the_wait_is_free(project, cli, model, kind):
    model.script = failing(6 if (cli, kind) == ("codex", "overloaded") else 2, Fail(kind), research())
    project.configure(recovery=QUICK | {"first_wait": "2s"})
    result = project.jobs()
    assert (result["outcome"], result["fni"]) == ("finished", 100)
    assert_exact(result, model, cli)
    turns, ends = project.events("turn"), project.events("turn_ended")
    assert ends[0]["ending"] == {"rate_limit": "rate_limit", "overloaded": "outage"}[kind]
    assert turns[1]["time"] - ends[0]["time"] >= 1
    assert (
        result["seconds"]
        <= sum(end["time"] - turn["time"] for turn, end in zip(turns, ends, strict=True)) + 0.5
    )


@pytest.mark.parametrize("kind", ["rate_limit", "overloaded"])
def test_a_lasting_failure_is_no_score_even_with_a_method_in_place(project, cli, model, kind):
    model.script = lambda request: Fail(kind) if request.tool_outputs else Shell("echo 1 >method/mine.txt")
    project.configure(recovery=QUICK | {"provider_failures": 2, "failures": 1}).sweep(status=1)
    [row] = project.table()
    assert (row["outcome"], row["fni"], row["tokens"]) == ("provider_error", "", str(TOKENS[cli]))
    model.script = research()
    assert project.jobs("main", "test", "evaluate")["fni"] == 100 and len(conversations(model)) == 1


def test_a_provider_that_cannot_be_reached(project, model):
    with ScriptedModel(research()) as closed:
        connect(project, closed)
    project.configure(agents={"claude": AGENTS["claude"]}, recovery=QUICK | {"provider_failures": 2})
    project.jobs("fetch", "setup")
    assert "provider_error: outage" in project.job("main", status=1)


@pytest.mark.parametrize(("label", "kind"), [("claude", "auth"), ("codex", "auth"), ("codex", "billing")])
def test_a_refusal_stops_the_agents_runs_after_the_first_few(project, model, label, kind):
    model.script = lambda _: Fail(kind)
    agents = {label: {key: value for key, value in AGENTS[label].items() if key != "env"}}
    output = project.configure(agents=agents | {"paper": {"cli": "paper"}}, seeds=4).sweep(
        "--cores", "4", status=1
    )
    assert output.count(f"The provider refuses {label}") == 1
    assert (
        sorted(row["outcome"] for row in project.table())
        == ["finished"] * 4 + ["pending"] + ["provider_error"] * 3
    )
    assert not any(row["fni"] for row in project.table() if row["agent"] == label)


def test_an_empty_balance(project, cli, model):
    model.script = lambda _: Fail("billing")
    project.jobs("fetch", "setup")
    assert "provider_error: billing" in project.job("main", status=1)


def test_a_distant_usage_limit_ends_the_job(project, cli, model):
    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = project.env.pop("ANTHROPIC_API_KEY")
    reset = time.time() + 7200
    model.script = lambda _: Fail("usage_limit", reset)
    project.jobs("fetch", "setup")
    assert "paused: a usage limit" in project.job("main", status=75)
    assert project.state().attempts[-1].not_before == pytest.approx(reset, abs=61)


def test_the_sweep_carries_on_when_a_usage_limit_ends(project, model):
    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = project.env.pop("ANTHROPIC_API_KEY")
    model.script = lambda _: Fail("usage_limit", time.time() + 25)
    controller = project.configure(agents={"claude": AGENTS["claude"]}).start()
    wait_for(lambda: model.requests and model.requests[0].reply)
    model.script = research()
    assert "wait for its provider, and hold no allocation" in project.finish(controller)
    waited, resumed = [attempt for attempt in project.state().attempts if attempt.phase == "main"]
    assert waited.ending == "waiting" and project.events("attempt")[2]["time"] >= waited.not_before
    assert resumed.ending == "complete"


def test_a_new_call_tries_again_whatever_limit_the_last_one_met(project, model):
    project.env["CLAUDE_CODE_OAUTH_TOKEN"] = project.env.pop("ANTHROPIC_API_KEY")
    model.script = lambda _: Fail("usage_limit", time.time() + 10**5)
    project.configure(agents={"claude": AGENTS["claude"]}).jobs("fetch", "setup")
    project.job("main", status=75)
    model.script = research()
    assert "+100.0" in project.sweep()


def test_an_agent_that_was_only_ever_refused_can_get_another_model(project, model):
    model.script = lambda _: Fail("billing")
    project.configure(agents={"codex": AGENTS["codex"] | {"model": "gpt-typo"}}).jobs("fetch", "setup")
    project.job("main", status=1)
    model.script = research()
    assert "+100.0" in project.configure(agents={"codex": AGENTS["codex"]}).sweep()
    assert project.state().setup["run"]["model"] == "gpt-5.5"


def test_a_hung_cli_is_ended(project, cli, model):
    model.script = failing(1, Stall(), research())
    result = project.configure(recovery=QUICK | {"idle": "10s"}).jobs()
    assert (result["fni"], project.state().turns[1].ending) == (100, "idle")


def test_failure_words_from_the_agent_are_no_failure(project, cli, model):
    words = "429 rate limit exceeded; unexpected status 401; you hit your usage limit"
    script = research(f"echo '{words}'")
    model.script = lambda request: Say(words) if isinstance(script(request), Say) else script(request)
    project.jobs()
    assert [turn.ending for turn in project.state().turns.values()] == ["finished"] * 2


def test_a_provider_failure_in_the_reflection_changes_nothing(project, cli, model):
    script = research()
    model.script = lambda request: Fail("billing") if is_reflecting(request) else script(request)
    result = project.jobs()
    assert (result["outcome"], result["fni"]) == ("finished", 100)


def test_a_login_file_is_lent_for_the_turn(project, cli, backend, model):
    login = {
        "claude": (
            ".claude/.credentials.json",
            {"claudeAiOauth": {"accessToken": KEY, "expiresAt": 4e12, "scopes": ["user:inference"]}},
        ),
        "codex": (".codex/auth.json", {"OPENAI_API_KEY": KEY}),
    }[cli]
    write_files(project.home, dict([login]))
    del project.env["ANTHROPIC_API_KEY"], project.env["OPENAI_API_KEY"]
    file = f"$CLAUDE_CONFIG_DIR$CODEX_HOME/{login[0].split('/')[1]}"
    model.script = research(f"stat -c mode=%a {file}; cat {file}")
    assert "race on its refresh token" in project.configure().sweep("-n")
    assert project.jobs()["fni"] == 100
    assert {request.key for request in model.requests} == {KEY}
    assert "mode=600" in model.requests[1].tool_outputs[0]
    assert project.files_holding(KEY, "data") == []


def test_missing_credentials_start_nothing(project, cli):
    assert f"agent {cli} has no credentials" in project.sweep(status=1)
    assert not project.record().journal.exists()


def test_a_sweeps_cap_leaves_whole_blocks_pending_until_it_is_raised(project, model):
    model.script = lambda _: Shell(f"{submit()}; sleep 0.5")
    agents = {"claude": AGENTS["claude"] | {"price": PRICE}, "paper": {"cli": "paper"}}
    budget = {"run": {"usd": 0.02}, "sweep": {"usd": 0.05}}
    output = project.configure(agents=agents, seeds=3, budget=budget).sweep("--cores", "4", status=1)
    assert [row["seed"] for row in project.table() if row["outcome"] == "pending"] == ["2", "2"]
    assert "budget.sweep.usd ($0.05) has $0.01 unreserved" in output and len(model.requests) == 4
    assert not project.record(Run("toy", "paper", "improve", 2)).journal.exists()
    project.configure(budget=budget | {"sweep": {"usd": 0.06}}).sweep()
    assert sum(float(row["cost_usd"]) for row in project.table()) == pytest.approx(0.06)


@pytest.mark.parametrize(
    ("cli", "backend", "transport"),
    [
        ("claude", "venv", "stdio"),
        ("codex", "venv", "stdio"),
        ("claude", "apptainer", "sse"),
        ("codex", "apptainer", "http"),
    ],
    indirect=["cli", "backend"],
)
def test_a_skill_and_the_allowed_tools_reach_the_model(project, cli, backend, transport, model):
    model.script = reading_first(research("env"))
    project.configure(agents={cli: AGENTS[cli] | equipped(project, transport)}).jobs("fetch", "setup", "main")
    assert_was_equipped(project, model)
    assert web_tools(model) == [] and project.state().last_turn().ending == "finished"
    assert "42 to ***" in project.record().log.read_text()


def test_web_search_and_a_gateway_of_its_own(project, cli):
    with ScriptedModel(research()) as model:
        project.env["LAB_KEY"] = KEY
        own = {"base_url": model.url + "/v1" * (cli == "codex"), "api_key_env": "LAB_KEY", "web_search": True}
        project.configure(agents={cli: AGENTS[cli] | own}).jobs("fetch", "setup", "main")
    assert web_tools(model) == {"claude": ["WebFetch", "WebSearch"], "codex": ["web_search"]}[cli]
    assert {request.key for request in model.requests} == {KEY}
    assert project.files_holding(KEY, "data") == []
