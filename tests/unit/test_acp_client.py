"""The client of the Agent Client Protocol, against an agent that sends just what a test tells it to."""

import json
import subprocess
import sys
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import KEY
from support.streams import read

from sciworld_lib.agents.acp import CLIENT_ARGUMENTS, AcpCli
from sciworld_lib.agents.programs.acp_client.client import filled_command
from sciworld_lib.agents.programs.acp_client.recorder import Recorder
from sciworld_lib.agents.witness import bypass
from sciworld_lib.gateway.monitor import Monitor

# For each request it takes the steps under that method's name. A text is Python, and the rest are messages.
AGENT = """
import json, os, sys, time
script = json.load(open("script.json"))
def receive():
    line = sys.stdin.readline() or sys.exit()
    print(line, end="", file=open("received", "a"))
    return json.loads(line)
while True:
    request = receive()
    for step in script.get(request["method"], []):
        if isinstance(step, str):
            exec(step)
            continue
        is_answer = "method" not in step
        answered = {"id": request["id"]} if is_answer else {}
        print(json.dumps({"jsonrpc": "2.0"} | answered | step), flush=True)
        if not is_answer and "id" in step:
            receive()
"""
DONE = {"result": {"stopReason": "end_turn"}}


def greeting(**abilities):
    return [
        {"result": {"protocolVersion": 1, "agentCapabilities": abilities, "authMethods": [{"id": "key"}]}}
    ]


def error(code, message="No."):
    return [{"error": {"code": code, "message": message}}]


def update(name, **fields):
    return {"method": "session/update", "params": {"update": {"sessionUpdate": name} | fields}}


