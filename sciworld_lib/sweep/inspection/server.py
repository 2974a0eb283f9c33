"""The HTTP server of `sw inspect`."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from sciworld_lib.report.pages.addresses import INDEX
from sciworld_lib.sweep.inspection.access import HOST, Access
from sciworld_lib.sweep.inspection.site import Page, Site
from sciworld_lib.text import one_line

_TEXT = "text/plain; charset=utf-8"
_KINDS = {
    ".css": "text/css; charset=utf-8",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # The address holds the secret.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Server(ThreadingHTTPServer):
    """Serves a site on loopback. Making it raises OSError if the port can't be used."""

    # A page asks for all its figures at once.
    request_queue_size = 64

    def __init__(self, site: Site, port: int) -> None:
        super().__init__((HOST, port), _Handler)
        self.site = site
        self.access = Access(self.server_port)

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.server_port}/{self.access.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    # A connection that says nothing holds a thread for only this long.
    timeout = 60

    def handle(self) -> None:
        # The reader may leave a page before it has come.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        secret, slash, address = url.path.removeprefix("/").partition("/")
        if url.path == "/favicon.ico":
            self._send("", _TEXT, HTTPStatus.NO_CONTENT)
        elif refusal := self.server.access.refusal(self.client_address, self.headers.get("Host", ""), secret):
            self._send(refusal, _TEXT, HTTPStatus.FORBIDDEN)
        elif not slash:
            # Without the slash, the page's links would lead past the secret.
            self._send("", _TEXT, HTTPStatus.FOUND, Location=f"/{secret}/")
        else:
            self._send(*self._answer(unquote(address) or INDEX, parse_qs(url.query)))

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the requests, and with them the secret, out of the terminal."""

    def _answer(self, address: str, query: dict[str, list[str]]) -> tuple[str | bytes, str, HTTPStatus]:
        site = self.server.site
        suffix = PurePosixPath(address).suffix
        try:
            if suffix == ".html" and (page := site.page(address)):
                if "edition" in query:
                    return _news(page, query["edition"][0]), "application/json", HTTPStatus.OK
                return page.whole, "text/html; charset=utf-8", HTTPStatus.OK
            if (content := site.file(address, query.get("v", [""])[0])) is not None:
                return content, _KINDS.get(suffix, _TEXT), HTTPStatus.OK
        except Exception as error:
            reason = one_line(f"The report can't be made at the moment ({type(error).__name__}: {error}).")
            return reason, _TEXT, HTTPStatus.INTERNAL_SERVER_ERROR
        return "The sweep, as it is now, has no such page.", _TEXT, HTTPStatus.NOT_FOUND

    def _send(self, content: str | bytes, kind: str, status: HTTPStatus, **more: str) -> None:
        body = content.encode(errors="replace") if isinstance(content, str) else content
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body), **more}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _news(page: Page, edition: str) -> str:
    """Tells live.js what is new. It gets the page itself only if it has another edition."""
    html = None if page.edition == edition else page.html
    return json.dumps({"edition": page.edition, "html": html, "now": page.now, "notice": page.notice})
