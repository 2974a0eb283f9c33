"""Takes an agent through one turn in version 1 of the Agent Client Protocol, and prints what it does.

    acp_client.py PLAN <PROMPT

It runs in the sandbox, which has only the standard library. Each line of its output is a JSON event, whose
`type` is agent, conversation, text, reasoning, call, result, update, alive, stopped or failed. With an empty
prompt it ends once the conversation is open.
"""

from __future__ import annotations

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_PROTOCOL = 1
_NO_METHOD = -32601
_NEEDS_LOGIN = -32000
_STEERING = "_session/steering"  # The adapters of Claude Code and Codex take a message in mid-turn so.
_DRAIN = "craft/drainMidTurnQueue"  # Qwen Code asks so for messages, after each of its tool calls.
_PLACEHOLDER = re.compile(r"\$(\{)?(SCIWORLD_(?:MODEL_URL|MODEL_KEY|MODEL|STATE))\b(?(1)\})")
_LONGEST_MESSAGE = 2**28
_LONGEST_TEXT = 2**19  # An event with such texts is still one line to the harness, however they are escaped.
_TICK = 0.1
_QUIET_SECONDS = 1.0
_PARTING_SECONDS = 3.0
_TEXTS = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_KEPT_UPDATES = ("plan", "usage_update", "current_mode_update")


class Failure(Exception):
    """The turn can't go on. `step` is start, exit, resume, or the method that failed."""

    def __init__(self, step: str, message: str, code: object = None) -> None:
        super().__init__(message)
        self.step = step
        self.code = code


def emit(event: str, **fields: Any) -> None:
    print(json.dumps({"type": event, **fields}), flush=True)


def inner(value: Any, *keys: str) -> dict[str, Any]:
    """Returns the object below these keys, or an empty one, whatever the agent has sent."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def filled(text: str) -> str:
    return _PLACEHOLDER.sub(lambda found: os.environ.get(found[2], found[0]), text)


def filled_command(words: list[str]) -> list[str]:
    """Leaves a shell's script to the shell, so that the token stays off its command line."""
    is_shell = os.path.basename(words[0]) in ("sh", "bash")
    return [
        word if is_shell and re.fullmatch(r"-\w*c", before) else filled(word)
        for before, word in zip(["", *words], words)  # noqa: B905 (An image's Python may be old.)
    ]


def as_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_TEXT]


