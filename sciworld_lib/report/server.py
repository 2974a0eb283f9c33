"""The report, made anew from the records for each request, so that it shows a sweep in progress."""

from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.additions import linked_files
from sciworld_lib.report.outputs import read_leaderboard
from sciworld_lib.report.pages.addresses import page_of
from sciworld_lib.report.pages.lookup import page_at
from sciworld_lib.report.pages.templating import STYLE

HOST = "127.0.0.1"
_KINDS = {".pdf": "application/pdf", ".png": "image/png"}


def open_server(sweep: Sweep, port: int) -> ThreadingHTTPServer:
    runs = {f"/{page_of(run)}": run for run in sweep.runs()}
    return ThreadingHTTPServer((HOST, port), partial(_Handler, sweep, runs))


class _Handler(BaseHTTPRequestHandler):
    """Serves pages and the files that they link to by name, and no other file."""

    def __init__(self, sweep: Sweep, runs: dict[str, Run], *arguments: Any) -> None:
        self._sweep = sweep
        self._runs = runs
        super().__init__(*arguments)

    def do_GET(self) -> None:
        sweep = self._sweep
        path = urlsplit(self.path).path
        # Another name means a web page that has pointed its own address at this machine.
        if self.headers.get("Host", "").partition(":")[0] not in (HOST, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif path == f"/{STYLE.name}":
            self._send(STYLE.read_text(), "text/css")
        elif page := page_at(sweep, path[1:] or "index.html", lambda: read_leaderboard(sweep)):
            self._send(page)
        elif file := self._linked_file(path):
            self._send(file.read_bytes(), _KINDS.get(file.suffix, "text/plain"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _linked_file(self, path: str) -> Path | None:
        parts = path.split("/")
        run = self._runs.get("/".join(parts[:4]) + ".html")
        return run and linked_files(DataFolder(self._sweep.records_dir).record(run)).get("/".join(parts[4:]))

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the requests out of the terminal."""

    def _send(self, content: str | bytes, kind: str = "text/html") -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8" if kind.startswith("text/") else kind)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(content.encode() if isinstance(content, str) else content)
