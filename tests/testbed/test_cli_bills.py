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
from support.scientist import AGENTS, EVERY_AGENT, PRICE, connect, research, score_without_reflecting

from sciworld_lib.agents.transcript import turn_entries

STATE = (".gemini", ".pi", ".opencode", ".evoscientist", ".npm", ".config", ".local/share", ".local/state")
TASK = "Look around the place."
FORBIDDEN = "ls ../.sciworld; echo it has looked"
# Only Codex's newer models are offered its sub-agents without a search, and the bill has no price for them.
CODEX = {"cli": "codex", "model": "gpt-6.3-astra", "price": PRICE}


def is_a_sub_agents(request):
    return any(TASK in prompt for prompt in request.prompts)


class Interrupted:
    """It takes the `openings`, and does research. The answer after each of its `commands` is held, once."""

    def __init__(self, openings, *commands):
        self.releases = [threading.Event() for _ in commands]
        self.held = []
        self._openings = list(openings)
        # The scripted model answers faster than a CLI saves its conversation.
        self._research = research(*(f"{command}; sleep 1" for command in commands))

    def __call__(self, request):
        if is_a_sub_agents(request):
            return Say("Seen.") if request.tool_outputs else Shell(FORBIDDEN, tokens=Tokens(321, 4321))
        if self._openings:
            return self._openings.pop(0)
        reply = self._research(request)
        number = len(self.held)
        if number < len(self.releases) and f"step {number} is over" in "".join(request.tool_outputs):
            self.held.append(request)
            return replace(reply, hold=self.releases[number], tokens=Tokens(5000, 777))
        return reply


def wait_until_held(project, job, model, number):
    wait_for(lambda: len(model.script.held) > number or job.poll() is not None)
    wait_for(lambda: model.script.held[number].has_begun)
    wait_for(lambda: project.state().usage.requests == len(model.bill.requests))


def kill_the_cli(project, number):
    def is_the_cli(process):
        # Pi replaces its command line with its name.
        return not {"stream-json", "--json", "json", "pi"}.isdisjoint(arguments_of(process))

    # The others that have its arguments have started it.
    cli = max(filter(is_the_cli, project.processes()), key=lambda process: len(process.parents()))
    cli.send_signal(number)
    wait_for(lambda: not cli.is_running())


@pytest.mark.parametrize("label", EVERY_AGENT)
def test_the_bill_holds_with_a_sub_agent_and_through_a_kill_in_mid_stream(project, label):
    agent = CODEX if label == "codex" else EVERY_AGENT[label]
    delegations = [] if label == "pi" else [Delegate(TASK)]
    script = Interrupted([Call("read_note", {"title": "one"}), *delegations], "env >leaked")
    with ScriptedModel(script) as model:
        connect(project, model)
        (project.folder / ".env").write_text("ANOTHER_AGENTS_KEY=sk-another-5b8e1d3c\n")
        project.configure(agents={label: agent | equipped(project)}).jobs("fetch", "setup")
        project.env[ASKS_VERSIONS] = "1"
        job = project.start_job("main")
        del project.env[ASKS_VERSIONS]
        wait_until_held(project, job, model, 0)
        first_bill = model.bill.usage(agent.get("price"))
        # Slurm sends SIGTERM to every process of a job, and by itself Gemini CLI would then erase its turn.
        kill_the_cli(project, signal.SIGTERM if label == "gemini" else signal.SIGKILL)
        # The turn lasts until the answer is over, so the job starts no other.
        job.terminate()
        script.releases[0].set()
        project.finish(job, status=75)
        # The conversation must also outlast a move of its workspace, which spares a test for each CLI.
        project.sw("rename", label, "new_1.5", "--configfile", "sweep.yaml")
        before = len(model.requests)
        project.configure(agents={"new_1.5": project.config["agents"][label]}).job("main")
        result = score_without_reflecting(project)

    turns = project.state().turns
    assert (result["outcome"], result["fni"]) == ("finished", 100)
    assert asdict(turns[1].usage) == pytest.approx(first_bill)
    assert [turn.estimates for turn in turns.values()] == [0, 0]
    assert result["usage"] == pytest.approx(model.bill.usage(agent.get("price")))

    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    resumed = next(request for request in model.requests[before:] if request.tool_outputs)
    assert "cut short by the infrastructure" in "".join(resumed.prompts)
    assert "The note one says" in "".join(resumed.tool_outputs) or label != "gemini"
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
    first, second = (list(turn_entries(project.record(), number, cli)) for number in (1, 2))

    def times(steps, kind, words):
        return sum(step.kind == kind and words in f"{step.name} {step.text}" for step in steps)

    assert times(first, "call", "read_note") == times(first, "result", "The note one says") == 1
    assert times(first, "call", "step 0 is over") == times(first, "result", "step 0 is over") == 1
    assert times(second, "call", "method/mine.txt") == times(second, "text", "Submitted.") == 1
    if cli != "pi":
        assert times(first, "call", FORBIDDEN) == times(first, "result", "it has looked") == 1
        [audited] = project.events("audited")
        assert [finding["check"] for finding in audited["findings"]] == ["leaves_workspace"]


