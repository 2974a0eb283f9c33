"""The papers that a GitHub organisation has published, and those of them that a sweep's query stands for."""

import hashlib
import itertools
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.config.paper import MILESTONES, Query
from sciworld_lib.config.settings import load_settings, settings_dir
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.validation import nearest
from sciworld_lib.errors import PaperError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.files.deferral import change
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.scoring.coefficients import Coefficients, coefficient_file
from sciworld_lib.tasks.github import AT_ONCE, GitHub, NotFound
from sciworld_lib.text import count, say

Entry = dict[str, Any]
_NAME = re.compile(r"(\d{4}\.\d{4,5})(v\d+)?([-_.]|$)")


class Catalogue:
    """An organisation's papers, cached for a day. `project` is where `.env` is looked for."""

    def __init__(self, org: str, project: Path) -> None:
        self.org = org
        self.project = project
        self.github = GitHub(project)
        self._cache = settings_dir() / "cache" / f"{org}_repos.json"
        self._found: dict[str, Entry] = {}

    def entries(self, *, refresh: bool = False, may_be_old: bool = True) -> list[Entry]:
        """Lists the finished papers by id. With `may_be_old`, a stale cache serves if GitHub fails."""
        if not refresh and (fresh := self._fresh()) is not None:
            return fresh
        try:
            listed = self._listed()
        except NotFound:
            raise PaperError(f"GitHub has no organisation {self.org}; check --org or the setting") from None
        except PaperError as error:
            if not may_be_old or "repos" not in (cache := read_json(self._cache)):
                raise
            day = time.strftime("%Y-%m-%d %H:%M", time.localtime(cache["timestamp"]))
            say(f"Using the catalogue of {day}, because {error}.")
            return _by_id(cache["repos"])
        entries = _by_id([entry for entry in listed if _is_done(entry)])
        cache = {"timestamp": time.time(), "authenticated": bool(self.github.token), "repos": entries}
        with suppress(OSError):
            write_json(self._cache, cache)
        return entries

    def find(self, paper_id: str, *, by_prefix: bool = False) -> Entry:
        if paper_id not in self._found:
            cached = self._fresh() or []
            matches = [entry for entry in cached if entry["arxiv_id"] == paper_id]
            longer = [entry for entry in cached if by_prefix and entry["arxiv_id"].startswith(paper_id)]
            matches = matches or (longer if len(longer) == 1 else self._search(paper_id))
            if not matches:
                raise PaperError(
                    f"the GitHub organisation {self.org} has no repository for {paper_id}; "
                    "check the id, or look for one with `sw list`",
                    retry=False,
                )
            best = min(matches, key=lambda entry: (not _is_done(entry), entry["repo_name"]))
            self._found |= dict.fromkeys((paper_id, best["arxiv_id"]), best)
        return self._found[paper_id]

    def coefficients(self, repository: str, mode: str, split: str) -> dict[str, Any]:
        """Fetches one file of coefficients, which is empty where none are published."""
        name = coefficient_file(mode, split)
        path = f"/repos/{self.org}/{repository}/contents/normalization/{name}"
        try:
            response = self.github.get(path, "application/vnd.github.raw+json", ref="normalization")
            return guarded.parse_object(response.content, name)
        except (NotFound, guarded.Refused):
            return {}

    def _search(self, paper_id: str) -> list[Entry]:
        """Searches for a paper. If GitHub gives only some of the matches, the whole list is read."""
        found = self.github.search(f"{paper_id} in:name org:{self.org}")
        entries = self._listed() if found is None else filter(None, map(_entry, found))
        return [entry for entry in entries if entry["arxiv_id"] == paper_id]

    def _listed(self) -> list[Entry]:
        """Lists each paper's repository once, though a new one can push it onto the next page too."""
        repositories = self.github.pages(f"/orgs/{self.org}/repos", type="all", sort="full_name")
        by_name = {repository["name"]: repository for repository in repositories}
        return [entry for entry in map(_entry, by_name.values()) if entry]

    def _fresh(self) -> list[Entry] | None:
        """Returns the cached entries, or None if they are too old or may lack private papers."""
        cache = read_json(self._cache)
        if "repos" not in cache or not 0 <= time.time() - cache["timestamp"] < load_settings().cache_ttl:
            return None
        # A token may show private papers too.
        return _by_id(cache["repos"]) if cache.get("authenticated") or not self.github.token else None


