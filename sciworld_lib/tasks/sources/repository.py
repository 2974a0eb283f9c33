"""Git on the host, the repository that a paper came from, and the gaps in a checkout of it.

That repository holds the held-out evaluator, so no agent may fetch it. A gap is what a source lacks because
git holds only a reference to it: a submodule, or a file in Git LFS.
"""

import logging
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.errors import HarnessError
from sciworld_lib.sandboxes.network import client_env
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import first_few, one_line

_TIME_LIMIT = 1800
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SETTINGS = ("core.hooksPath=/dev/null", "core.autocrlf=false", "gc.auto=0", "maintenance.auto=false")

_URL = re.compile(r"\w[\w+]*://(?:[^/@]*@)?(?P<host>[\w.-]+)(?::(?P<port>\d+))?/+(?P<path>.+)")
_AS_FOR_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>[\w.-]+):(?!//)/*(?P<path>.+)")
GITHUB = "github.com"
_GITHUBS_FILES = "githubusercontent.com"
_ARXIV_ID = re.compile(r"\d{4}\.\d{4,5}")

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n.*oid sha256:", re.DOTALL)
_LARGEST_POINTER = 1024
_GITLINK = b"160000"


class GitError(Exception):
    pass


def git(
    folder: Path, *arguments: str, env: dict[str, str] | None = None, project: Path | None = None
) -> bytes:
    """Runs git and returns its output. The folder must be one that no agent has written to.

    A command that may go to the network is given the `project`, whose `.env` may name a proxy.
    """
    options = [word for setting in _SETTINGS for word in ("-c", setting)]
    logging.getLogger("sciworld").debug("git %s", shlex.join(arguments))
    with client_env(project) if project else nullcontext(dict(os.environ)) as outer:
        inherited = {name: value for name, value in outer.items() if name not in _LOCATIONS}
        try:
            done = subprocess.run(
                ["git", *options, *arguments],
                cwd=folder,
                env=inherited | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"} | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIME_LIMIT,
            )
        except FileNotFoundError:
            raise HarnessError("git is not on PATH", retry=False) from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git did not finish in {_TIME_LIMIT // 60} minutes") from None
    if done.returncode:
        message = one_line(done.stderr.decode(errors="replace"), 300) or f"git ended with {done.returncode}"
        if "No space left" in message or "quota exceeded" in message:
            raise HarnessError(message)
        raise GitError(message)
    return done.stdout


class Remote(NamedTuple):
    host: str
    port: str  # Empty unless it is a web server's unusual one.
    path: str

    @property
    def patterns(self) -> list[str]:
        """The addresses at which its files may be had."""
        if self.port:
            return [f"{self.host}:{self.port}"]
        domains = [self.host, *([_GITHUBS_FILES] if self.host == GITHUB else [])]
        return [
            f"{above}{domain}:{port}" for domain in domains for above in ("", "*.") for port in (22, 80, 443)
        ]


def remotes_of_checkout(folder: Path) -> list[str]:
    """Returns the URLs of the checkout that tracks the folder's files, without their logins."""
    with suppress(GitError):
        # A checkout may belong to a colleague, and these two commands only read.
        trusted = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false")
        lines = git(folder, *trusted, "remote", "-v").decode(errors="replace").splitlines()
        if lines and git(folder, *trusted, "ls-files"):
            urls = (line.partition("\t")[2].partition(" (")[0] for line in lines)
            return sorted({re.sub(r"(?<=://)[^/]*@", "", url) for url in urls})
    return []


def origin_urls(source: Source) -> list[str]:
    """Returns the URL that the source was cloned from, or those of the checkout that it was copied from."""
    origin = source.origin
    return list(filter(None, [origin.get("clone_url"), *origin.get("remotes", ())]))


def remotes(source: Source, paper_id: str, org: str) -> list[Remote]:
    """Lists the paper's repositories. One with an arXiv id may be in the catalogue, wherever it came from."""
    found = [Remote(GITHUB, "", f"{org}/{paper_id}")] if _ARXIV_ID.match(paper_id) else []
    for url in origin_urls(source):
        if parts := _URL.fullmatch(url) or _AS_FOR_SCP.fullmatch(url):
            port = (parts["port"] or "") if url.startswith(("http://", "https://")) else ""
            path = parts["path"].rstrip("/").removesuffix(".git")
            found.append(Remote(parts["host"].lower(), "" if port in ("80", "443") else port, path))
    return found


def fill_gaps(source: Source, run_git: Callable[..., bytes]) -> list[str]:
    """Fetches a checkout's submodules and its files in Git LFS. Returns a sentence for each gap left."""
    gaps = []
    entries = run_git("ls-files", "--stage", "-z").split(b"\0")
    submodules = (entry.partition(b"\t")[2] for entry in entries if entry.startswith(_GITLINK))
    for path in map(os.fsdecode, submodules):
        try:
            run_git("submodule", "update", "--quiet", "--init", "--recursive", "--", path)
        except GitError as error:
            gaps.append(f"the submodule {path} could not be fetched ({one_line(str(error), 160)})")
    why = ""
    if _pointers(source):
        try:
            run_git("lfs", "install", "--local", "--skip-repo")
            run_git("lfs", "pull")
            run_git(
                "submodule", "foreach", "--recursive", "git lfs install --local --skip-repo && git lfs pull"
            )
        except GitError as error:
            lacks_lfs = "not a git command" in str(error)
            why = " (git-lfs is not installed)" if lacks_lfs else f" ({one_line(str(error), 160)})"
    return [*gaps, *_pointer_gaps(source, why)]


def gaps_in_folder(source: Source) -> list[str]:
    """Returns a sentence for each gap in a folder that the user has checked out."""
    paths = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", source.text(".gitmodules"))
    empty = [f"the submodule {path} is not checked out" for path in paths if not source.has(path)]
    return [*empty, *_pointer_gaps(source, "")]


def describe_gaps(source: Source) -> str:
    """Says all that the source lacks, and how to get it. Returns "" if it lacks nothing."""
    origin = source.origin
    if not (gaps := origin.get("gaps")):
        return ""
    mend = f"with git-lfs installed and the submodules in reach, delete {source.root} to fetch it again"
    if folder := origin.get("folder"):
        mend = f"run `git submodule update --init --recursive` and `git lfs pull` in {folder}"
    return f"{'; '.join(gaps)}; {mend}"


def _pointer_gaps(source: Source, why: str) -> Iterator[str]:
    if paths := _pointers(source):
        yield f"there is only a Git LFS pointer for {first_few(paths, 3)}{why}"


def _pointers(source: Source) -> list[str]:
    small = (path for path in source.files() if (source.root / path).stat().st_size < _LARGEST_POINTER)
    return [path for path in small if _POINTER.match((source.root / path).read_bytes())]