class Agent:
    """The agent's process. Threads serve its pipes, so that it can block neither."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        # Nothing in the workspace may stand in for the program.
        folders = [one for one in os.get_exec_path() if not one.startswith(os.environ["HOME"] + "/")]
        program = shutil.which(argv[0], path=os.pathsep.join(folders))
        if not program:
            raise Failure("start", f"{argv[0]} is not found, or is not executable")
        try:
            self.process = subprocess.Popen(
                [program, *argv[1:]], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError as error:
            raise Failure("start", str(error)) from error
        self._lines: queue.Queue[bytes] = queue.Queue(maxsize=16)
        self._unsent: queue.Queue[bytes] = queue.Queue()
        self._exited_at = 0.0
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, **message: Any) -> None:
        self._unsent.put(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self) -> dict[str, Any] | None:
        """Returns the next message, or None if there is none just now. Other output goes to the log."""
        try:
            line = self._lines.get(timeout=_TICK)
        except queue.Empty:
            self._require_alive()
            return None
        if len(line) >= _LONGEST_MESSAGE:
            raise Failure("exit", f"it sent a line of more than {_LONGEST_MESSAGE // 2**20} MiB")
        text = line.decode(errors="replace")
        # A prompt or a terminal's escape code may stand before the message, with no end of line.
        with suppress(ValueError, RecursionError):
            message: dict[str, Any] = json.loads(text[text.index("{") :])
            if "jsonrpc" in message:
                return message
        print(text.rstrip()[:_LONGEST_TEXT], file=sys.stderr, flush=True)
        return None

    def close(self) -> None:
        """Gives the agent a moment to save its conversation. The harness ends all that is left."""
        self._unsent.put(b"")
        deadline = time.monotonic() + _PARTING_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(queue.Empty):
                self._lines.get(timeout=_TICK)

    def _require_alive(self) -> None:
        """Goes by the process, since a command that the agent has started may keep the pipe open."""
        if self.process.poll() is None:
            return
        self._exited_at = self._exited_at or time.monotonic()
        if time.monotonic() - self._exited_at > _QUIET_SECONDS:
            raise Failure("exit", "it exited before its turn was over")

    def _read(self) -> None:
        assert self.process.stdout
        while line := self.process.stdout.readline(_LONGEST_MESSAGE):
            self._lines.put(line)

    def _write(self) -> None:
        assert self.process.stdin
        with suppress(OSError), self.process.stdin as pipe:
            while line := self._unsent.get():
                pipe.write(line)
                pipe.flush()


class Recorder:
    """Joins the agent's updates into whole events. A text comes in pieces, and a secret could span two."""

    def __init__(self) -> None:
        self._kind = ""
        self._text = ""
        self._calls: dict[str, dict[str, Any]] = {}  # These have not ended.
        self._shown: dict[str, Any] = {}  # This is the input with which each of them was last printed.
        self._ended: set[str] = set()
        self._alive_at = 0.0

    @property
    def has_open_calls(self) -> bool:
        return bool(self._calls)

    def take(self, update: dict[str, Any]) -> None:
        kind = str(update.get("sessionUpdate"))
        if kind in _TEXTS:
            self._take_piece(_TEXTS[kind], as_text(inner(update, "content").get("text", "")))
        elif kind in ("tool_call", "tool_call_update"):
            self.take_call(update, is_new=kind == "tool_call")
        elif kind in _KEPT_UPDATES:
            emit("update", update=update)

    def take_call(self, update: dict[str, Any], *, is_new: bool = False) -> None:
        identity = str(update.get("toolCallId"))
        # Some models use an id again.
        if identity in self._ended and not is_new:
            return
        self._ended.discard(identity)
        self._end_text()
        call = self._calls.setdefault(identity, {"name": _name_of(update)})
        call.update({key: value for key, value in update.items() if value not in (None, {}, [])})
        if call.get("status") in ("completed", "failed"):
            self._show(identity)
            emit("result", **self._naming(identity), status=call["status"], text=_output_of(call))
            del self._calls[identity], self._shown[identity]
            self._ended.add(identity)
        elif call.get("status") == "in_progress" and "rawInput" in call:
            self._show(identity)

    def show_calls(self) -> None:
        """Prints the calls that are under way. An agent need not say when a call's input is complete."""
        for identity, call in self._calls.items():
            if "rawInput" in call or call.get("status") == "in_progress":
                self._show(identity)

    def flush(self) -> None:
        self._end_text()
        for identity in self._calls:
            self._show(identity)

    def _take_piece(self, kind: str, piece: str) -> None:
        if not piece:
            return
        if kind != self._kind:
            self._end_text()
        self._kind = kind
        self._text += piece[: _LONGEST_TEXT - len(self._text)]
        if time.monotonic() - self._alive_at > _QUIET_SECONDS:
            self._alive_at = time.monotonic()
            emit("alive")

    def _end_text(self) -> None:
        if self._text.strip():
            emit(self._kind, text=self._text)
        self._text = ""

    def _show(self, identity: str) -> None:
        """Prints a call once, and again only if its input has changed since."""
        call = self._calls[identity]
        given = call.get("rawInput")
        if identity in self._shown and self._shown[identity] == given:
            return
        self._shown[identity] = given
        if len(as_text(given)) == _LONGEST_TEXT:
            given = as_text(given)
        emit("call", **self._naming(identity), title=as_text(call.get("title", "")), input=given)

    def _naming(self, identity: str) -> dict[str, Any]:
        """A call without an input has only its title to show, so it is named by its kind alone."""
        call = self._calls[identity]
        name = call["name"] if "rawInput" in call else ""
        return {"id": identity, "kind": str(call.get("kind", "other")), "name": name}


def _name_of(call: dict[str, Any]) -> str:
    """Finds the tool's name. The protocol has no field for it, but it is often the call's first title."""
    name = str(inner(call, "_meta").get("toolName") or call.get("title", ""))
    return name if re.fullmatch(r"[\w.:-]{1,100}", name) else ""


def _output_of(call: dict[str, Any]) -> str:
    parts = []
    for item in objects(call.get("content")):
        if item.get("type") == "diff":
            parts.append(f"{item.get('path')}\n{item.get('newText')}")
        elif "text" in inner(item, "content"):
            parts.append(as_text(item["content"]["text"]))
    return as_text("\n".join(parts) or call.get("rawOutput", ""))


