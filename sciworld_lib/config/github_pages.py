"""Reads the address of a page on GitHub, as people copy it from a browser."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

_OWNER_AND_NAME = r"/(?P<owner>[\w-]+)/(?P<name>[\w.-]+?)(?:\.git)?"
_PAGE = re.compile(
    rf"(?:https?://)?(?:www\.)?github\.com{_OWNER_AND_NAME}(?:/(?:tree|blob|raw|blame)/(?P<rest>.+))?/*",
    re.IGNORECASE,
)
_RAW_FILE = re.compile(rf"(?:https?://)?raw\.githubusercontent\.com{_OWNER_AND_NAME}/(?P<rest>.+)")


@dataclass(frozen=True)
class GitHubPage:
    """A repository's front page, or that of a folder or a file in it."""

    address: str  # It has no query, which may hold a token, and no fragment.
    repository: str
    # These are a branch, a tag or a commit, and then a path. Only the repository knows where the path begins.
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        address = re.split(r"[?#]", text.strip())[0]
        if not (found := _PAGE.fullmatch(address) or _RAW_FILE.fullmatch(address)):
            return None
        return cls(
            address if "://" in address else f"https://{address}",
            f"https://github.com/{found['owner']}/{found['name']}",
            tuple(filter(None, unquote(found["rest"] or "").split("/"))),
        )

    def split(self, refs: list[str]) -> tuple[str, str]:
        """Returns the revision and the path, given the full names of the repository's branches and tags."""
        for length in range(len(self.parts), 0, -1):
            name = "/".join(self.parts[:length])
            for ref in (f"refs/heads/{name}", f"refs/tags/{name}", name):
                if ref in refs:
                    return ref, "/".join(self.parts[length:])
        return self.parts[0], "/".join(self.parts[1:])

    def permalink(self, commit: str, path: str) -> str:
        """Returns the address of a folder at a commit, which outlasts the branch."""
        return f"{self.repository}/tree/{commit}/{quote(path)}".removesuffix("/.")