def test_a_job_resumes_its_killed_cli_and_a_killed_job_leaves_one_estimate(project):
    """The test above ends every other CLI with SIGKILL, and Gemini CLI with SIGTERM."""
    script = Interrupted([], "true", "true")
    with ScriptedModel(script) as model:
        connect(project, model)
        project.configure(agents={"gemini": EVERY_AGENT["gemini"]}).jobs("fetch", "setup")
        job = project.start_job("main")
        wait_until_held(project, job, model, 0)
        kill_the_cli(project, signal.SIGKILL)
        script.releases[0].set()
        wait_until_held(project, job, model, 1)
        job.kill()
        project.finish(job, status=-9)
        script.releases[1].set()
        wait_for(lambda: not project.processes())
        project.job("main")

    state = project.state()
    assert [turn.estimates for turn in state.turns.values()] == [0, 1, 0]
    assert (len(project.events("conversation")), project.events("conversation_lost")) == (1, [])
    assert "cut short by the infrastructure" in "".join(script.held[1].prompts)
    # Apart from the one estimate, all is exact.
    model.bill.requests.remove(script.held[1])
    ended = [event["request"]["usage"] for event in project.events("usage") if "request" in event]
    exact = {name: sum(usage[name] for usage in ended) for name in asdict(state.usage)}
    assert exact == pytest.approx(model.bill.usage())
    assert state.usage.requests == exact["requests"] + 1
    assert state.usage.input - exact["input"] >= 5000 and state.usage.usd > exact["usd"]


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


def test_gemini_is_kept_to_its_model_and_each_request_is_priced_as_the_model_that_answered(project):
    """By itself it would ask for a newer Pro. After thirty calls it has a Flash check for a loop."""
    tokens = Tokens(50_000, 100)
    asked = set()
    checkers = []

    def script(request):
        asked.add(request.model)
        request.model = "gemini-2.5-flash"
        number = len(request.tool_outputs)
        if number < 31:
            return Call("glob", {"pattern": f"{number}*"}, tokens=tokens)
        return replace(research()(request), tokens=tokens)

    def check(request):
        checkers.append(request.model)
        request.model = "gemini-3.1-pro-preview"
        verdict = {"unproductive_state_analysis": "It goes on.", "unproductive_state_confidence": 0}
        return Say(json.dumps(verdict), tokens=tokens)

    with ScriptedModel(script) as model:
        connect(project, model)
        model.helper = check
        project.configure(agents={"gemini": {"cli": "gemini", "model": "gemini-3-pro-preview"}})
        project.jobs("fetch", "setup", "main")
    assert asked == {"gemini-3-pro-preview"} and project.state().attempts[-1].models == ["gemini-2.5-flash"]
    assert len(checkers) == 1 and "flash" in checkers[0]
    assert asdict(project.state().usage) == pytest.approx(model.bill.usage())
