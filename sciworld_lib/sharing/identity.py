"""Finds the names, hosts and paths that would tell who made a sweep, and overwrites them in any text."""

import builtins
import html
import json
import keyword
import os
import pwd
import re
import secrets
import socket
import string
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from sciworld_lib.config.credentials import variables
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records import journal
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.network import CERTIFICATES, NETWORK
from sciworld_lib.tasks.sources.repository import GitError, git
from sciworld_lib.tasks.sources.source import Source

_SHORTEST = 4
# Code and records are full of these words, which would break if they changed and which point to nobody.
_COMMON = (
    "root user admin guest nobody test tests ubuntu debian centos rocky linux runner worker agent "
    "model paper "
    "host node login master main local localhost data home work seed mode event score method train turn step "
    "name value path file python docker slurm claude codex gemini sciworld "
    "cluster server compute head default"
)
_ORDINARY = {*_COMMON.split(), *keyword.kwlist, *dir(builtins), *sys.stdlib_module_names}
# These paths are the same on every machine.
_SYSTEM = re.compile(
    r"/|/(usr|bin|sbin|lib|lib64|etc|dev|proc|sys|run|sciworld|home/user)(/.*)?"
    r"|/(tmp|var|var/tmp|opt|home|data|mnt|app|workspace|opt/(conda|venv|homebrew)(/.*)?)"
)
_PUBLIC = re.compile(
    r"localhost|127\..*|::1|0\.0\.0\.0|(.*\.)?(github\.com|pypi\.org|npmjs\.org|anthropic\.com|openai\.com)"
)
_IN_A_HOME = re.compile(r"/(?:home|Users|users)/([^/]+)")
# A word begins after no letter or digit, or else after an escape of JSON, of a URL or of a terminal.
_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%2[Ff0])|(?<=\[[0-9]m)|(?<=[\[;][0-9][0-9]m))"
_END = rb"(?![A-Za-z0-9])"
_AS_A_USER = ("/home/{}", "/Users/{}", "USER={}", "LOGNAME={}", "USERNAME={}", "({}) gid")
_AS_A_HOST = ("HOSTNAME={}", '"host": "{}"', "NODELIST={}", "NODENAME={}", "Linux {} ")


class Identity:
    """Overwrites with text of the same length, so that offsets and binary formats hold."""

    def __init__(self, paths: Iterable[str], users: Iterable[str], hosts: Iterable[str]) -> None:
        folders = {os.path.normpath(path) for path in paths if path.startswith("/")}
        folders = {folder for folder in folders if not _SYSTEM.fullmatch(folder)}
        owners = {*users, *(name for folder in folders for name in _IN_A_HOME.findall(folder))} - {"", "user"}
        machines = {host for host in hosts if host and not _PUBLIC.fullmatch(host)}
        self.ordinary = sorted(filter(_is_ordinary, owners | machines))
        # These are safe to overwrite even in an installed package, whose own words must stay.
        self._phrases: dict[bytes, bytes] = {}
        self._words: dict[bytes, bytes] = {}
        self._add_names(owners, _AS_A_USER)
        self._add_names(machines, _AS_A_HOST)
        for name in filter(_is_ordinary, machines):
            self._add_phrases(name, [f"{owner}@{{}}" for owner in owners])
        for folder in folders:
            self._add_folder(folder)
        self.longest = max(map(len, self._phrases | self._words), default=0)

    def _add_names(self, names: set[str], forms: Iterable[str]) -> None:
        for name in names:
            self._add_phrases(name, forms)
            if not _is_ordinary(name):
                # A name that is more than letters is no word of any package.
                kind = self._words if name.isalpha() else self._phrases
                for spelling in _spellings(name):
                    kind[spelling.lower()] = _pseudonym(spelling)

    def _add_phrases(self, name: str, forms: Iterable[str]) -> None:
        blank = _blank(os.fsencode(name))
        for form in forms:
            before, _, after = map(os.fsencode, form.rpartition("{}"))
            hidden = _blank(before) if before.endswith(b"@") else before
            self._phrases[(before + os.fsencode(name) + after).lower()] = hidden + blank + after

    def _add_folder(self, folder: str) -> None:
        """Adds a folder and those above it, also as a CLI spells them in the name of its state's folder."""
        for path in map(str, (Path(folder), *Path(folder).parents)):
            if _SYSTEM.fullmatch(path) or (path != folder and path.count("/") < 2):
                continue
            forms = (
                (path, re.sub(r"[^A-Za-z0-9]", "-", path), path.replace("/", "%2F"))
                if path.count("/") > 1
                else (path,)
            )
            for spelling in (spelling for form in forms for spelling in _spellings(form)):
                self._phrases[spelling.lower()] = _blank(spelling)

    def hidden(self, content: bytes, *, with_words: bool = True) -> bytes:
        """Returns the content without the identity. A bare name is overwritten only `with_words`."""
        known = self._phrases | self._words if with_words else self._phrases
        lowered = content.lower()
        present = sorted((text for text in known if text in lowered), key=len, reverse=True)
        if not present:
            return content
        pattern = re.compile(b"|".join(map(_pattern_of, present)), re.IGNORECASE)
        return pattern.sub(lambda found: known[found[0].lower()], content)

    def is_in(self, text: str) -> bool:
        return self.hidden(os.fsencode(text)) != os.fsencode(text)


def _is_ordinary(name: str) -> bool:
    return len(name) < _SHORTEST or name.lower() in _ORDINARY or name.isdecimal()


def _spellings(text: str) -> set[bytes]:
    return {os.fsencode(text), json.dumps(text)[1:-1].encode(), os.fsencode(html.escape(text))}


def _blank(text: bytes) -> bytes:
    return re.sub(rb"[^/@]", b"x", text)


def _pseudonym(name: bytes) -> bytes:
    """Returns random letters, so that two names stay two, and neither can be guessed from its stand-in."""
    return "".join(secrets.choice(string.ascii_lowercase) for _ in name).encode()


def _pattern_of(text: bytes) -> bytes:
    # A path of one part, such as /root, is something else at the end of a longer one.
    is_bounded = text[:1].isalnum() or (text[:1] == b"/" and text.count(b"/") == 1)
    return (_START if is_bounded else b"") + re.escape(text) + (_END if text[-1:].isalnum() else b"")


def identity_of(sweep: Sweep, states: Iterable[State], more: list[str]) -> Identity:
    """Gathers what this machine, the sweep file and the records know. `more` has the user's own additions."""
    paths = list(_paths_here(sweep))
    users = [*_users_here(sweep), *(word for word in more if not word.startswith("/"))]
    hosts = [socket.gethostname(), socket.getfqdn()]
    for state in states:
        paths += _paths_in(state)
        hosts += {attempt.host for attempt in state.attempts}
    for host in [host for host in hosts if not re.fullmatch(r"[\d.]*", host)]:
        short, _, domain = host.partition(".")
        hosts += [short, domain if "." in domain else ""]
    users += _senders(sweep)
    known = variables(sweep.project)
    urls = [value for name, value in known.items() if name in NETWORK or name.endswith("_BASE_URL")]
    urls += (agent.base_url or "" for agent in sweep.members)
    urls += (server.url for agent in sweep.members for server in agent.mcp.values())
    for paper_id, paper in sweep.papers.items():
        origin = Source(DataFolder(sweep.records_dir).paper(paper_id).source).origin
        own = [paper.git or "", *origin.get("remotes", ())]
        paths += [origin.get("folder") or "", paper.path or "", paper.image or ""]
        paths += (url.removeprefix("file://") for url in own)
        # A repository that the catalogue lists is public, but any other is likely the author's.
        users += (found[1] for url in own if (found := re.match(r"(?:https?://|ssh://|\w+@)(.+)", url)))
    for url in urls:
        with suppress(ValueError):
            hosts.append(urlsplit(url).hostname or "")
    return Identity([*paths, *more], users, hosts)


def _senders(sweep: Sweep) -> Iterator[str]:
    """Yields the accounts that have steered a run through the channel, each without its service's name."""
    for record in map(DataFolder(sweep.records_dir).record, sweep.runs()):
        with suppress(OSError):
            sent = (event for event in journal.events(record.journal) if event["event"] == "message")
            yield from (event.get("sender", "").partition(":")[2] for event in sent)


def _users_here(sweep: Sweep) -> Iterator[str]:
    yield from (os.environ.get(name, "") for name in ("USER", "LOGNAME"))
    for number in {os.getuid(), sweep.records_dir.stat().st_uid}:
        with suppress(KeyError):
            entry = pwd.getpwuid(number)
            yield from (entry.pw_name, entry.pw_gecos.partition(",")[0])
    for key in ("user.name", "user.email"):
        with suppress(GitError):
            yield git(sweep.project, "config", key).decode(errors="replace").strip()
    yield from (job.get("account") or "" for job in sweep.site.jobs.values())


def _paths_here(sweep: Sweep) -> Iterator[str]:
    folders = (sweep.project, sweep.data_dir, sweep.records_dir, sweep.results_dir, Path.home())
    for folder in (*folders, Path(__file__).parents[1], Path(tempfile.gettempdir())):
        yield from (str(folder), str(folder.resolve()))
    yield from (sys.prefix, sys.base_prefix, os.path.realpath(sys.executable))
    yield from (sweep.image or "", sweep.base_image or "", *sweep.bind_paths.values())
    for name in ("PATH", "LD_LIBRARY_PATH", *CERTIFICATES):
        yield from os.environ.get(name, "").split(os.pathsep)
    words = [*sweep.container_args, *(server.command for server in sweep.servers.values())]
    for agent in sweep.members:
        words += [*agent.command[:1], *agent.env.values()]
        words += (word for server in agent.mcp.values() for word in server.command)
    yield from (path for word in words for path in re.split(r"[\s:=,]", word))


def _paths_in(state: State) -> Iterator[str]:
    """Yields the folders in which a run worked, which may since have moved, or be another machine's."""
    if not state.setup:
        return
    yield state.setup["home"].partition("/envs/")[0]
    yield (state.first_home or "").partition("/envs/")[0]
    yield from map(os.path.dirname, state.setup["files"])
    if definition := state.setup["run"]["pinned"].get("definition"):
        yield definition["project"]
    if state.imported:
        yield state.imported["workspace"].partition("/envs/")[0]
