"""A model server for `servers`, with the arguments PORT FOLDER [HOST]. It speaks chat completions.

It has the model call the shell with FOLDER/command, and then say that it is done. Other files in FOLDER
steer it: `loading` fails its checks of health, `keyless` lets anyone in, `broken` answers 500, and `stall`
stops an answer half-way. It notes each start in `starts`, and each request in `requests`.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

USAGE = {"prompt_tokens": 100, "completion_tokens": 7}


def note(name, **facts):
    with (folder / name).open("a") as file:
        file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")


def answer_to(body):
    """Returns the answer's two halves."""
    message = {"role": "assistant", "content": "Done."}
    if body["messages"][-1]["role"] != "tool":
        arguments = json.dumps({"command": (folder / "command").read_text()})
        call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": arguments}}
        message = {"role": "assistant", "tool_calls": [call]}
    if not body.get("stream"):
        text = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})
        return text[:20], text[20:]
    first = {"choices": [{"delta": message}]}
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}
    return f"data: {json.dumps(first)}\n\n", f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.begin(503 if (folder / "loading").exists() else 200)

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        has_key = self.headers.get("authorization") == f"Bearer {os.environ['VLLM_API_KEY']}"
        if not has_key or not content:
            self.begin(400 if (folder / "keyless").exists() else 401)
        elif (folder / "broken").exists():
            self.begin(500)
        else:
            self.answer(json.loads(content))

    def answer(self, body):
        first, rest = answer_to(body)
        self.begin(200, len(first + rest), "text/event-stream" if body.get("stream") else "application/json")
        self.wfile.write(first.encode())
        is_stalled = (folder / "stall").exists()
        note("requests", is_stalled=is_stalled)
        if is_stalled:
            time.sleep(600)
        self.wfile.write(rest.encode())

    def begin(self, status, length=0, kind="text/plain"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(length))
        self.end_headers()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    server = ThreadingHTTPServer((sys.argv[3] if sys.argv[3:] else "127.0.0.1", int(sys.argv[1])), Handler)
    print("The key is", os.environ["VLLM_API_KEY"])
    note("starts", key=os.environ["VLLM_API_KEY"], gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
    server.serve_forever()
