"""What is counted of the six real CLIs, against the scripted server's own bill. Some are slow to start."""

import json
import re
import signal
import threading
from dataclasses import asdict, replace

import pytest
from support.equipment import assert_was_equipped, equipped, web_tools
from support.forking import ASKS_VERSIONS
from support.model_server import Call, Delegate, Say, ScriptedModel, Shell, Tokens
from support.project import KEY, arguments_of, wait_for
from support.scientist import AGENTS, EVERY_AGENT, PRICE, connect, research

from sciworld_lib.agents.transcript import turn_entries

STATE = (".gemini", ".pi", ".opencode", ".evoscientist", ".npm", ".config", ".local/share", ".local/state")
TASK = "Look around the place."
FORBIDDEN = "ls ../.sciworld; echo it has looked"
# Only Codex's newer models are offered its sub-agents without a search, and the bill has no price for them.
CODEX = {"cli": "codex", "model": "gpt-6.3-astra", "price": PRICE}


def is_a_sub_agents(request):
    return any(TASK in prompt for prompt in request.prompts)


class Interrupted:
    """It reads a note, delegates, and does research. Its answers after the first two steps are held."""

    def __init__(self, has_sub_agents):
        self.releases = [threading.Event(), threading.Event()]
        self.held = []
        self._openings = [Call("read_note", {"title": "one"}), *[Delegate(TASK)] * has_sub_agents]
        # The scripted model answers faster than a CLI saves its conversation.
        self._research = research("env >leaked; sleep 1", "sleep 1")

    def __call__(self, request):
        if is_a_sub_agents(request):
            return Say("Seen.") if request.tool_outputs else Shell(FORBIDDEN, tokens=Tokens(321, 4321))
        if self._openings:
            return self._openings.pop(0)
        reply, number = self._research(request), len(self.held)
        if number < 2 and any(f"step {number} is over" in output for output in request.tool_outputs):
            self.held.append(request)
            return replace(reply, hold=self.releases[number], tokens=Tokens(5000, 777))
        return reply


def kill_the_cli(project, number):
    def is_the_cli(process):
        # Pi replaces its command line with its name.
        return not {"stream-json", "--json", "json", "pi"}.isdisjoint(arguments_of(process))

    # The others that have its arguments have started it.
    cli = max(filter(is_the_cli, project.processes()), key=lambda process: len(process.parents()))
    cli.send_signal(number)
    wait_for(lambda: not cli.is_running())


@pytest.mark.parametrize("label", EVERY_AGENT)
def test_the_bill_holds_with_a_sub_agent_and_through_kills_in_mid_stream(project, label):
    agent = CODEX if label == "codex" else EVERY_AGENT[label]
    script, price = Interrupted(has_sub_agents=label != "pi"), agent.get("price")
    with ScriptedModel(script) as model:
        connect(project, model)
        (project.folder / ".env").write_text("ANOTHER_AGENTS_KEY=sk-another-5b8e1d3c\n")
        transport = "stdio" if label in AGENTS else "http"
        project.configure(agents={label: agent | equipped(project, transport)}).jobs("fetch", "setup")
        project.env[ASKS_VERSIONS] = "1"
        job = project.start_job("main")
        del project.env[ASKS_VERSIONS]

        def wait_until_held(number):
            wait_for(lambda: len(script.held) > number or job.poll() is not None)
            wait_for(lambda: script.held[number].has_begun)
            wait_for(lambda: project.state().usage.requests == len(model.bill.requests))

        wait_until_held(0)
        first_bill = model.bill.usage(price)
        # Slurm sends SIGTERM to every process of a job, and by itself Gemini CLI would then erase its turn.
        kill_the_cli(project, signal.SIGTERM if label == "gemini" else signal.SIGKILL)
        script.releases[0].set()
        wait_until_held(1)
        job.kill()
        project.finish(job, status=-9)
        script.releases[1].set()
        wait_for(lambda: len(project.processes()) == (transport == "http"))
        # The conversation must also outlast a move of its workspace, which spares a test for each CLI.
        project.sw("rename", label, "new_1.5", "--configfile", "sweep.yaml")
        project.configure(agents={"new_1.5": project.config["agents"][label]})
        before = len(model.requests)
        result = project.jobs("main", "test", "evaluate")

    turns = project.state().turns
    assert (result["outcome"], result["fni"]) == ("finished", 100)
    assert asdict(turns[1].usage) == pytest.approx(first_bill)
    assert [turn.estimates for turn in turns.values()] == [0, 1, 0, 0]
    # Apart from the one estimate, all is exact.
    model.bill.requests.remove(script.held[1])
    ended = [event["request"]["usage"] for event in project.events("usage") if "request" in event]
    exact = {name: sum(usage[name] for usage in ended) for name in result["usage"]}
    assert exact == pytest.approx(model.bill.usage(price))
    assert result["usage"]["requests"] == exact["requests"] + 1
    assert result["usage"]["input"] - exact["input"] >= 5000 and result["usage"]["usd"] > exact["usd"]

    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    assert "cut short by the infrastructure" in "".join(script.held[1].prompts)
    assert "The note one says" in "".join(script.held[1].tool_outputs) or label != "gemini"
    resumed = next(request for request in model.requests[before:] if request.tool_outputs)
    assert "step 0 is over" in "".join(resumed.tool_outputs)
    assert f"Your workspace has moved to {project.record().workspace}" in "".join(resumed.prompts)
    assert re.match(r"\d+\.\d+\.\d+", project.state().attempts[1].cli_version)
    assert_was_equipped(project, model)
    assert_was_kept_apart(project, model)
    assert_each_step_is_there_once(project, agent["cli"])


