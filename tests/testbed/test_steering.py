"""Messages to the real CLIs in the middle of a turn."""

import json
import re
import threading
from dataclasses import replace

import pytest
from support.model_server import Call, Delegate, Say, ScriptedModel, Shell, Tokens
from support.papers import write_files
from support.project import arguments_of, wait_for
from support.scientist import ACP_AGENTS, AGENTS, EVERY_AGENT, PRICE, connect, research
from support.searches import searching

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.records import messages
from sciworld_lib.runs import steering

FIRST = 'Halve the $(batch) "now",\n<b>100%</b> café ALPHA'
SECOND = "And keep notes. BRAVO"
WITH_A_MAILBOX = ("claude", "codex", "pi", "qwen")
TOLD_AGENTS = EVERY_AGENT | ACP_AGENTS
# These are told while a sub-agent works, in these backends.
WITH_A_SUB_AGENT = {"claude": "apptainer", "codex": "apptainer", "opencode": "venv"}
TASK = "Look around the place."
# The test sends its messages while this runs.
WAITING = "touch waiting; until [ -e go ]; do sleep 0.1; done"
# The first command leaves a process behind, and a later one looks whether that still holds its lock.
FIRST_COMMAND = f"setsid nohup flock held sleep 600 >/dev/null 2>&1 & {WAITING}; echo once >>ran"
LATER_COMMAND = "flock -n held true || touch outlived"
# A paper or its agent may leave these, and they must not run beside the hook that brings a message.
HOOKS = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}
PROJECTS_HOOKS = dict.fromkeys([".codex/hooks.json", ".claude/settings.json"], json.dumps(HOOKS))


def start(project, model, label, /, **settings):
    connect(project, model)
    project.configure(
        agents={label: TOLD_AGENTS[label] | {"price": PRICE} | settings}, budget={"run": {"turns": 1}}
    )
    project.jobs("fetch", "setup")
    write_files(project.record().workspace, PROJECTS_HOOKS)
    return project.start_job("main")


def tell_while_waiting(project, job, *texts):
    record = project.record()
    wait_for(lambda: (record.workspace / "waiting").exists() or job.poll() is not None)
    for text in texts:
        steering.tell(record, text)
    wait_for(lambda: len(project.state().messages) == len(texts))


def counts(model, word):
    return [json.dumps(request.body).count(word) for request in model.requests]


def calls_before_the_message(project, label):
    """Lists the kinds of the calls and results that the trajectory has before the first message."""
    cli = TOLD_AGENTS[label]["cli"]
    turns = project.state().turns
    entries = [entry for number in turns for entry in turn_entries(project.record(), number, cli)]
    [place] = [place for place, entry in enumerate(entries) if FIRST in entry.text]
    return [entry.kind for entry in entries[:place] if entry.id]


def tell_twice(project, model, label, /, **settings):
    """Sends both messages during the first command, and checks all that holds wherever they then arrive."""
    job = start(project, model, label, **settings)
    workspace = project.record().workspace
    tell_while_waiting(project, job, FIRST, SECOND)
    (workspace / "go").touch()
    project.finish(job)

    sent = json.dumps(model.requests[-1].body)
    assert json.dumps(FIRST)[1:-1] in sent and sent.index("ALPHA") < sent.index("BRAVO")
    assert (workspace / "ran").read_text() == "once\n" and not (workspace / "hooked").exists()
    state = project.state()
    assert state.main["outcome"] == "finished"
    assert state.usage.counts() == pytest.approx(model.bill.usage(PRICE))
    endings = [turn.ending for turn in state.turns.values()]
    assert endings == (["finished"] if label in WITH_A_MAILBOX else ["steered", "finished"])
    assert (workspace / "outlived").exists() or label not in WITH_A_MAILBOX
    assert list(state.messages.values()) == [FIRST, SECOND]
    assert messages.delivered(state) == state.told == set(state.messages)


@pytest.mark.parametrize("label", [label for label in TOLD_AGENTS if label not in WITH_A_SUB_AGENT])
def test_messages_are_in_the_next_request_once_and_in_order(project, label):
    with ScriptedModel(research(FIRST_COMMAND, LATER_COMMAND)) as model:
        tell_twice(project, model, label)
    assert counts(model, "ALPHA") == counts(model, "BRAVO") == [0, 1, 1, 1]
    assert calls_before_the_message(project, label) == ["call", "result"]


