"""A small agent that speaks the Agent Client Protocol, with the habits that its arguments name.

    acp_agent.py URL KEY [HABIT...]

It asks the model `m` at URL for commands, shows each only in a title, and keeps its conversations in HOME.
With the habit `forgetful` it can't load one, with `plain` it offers its model no tools, and with `steerable`
it takes messages in mid-turn.
"""

import json
import queue
import subprocess
import sys
import threading
import urllib.request
import uuid
from pathlib import Path

URL, KEY, *HABITS = sys.argv[1:]
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {}}}]
requests, steering = queue.Queue(), []


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")
    sys.stdout.flush()


def show(name, **update):
    send(method="session/update", params={"update": {"sessionUpdate": name} | update})


def say(text):
    show("agent_message_chunk", content={"type": "text", "text": text})


def ask(messages):
    body = {"model": "m", "messages": messages} | ({} if "plain" in HABITS else {"tools": TOOLS})
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    request = urllib.request.Request(f"{URL}/chat/completions", json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]


def command_in(answer):
    if calls := answer.get("tool_calls"):
        return json.loads(calls[0]["function"]["arguments"])["command"]
    return answer["content"].partition("$ ")[2]


def work(file, prompt):
    messages = [*json.loads(file.read_text()), {"role": "user", "content": prompt}]
    while True:
        file.write_text(json.dumps(messages))
        messages.append(answer := ask(messages))
        if not (command := command_in(answer)):
            say(answer["content"])
            file.write_text(json.dumps(messages))
            return
        identity = uuid.uuid4().hex
        show("tool_call", toolCallId=identity, title=command, kind="execute", status="in_progress")
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True, input="").stdout
        show("tool_call_update", toolCallId=identity, status="completed", rawOutput=output)
        call = answer.get("tool_calls", [{"id": identity}])[0]
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        while steering:
            messages.append({"role": "user", "content": steering.pop(0)})


def answer(method, params):
    file = Path.home() / f".conversation-{params.get('sessionId') or uuid.uuid4().hex}"
    if method == "initialize":
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "stand-in", "version": "1.2.3"},
            "agentCapabilities": {"loadSession": "forgetful" not in HABITS},
            "_meta": {"steering": {"supported": "steerable" in HABITS}},
        }
    if method == "session/new":
        file.write_text("[]")
        return {"sessionId": file.name.partition("-")[2]}
    if method == "session/load":
        for message in json.loads(file.read_text()):
            say(f"Replayed: {message}")
        return {}
    work(file, params["prompt"][0]["text"])
    return {"stopReason": "end_turn"}


def listen():
    for message in map(json.loads, sys.stdin):
        if message["method"] == "_session/steering":
            steering.append(message["params"]["prompt"][0]["text"])
            send(id=message["id"], result={"outcome": "injected"})
        elif "id" in message:
            requests.put(message)
    requests.put(None)


threading.Thread(target=listen, daemon=True).start()
while request := requests.get():
    try:
        send(id=request["id"], result=answer(request["method"], request["params"]))
    except OSError as error:
        send(id=request["id"], error={"code": -32603, "message": str(error)})
