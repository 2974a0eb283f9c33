"""Brings a paper's source and coefficients into `data_dir`, once, and pins them."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.run import MODES
from sciworld_lib.errors import PaperError, UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import read_json, write_bytes, write_json
from sciworld_lib.files.clones import clone
from sciworld_lib.files.deferral import change
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.scoring.coefficients import coefficient_file
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.tasks.catalogue import Catalogue
from sciworld_lib.tasks.formats.base import Format
from sciworld_lib.tasks.formats.registry import format_of, is_task, signs
from sciworld_lib.tasks.sources.repository import (
    GitError,
    fill_gaps,
    gaps_in_folder,
    git,
    remotes_of_checkout,
)
from sciworld_lib.tasks.sources.source import ORIGIN, Source, coefficients_hash, is_within
from sciworld_lib.text import say

_FULL_COMMIT = 40
_TICK = 2  # A file system's time stamps may be this many seconds apart.
# The token reaches git through the environment, never an argument.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$SCIWORLD_GIT_TOKEN"; }; f'


def difference(paper: Paper, source: Source, *, under_any_id: bool = False) -> str | None:
    """Says how the config's paper differs from the source that was fetched. It needs no network."""
    origin = source.origin
    if not under_any_id and origin.get("arxiv_id", paper.id) != paper.id:
        return f"{source.root} holds the paper {origin['arxiv_id']}"
    if paper.commit and not (commit := origin.get("commit") or "").startswith(paper.commit):
        return f"its commit is {commit[:12] or 'unknown'}, and the config says {paper.commit}"
    if paper.git and origin.get("clone_url") not in (None, paper.git) and not paper.commit:
        return f"it came from {origin['clone_url']}, and the config says {paper.git}"
    if origin.get("content") and not paper.path:
        return "it was copied from a folder, and the config names a repository"
    folder = Source(Path(paper.path)) if paper.path else None
    # An export's config names the source itself.
    if folder and folder.root != source.root and is_task(folder.root) and not _is_copy(folder, source):
        return f"the files in {paper.path} differ from the copy in {source.root}"
    return None


def _is_copy(folder: Source, source: Source) -> bool:
    """Tells whether the source is a copy of the folder as that is now.

    The folder's content is read only if its files' sizes or times have changed since it was last equal.
    """
    if not (content := source.origin.get("content")):
        return folder.content_hash() == source.content_hash()
    task = format_of(folder.root)
    if task and (pin := task.pin()):
        return bool(pin == content)
    files = task.imported() if task else list(folder.files())
    facts = {path: os.stat(f"{folder.root}/{path}") for path in files}
    listing = [(path, f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for path, f in facts.items()]
    stamp = {"stamp": _hash(ascii((content, listing)).encode())}
    stamp_file = PaperFolder(source.root.parent).compared
    if read_json(stamp_file) == stamp:
        return True
    # A file could change again within the tick of its time stamp.
    is_settled = all(f.st_ctime < time.time() - _TICK for f in facts.values())
    if folder.content_hash(files) != content:
        return False
    if is_settled:
        change(lambda: _remember(stamp_file, stamp))
    return True


def _remember(file: Path, stamp: dict[str, str]) -> None:
    with suppress(OSError):
        write_json(file, stamp)


def fetch(paper: Paper, catalogue: Catalogue, target: Path, coefficients: Path | None) -> None:
    """Fetches the paper's source into `target`. The caller has checked that no run depends on what is there.

    Without a folder for the `coefficients`, they go inside the source, as in a hand-made one.
    """
    if target.exists() and not Source(target).exists and any(target.iterdir()):
        raise PaperError(f"{target} is in the way and is no environment; move it", retry=False)
    # The address is looked up first, so that an unknown paper leaves nothing behind.
    url = "" if paper.path else paper.git or catalogue.find(paper.id)["clone_url"]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".source.tmp-") as staging:
        staged = Source(Path(staging, "source"))
        staged.root.mkdir()
        if not paper.path:
            fetched = Source(target).origin.get("coefficients", {})
            origin = _clone(
                paper, url, catalogue, staged, coefficients or staged.root / "normalization", fetched
            )
        elif task := format_of(Path(paper.path)):
            origin = _import(task, staged)
        else:
            origin = _copy(Path(paper.path), staged)
        if not staged.exists:
            lacks = (
                f"{paper.path} has none of {', '.join(signs())}" if paper.path else f"it has no {signs()[0]}"
            )
            raise PaperError(f"{paper.id} is no environment: {lacks}", retry=False)
        stamp = {"arxiv_id": paper.id, "cloned_at": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "sweep": True}
        remotes = remotes_of_checkout(Path(paper.path)) if paper.path and os.path.isdir(paper.path) else []
        local = {"folder": paper.path, "remotes": remotes} if paper.path else {}
        write_json(staged.root / ORIGIN, stamp | origin | local)
        if target.exists():
            target.rename(Path(staging, "old"))
        staged.root.rename(target)


def has_new_coefficients(paper: Paper, paper_folder: PaperFolder) -> bool:
    """Tells whether `copy_coefficients` would change any."""
    if not paper.path or not (folder := Path(paper.path, "normalization")).is_dir():
        return False
    given = coefficients_hash(folder, with_own=False)
    return given != coefficients_hash(paper_folder.coefficients, with_own=False)


