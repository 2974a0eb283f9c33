"""Asks the model once, without tools, what the task's experiments would find, and submits its answer.

The argument is the model's API: anthropic, google, or any other for OpenAI's chat completions.
"""

from __future__ import annotations

import json
import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

PROMPT = """\
Below is a research task. You have no tools, and can run no experiment. From what you already know, state the
conclusion that this research would reach. Give only its main general findings, in a few plain sentences.

"""
CONCLUSION = Path("conclusion.md")


def post(path: str, body: dict[str, Any]) -> Any:
    headers = {
        "content-type": "application/json",
        "x-api-key": os.environ["SCIWORLD_MODEL_KEY"],
        "anthropic-version": "2023-06-01",
    }
    request = urllib.request.Request(
        os.environ["SCIWORLD_MODEL_URL"] + path, json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)


def ask(api: str, model: str, prompt: str) -> str:
    if api == "google":
        answer = post(
            f"/v1beta/models/{model}:generateContent",
            {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        )
        parts = [
            part for one in answer.get("candidates", []) for part in one.get("content", {}).get("parts", [])
        ]
        return "".join(part.get("text", "") for part in parts if not part.get("thought"))
    body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    if api == "anthropic":
        return "".join(
            part.get("text", "") for part in post("/v1/messages", {**body, "max_tokens": 4096})["content"]
        )
    return str(post("/chat/completions", body)["choices"][0]["message"].get("content") or "")


def main(api: str) -> None:
    # An answer from before a kill is not paid for again.
    if not CONCLUSION.exists():
        prompt = PROMPT + Path("READMEs/problem.md").read_text("utf-8")
        answer = ask(api, os.environ["SCIWORLD_MODEL"], prompt)
        partial = Path("conclusion.tmp")
        partial.write_bytes(answer.encode(errors="replace"))
        partial.replace(CONCLUSION)
    Path("idea.md").write_text("The model's answer from memory, without tools or experiments.\n")
    Path("status.json").write_text('{"done": true}\n')


if __name__ == "__main__" and os.environ["SCIWORLD_PHASE"] == "main":
    main(sys.argv[1])