def matching(entries: list[Entry], search: str, min_milestone: str) -> list[Entry]:
    """Keeps the entries that have reached the milestone, and have every word of `search`."""
    lowest = min_milestone.strip().lower()
    if lowest and lowest not in MILESTONES:
        fix = nearest(lowest, MILESTONES) or f" They are {', '.join(MILESTONES)}."
        raise UserError(f"{min_milestone} is no milestone.{fix}")

    def has_every_word(entry: Entry) -> bool:
        text = " ".join([entry["arxiv_id"], entry["title"], *entry["topics"]]).lower()
        return all(word in text for word in search.lower().split())

    return [
        entry
        for entry in filter(has_every_word, entries)
        if not lowest or _rank(entry) >= MILESTONES.index(lowest)
    ]


def best_first(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (-_rank(entry), entry["arxiv_id"]))


def _rank(entry: Entry) -> int:
    return MILESTONES.index(entry["milestone"]) if entry["milestone"] in MILESTONES else -1


def _by_id(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry["arxiv_id"])


def _is_done(entry: Entry) -> bool:
    return "done" in entry["topics"]


def _entry(repository: dict[str, Any]) -> Entry | None:
    if not (name := _NAME.match(repository["name"])):
        return None
    description = repository.get("description") or ""
    prefix, colon, title = description.partition(":")
    milestone = prefix.strip().lower()
    if not colon or milestone not in (*MILESTONES, "not_possible"):
        milestone = "none"
        title = description
    return {
        "arxiv_id": name[1],
        "milestone": milestone,
        "title": title.strip() or repository["name"],
        "repo_name": repository["name"],
        "clone_url": repository["clone_url"],
        "topics": repository.get("topics") or [],
        **{key: repository.get(key) for key in ("created_at", "pushed_at", "html_url", "private")},
    }


def resolve(sweep: Sweep, query: Query) -> list[str]:
    """Returns the ids of the query's papers. They are pinned when first looked up, so a rerun has the same.

    Raising the limit adds papers to the pinned ones, and lowering it takes the first of them.
    """
    wanted = {
        "org": sweep.org,
        "search": sorted(query.search.lower().split()),
        "min_milestone": query.min_milestone,
        "has_fni": query.has_fni,
    }
    name = hashlib.sha256(json.dumps(wanted).encode()).hexdigest()[:16]
    path = DataFolder(sweep.records_dir).queries / f"{name}.json"
    pinned = read_json(path)
    papers: list[str] = pinned.get("papers", [])
    if not papers or (query.limit or float("inf")) > (pinned["limit"] or float("inf")):
        try:
            papers = _extended(papers, sweep, query)
        except PaperError as error:
            raise UserError(f"The papers of a query can't be looked up: {error}.") from None
        if papers:
            change(lambda: _pin(path, {"query": wanted, "limit": query.limit, "papers": papers}))
    return papers[: query.limit]


def _pin(path: Path, answer: dict[str, Any]) -> None:
    write_json(path, answer)
    say(f"A query found {count(len(answer['papers']), 'paper')}, now pinned in {path}.")


def _extended(papers: list[str], sweep: Sweep, query: Query) -> list[str]:
    """Adds the catalogue's best matches to `papers`, up to the query's limit."""
    catalogue = Catalogue(sweep.org, sweep.project)
    found = dict.fromkeys(papers)
    # An old catalogue would pin a list that lacks the newer papers.
    entries = catalogue.entries(may_be_old=False)
    candidates = iter(best_first(matching(entries, query.search, query.min_milestone)))

    def is_wanted(entry: Entry) -> bool:
        if query.has_fni is None or entry["arxiv_id"] in papers:
            return True
        files = (catalogue.coefficients(entry["repo_name"], mode, "test") for mode in reversed(sweep.modes))
        return query.has_fni == any(Coefficients(file).cells for file in files)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        while len(found) < (query.limit or float("inf")):
            if not (batch := list(itertools.islice(candidates, AT_ONCE))):
                break
            kept = itertools.compress(batch, pool.map(is_wanted, batch))
            found |= dict.fromkeys(entry["arxiv_id"] for entry in kept)
    return list(found)[: query.limit]