class Client:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        env = {**os.environ, **{name: filled(os.environ.get(name, "")) for name in plan["env"]}}
        self.agent = Agent(filled_command(plan["command"]), env)
        self.recorder = Recorder()
        self.signalled_at = 0.0
        self._requests = 0
        self._session = ""
        self._is_prompted = False  # What comes before the prompt is a greeting, or the history replayed.
        self._is_cancelled = False
        self._is_steerable = False
        self._heard_at = time.monotonic()

    def take_turn(self, prompt: str) -> None:
        self._open(self._greet())
        emit("conversation", id=self._session)
        if not prompt:
            return
        self._is_prompted = True
        result = self._ask("session/prompt", sessionId=self._session, prompt=_blocks(prompt))
        self.recorder.flush()
        emit("stopped", reason=result.get("stopReason"), usage=result.get("usage"))

    def _greet(self) -> dict[str, Any]:
        """Offers no files and no terminal, so that the agent uses its own. Returns what the agent can do."""
        greeting = self._ask("initialize", protocolVersion=_PROTOCOL, clientCapabilities={})
        methods = [str(method.get("id")) for method in objects(greeting.get("authMethods"))]
        self._is_steerable = inner(greeting, "_meta", "steering").get("supported") is True
        version = inner(greeting, "agentInfo").get("version")
        emit("agent", version=version, auth_methods=methods, is_steerable=self._is_steerable)
        if (protocol := greeting.get("protocolVersion")) != _PROTOCOL:
            raise Failure("start", f"it speaks version {protocol} of the protocol, and not {_PROTOCOL}")
        if self._plan["auth_method"]:
            self._ask("authenticate", methodId=self._plan["auth_method"])
        return inner(greeting, "agentCapabilities")

    def _open(self, abilities: dict[str, Any]) -> None:
        place = {"cwd": self._plan["cwd"], "mcpServers": list(map(_server, self._plan["servers"]))}
        if self._plan["conversation"]:
            self._session = self._plan["conversation"]
            session = self._resume(abilities, place)
        else:
            session = self._ask("session/new", **place)
            if not isinstance(session.get("sessionId"), str):
                raise Failure("session/new", "its answer has no sessionId")
            self._session = session["sessionId"]
        offered = [option.get("id") for option in objects(session.get("configOptions"))]
        for name, value in self._plan["options"].items():
            # Modes are older than options, and some agents have only those.
            if name == "mode" and name not in offered:
                self._ask("session/set_mode", sessionId=self._session, modeId=value)
            else:
                self._ask(
                    "session/set_config_option", sessionId=self._session, configId=name, value=filled(value)
                )

    def _resume(self, abilities: dict[str, Any], place: dict[str, Any]) -> dict[str, Any]:
        ways = {
            "session/resume": inner(abilities, "sessionCapabilities").get("resume") is not None,
            "session/load": abilities.get("loadSession"),
        }
        reason = "the agent can't resume a conversation"
        for method in (method for method, is_offered in ways.items() if is_offered):
            try:
                session = self._ask(method, sessionId=self._session, **place)
            except Failure as failure:
                if failure.code in (None, _NEEDS_LOGIN):
                    raise
                reason = f"{method}: {failure}"
                continue
            if method == "session/load":
                self._wait_out_replay()
            return session
        raise Failure("resume", reason)

    def _wait_out_replay(self) -> None:
        """The history should have come before the answer, but some agents are still sending it."""
        deadline = time.monotonic() + self._plan["patience"]
        while time.monotonic() < min(self._heard_at + _QUIET_SECONDS, deadline):
            self._serve()

    def _ask(self, method: str, **params: Any) -> dict[str, Any]:
        """Sends a request, and serves the agent until it answers. Only a prompt may take any time."""
        self._requests += 1
        self.agent.send(id=self._requests, method=method, params=params)
        patience = self._plan["patience"]
        deadline = time.monotonic() + patience
        while (response := self._serve()).get("id") != self._requests:
            if not self._is_prompted and time.monotonic() > deadline:
                raise Failure(method, f"it gave no answer in {patience:g} seconds")
        if error := inner(response, "error"):
            detail = f" {as_text(error['data'])}" if error.get("data") else ""
            raise Failure(method, f"{error.get('message')}{detail}", error.get("code", 0))
        return inner(response, "result")

    def _serve(self) -> dict[str, Any]:
        """Deals with the agent's next message. Returns it if it is a response."""
        self._heed_signal()
        self._steer()
        message = self.agent.receive()
        if message is None:
            if time.monotonic() - self._heard_at > _QUIET_SECONDS:
                self.recorder.show_calls()
            return {}
        self._heard_at = time.monotonic()
        method = message.get("method")
        if method is None:
            return message
        if method == "session/request_permission":
            outcome = self._permission(inner(message, "params"))
            self.agent.send(id=message.get("id"), result={"outcome": outcome})
        elif method == _DRAIN:
            self.agent.send(id=message.get("id"), result={"messages": self._mail(), "hasQueuedPrompt": False})
        elif "id" in message:
            self.agent.send(id=message["id"], error={"code": _NO_METHOD, "message": "Method not found"})
        elif method == "session/update" and self._is_prompted:
            self.recorder.take(inner(message, "params", "update"))
        return {}

    def _permission(self, request: dict[str, Any]) -> dict[str, Any]:
        """Allows everything, since the sandbox is what confines the agent."""
        options = {str(one.get("kind")): one.get("optionId") for one in objects(request.get("options"))[::-1]}
        # A lasting permission might be written into the workspace.
        kind = next((kind for kind in ("allow_once", "allow_always") if kind in options), None)
        if kind is None or self._is_cancelled:
            return {"outcome": "cancelled"}
        if self._is_prompted and inner(request, "toolCall"):
            # Its content is the question to the user, and no output.
            self.recorder.take_call({**request["toolCall"], "content": None, "status": "in_progress"})
        return {"outcome": "selected", "optionId": options[kind]}

    def _steer(self) -> None:
        """Passes a message on only during a tool call. At another time it might begin a second turn."""
        if self._is_steerable and self.recorder.has_open_calls:
            for text in self._mail():
                params = {"sessionId": self._session, "prompt": _blocks(text)}
                self.agent.send(id=f"steering-{time.monotonic_ns()}", method=_STEERING, params=params)

    def _mail(self) -> list[str]:
        """Takes the message that the harness has left, if there is one and the turn goes on."""
        if self._is_cancelled:
            return []
        taken = f"{self._plan['mailbox']}.taken"
        with suppress(OSError, ValueError):
            os.rename(self._plan["mailbox"], taken)
            with open(taken, encoding="utf-8") as file:
                os.unlink(taken)
                return [json.load(file)]
        return []

    def _heed_signal(self) -> None:
        """Cancels the prompt after SIGTERM, so that the agent leaves its conversation in order."""
        if not self.signalled_at:
            return
        if not self._is_prompted or time.monotonic() - self.signalled_at > _PARTING_SECONDS:
            raise Failure("exit", "it was told to end")
        if not self._is_cancelled:
            self._is_cancelled = True
            self.agent.send(method="session/cancel", params={"sessionId": self._session})


def _blocks(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _server(server: dict[str, Any]) -> dict[str, Any]:
    env = [{"name": name, "value": os.environ[name]} for name in server["variables"] if name in os.environ]
    return {"name": server["name"], "command": server["argv"][0], "args": server["argv"][1:], "env": env}


def main(plan_file: str) -> int:
    """Returns the exit status. If the agent has died, that is the agent's own, as a shell would give it."""
    with open(plan_file, encoding="utf-8") as file:
        plan = json.load(file)
    prompt = sys.stdin.buffer.read().decode(errors="replace")
    try:
        client = Client(plan)
    except Failure as failure:
        emit("failed", step=failure.step, message=str(failure), code=None)
        return 1
    signal.signal(signal.SIGTERM, lambda *_: setattr(client, "signalled_at", time.monotonic()))
    status = 0
    try:
        client.take_turn(prompt)
    except Failure as failure:
        client.recorder.flush()
        emit("failed", step=failure.step, message=as_text(str(failure)), code=failure.code)
        status = client.agent.process.poll() or 1
    client.agent.close()
    if client.signalled_at:
        return 128 + signal.SIGTERM
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    # A thread may still be reading from the agent.
    os._exit(main(sys.argv[1]))
