"""Finds each agent's skills, and keeps a copy of each under the hash of its files.

A repository is fetched once, by the first call that plans. Jobs read only the copies.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.equipment import Skill
from sciworld_lib.config.github_pages import GitHubPage
from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import read_text
from sciworld_lib.config.validation import without_schema
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.files.deferral import change
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.tasks.sources.repository import GitError, git
from sciworld_lib.text import one_line, say

_MANIFEST = "SKILL.md"
_MAX_BYTES = 64 * 2**20  # A skill is copied for every turn.
_FULL_COMMIT = 40
_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}")
_LEFT_OUT = {".git", "__pycache__", ".DS_Store", ".env", ".venv", "node_modules"}
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)


def with_skills(sweep: Sweep) -> Sweep:
    """Returns the sweep with every skill named, pinned and copied."""
    if (writeup := sweep.writeup) and writeup.agent:
        sweep = replace(sweep, writeup=replace(writeup, agent=_equipped(sweep, writeup.agent)))
    return replace(sweep, agents={label: _equipped(sweep, agent) for label, agent in sweep.agents.items()})


def _equipped(sweep: Sweep, agent: Agent) -> Agent:
    found: list[Skill] = []
    for index, skill in enumerate(agent.skills):
        try:
            skill = kept(skill, sweep)
            if any(other.name == skill.name for other in found):
                raise UserError(f"Another skill is named {skill.name} too. Remove one.")
        except (UserError, OSError) as error:
            raise UserError(f"Nothing was started. agents.{agent.label}.skills[{index}]: {error}") from None
        found.append(skill)
    if agent.strategy and agent.strategy.reflector:
        agent = replace(agent, strategy=replace(agent.strategy, reflector=_equipped(sweep, agent.reflector)))
    return replace(agent, skills=found)


def kept(skill: Skill, sweep: Sweep) -> Skill:
    """Returns one skill named, pinned and copied."""
    store = DataFolder(sweep.records_dir).skills
    if not skill.path:
        return _fetched(skill, sweep, store)
    with opened(skill, sweep.project) as folder:
        return folder.keep(skill.name, store)


def _fetched(skill: Skill, sweep: Sweep, store: Path) -> Skill:
    pin = read_json(_pin_file(store, skill))
    if pin and (store / pin["digest"]).is_dir():
        return Skill(**pin)
    wanted = replace(skill, git=pin["git"], commit=pin["commit"]) if pin else skill
    with opened(wanted, sweep.project) as folder:
        found = folder.keep(skill.name, store)
    change(lambda: _pin(skill, found, store))
    return found


@dataclass(frozen=True)
class SkillFolder:
    """The folder that an entry of `skills` names, with one skill or several below it."""

    entry: Skill  # For a repository, it has the commit that is checked out.
    folder: Path
    checkout: Path | None = None  # No link may lead out of this. Only the user's own folder has none.

    @property
    def names(self) -> list[str]:
        """Lists the skills here. A skill's own folder counts as one, whatever lies below it."""
        if (self.folder / _MANIFEST).is_file():
            return [_name_in(self.folder)]
        return sorted(self._folders())

    def keep(self, name: str | None, store: Path) -> Skill:
        """Copies a skill into the store, and returns it with its name and digest."""
        folder = self._chosen(name)
        files = _files(folder, self.checkout)
        name, manifest = _manifest(folder / _MANIFEST)
        contents = {path: file.read_bytes() for path, file in files.items()} | {_MANIFEST: manifest.encode()}
        modes = {path: 0o755 if file.stat().st_mode & 0o100 else 0o644 for path, file in files.items()}
        listing = [
            (path, modes[path], hashlib.sha256(contents[path]).hexdigest()) for path in sorted(contents)
        ]
        digest = short_digest(repr(listing))
        change(lambda: _copy(contents, modes, store / digest))
        found = replace(self.entry, name=name, digest=digest)
        page = GitHubPage.parse(found.git or "")
        if page and page.parts and found.commit and self.checkout:
            return replace(found, git=page.permalink(found.commit, str(folder.relative_to(self.checkout))))
        return found

    def _chosen(self, name: str | None) -> Path:
        """Finds a skill's folder by its own name or by the folder's. An only skill needs no name."""
        if not name and (self.folder / _MANIFEST).is_file():
            return self.folder
        named = self._folders()
        by_folder = {folder.name: folder for folder in named.values()}
        if not name and len(named) == 1:
            (name,) = named
        if chosen := (by_folder | named).get(name or ""):
            return chosen
        names = one_line(", ".join(sorted(named)), 300)
        raise UserError(f"{self._source} holds the skills {names}. Set name to one of them.")

    def _folders(self) -> dict[str, Path]:
        named: dict[str, Path] = {}
        folders = (file.parent for file in self.folder.rglob(_MANIFEST) if file.is_file())
        for folder in sorted(folders, key=lambda folder: (len(folder.parts), folder)):
            named.setdefault(_name_in(folder), folder)
        if not named:
            raise UserError(f"{self._source} holds no {_MANIFEST}. Check the address, and the file's name.")
        return named

    @property
    def _source(self) -> str | None:
        return self.entry.path or self.entry.git


