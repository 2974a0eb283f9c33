"""Stands in for Claude Code, and prints STREAM_MEGABYTES of its events, 50 kB to a request."""

import json
import os
import sys
from pathlib import Path


def say(kind, **fields):
    print(json.dumps({"type": kind, **fields}))


if "--version" in sys.argv:
    sys.exit(print("0.0.0"))
say("system", subtype="init", session_id="stream")
for number in range(int(os.environ["STREAM_MEGABYTES"]) * 20):
    call = {"type": "tool_use", "id": f"call-{number}", "name": "Bash", "input": {"command": "cat log"}}
    usage = {"input_tokens": 100, "output_tokens": 10}
    say("assistant", message={"id": f"request-{number}", "model": "none", "content": [call], "usage": usage})
    output = {"type": "tool_result", "tool_use_id": call["id"], "content": f"{number:49}\n" * 1000}
    say("user", message={"content": [output]})
Path("scoring/scores_train.json").write_bytes(Path("eval/train/scores.json").read_bytes())
Path("status.json").write_text('{"done": true}')
say("result", is_error=False)
