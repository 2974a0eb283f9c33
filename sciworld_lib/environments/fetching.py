"""Brings a paper's source and coefficients into `data_dir`, once, and pins them."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from sciworld_lib.config.model import Paper, Sweep
from sciworld_lib.environments.git import GitError, git
from sciworld_lib.environments.source import ORIGIN, Source, is_within
from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing, write_json
from sciworld_lib.records.layout import PaperFolder

_FULL_COMMIT = 40
# The token reaches git through the environment, never an argument.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$SCIWORLD_GIT_TOKEN"; }; f'


def difference(paper: Paper, source: Source) -> str | None:
    """How the config's paper differs from the source that was fetched. Needs no network."""
    origin = source.origin
    if origin.get("arxiv_id", paper.id) != paper.id:
        return f"{source.root} holds the paper {origin['arxiv_id']}"
    if paper.commit and not (commit := origin.get("commit") or "").startswith(paper.commit):
        return f"its commit is {commit[:12] or 'unknown'}, and the config says {paper.commit}"
    if paper.git and origin.get("clone_url") not in (None, paper.git) and not paper.commit:
        return f"it came from {origin['clone_url']}, and the config says {paper.git}"
    folder = Source(Path(paper.path)) if paper.path else None
    if folder and folder.exists and folder.content_hash() != (origin.get("content") or source.content_hash()):
        return f"the files in {paper.path} differ from the copy in {source.root}"
    return None


def fetch(sweep: Sweep, paper: Paper, place: PaperFolder) -> None:
    """Replaces a source that is there. The caller has checked that no run depends on it."""
    if place.source.exists() and not Source(place.source).origin.get("sweep") and any(place.source.iterdir()):
        raise PaperError(f"{place.source} is in the way and was not fetched by a sweep; move it", retry=False)
    place.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place.folder, prefix=".source.tmp-") as staging:
        staged = Source(Path(staging, "source"))
        staged.root.mkdir()
        origin = _copy(Path(paper.path), staged) if paper.path else _clone(sweep, paper, staged, place)
        if not staged.exists:
            raise PaperError(f"{paper.id} is no environment: it has no briefing/problem.md", retry=False)
        stamp = {"arxiv_id": paper.id, "cloned_at": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "sweep": True}
        write_json(staged.root / ORIGIN, stamp | origin)
        if place.source.exists():
            place.source.rename(Path(staging, "old"))
        staged.root.rename(place.source)


def copy_coefficients(paper: Paper, place: PaperFolder) -> None:
    """A folder's coefficients follow the folder: they change no run, only its FNI."""
    for file in Path(paper.path).glob("normalization/coeffs_*.json") if paper.path else ():
        _store(place.coefficients / file.name, file.read_bytes())


def _store(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        with replacing(path) as file:
            file.write(content)


def _copy(folder: Path, staged: Source) -> dict[str, Any]:
    if not folder.is_dir():
        raise PaperError(f"the folder {folder} does not exist", retry=False)
    original = Source(folder)
    if not original.exists:
        return {}
    for path in original.files():
        if not is_within(path, ORIGIN, "normalization"):
            real = original.resolved(path)
            assert real
            target = guarded.clear(staged.root, path)
            if real == path or is_within(real, "normalization"):
                shutil.copy2(folder / path, target)
            else:
                # Stays a link, so that one which leads to held-out files is still known for that.
                target.symlink_to("../" * path.count("/") + real)
    return {"clone_url": None, "commit": None, "content": staged.content_hash()}


def _clone(sweep: Sweep, paper: Paper, staged: Source, place: PaperFolder) -> dict[str, Any]:
    url, options, env = paper.git, [], {}
    if url is None:
        from sciworld_lib.environments.github import GitHub, find_token

        github = GitHub(sweep.org, find_token(sweep.project))
        url = github.clone_url(paper.id)
        if github.token:
            options = ["-c", "credential.helper=", "-c", f"credential.helper={_TOKEN_HELPER}"]
            env = {"SCIWORLD_GIT_TOKEN": github.token}
    remote = str(sweep.project / url) if (sweep.project / url).is_dir() else url

    def run(*arguments: str) -> bytes:
        return git(staged.root, *options, *arguments, env=env)

    origin: dict[str, Any] = {"clone_url": url}
    try:
        run("init", "--quiet", "--template=")
        if run("ls-remote", remote, "refs/heads/normalization"):
            run("fetch", "--depth=1", remote, "refs/heads/normalization")
            origin["coefficients_commit"] = run("rev-parse", "FETCH_HEAD").decode().strip()
            names = run("ls-tree", "--name-only", "FETCH_HEAD", "normalization/").decode().splitlines()
            for name in filter(lambda name: Path(name).match("normalization/coeffs_*.json"), names):
                _store(place.folder / name, run("cat-file", "blob", f"FETCH_HEAD:{name}"))
        revision = "FETCH_HEAD"
        if paper.commit and len(paper.commit) < _FULL_COMMIT:
            # A server takes no abbreviation, so it is looked up in the whole history.
            run("fetch", f"--depth={2**31 - 1}", remote, "+refs/heads/*:refs/remotes/origin/*")
            revision = paper.commit
        else:
            run("fetch", "--depth=1", remote, paper.commit or "HEAD")
        run("checkout", "--quiet", f"{revision}^{{commit}}", "--")
        origin["commit"] = run("rev-parse", "HEAD").decode().strip()
    except GitError as error:
        at = f" at {paper.commit}" if paper.commit else ""
        raise PaperError(f"{url}{at} could not be fetched: {error}") from None
    guarded.remove(staged.root / ".git")
    return origin
