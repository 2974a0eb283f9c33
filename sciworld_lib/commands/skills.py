"""`sw skills`, which lists, tries, adds and removes the skills of the sweep file's agents."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from sciworld_lib import options
from sciworld_lib.agents import skills
from sciworld_lib.config.equipment import Skill
from sciworld_lib.config.mcp_files import URL_LOGIN
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files.deferral import deferring
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.terminal import print_table
from sciworld_lib.sweep.edits import SweepEdit
from sciworld_lib.text import count, file_name, printable, some

_FILES_SHOWN = 40
_Names = Annotated[
    list[str] | None, typer.Option("--name", help="Of several skills there, take this one. It can repeat.")
]

sw_skills = typer.Typer(no_args_is_help=True)


@sw_skills.command("list")
@options.as_command
def list_skills(
    agent: options.AgentsShown = None, configfile: options.Configfile = None, as_json: options.Json = False
) -> None:
    """List each agent's skills, with where they come from."""
    edit = SweepEdit(configfile)
    rows = [
        {"agent": label} | _described(skill, edit.sweep)
        for label in edit.labels(agent, "skills")
        for skill in edit.sweep.agents[label].skills
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        cells = (
            [row["agent"], row["name"] or "-", (row["commit"] or "-")[:12], row["problem"] or row["source"]]
            for row in rows
        )
        print_table(["agent", "skill", "commit", "source"], cells, 4)
    else:
        print("No agent has a skill. Add one with `sw skills add`.")
    raise typer.Exit(any(row["problem"] for row in rows))


@sw_skills.command("try")
@options.as_command
def try_skill(
    skill: Annotated[str, typer.Argument(help="Name an agent's skill, or give what `add` takes.")],
    name: _Names = None,
    agent: options.AgentsShown = None,
    configfile: options.Configfile = None,
) -> None:
    """Load a skill as a sweep would, and show what a CLI is given. Nothing is pinned."""
    edit = SweepEdit(configfile)
    sweep = edit.sweep
    entries = [one for label in edit.labels(agent, "skills") for one in sweep.agents[label].skills]
    described = ((one, _described(one, sweep)) for one in entries)
    # The pinned commit counts, and not the branch's head.
    own = [replace(one, commit=facts["commit"]) for one, facts in described if facts["name"] == skill]
    with tempfile.TemporaryDirectory(prefix="sciworld-skill-") as store:
        for entry in dict.fromkeys(own or [_parsed(skill, sweep)]):
            with skills.opened(entry, sweep.project) as offered:
                for one in _chosen(offered, name, everything=False):
                    _show(offered.keep(one, Path(store)), Path(store))


@sw_skills.command()
@options.as_command
def add(
    source: Annotated[
        str, typer.Argument(help="Give a folder, its URL on GitHub, a git URL, or OWNER/REPO@SKILL.")
    ],
    name: _Names = None,
    everything: Annotated[bool, typer.Option("--all", help="Of several skills there, take all.")] = False,
    agent: options.AgentsChanged = None,
    copy: options.NewLabel = None,
    configfile: options.Configfile = None,
) -> None:
    """Give an agent a skill in the sweep file. One from a repository is pinned to its commit."""
    edit = SweepEdit(configfile)
    sweep = edit.sweep
    targets = edit.targets(agent, "skills", copy)
    store = DataFolder(sweep.records_dir).skills
    with deferring() as copies, skills.opened(_parsed(source, sweep), sweep.project) as offered:
        found = list(
            dict.fromkeys(offered.keep(one, store) for one in _chosen(offered, name, everything=everything))
        )
        entries = [_entry(skill, offered, sweep.project, store) for skill in found]
    names = [str(skill.name) for skill in found]
    for label, origin in targets.items():
        present = [_described(one, sweep)["name"] for one in sweep.agents[origin].skills]
        if twice := [one for one in names if one in present]:
            raise UserError(f"The agent {origin} already has a skill {twice[0]}. Remove that first.")
        for entry in entries:
            edit.add(["agents", label, "skills"], entry)
    edit.save()
    # With these, the sweep needs no network to start.
    if not offered.entry.path:
        for make in copies:
            make()
    print(f"Added {some(names)} to {some(list(targets))} in {edit.name}.")


@sw_skills.command()
@options.as_command
def remove(
    skill: Annotated[str, typer.Argument(help="Give the skill's name, or its entry in the sweep file.")],
    agent: options.AgentsChanged = None,
    copy: options.NewLabel = None,
    configfile: options.Configfile = None,
) -> None:
    """Take a skill from an agent in the sweep file. Its files stay."""
    edit = SweepEdit(configfile)
    sweep = edit.sweep
    targets = edit.targets(agent, "skills", copy)
    for label, origin in targets.items():
        path = ["agents", label, "skills"]
        own = sweep.agents[origin].skills
        # An entry is recognised as it is written, so that one which can't be loaded can be removed.
        found = [index for index, one in enumerate(own) if _is_source(skill, one, sweep)]
        if len(found) != 1:
            names = [_described(one, sweep)["name"] for one in own]
            found = [index for index, one in enumerate(names) if one == skill]
        if not found:
            raise UserError(f"The agent {origin} has no one skill {skill}. `sw skills list` has their names.")
        edit.remove(path, edit.value(path)[found[0]])
    edit.save()
    print(f"Removed {skill} from {some(list(targets))} in {edit.name}.")


def _parsed(source: str, sweep: Sweep) -> Skill:
    if URL_LOGIN.match(source.strip()):
        raise UserError(
            "The address holds a login, which would be stored. Use git's credential helper or SSH."
        )
    return Skill.parse(source.strip(), sweep.project)


def _is_source(text: str, skill: Skill, sweep: Sweep) -> bool:
    given = Skill.parse(text, sweep.project)
    return (given.path, given.git) == (skill.path, skill.git) and given.name in (None, skill.name)


def _described(skill: Skill, sweep: Sweep) -> dict[str, Any]:
    """Loads a skill without pinning it. One that fails has a `problem`, so the others are still shown."""
    problem = None
    try:
        with deferring():
            skill = skills.kept(skill, sweep)
    except (UserError, OSError) as error:
        problem = str(error)
    source = skill.git or _in_project(Path(str(skill.path)), sweep.project)
    return {"name": skill.name, "source": source, "commit": skill.commit, "problem": problem}


def _chosen(offered: skills.SkillFolder, names: list[str] | None, *, everything: bool) -> list[str | None]:
    """Returns the names of the skills to take. None stands for the only one."""
    if names:
        return [*names]
    if offered.entry.name:
        return [offered.entry.name]
    found = offered.names
    if len(found) == 1:
        return [None]
    if not everything:
        way = "Pick with --name. `sw skills add` also takes --all."
        raise UserError(f"That holds {len(found)} skills: {some(found, 60)}. {way}")
    return [*found]


def _entry(skill: Skill, offered: skills.SkillFolder, project: Path, store: Path) -> str | dict[str, str]:
    if not skill.path:
        return skills.pinned_entry(skill, store)
    path = _in_project(offered.folder, project)
    return path if len(offered.names) == 1 else {"path": path, "name": str(skill.name)}


def _in_project(path: Path, project: Path) -> str:
    return str(path.relative_to(project) if path.is_relative_to(project) else path)


def _show(skill: Skill, store: Path) -> None:
    folder = store / str(skill.digest)
    sizes = {file.relative_to(folder): file.stat().st_size for file in folder.rglob("*") if file.is_file()}
    print(printable(f"The skill {skill.name}, from {skill.git or skill.path}"))
    print(f"It has {count(len(sizes), 'file')} of {sum(sizes.values()):,} bytes:")
    for path in sorted(sizes)[:_FILES_SHOWN]:
        print(f"  {file_name(str(path))}")
    if len(sizes) > _FILES_SHOWN:
        print(f"  ... and {len(sizes) - _FILES_SHOWN} more")
    print("The model sees the name and the description in each request, and the rest when it asks:\n")
    print(printable((folder / "SKILL.md").read_text("utf-8")))
