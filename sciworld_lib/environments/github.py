"""Finds a paper's repository in a GitHub organisation."""

import os
import re
import time
from pathlib import Path
from typing import Any

import requests

from sciworld_lib.config.credentials import variables
from sciworld_lib.errors import PaperError
from sciworld_lib.text import one_line

_TOKENS = ("SCIWORLD_GITHUB_TOKEN", "GITHUB_TOKEN", "GH_TOKEN")
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# The search limit is counted by the minute, so a short wait gets a long list of papers through.
_LONGEST_WAIT = 90
_WAITS = 5


def find_token(project: Path) -> str | None:
    known = variables(project)
    return next((known[name] for name in _TOKENS if name in known), None)


class GitHub:
    """Drops a token that GitHub refuses, since public papers need none."""

    def __init__(self, org: str, token: str | None) -> None:
        self.org = org
        self.token = token
        self._api = os.environ.get("SCIWORLD_GITHUB_API", "https://api.github.com").rstrip("/")

    def clone_url(self, paper: str) -> str:
        found = self._get("/search/repositories", q=f"{paper} in:name org:{self.org}", per_page="20")
        name = re.compile(rf"{re.escape(paper)}(v\d+)?([-_.]|$)")
        matches = [repo for repo in found.get("items", ()) if name.match(repo["name"])]
        if not matches:
            raise PaperError(f"the GitHub organisation {self.org} has no repository for {paper}", retry=False)
        best = min(matches, key=lambda repo: ("done" not in repo.get("topics", ()), repo["name"]))
        return str(best["clone_url"])

    def _get(self, path: str, **query: str) -> Any:
        for _ in range(_WAITS):
            headers = _HEADERS | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
            try:
                response = requests.get(self._api + path, params=query, headers=headers, timeout=30)
                if response.ok:
                    return response.json()
            except requests.RequestException as error:
                raise PaperError(f"GitHub could not be reached ({type(error).__name__})") from None
            if response.status_code == 401 and self.token:
                self.token = None
            elif (wait := _rate_limit_wait(response)) is None:
                raise PaperError(f"GitHub answered {response.status_code}: {one_line(response.text, 200)}")
            elif wait <= _LONGEST_WAIT:
                time.sleep(wait)
            else:
                break
        raise PaperError("GitHub's rate limit is spent; set GITHUB_TOKEN or try again later", retry=False)


def _rate_limit_wait(response: requests.Response) -> float | None:
    if response.status_code not in (403, 429):
        return None
    if "retry-after" in response.headers:
        return float(response.headers["retry-after"])
    if response.headers.get("x-ratelimit-remaining") == "0":
        return max(float(response.headers.get("x-ratelimit-reset", 0)) - time.time(), 0) + 1
    return 60 if "rate limit" in response.text.lower() else None
