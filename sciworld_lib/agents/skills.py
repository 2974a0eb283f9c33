"""Finds each agent's skills, and keeps a copy of each under the hash of its files.

A repository is fetched once, by the first call that plans. Jobs read only the copies.
"""

import hashlib
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.equipment import Skill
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
_LEFT_OUT = {".git", "__pycache__", ".DS_Store", ".env", ".venv", "node_modules"}
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)


def with_skills(sweep: Sweep) -> Sweep:
    """Returns the sweep with every skill named, pinned and copied."""
    if (writeup := sweep.writeup) and writeup.agent:
        sweep = replace(sweep, writeup=replace(writeup, agent=_equipped(sweep, writeup.agent)))
    return replace(sweep, agents={label: _equipped(sweep, agent) for label, agent in sweep.agents.items()})


def _equipped(sweep: Sweep, agent: Agent) -> Agent:
    store = DataFolder(sweep.records_dir).skills
    found: list[Skill] = []
    for index, skill in enumerate(agent.skills):
        try:
            skill = _kept(skill, Path(skill.path), store) if skill.path else _fetched(skill, sweep, store)
            if any(other.name == skill.name for other in found):
                raise UserError(f"Another skill is named {skill.name} too. Remove one.")
        except (UserError, OSError) as error:
            raise UserError(f"Nothing was started. agents.{agent.label}.skills[{index}]: {error}") from None
        found.append(skill)
    if agent.strategy and agent.strategy.reflector:
        agent = replace(agent, strategy=replace(agent.strategy, reflector=_equipped(sweep, agent.reflector)))
    return replace(agent, skills=found)


def _fetched(skill: Skill, sweep: Sweep, store: Path) -> Skill:
    assert skill.git
    pin = read_json(_pin_file(store, skill))
    if pin and (store / pin["digest"]).is_dir():
        return Skill(**pin)
    commit = pin.get("commit", skill.commit)
    remote = str(sweep.project / skill.git) if (sweep.project / skill.git).is_dir() else skill.git
    with tempfile.TemporaryDirectory(prefix="sciworld-skill-") as folder:
        try:
            commit = _check_out(Path(folder), remote, commit, sweep.project)
        except GitError as error:
            raise UserError(
                f"{skill.git} could not be fetched ({error}). Check the address and the commit, and start "
                "the sweep where there is network, as `sw sweep --submit` does on a login node."
            ) from None
        found = _kept(replace(skill, commit=commit), Path(folder), store)
    change(lambda: _pin(skill, found, store))
    return found


def _pin(skill: Skill, found: Skill, store: Path) -> None:
    assert found.commit
    # A submitted controller's config and an exported one name the skill in full.
    for spelling in (skill, found):
        write_json(_pin_file(store, spelling), vars(found))
    say(f"The skill {found.name} is now pinned at {found.commit[:12]} of {skill.git}.")


def _pin_file(store: Path, skill: Skill) -> Path:
    return store / f"{short_digest(repr((skill.git, skill.name, skill.commit)))}.json"


def _check_out(folder: Path, remote: str, commit: str | None, project: Path) -> str:
    git(folder, "init", "--quiet", "--template=")
    if commit and len(commit) < _FULL_COMMIT:
        # A server takes no abbreviation.
        git(folder, "fetch", "--", remote, "+refs/heads/*:refs/remotes/origin/*", project=project)
    else:
        git(folder, "fetch", "--depth=1", "--", remote, commit or "HEAD", project=project)
        commit = "FETCH_HEAD"
    git(folder, "checkout", "--quiet", f"{commit}^{{commit}}", "--")
    return git(folder, "rev-parse", "HEAD").decode().strip()


def _kept(skill: Skill, root: Path, store: Path) -> Skill:
    """Copies the skill from below `root` into the store, and returns it with its name and digest."""
    folder = _chosen(skill, root.parent if root.name == _MANIFEST else root)
    # Only the user's own folder may link to files outside itself.
    files = _files(folder, None if skill.path else root)
    name, manifest = _manifest(folder / _MANIFEST)
    contents = {path: file.read_bytes() for path, file in files.items()} | {_MANIFEST: manifest.encode()}
    modes = {path: 0o755 if file.stat().st_mode & 0o100 else 0o644 for path, file in files.items()}
    listing = [(path, modes[path], hashlib.sha256(contents[path]).hexdigest()) for path in sorted(contents)]
    digest = short_digest(repr(listing))
    change(lambda: _copy(contents, modes, store / digest))
    return replace(skill, name=name, digest=digest)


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


def _chosen(skill: Skill, root: Path) -> Path:
    """Finds the skill's folder by its own name or by the folder's. An only skill needs no name."""
    source = skill.path or skill.git
    if not root.is_dir():
        raise UserError(f"{source} is no folder. Give a skill's folder, a git URL or OWNER/REPO@SKILL.")
    if not skill.name and (root / _MANIFEST).is_file():
        return root
    named: dict[str, Path] = {}
    folders = (file.parent for file in root.rglob(_MANIFEST) if file.is_file())
    for folder in sorted(folders, key=lambda folder: (len(folder.parts), folder)):
        name = folder.name
        with suppress(UserError):
            name = _manifest(folder / _MANIFEST)[0]
        named.setdefault(name, folder)
    if not named:
        raise UserError(f"{source} holds no {_MANIFEST}. Check the address, and the file's name.")
    by_folder = {folder.name: folder for folder in named.values()}
    if chosen := (by_folder | named).get(skill.name or (min(named) if len(named) == 1 else "")):
        return chosen
    names = one_line(", ".join(sorted(named)), 300)
    raise UserError(f"{source} holds the skills {names}. Set name to one of them.")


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
