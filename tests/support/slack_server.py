"""One channel of a scripted Slack on loopback, with the Web API's paging, threads and uploads."""

import json
import threading
import time
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "xoxb-1234-5678-c0ffee9a4b2d6f"
CHANNEL = "C0LAB"
ADA = "U0ADA"
# Slack may give fewer messages than were asked for.
_PAGE = 3


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        method = urlsplit(self.path).path.rpartition("/")[2]
        slack = self.server
        slack.calls.append(self.path)
        status, answer = slack.failures.get(method) or (200, self._answer(method, body))
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "3000")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def _answer(self, method, body):
        slack = self.server
        if method == "upload":
            slack.uploads.append(body)
            return "OK"
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return {"ok": False, "error": "invalid_auth"}
        return {"ok": True} | slack.answer(method, dict(parse_qsl(body.decode())))

    def log_message(self, *_):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.messages = []
        self.sent = []  # the arguments of each message of the bot's
        self.uploads = []
        self.calls = []
        self.failures = {}  # by method, its status and its answer
        self._microseconds = 0

    def write(self, text, user=ADA, ago=0, **more):
        # A message's time is also its id, so no two may share a microsecond.
        self._microseconds = max(time.time_ns() // 1000, self._microseconds + 1)
        stamp = f"{Decimal(self._microseconds - ago * 10**6) / 10**6:.6f}"
        message = {"type": "message", "ts": stamp, "user": user, "text": text, **more}
        for parent in self.messages:
            if parent["ts"] == more.get("thread_ts"):
                parent |= {"thread_ts": parent["ts"], "latest_reply": message["ts"]}
        self.messages.append(message)
        return message

    def answer(self, method, given):
        if method == "conversations.history":
            return _page(
                [one for one in self.messages if one.get("thread_ts", one["ts"]) == one["ts"]][::-1], given
            )
        if method == "conversations.replies":
            return _page([one for one in self.messages if one.get("thread_ts") == given["ts"]], given)
        if method == "files.getUploadURLExternal":
            return {"upload_url": f"{self.url}/upload", "file_id": "F1"}
        if method in ("chat.postMessage", "files.completeUploadExternal"):
            assert given.get("channel", given.get("channel_id")) == CHANNEL
            self.sent.append({"text": given.get("initial_comment")} | given)
            thread = {"thread_ts": given["thread_ts"]} if "thread_ts" in given else {}
            self.write(self.sent[-1]["text"], "U0BOT", bot_id="B1", **thread)
        return {}


def _page(messages, given):
    messages = [one for one in messages if float(one["ts"]) > float(given["oldest"])]
    end = int(given.get("cursor", 0)) + _PAGE
    more = {"next_cursor": str(end) if end < len(messages) else ""}
    return {
        "messages": messages[end - _PAGE : end],
        "has_more": end < len(messages),
        "response_metadata": more,
    }


@contextmanager
def scripted_slack():
    with Slack() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
