"""GitHub's REST API: the token, retries, rate limits and paging."""

import logging
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from sciworld_lib.config.credentials import variables
from sciworld_lib.errors import PaperError
from sciworld_lib.text import one_line, say

AT_ONCE = 6
_TOKENS = ("SCIWORLD_GITHUB_TOKEN", "GITHUB_TOKEN", "GH_TOKEN")
_HEADERS = {"X-GitHub-Api-Version": "2022-11-28", "User-Agent": "sciworld-cli"}
_RETRY = Retry(
    total=3,
    backoff_factor=0.3,
    status_forcelist=(500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
_PAGE = 100
# The search limit is counted by the minute, so a short wait gets a long list of papers through.
_LONGEST_WAIT = 90
_WAITS = 5


class NotFound(PaperError):
    pass


def find_token(project: Path) -> str | None:
    known = variables(project)
    if token := next((known[name].strip() for name in _TOKENS if name in known), None):
        return token
    with suppress(OSError, subprocess.SubprocessError):
        command = ["gh", "auth", "token"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10)
        if not done.returncode and done.stdout.strip():
            return done.stdout.strip()
    with suppress(OSError, ValueError):
        for url in map(urlsplit, (Path.home() / ".git-credentials").read_text().split()):
            if url.hostname == "github.com" and (token := url.password or url.username):
                return unquote(token)
    return None


class GitHub:
    """Drops a token that GitHub refuses, since public papers need none."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._api = os.environ.get("SCIWORLD_GITHUB_API", "https://api.github.com").rstrip("/")
        self._session = requests.Session()
        self._session.mount(self._api, HTTPAdapter(max_retries=_RETRY))

    @cached_property
    def token(self) -> str | None:
        return find_token(self._project)

    def get(self, path: str, accept: str = "application/vnd.github+json", **query: Any) -> requests.Response:
        for _ in range(_WAITS):
            token = self.token
            headers = _HEADERS | {"Accept": accept} | ({"Authorization": f"Bearer {token}"} if token else {})
            try:
                response = self._session.get(self._api + path, params=query, headers=headers, timeout=30)
            except requests.RequestException as error:
                cause = type(error).__name__
                raise PaperError(f"GitHub can't be reached ({cause}); check the network or proxy") from None
            logging.getLogger("sciworld").debug("GET %s: %s", response.url, response.status_code)
            if response.ok:
                return response
            if response.status_code == 401 and token:
                say("GitHub refuses your token. Going on without it, so private papers won't show.")
                self.token = None
            elif (wait := _rate_limit_wait(response)) is None:
                kind = NotFound if response.status_code == 404 else PaperError
                raise kind(f"GitHub answered {response.status_code}: {one_line(response.text, 200)}")
            elif wait <= _LONGEST_WAIT:
                say(f"Waiting {wait:.0f} seconds for GitHub's rate limit.")
                time.sleep(wait)
            else:
                break
        reset = time.strftime("%H:%M %Z", time.localtime(time.time() + (_rate_limit_wait(response) or 0)))
        way_out = "try again then" if self.token else "try again then, or set GITHUB_TOKEN for a higher one"
        raise PaperError(f"GitHub's rate limit is spent until {reset}; {way_out}", retry=False)

    def pages(self, path: str, **query: Any) -> list[Any]:
        """Every item. One bad page fails them all."""

        def page(number: int) -> requests.Response:
            return self.get(path, per_page=_PAGE, page=number, **query)

        responses = [page(1)]
        if last := responses[0].links.get("last"):
            count = int(parse_qs(urlsplit(last["url"]).query)["page"][0])
            with ThreadPoolExecutor(AT_ONCE) as pool:
                responses += pool.map(page, range(2, count + 1))
        else:
            while len(body(responses[-1])) >= _PAGE:
                responses.append(page(len(responses) + 1))
        return [item for response in responses for item in body(response)]


def body(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise PaperError("GitHub's answer is not JSON; a proxy or login page may be in the way") from None


def _rate_limit_wait(response: requests.Response) -> float | None:
    if response.status_code not in (403, 429):
        return None
    if response.headers.get("retry-after", "").isdecimal():
        return float(response.headers["retry-after"])
    if response.headers.get("x-ratelimit-remaining") == "0":
        return max(float(response.headers.get("x-ratelimit-reset", 0)) - time.time(), 0) + 1
    return 60 if "rate limit" in response.text.lower() else None