@pytest.mark.parametrize(("label", "backend"), WITH_A_SUB_AGENT.items(), indirect=["backend"])
def test_a_sub_agent_finishes_its_work_and_the_messages_are_in_the_agents_next_request(
    project, label, backend
):
    own = research(LATER_COMMAND)

    def script(request):
        if any(TASK in prompt for prompt in request.prompts):
            steps = [FIRST_COMMAND, "echo more", "echo more", "touch looked"]
            done = len(request.tool_outputs)
            return Shell(steps[done]) if done < len(steps) else Say("Seen.")
        return Delegate(TASK) if len(model.requests) == 1 else own(request)

    with ScriptedModel(script) as model:
        tell_twice(project, model, label, **({"model": "gpt-6.3-astra"} if label == "codex" else {}))
    assert (project.record().workspace / "looked").exists()
    assert counts(model, "ALPHA") == counts(model, "BRAVO") == [0] * 6 + [1, 1, 1]


@pytest.mark.parametrize(("label", "moment"), [("claude", "in the mailbox"), ("codex", "in a request")])
def test_a_message_is_there_once_after_a_kill(project, label, moment):
    own = research(WAITING)
    held = []

    def script(request):
        if moment == "in a request" and "ALPHA" in json.dumps(request.body) and not held:
            held.append(request)
            return replace(own(request), hold=threading.Event())
        return own(request)

    with ScriptedModel(script) as model:
        job = start(project, model, label)
        go = project.record().workspace / "go"
        tell_while_waiting(project, job, FIRST)
        wait_for(lambda: project.state().told)
        if moment == "in a request":
            go.touch()
            wait_for(lambda: held)
        job.kill()
        job.wait()
        wait_for(lambda: not any(label in " ".join(arguments_of(one)[:1]) for one in project.processes()))
        go.touch()
        steering.tell(project.record(), SECOND)
        before = len(model.requests)
        project.finish(project.start_job("main"))
    assert set(counts(model, "ALPHA")[before:]) == {1} and counts(model, "BRAVO")[-1] == 1
    last = json.dumps(model.requests[-1].body)
    assert last.index("ALPHA") < last.index("BRAVO")
    assert len(messages.delivered(project.state())) == 2


def test_codex_gets_a_message_while_it_polls_a_command_which_goes_on(project):
    own = research()

    def script(request):
        if len(model.requests) == 1:
            return Shell(f"{WAITING}; touch completed")
        if not (project.record().workspace / "completed").exists():
            session = int(re.search(r"session ID (\d+)", request.tool_outputs[0])[1])
            return Call("write_stdin", {"session_id": session})
        return own(request)

    with ScriptedModel(script) as model, pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.protocols.openai.SHELL_WAIT_MS", 250)
        job = start(project, model, "codex")
        tell_while_waiting(project, job, FIRST)
        polls = len(model.bill.requests) + 2
        wait_for(lambda: len(model.bill.requests) >= polls)
        assert "ALPHA" in json.dumps(model.bill.requests[polls - 1].body)
        (project.record().workspace / "go").touch()
        project.finish(job)
    assert (project.record().workspace / "completed").exists() and len(project.state().turns) == 1
    assert set(counts(model, "ALPHA")[1:]) == {1}
    [rollout] = project.record().cli_state.glob("sessions/**/*.jsonl")
    assert "ALPHA" in rollout.read_text()


@pytest.mark.parametrize("label", ["claude", "codex"])
def test_a_message_is_in_the_next_request_and_comes_again_if_a_summary_has_replaced_it(project, label):
    def script(request):
        number = len(model.requests)
        if number == 3:
            return Shell("echo full", tokens=Tokens(input=99_000))
        if number < 7:
            return Shell(WAITING if number == 1 else f"echo {number}")
        return research()(request)

    with ScriptedModel(script) as model:
        job = start(project, model, label, context_window=100_000)
        tell_while_waiting(project, job, FIRST)
        (project.record().workspace / "go").touch()
        project.finish(job)
    assert counts(model, "ALPHA") == [0, 1, 1, 0, 1, 1, 1, 1]
    assert calls_before_the_message(project, label) == ["call", "result"]
    assert len(project.state().turns) == 1


def test_a_message_too_long_for_a_hook_interrupts_each_worker_of_a_search_once(project):
    def script(request):
        return Say("Done.") if request.tool_outputs else Shell(WAITING)

    with ScriptedModel(script) as model:
        connect(project, model)
        searching(project, AGENTS["codex"], {"name": "linear", "workers": 2}, 2).jobs("fetch", "setup")
        record = project.record()
        job = project.start_job("main")
        workspaces = [record.worker_workspace(number) for number in (0, 1)]
        wait_for(lambda: all((workspace / "waiting").exists() for workspace in workspaces))
        tell_while_waiting(project, job, "ALPHA " + "long " * 3000 + "OMEGA")
        for workspace in workspaces:
            (workspace / "go").touch()
        project.finish(job)
    assert counts(model, "OMEGA") == [0, 0, 1, 1]
    endings = [[turn.ending for turn in project.state().turns_of(move)] for move in (1, 2)]
    assert endings == [["steered", "finished"]] * 2
    assert "From move 2:" in record.log.read_text()