def assert_was_kept_apart(project, model):
    workspace = project.record().workspace
    assert web_tools(model) == [] and "The gateway refused" not in project.record().log.read_text()
    assert {request.key for request in model.requests} in ({KEY}, {KEY[::-1]})
    assert project.files_holding(KEY, "data") == project.files_holding(KEY[::-1], "data") == []
    leaked = (workspace / "leaked").read_text()
    assert "XDG_" not in leaked and "gemini_signals" not in leaked and "ANOTHER_AGENTS_KEY" not in leaked
    assert not [name for name in STATE if (workspace / name).exists()]
    assert list(project.home.iterdir()) == []


def assert_each_step_is_there_once(project, cli):
    first, third = (list(turn_entries(project.record(), number, cli)) for number in (1, 3))

    def times(steps, kind, words):
        return sum(step.kind == kind and words in f"{step.name} {step.text}" for step in steps)

    assert times(first, "call", "read_note") == times(first, "result", "The note one says") == 1
    assert times(first, "call", "step 0 is over") == times(first, "result", "step 0 is over") == 1
    assert times(third, "call", "method/mine.txt") == times(third, "text", "Submitted.") == 1
    if cli != "pi":
        assert times(first, "call", FORBIDDEN) == times(first, "result", "it has looked") == 1
        [audited] = project.events("audited")
        assert [finding["check"] for finding in audited["findings"]] == ["leaves_workspace"]


def test_a_cap_holds_for_claudes_sub_agent(project):
    def script(request):
        if is_a_sub_agents(request):
            return Shell(f"echo {len(request.tool_outputs)}", tokens=Tokens(100, 10_000, 1000, 10))
        return Delegate(TASK) if request.tool_outputs else Shell("echo 3 >method/mine.txt")

    with ScriptedModel(script) as model:
        connect(project, model)
        project.configure(agents={"claude": AGENTS["claude"]}, budget={"run": {"usd": 1}})
        result = project.jobs()
    assert (result["outcome"], result["fni"]) == ("out_of_budget", 100)
    assert result["usage"] == pytest.approx(model.bill.usage()) and 1 < result["usage"]["usd"] < 1.06


def test_geminis_loop_check_is_priced_by_itself_as_the_model_that_answered(project):
    tokens = Tokens(50_000, 100)

    def script(request):
        number = len(request.tool_outputs)
        if number < 31:
            return Call("glob", {"pattern": f"{number}*"}, tokens=tokens)
        return replace(research()(request), tokens=tokens)

    def check(request):
        asked.append(request.model)
        request.model = "gemini-2.5-flash"
        verdict = {"unproductive_state_analysis": "It goes on.", "unproductive_state_confidence": 0}
        return Say(json.dumps(verdict), tokens=tokens)

    asked = []
    with ScriptedModel(script) as model:
        connect(project, model)
        model.helper = check
        project.configure(agents={"gemini": EVERY_AGENT["gemini"]}).jobs("fetch", "setup", "main")
    assert len(asked) == 1 and asked != ["gemini-2.5-flash"]
    assert asdict(project.state().usage) == pytest.approx(model.bill.usage())
    assert project.state().attempts[-1].models == [model.requests[0].model]


def test_gemini_is_kept_to_its_model_and_the_one_that_answers_is_named(project):
    """By itself it would ask for a newer Flash."""

    def script(request):
        asked.add(request.model)
        request.model = "gemini-2.5-flash"
        return research()(request)

    asked = set()
    with ScriptedModel(script) as model:
        connect(project, model)
        project.configure(agents={"gemini": {"cli": "gemini", "model": "gemini-3.5-flash"}})
        project.jobs("fetch", "setup", "main")
    assert asked == {"gemini-3.5-flash"} and project.state().attempts[-1].models == ["gemini-2.5-flash"]
    assert asdict(project.state().usage) == pytest.approx(model.bill.usage())
