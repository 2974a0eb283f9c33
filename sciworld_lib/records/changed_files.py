"""The form of method.diff: a heading for each file that the agent changed, and below it the file's diff.

The first release wrote no headings, and cut the whole diff at one size. That form is still read.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

ADDED = "added"
EDITED = "edited"
DELETED = "deleted"

_CUT = "... The rest is in snapshot.tar."
_OTHERS = "=== The files below are neither code nor in method/."
_UNLISTED = re.compile(r"=== (\d+) more files are in snapshot\.tar\.")
_HEADING = re.compile(r"=== (.*) \((added|edited|deleted)(?:, \+(\d+) -(\d+) lines)?(?:, (\d+) bytes)?\)")
_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


@dataclass
class ChangedFile:
    """One file. The numbers of lines are None where it is not text or is too large to compare."""

    name: str
    kind: str
    added: int | None = None
    removed: int | None = None
    size: int | None = None  # These are its bytes in the snapshot.
    hunks: list[str] = field(default_factory=list)
    is_cut: bool = False
    is_method: bool = True  # It is code, or lies in method/.

    def lines(self) -> Iterator[str]:
        facts = [self.kind]
        if self.added is not None:
            facts.append(f"+{self.added} -{self.removed} lines")
        if self.size is not None:
            facts.append(f"{self.size} bytes")
        yield f"=== {self.name} ({', '.join(facts)})"
        if self.hunks:
            yield from (f"--- a/{self.name}", f"+++ b/{self.name}", *self.hunks)
        if self.is_cut:
            yield _CUT


@dataclass
class ChangedFiles:
    """What a run changed. `may_lack_files` is true of a diff without headings that was cut short."""

    files: list[ChangedFile] = field(default_factory=list)
    unlisted: int = 0
    may_lack_files: bool = False

    @property
    def of_method(self) -> list[ChangedFile]:
        return [file for file in self.files if file.is_method]

    @property
    def others(self) -> list[ChangedFile]:
        return [file for file in self.files if not file.is_method]

    def text(self) -> str:
        lines = [line for file in self.of_method for line in file.lines()]
        if self.others:
            lines += [_OTHERS, *(line for file in self.others for line in file.lines())]
        if self.unlisted:
            lines.append(f"=== {self.unlisted} more files are in snapshot.tar.")
        return "".join(f"{line}\n" for line in lines)

    @classmethod
    def parse(cls, text: str) -> Self:
        lines = text.removesuffix("\n").split("\n")
        if not text.startswith("=== "):
            return cls(list(_without_headings(lines)), may_lack_files=lines[-1] == _CUT)
        found = cls()
        is_method = True
        # A line of a hunk begins with a space or a sign, so no file's content can pass for a heading.
        for line in lines:
            if line == _OTHERS:
                is_method = False
            elif unlisted := _UNLISTED.fullmatch(line):
                found.unlisted = int(unlisted[1])
            elif heading := _HEADING.fullmatch(line):
                added, removed, size = (int(number) if number else None for number in heading.groups()[2:])
                found.files.append(
                    ChangedFile(heading[1], heading[2], added, removed, size, is_method=is_method)
                )
            elif found.files:
                _add_line(found.files[-1], line)
        return found


def _add_line(file: ChangedFile, line: str) -> None:
    if line == _CUT:
        file.is_cut = True
    elif file.hunks or line.startswith("@@"):
        file.hunks.append(line)


def count_signed(hunks: list[str], sign: str) -> int:
    return sum(line.startswith(sign) for line in hunks)


def _without_headings(lines: list[str]) -> Iterator[ChangedFile]:
    files: list[ChangedFile] = []
    # Only a hunk's length tells a file's name from an added line that looks like one.
    left = 0
    for line in lines:
        if left > 0 and line != _CUT:
            left -= 2 if line.startswith(" ") else 1
        elif line.startswith("--- a/"):
            files.append(ChangedFile(line.removeprefix("--- a/"), EDITED))
            continue
        elif hunk := _HUNK.match(line):
            left = int(hunk[1] or 1) + int(hunk[2] or 1)
        if files:
            _add_line(files[-1], line)
    for file in files:
        if file.hunks and file.hunks[0].startswith("@@ -0,0 "):
            file.kind = ADDED
        if not file.is_cut:
            file.added = count_signed(file.hunks, "+")
            file.removed = count_signed(file.hunks, "-")
        yield file