def copy_coefficients(paper: Paper, paper_folder: PaperFolder) -> None:
    """Brings the coefficients up to date with the paper's own folder. They change only a run's FNI."""
    if paper.path and (folder := Path(paper.path, "normalization")).is_dir():
        for file in folder.glob("coeffs_*.json"):
            _store(paper_folder.coefficients / file.name, file.read_bytes())
        for file in paper_folder.coefficients.glob("coeffs_*.json"):
            if not (folder / file.name).exists():
                file.unlink()


def add_coefficients(paper: Paper, catalogue: Catalogue, paper_folder: PaperFolder) -> None:
    """Fetches the coefficients for a source that `sw` 0.3 fetched, which came without them."""
    origin = Source(paper_folder.source).origin
    is_of_old_sw = origin and not (origin.get("sweep") or paper.path or paper.git)
    if not is_of_old_sw or coefficients_hash(paper_folder.coefficients):
        return
    try:
        repository = catalogue.find(paper.id)["repo_name"]
        documents = {(mode, s): catalogue.coefficients(repository, mode, s) for mode in MODES for s in SPLITS}
    except PaperError as error:
        say(f"{paper.id} has no FNI until `sw plan --fetch` can get its coefficients: {error}.")
        return
    for (mode, split), document in documents.items():
        if document:
            _store(
                paper_folder.coefficients / coefficient_file(mode, split),
                json.dumps(document, indent=2).encode(),
            )


def _store(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        write_bytes(path, content)


def _import(task: Format, staged: Source) -> dict[str, Any]:
    original = Source(task.folder)
    try:
        content = task.pin() or original.content_hash(task.imported())
        if link := next(_links_out(original), None):
            raise UserError(f"{link} is a link that leads out of the task; put the files themselves there")
        task.convert(staged.root).store(staged.root)
    except UserError as error:
        raise PaperError(str(error).rstrip("."), retry=False) from None
    return {"clone_url": None, "commit": None, "content": content, "gaps": gaps_in_folder(original)}


def _links_out(task: Source) -> Iterator[Path]:
    for parent, folders, names in os.walk(task.root):
        folders[:] = [name for name in folders if name[0] != "." and name != "venv"]
        for path in (Path(parent, name) for name in (*folders, *names) if name[0] != "."):
            if path.is_symlink() and not task.resolved(str(path.relative_to(task.root))):
                yield path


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
                clone(folder / path, target)
            else:
                # It stays a link, so that a link to held-out files can still be recognised.
                target.symlink_to("../" * path.count("/") + real)
    return {
        "clone_url": None,
        "commit": None,
        "content": staged.content_hash(),
        "gaps": gaps_in_folder(staged),
    }


def _clone(
    paper: Paper, url: str, catalogue: Catalogue, staged: Source, coefficients: Path, fetched: dict[str, str]
) -> dict[str, Any]:
    """Clones the paper into `staged`, stores its coefficients, and returns its origin.

    `fetched` has the hashes of the coefficient files that an earlier fetch wrote.
    """
    options = []
    # A checkout leaves pointers, so that a failure of Git LFS stands apart.
    env = {"GIT_LFS_SKIP_SMUDGE": "1"}
    files = {}
    if not paper.git and (token := catalogue.github.token):
        # Only this host gets the token, wherever a submodule lies.
        helper = f"credential.{'/'.join(url.split('/')[:3])}.helper"
        options = ["-c", f"{helper}=", "-c", f"{helper}={_TOKEN_HELPER}"]
        env["SCIWORLD_GIT_TOKEN"] = token
    remote = str(catalogue.project / url) if (catalogue.project / url).is_dir() else url
    if os.path.isdir(remote.removeprefix("file://")):
        options += ["-c", "protocol.file.allow=always"]

    def run(*arguments: str) -> bytes:
        return git(staged.root, *options, *arguments, env=env, project=catalogue.project)

    origin: dict[str, Any] = {"clone_url": url}
    try:
        run("init", "--quiet", "--template=")
        # Submodules and Git LFS find their own addresses from this one.
        run("remote", "add", "origin", remote)
        if run("ls-remote", remote, "refs/heads/normalization"):
            run("fetch", "--depth=1", remote, "refs/heads/normalization")
            origin["coefficients_commit"] = run("rev-parse", "FETCH_HEAD").decode().strip()
            names = run("ls-tree", "--name-only", "FETCH_HEAD", "normalization/").decode().splitlines()
            for name in filter(lambda name: Path(name).match("normalization/coeffs_*.json"), names):
                files[Path(name).name] = run("cat-file", "blob", f"FETCH_HEAD:{name}")
        revision = "FETCH_HEAD"
        if paper.commit and len(paper.commit) < _FULL_COMMIT:
            # A server takes no abbreviation, so it is looked up in the whole history.
            run("fetch", f"--depth={2**31 - 1}", remote, "+refs/heads/*:refs/remotes/origin/*")
            revision = paper.commit
        else:
            run("fetch", "--depth=1", remote, paper.commit or "HEAD")
        run("checkout", "--quiet", f"{revision}^{{commit}}", "--")
        origin["commit"] = run("rev-parse", "HEAD").decode().strip()
        origin["gaps"] = fill_gaps(staged, run)
    except GitError as error:
        at = f" at {paper.commit}" if paper.commit else ""
        raise PaperError(f"{url}{at} could not be fetched: {error}") from None
    guarded.remove(staged.root / ".git")
    for name, content in files.items():
        file = coefficients / name
        if file.exists() and _hash(file.read_bytes()) not in (_hash(content), fetched.get(name)):
            say(f"{file} is your own, so it stays in place of the published one.")
        else:
            _store(file, content)
    return origin | {"coefficients": {name: _hash(content) for name, content in files.items()}}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
