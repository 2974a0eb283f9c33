"""The client's side of a turn: it opens the conversation, sends the prompt, and answers the agent."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from .agent import PARTING_SECONDS, Agent
from .events import QUIET_SECONDS, Failure, as_text, emit, inner, objects
from .recorder import Recorder

_PROTOCOL = 1
_NO_METHOD = -32601
_NEEDS_LOGIN = -32000
_STEERING = "_session/steering"  # The adapters of Claude Code and Codex take a message in mid-turn so.
_DRAIN = "craft/drainMidTurnQueue"  # Qwen Code asks so for messages, after each of its tool calls.
# If these are cancelled during a request, they erase all that was said and done since the turn's prompt.
_HARMED_BY_CANCELLING = ("gemini-cli",)
_PLACEHOLDER = re.compile(r"\$(\{)?(SCIWORLD_(?:MODEL_URL|MODEL_KEY|MODEL|STATE))\b(?(1)\})")


def filled(text: str) -> str:
    return _PLACEHOLDER.sub(lambda found: os.environ.get(found[2], found[0]), text)


def filled_command(words: list[str]) -> list[str]:
    """Leaves a shell's script to the shell, so that the token stays off its command line."""
    is_shell = os.path.basename(words[0]) in ("sh", "bash")
    return [
        word if is_shell and re.fullmatch(r"-\w*c", before) else filled(word)
        for before, word in zip(["", *words], words)  # noqa: B905 (An image's Python may be old.)
    ]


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
        self._can_be_cancelled = True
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
        self._can_be_cancelled = inner(greeting, "agentInfo").get("name") not in _HARMED_BY_CANCELLING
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
        while time.monotonic() < min(self._heard_at + QUIET_SECONDS, deadline):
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
            if time.monotonic() - self._heard_at > QUIET_SECONDS:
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
        if not self._can_be_cancelled:
            self.agent.process.kill()
        if not self._is_prompted or time.monotonic() - self.signalled_at > PARTING_SECONDS:
            raise Failure("exit", "it was told to end")
        if not self._is_cancelled:
            self._is_cancelled = True
            self.agent.send(method="session/cancel", params={"sessionId": self._session})


def _blocks(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def _server(server: dict[str, Any]) -> dict[str, Any]:
    env = [{"name": name, "value": os.environ[name]} for name in server["variables"] if name in os.environ]
    return {"name": server["name"], "command": server["argv"][0], "args": server["argv"][1:], "env": env}


def _run(plan_file: str) -> int:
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


def main() -> NoReturn:
    # A thread may still be reading from the agent.
    os._exit(_run(sys.argv[1]))
