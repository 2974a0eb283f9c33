"""A stand-in for Cursor's CLI, which prints events as its manual describes them.

In place of a model it has the file `.cursor-steps`, with one command a line.
It goes on where its chat left off.
"""

import argparse
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--version", action="version", version="2026.11.19-f005e9d")
for flag in ("--disable-auto-update", "--print", "--trust", "--force", "--approve-mcps"):
    parser.add_argument(flag, action="store_true", required=True)
parser.add_argument("--output-format", choices=["stream-json"], required=True)
parser.add_argument("--model", required=True)
parser.add_argument("--resume", default=str(uuid.uuid4()))
options = parser.parse_args()
if not os.environ.get("CURSOR_API_KEY", "").startswith("sk-dummy"):
    sys.exit("Error: Authentication required. Please run 'agent login' first, or set CURSOR_API_KEY.")


def show(kind, **fields):
    print(json.dumps({"type": kind, "session_id": options.resume} | fields), flush=True)


chat = Path(os.environ["CURSOR_CONFIG_DIR"], options.resume)
chat.touch()
show("system", subtype="init", model=options.model, apiKeySource="env")
show("user", message={"role": "user", "content": [{"type": "text", "text": sys.stdin.read()}]})
for piece in ("The key is " + os.environ["CURSOR_API_KEY"][:9], os.environ["CURSOR_API_KEY"][9:]):
    show("thinking", subtype="delta", text=piece)
show("thinking", subtype="completed")
for command in Path(".cursor-steps").read_text().splitlines()[len(chat.read_text()) :]:
    call = {"args": {"command": command}}
    identity = uuid.uuid4().hex
    show(
        "tool_call",
        subtype="started",
        call_id=identity,
        tool_call={"shellToolCall": call, "hookContexts": []},
    )
    output = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    chat.write_text(chat.read_text() + ".")
    call["result"] = {"success": {"exitCode": 0, "stdout": output, "stderr": ""}}
    show("tool_call", subtype="completed", call_id=identity, tool_call={"shellToolCall": call})
show("assistant", message={"role": "assistant", "content": [{"type": "text", "text": "Submitted."}]})
show("result", subtype="success", is_error=False, result="Submitted.", usage={"inputTokens": 4321})