@contextmanager
def opened(skill: Skill, project: Path) -> Iterator[SkillFolder]:
    """Yields the folder that an entry names. A repository is fetched for as long as the block lasts."""
    if skill.path:
        folder = Path(skill.path)
        folder = folder.parent if folder.name == _MANIFEST else folder
        if not folder.is_dir():
            raise UserError(f"{skill.path} is no folder. Give a skill's folder, a URL or OWNER/REPO@SKILL.")
        yield SkillFolder(skill, folder)
        return
    with tempfile.TemporaryDirectory(prefix="sciworld-skill-") as temporary:
        checkout = Path(temporary).resolve()
        try:
            remote, revision, path = _located(skill, checkout, project)
            commit = _check_out(checkout, remote, revision, project)
        except GitError as error:
            raise UserError(
                f"{skill.git} could not be fetched ({error}). Check the address and the commit, and start "
                "the sweep where there is network, as `sw sweep --submit` does on a login node."
            ) from None
        folder = Path(os.path.realpath(checkout / path))
        if not folder.exists() or not folder.is_relative_to(checkout):
            raise UserError(f"{remote} has no {path} at {commit[:12]}. Check the address.")
        yield SkillFolder(
            replace(skill, commit=commit), folder if folder.is_dir() else folder.parent, checkout
        )


def _located(skill: Skill, folder: Path, project: Path) -> tuple[str, str, str]:
    """Returns the repository, the revision and the path that an entry stands for."""
    assert skill.git
    if not (page := GitHubPage.parse(skill.git)):
        remote = str(project / skill.git) if (project / skill.git).is_dir() else skill.git
        return remote, skill.commit or "HEAD", ""
    if not page.parts:
        return page.address, skill.commit or "HEAD", ""
    remote = f"{page.repository}.git"
    listing = git(folder, "ls-remote", "--heads", "--tags", "--", remote, project=project)
    revision, path = page.split(listing.decode(errors="replace").split()[1::2])
    is_known = revision.startswith("refs/") or revision == "HEAD" or _COMMIT.fullmatch(revision)
    if not skill.commit and not is_known:
        raise GitError(f"it has no branch or tag {revision}")
    return remote, skill.commit or revision, path


def pinned_entry(found: Skill, store: Path) -> str | dict[str, str]:
    """Returns the entry for a sweep file that names a fetched skill at its commit, and stores that pin."""
    assert found.git and found.name and found.commit
    page = GitHubPage.parse(found.git)
    if page and page.parts:
        change(lambda: _pin(Skill(git=found.git), found, store))
        return found.git
    change(lambda: _pin(found, found, store))
    return {"git": found.git, "name": found.name, "commit": found.commit}


def _pin(skill: Skill, found: Skill, store: Path) -> None:
    assert found.commit
    # A submitted controller's config and an exported one name the skill in full.
    for spelling in (skill, found):
        write_json(_pin_file(store, spelling), vars(found))
    say(f"The skill {found.name} is now pinned at {found.commit[:12]} of {skill.git}.")


def _pin_file(store: Path, skill: Skill) -> Path:
    return store / f"{short_digest(repr((skill.git, skill.name, skill.commit)))}.json"


def _check_out(folder: Path, remote: str, commit: str, project: Path) -> str:
    git(folder, "init", "--quiet", "--template=")
    if _COMMIT.fullmatch(commit) and len(commit) < _FULL_COMMIT:
        # A server takes no abbreviation.
        git(folder, "fetch", "--", remote, "+refs/heads/*:refs/remotes/origin/*", project=project)
    else:
        git(folder, "fetch", "--depth=1", "--", remote, commit, project=project)
        commit = "FETCH_HEAD"
    git(folder, "checkout", "--quiet", f"{commit}^{{commit}}", "--")
    return git(folder, "rev-parse", "HEAD").decode().strip()


def _copy(contents: dict[str, bytes], modes: dict[str, int], copy: Path) -> None:
    if copy.is_dir():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".tmp-") as staging:
        for path, content in contents.items():
            target = Path(staging, "skill", path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            target.chmod(modes[path])
        # Another call may have been quicker.
        if not copy.is_dir():
            shutil.move(Path(staging, "skill"), copy)


def _name_in(folder: Path) -> str:
    """Returns the name of the folder's skill, or the folder's own if the manifest is faulty."""
    with suppress(UserError):
        return _manifest(folder / _MANIFEST)[0]
    return folder.name


def _files(folder: Path, within: Path | None) -> dict[str, Path]:
    files = {}
    size = 0
    for file in folder.rglob("*"):
        path = file.relative_to(folder)
        if _LEFT_OUT & set(path.parts) or (file.is_dir() and not file.is_symlink()):
            continue
        if not file.is_file() or (within and not file.resolve().is_relative_to(within.resolve())):
            raise UserError(f"Its {path} is no file, or a link out of its repository. Put a copy there.")
        size += file.stat().st_size
        if size > _MAX_BYTES:
            raise UserError(f"It is larger than {_MAX_BYTES // 2**20} MiB. Give data through bind_paths.")
        files[path.as_posix()] = file
    return files


def _manifest(path: Path) -> tuple[str, str]:
    """Returns a skill's name, and its text in the form that every CLI reads. They skip any other silently."""
    from sciworld_lib.config.yaml_text import YamlError, parse_yaml

    fix = "Begin it with the lines ---, name: my-skill, description: WHEN TO USE IT, and ---."
    if not (parts := _FRONT_MATTER.match(read_text(path))):
        raise UserError(f"{path} has no front matter. {fix}")
    try:
        fields = without_schema(parse_yaml(parts[1]))
    except YamlError as error:
        raise UserError(
            f"The front matter of {path} is not valid YAML ({one_line(str(error), 200)}). "
            "Put a value that holds a colon in quotes, and use no tab or non-breaking space."
        ) from None
    for key in ("name", "description"):
        if not isinstance(fields, dict) or not isinstance(fields.get(key), str) or not fields[key].strip():
            raise UserError(f"{path} has no {key}. {fix}")
    if not _NAME.fullmatch(name := fields["name"]):
        raise UserError(f"The name in {path} is {name!r}. Use up to 64 of a-z, 0-9 and single hyphens.")
    return name, f"---\n{parts[1]}\n---\n{parts[2]}"