def says(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


class Turn(NamedTuple):
    status: int
    events: list
    errors: str
    received: list

    @property
    def entries(self):
        return [(entry.kind, entry.text) for event in self.events for entry in AcpCli.entries(event)]

    @property
    def ending(self):
        return read("acp", self.events).ending(SimpleNamespace(last_errors=""))

    @property
    def methods(self):
        return [message["method"] for message in self.received if "method" in message]


@pytest.fixture
def drive(tmp_path):
    def run(script, **plan):
        usual = {
            "initialize": greeting(),
            "session/new": [{"result": {"sessionId": "s1"}}],
            "session/prompt": [DONE],
        }
        (tmp_path / "script.json").write_text(json.dumps(usual | script))
        (tmp_path / "received").touch()
        usual = {"command": [sys.executable, "-S", "-c", AGENT], "env": [], "cwd": "/w", "patience": 120}
        usual |= {"conversation": None, "servers": [], "auth_method": None, "options": {}, "mailbox": "mail"}
        (tmp_path / "plan.json").write_text(json.dumps(usual | plan))
        env = {"HOME": str(tmp_path), "SCIWORLD_MODEL": "m", "TOKEN": "t", "MINE": "a/${SCIWORLD_MODEL}"}
        argv = [sys.executable, *CLIENT_ARGUMENTS, "plan.json"]
        done = subprocess.run(argv, cwd=tmp_path, env=env, input="Wörk.", capture_output=True, text=True)
        events = list(map(json.loads, done.stdout.splitlines()))
        received = list(map(json.loads, (tmp_path / "received").read_text().splitlines()))
        return Turn(done.returncode, events, done.stderr, received)

    return run


def test_a_turn_is_set_up_as_the_plan_says(drive):
    script = {
        "authenticate": [{"result": {}}],
        "session/new": [{"result": {"sessionId": "s1", "configOptions": [{"id": "model"}]}}],
        "session/set_mode": [{"result": {}}],
        "session/set_config_option": [{"result": {}}],
        "session/prompt": ["print(os.environ['MINE'], flush=True)", DONE],
    }
    server = {"name": "notes", "argv": ["/bin/notes", "-v"], "variables": ["TOKEN", "UNSET"]}
    options = {"mode": "yolo", "model": "lab/$SCIWORLD_MODEL"}
    turn = drive(script, servers=[server], auth_method="key", options=options, env=["MINE"])
    entry = {
        "name": "notes",
        "command": "/bin/notes",
        "args": ["-v"],
        "env": [{"name": "TOKEN", "value": "t"}],
    }
    assert [(message["method"], message["params"]) for message in turn.received] == [
        ("initialize", {"protocolVersion": 1, "clientCapabilities": {}}),
        ("authenticate", {"methodId": "key"}),
        ("session/new", {"cwd": "/w", "mcpServers": [entry]}),
        ("session/set_mode", {"sessionId": "s1", "modeId": "yolo"}),
        ("session/set_config_option", {"sessionId": "s1", "configId": "model", "value": "lab/m"}),
        ("session/prompt", {"sessionId": "s1", "prompt": [{"type": "text", "text": "Wörk."}]}),
    ]
    assert (turn.status, turn.ending.kind, turn.errors) == (0, "finished", "a/m\n")


def test_a_shells_script_is_left_to_the_shell(monkeypatch):
    monkeypatch.setenv("SCIWORLD_MODEL_KEY", KEY)
    word = "--key=${SCIWORLD_MODEL_KEY}"
    assert filled_command(["/bin/bash", "-lc", word, word])[2:] == [word, f"--key={KEY}"]
    assert filled_command(["agent", "-c", word])[2] == f"--key={KEY}"


@pytest.mark.parametrize(
    ("answers", "calls", "is_stopped"), [(0, 2, False), (0, 3, True), (1, 40, False), (1, 53, True)]
)
def test_far_more_calls_than_answers_show_a_way_past_the_gateway(answers, calls, is_stopped):
    adapter = read("acp", [{"type": "call", "id": "c", "title": "ls", "input": None}] * calls)
    monitor = Monitor()
    monitor.answers = answers
    assert bool(bypass(adapter, monitor)) == is_stopped


def test_every_request_of_the_agents_is_answered(drive):
    def asks(identity, *kinds):
        options = [{"kind": kind, "optionId": f"id of {kind}"} for kind in kinds]
        params = {"toolCall": {"toolCallId": "c", "title": "rm x"}, "options": options}
        return {"id": identity, "method": "session/request_permission", "params": params}

    # An agent numbers its requests itself, so the last has the id of the open prompt.
    steps = [
        asks(0, "reject_once", "allow_always", "allow_once"),
        asks("b", "allow_always"),
        asks(7, "reject_once"),
    ]
    steps += [{"method": "_x/notice"}, {"id": 3, "method": "fs/read_text_file", "params": {}}, DONE]
    turn = drive({"session/prompt": steps})
    assert [(one["id"], one.get("result") or one["error"]["code"]) for one in turn.received[3:]] == [
        (0, {"outcome": {"outcome": "selected", "optionId": "id of allow_once"}}),
        ("b", {"outcome": {"outcome": "selected", "optionId": "id of allow_always"}}),
        (7, {"outcome": {"outcome": "cancelled"}}),
        (3, -32601),
    ]
    assert (turn.entries, turn.ending.kind) == ([("call", "rm x")], "finished")


def test_noise_and_huge_lines_lose_nothing_else(drive):
    lines = b'Welcome!\n\xff\n[1]\n{"level": 30}\n{broken\n' + b'{"a":' * 5000 + b"\n\x1b]0;title\x07"
    noise = f"os.write(1, {lines})"
    huge = update("tool_call", toolCallId="c", title="cat", status="completed", rawOutput="😀" * 2_000_000)
    turn = drive({"session/prompt": [noise, says(KEY[:9]), says(KEY[9:]), huge, DONE]})
    text, call, result = turn.entries
    assert (text, call, result[1][:2]) == (("text", KEY), ("call", "cat"), "😀😀")
    assert max(len(json.dumps(event)) for event in turn.events) < 2**23
    assert "Welcome!" in turn.errors and '{"level": 30}' in turn.errors and turn.ending.kind == "finished"


def test_a_call_is_shown_once_with_its_whole_command(drive):
    def call(identity, **fields):
        return update("tool_call_update", toolCallId=identity, **fields)

    output = [{"type": "content", "content": {"type": "text", "text": "out"}}]
    steps = [
        update("tool_call", toolCallId="a", title="bash", kind="execute", status="pending", rawInput={}),
        call("a", status="in_progress", title="List the files", rawInput={"command": ["ls", "a b"]}),
        update("tool_call", toolCallId="b", title="cat ../x", kind="execute", status="in_progress"),
        call("a", status="completed", content=output, rawInput=None),
        call("a", status="completed"),
        update("tool_call", toolCallId="a", title="Get it", kind="fetch", rawInput={"url": "u"}),
        DONE,
    ]
    turn = drive({"session/prompt": steps})
    entries = [entry for event in turn.events for entry in AcpCli.entries(event)]
    assert [(entry.kind, entry.name, entry.text) for entry in entries] == [
        ("call", "bash", "ls 'a b'"),
        ("result", "bash", "out"),
        ("call", "execute", "cat ../x"),
        ("call", "web_fetch", "url: u"),
    ]


@pytest.mark.parametrize(
    ("abilities", "resuming", "methods"),
    [
        ({"loadSession": True, "sessionCapabilities": {"resume": {}}}, [{"result": {}}], ["resume"]),
        ({"loadSession": True, "sessionCapabilities": {"resume": {}}}, error(-32601), ["resume", "load"]),
        ({"loadSession": True, "sessionCapabilities": {"resume": None}}, [], ["load"]),
    ],
)
def test_a_conversation_goes_on_without_its_history_again(drive, abilities, resuming, methods):
    script = {"initialize": greeting(**abilities), "session/resume": resuming}
    script |= {"session/load": [says("Old."), {"result": None}], "session/prompt": [says("New."), DONE]}
    turn = drive(script, conversation="s0")
    assert turn.methods[1:] == [f"session/{method}" for method in (*methods, "prompt")]
    assert turn.entries == [("text", "New.")] and read("acp", turn.events).conversation == "s0"


RESUMES = {"conversation": "s0"}
LOADS = {"initialize": greeting(loadSession=True)}


@pytest.mark.parametrize(
    ("script", "plan", "kind", "words"),
    [
        ({"session/prompt": [{"result": {"stopReason": "max_tokens"}}]}, {}, "cut_off", "limit"),
        ({"session/prompt": [{"result": {"stopReason": "max_turn_requests"}}]}, {}, "finished", "limit"),
        ({"session/prompt": [{"result": {"stopReason": "refusal"}}]}, {}, "refused", "refused"),
        ({"session/prompt": [{"result": {"stopReason": "cancelled"}}]}, {}, "crashed", "'cancelled'"),
        ({"session/prompt": error(-32603, "It broke.")}, {}, "crashed", "It broke"),
        ({"session/new": error(-32000)}, {}, "auth", "its auth methods are: key"),
        ({"session/new": [{"result": {}}]}, {}, "crashed", "no sessionId"),
        ({"initialize": [{"result": {"protocolVersion": 2}}]}, {}, "never_started", "version 2"),
        ({"initialize": []}, {"patience": 0.2}, "crashed", "initialize: it gave no answer in 0.2 seconds"),
        ({"session/set_mode": error(-32602)}, {"options": {"mode": "x"}}, "never_started", "set_mode: No"),
        ({}, {"command": ["no-such-agent"]}, "never_started", "no-such-agent is not found"),
        ({}, RESUMES, "conversation_lost", "can't resume"),
        (LOADS | {"session/load": error(-32002)}, RESUMES, "conversation_lost", "session/load: No"),
        (LOADS | {"session/load": error(-32000)}, RESUMES, "auth", "wants a login"),
    ],
)
def test_how_a_turn_ends(drive, script, plan, kind, words):
    ending = drive(script, **plan).ending
    assert ending.kind == kind and words in ending.reason


def test_an_agent_that_is_killed_gives_its_status_although_a_child_keeps_the_pipe(drive):
    dies = "os.fork() and os.kill(os.getpid(), 9); os.close(2); sys.stdin.read(); os._exit(0)"
    turn = drive({"session/prompt": [says("So far."), dies]})
    assert (turn.status, turn.ending, turn.entries) == (137, None, [("text", "So far.")])


def test_sigterm_cancels_the_prompt(drive):
    steps = ["os.kill(os.getppid(), 15); receive()", {"result": {"stopReason": "cancelled"}}]
    turn = drive({"session/prompt": steps})
    assert (turn.status, turn.methods[-1]) == (143, "session/cancel")


def test_sigterm_kills_an_agent_that_a_cancel_would_make_forget_its_turn(drive):
    hello = [{"result": {"protocolVersion": 1, "agentInfo": {"name": "gemini-cli"}}}]
    turn = drive({"initialize": hello, "session/prompt": ["os.kill(os.getppid(), 15); receive()", DONE]})
    assert (turn.status, turn.ending) == (143, None) and "stopped" not in str(turn.events)


_KEYS = (
    "toolCallId",
    "title",
    "kind",
    "content",
    "rawInput",
    "rawOutput",
    "_meta",
    "text",
    "type",
    "command",
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a", "diff", "fetch", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=3),
    max_leaves=5,
)
_UPDATES = st.fixed_dictionaries(
    {"sessionUpdate": st.sampled_from(["tool_call", "tool_call_update", "agent_message_chunk", "plan", "x"])},
    optional=dict.fromkeys(_KEYS[:7], _VALUES)
    | {"status": st.sampled_from(["in_progress", "completed", []])},
)


@given(st.lists(_UPDATES, max_size=4))
def test_any_updates_give_a_call_before_each_result(capsys, updates):
    recorder = Recorder()
    for one in updates:
        recorder.take(one)
    recorder.flush()
    events = list(map(json.loads, capsys.readouterr().out.splitlines()))
    read("acp", events)
    called = set()
    for entry in (entry for event in events for entry in AcpCli.entries(event)):
        assert entry.kind != "result" or entry.id in called
        called.add(entry.id)
    assert called >= {str(one.get("toolCallId")) for one in updates if "tool" in one["sessionUpdate"]}
