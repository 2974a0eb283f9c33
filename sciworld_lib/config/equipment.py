"""An agent's skills and MCP servers as typed values, and their forms in a file and in a run's pins."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from sciworld_lib.config.github_pages import GitHubPage
from sciworld_lib.config.keys import (
    Arguments,
    Commit,
    GitUrl,
    Kind,
    Name,
    PathText,
    absolute,
    from_file,
    key,
    texts_by_name,
    to_file,
)

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_ON_GITHUB = re.compile(r"(\w[\w-]*/[\w.-]+)@([\w.-]+)")
_GIT_URL = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Skill:
    """A skill in a folder or a repository. Planning fills in `name`, `commit` and `digest`."""

    expected: ClassVar = "a folder, a URL, OWNER/REPO@SKILL or {git: URL, name: SKILL, commit: COMMIT}"

    path: PathText | None = key("A folder. It is pinned by its content.", None)
    git: GitUrl | None = key("A repository, or the URL of a folder on GitHub, in place of `path`.", None)
    name: Name | None = key("One of several skills in the folder or the repository.", None)
    commit: Commit | None = key("The commit to fetch.", None, usual="the head, at the first call")
    digest: str | None = None  # This is the hash of its files.

    @classmethod
    def parse(cls, entry: str | dict[str, str], project: Path) -> Self:
        if isinstance(entry, str):
            short = _ON_GITHUB.fullmatch(entry)
            if short and not (project / entry).exists():
                entry = {"git": f"https://github.com/{short[1]}.git", "name": short[2]}
            elif GitHubPage.parse(entry) and not os.path.exists(project / entry):
                entry = {"git": entry}
            else:
                entry = {"git" if _GIT_URL.match(entry) else "path": entry}
        if page := GitHubPage.parse(entry.get("git", "")):
            entry = entry | {"git": page.address}
        if "path" in entry:
            entry = entry | {"path": str(absolute(project, entry["path"]))}
        return from_file(cls, entry, project)


@dataclass(frozen=True)
class Server:
    """An MCP server. Its texts hold `${VAR}` as it was written, never the value."""

    expected: ClassVar = (
        "an MCP server, such as {command: [python3, notes.py]} or {url: 'https://example.org/mcp'}"
    )

    transport: Literal["stdio", "http", "sse"] = key(
        "How it is reached. `http` is the streamable kind.", usual="`http` with a `url`, else `stdio`"
    )
    command: Arguments = key("For `stdio`: the program and its arguments.", [])
    env: Annotated[
        dict[str, str], texts_by_name('variables for the server, such as {TOKEN: "${NOTES_TOKEN}"}')
    ] = key("For `stdio`: further variables. Write a secret as `${NAME}`.", {})
    url: Annotated[
        str, Kind("an address, such as https://example.org/mcp", pattern=r"^(https?://|\$\{)\S+$")
    ] = key("For `http` and `sse`: its address.", "")
    headers: Annotated[
        dict[str, str], texts_by_name('headers, such as {Authorization: "Bearer ${NOTES_TOKEN}"}', str)
    ] = key("For `http` and `sse`: headers for each request. Write a secret as `${NAME}`.", {})
    tools: Annotated[
        list[Annotated[str, Kind("a tool's name or a glob", minLength=1)]],
        Kind('a list of names or globs, such as [search, "read_*"]', minItems=1),
    ] = key("The tools to offer, by name or glob. A call of any other is refused.", ["*"])
    expose_to: Annotated[
        list[Literal["executor", "reflector"]],
        Kind("a list of roles, such as [executor, reflector]", minItems=1),
    ] = key("The roles that get it: `executor` does the work, and `reflector` plans a tree.", ["executor"])

    @classmethod
    def parse(cls, entry: dict[str, Any], project: Path) -> Self:
        return from_file(cls, entry, project, transport=transport_of(entry))

    @property
    def variables(self) -> list[str]:
        texts = (*self.command, *self.env.values(), self.url, *self.headers.values())
        return sorted({name for text in texts for name in VARIABLE.findall(text)})

    def pin(self, project: Path) -> dict[str, Any]:
        """Returns its settings with paths counted from the project, so that the project can move."""
        command = [word.removeprefix(f"{project}/") for word in self.command]
        return {name: value for name, value in (asdict(self) | {"command": command}).items() if value}


def transport_of(entry: dict[str, Any]) -> str:
    return str(entry.get("transport", "http" if "url" in entry else "stdio"))


_ServerName = Annotated[
    str,
    Kind(
        "a name of up to 30 letters, digits and hyphens, the first a letter",
        pattern=r"^[A-Za-z][A-Za-z0-9-]{0,29}$(?!\n)",
    ),
]
Skills = Annotated[
    list[Skill],
    Kind(
        "a list of skills, such as [skills/profiling]",
        written=lambda: list[Annotated[str | Skill, Kind(Skill.expected, minLength=1)]],
        read=lambda entries, project: [Skill.parse(entry, project) for entry in entries],
        write=lambda skills: list(map(to_file, skills)),
    ),
]
Servers = Annotated[
    dict[_ServerName, Server],
    Kind(
        "the path of an .mcp.json, or names with their servers, such as "
        "{notes: {command: [python3, notes.py]}}",
        read=lambda entries, project: {name: Server.parse(entry, project) for name, entry in entries.items()},
    ),
]
