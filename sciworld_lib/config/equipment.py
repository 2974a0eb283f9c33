"""An agent's skills and MCP servers as typed values, and their forms in a file and in a run's pins."""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_ON_GITHUB = re.compile(r"(\w[\w-]*/[\w.-]+)@([\w.-]+)")
_GIT_URL = re.compile(r"\w[\w+]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Skill:
    """In a folder or a repository. Planning fills in `name`, `commit` and `digest`, the hash of its files."""

    path: str | None = None
    git: str | None = None
    name: str | None = None
    commit: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, entry: str | dict[str, str], project: Path) -> Self:
        if isinstance(entry, str):
            short = _ON_GITHUB.fullmatch(entry)
            if short and not (project / entry).exists():
                entry = {"git": f"https://github.com/{short[1]}.git", "name": short[2]}
            else:
                entry = {"git" if _GIT_URL.match(entry) else "path": entry}
        path, commit = entry.get("path"), entry.get("commit")
        return cls(
            path and os.path.abspath(project / os.path.expanduser(path)),
            entry.get("git"),
            entry.get("name"),
            commit and commit.lower(),
        )

    def values(self) -> dict[str, str]:
        return {key: value for key, value in asdict(self).items() if value and key != "digest"}


@dataclass(frozen=True)
class Server:
    """Its texts hold `${VAR}` as it was written, never the value."""

    transport: str
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    tools: list[str] = field(default_factory=lambda: ["*"])
    expose_to: list[str] = field(default_factory=lambda: ["executor"])

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {"transport": "http" if "url" in entry else "stdio"} | entry
        texts: dict[str, Any] = {
            key: {k: str(v) for k, v in entry.get(key, {}).items()} for key in ("env", "headers")
        }
        return cls(**fields | texts)

    @property
    def variables(self) -> list[str]:
        texts = (*self.command, *self.env.values(), self.url, *self.headers.values())
        return sorted({name for text in texts for name in VARIABLE.findall(text)})

    def values(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    def pin(self, project: Path) -> dict[str, Any]:
        """Paths count from the project, so that it can move."""
        command = [word.removeprefix(f"{project}/") for word in self.command]
        return self.values() | ({"command": command} if command else {})
