"""A task's Dockerfile: what it says of the image, and its steps as a shell script, for where no engine is."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sciworld_lib.errors import PaperError

NAME = "Dockerfile"
BORROWED = "/.borrowed"  # During a build, this has the files that are copied from other images.
_HERE = re.compile(r"""(?:^|(?<=\s))\d?<<-?\s*(["']?)([A-Za-z_]\w*)\1(?=\s|$)""")
_FLAGS = re.compile(r"(?:--\S+\s+)*")
_FLAG_OF_AN_ENGINE = re.compile(r"--mount=(?!.*type=cache)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})")
_TOP_FOLDER = re.compile(r"""(?:^|(?<=[\s"'=>(]))(/[A-Za-z][\w-]*)(?=[/\s"');]|$)""")
_SYSTEM = "bin boot dev etc home lib lib64 media mnt opt proc root run sbin sciworld srv sys tmp usr var"
SYSTEM_FOLDERS = frozenset(f"/{name}" for name in _SYSTEM.split())
_INSTALLERS = ("apt-get", "apt", "apk", "yum", "dnf", "pip", "pip3", "uv", "conda", "mamba", "npm")
_INSTALLS = re.compile(
    rf"(?<![\w-])({'|'.join(_INSTALLERS)})\s[^&|;]*\b(install|add|update|ci)\b"
    r"|\b(update-alternatives|rustup|useradd|adduser)\b|\b(curl|wget)\b[^&;]*\|\s*(ba)?sh\b"
)
_KEYWORDS = (
    *("FROM", "RUN", "COPY", "ADD", "ENV", "ARG", "WORKDIR", "SHELL"),
    # These have no effect on a build.
    *("CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL"),
    *("USER", "VOLUME"),
)


class Instruction(NamedTuple):
    """One instruction of a Dockerfile. `variables` and `folder` are as they stand after it."""

    line: int
    keyword: str
    flags: list[str]
    text: str
    variables: dict[str, str]
    folder: str


@dataclass(frozen=True)
class Dockerfile:
    context: Path
    instructions: list[Instruction]

    @classmethod
    def read(cls, context: Path) -> "Dockerfile":
        instructions = []
        variables: dict[str, str] = {}
        folder = "/"
        for line, keyword, rest in _split((context / NAME).read_text("utf-8-sig", errors="replace")):
            if keyword not in _KEYWORDS:
                raise _refusal(line, f"{keyword[:40]} is no instruction")
            flags = _FLAGS.match(rest)
            assert flags
            text = rest[flags.end() :]
            if keyword in ("ENV", "ARG"):
                pairs = _assignments(line, keyword, text)
                variables = variables | {name: _expanded(v, variables) for name, v in pairs if v is not None}
            elif keyword == "WORKDIR":
                folder = posixpath.normpath(posixpath.join(folder, _expanded(text.strip("\"'"), variables)))
            elif keyword == "FROM":
                folder = "/"
            instructions.append(Instruction(line, keyword, flags[0].split(), text, variables, folder))
        if not any(one.keyword == "FROM" and one.text for one in instructions):
            raise PaperError(f"the task's {NAME} has no FROM line", retry=False)
        return cls(context, instructions)

    @property
    def base(self) -> str:
        """The base image of the last stage, or of the earlier stage that the last one continues."""
        stages: dict[str, str] = {}
        for one in (one for one in self.instructions if one.keyword == "FROM"):
            words = _expanded(one.text, one.variables).split() or [""]
            base = stages.get(words[0].lower(), words[0])
            stages[words[-1].lower()] = base
        return base

    @property
    def workdir(self) -> str:
        return self.instructions[-1].folder

    def last(self, keyword: str) -> Instruction | None:
        """Returns the last stage's last instruction of a kind."""
        for one in reversed(self.instructions):
            if one.keyword in (keyword, "FROM"):
                return one if one.keyword == keyword else None
        return None

    @property
    def entrypoint(self) -> list[str]:
        if not (one := self.last("ENTRYPOINT")) or one.text.replace(" ", "") == "[]":
            return []
        return _exec_form(one.text) or ["/bin/sh", "-c", one.text]

    @property
    def borrowed(self) -> list[tuple[str, str]]:
        """The image and the path of everything that a `COPY --from` takes."""
        copies = (one for one in self.instructions if _other_image(one))
        return [(_other_image(one), posixpath.join("/", path)) for one in copies for path in _words(one)[:-1]]

    @property
    def variables(self) -> list[str]:
        """The names of the variables that the image keeps."""
        kept = (one for one in self.instructions if one.keyword == "ENV")
        return sorted({name for one in kept for name, _ in _assignments(one.line, "ENV", one.text)})

    @property
    def folders(self) -> list[str]:
        """The folders right below the root that the Dockerfile names, and that no system has."""
        steps = (one for one in self.instructions if one.keyword in ("RUN", "COPY", "ADD", "WORKDIR", "ENV"))
        return sorted({name for one in steps for name in _TOP_FOLDER.findall(one.text)} - SYSTEM_FOLDERS)

    def script(self, context: str, *, installs: bool) -> str:
        """Returns the instructions as a shell script, which finds the build context at `context`.

        Without `installs`, the script adds no software.
        """
        lines = ["set -e", "cd /"]
        shell = ["/bin/sh", "-c"]
        for index, one in enumerate(self.instructions):
            if one.keyword == "FROM" and any(other.keyword == "FROM" for other in self.instructions[:index]):
                raise _refusal(one.line, "a second stage", needs_engine=True)
            if flag := next(filter(_FLAG_OF_AN_ENGINE.match, one.flags), None):
                raise _refusal(one.line, flag, needs_engine=True)
            if one.keyword == "SHELL":
                shell = _exec_form(one.text) or shell
            lines += self._commands(one, context, shell, installs)
        return "\n".join(lines) + "\n"

    def _commands(self, one: Instruction, context: str, shell: list[str], installs: bool) -> Iterator[str]:
        """Yields the script's lines for one instruction."""
        failed = f'{{ echo "{NAME}, line {one.line}: {one.keyword} failed" >&2; exit 1; }}'
        if one.keyword in ("ENV", "ARG"):
            for name, value in _assignments(one.line, one.keyword, one.text):
                if value is not None:
                    quoted = re.sub(r'["\\`]|\$(?=\()', r"\\\g<0>", value)
                    yield f'export {name}="{quoted}"'
        elif one.keyword == "WORKDIR":
            yield f"mkdir -p {shlex.quote(one.folder)} && cd {shlex.quote(one.folder)} || {failed}"
        elif _other_image(one):
            # A given image is taken to have what would come from another, as it has all software.
            yield from (f"{command} || {failed}" for command in self._borrowings(one) if installs)
        elif one.keyword in ("COPY", "ADD"):
            yield from (f"{command} || {failed}" for command in self._copies(one, context))
        elif one.keyword == "RUN" and (installs or not _INSTALLS.search(one.text)):
            yield f"{shlex.join(_exec_form(one.text) or [*shell, _body(one.text)])} || {failed}"
        elif one.keyword == "RUN" and not _exec_form(one.text):
            # The installers are made to do nothing, and the rest of the command may fail.
            muted = "".join(f"alias {name}=true\n" for name in (*_INSTALLERS, "curl", "wget"))
            yield f"/bin/sh -c {shlex.quote(muted + _body(one.text))} 2>&1 || true"

    def _borrowings(self, one: Instruction) -> Iterator[str]:
        """Yields the commands that do what a `COPY --from` does, once its files are below BORROWED."""
        if len(_words(one)) < 2:
            raise _refusal(one.line, "COPY lacks its target")
        *paths, target = _words(one)
        is_folder = target.endswith(("/", "."))
        target = posixpath.join(one.folder, target)
        for path in (posixpath.join("/", path) for path in paths):
            if re.search(r"[*?\[\s]", path):
                raise _refusal(one.line, "COPY --from with a pattern", needs_engine=True)
            origin = shlex.quote(borrowed_at(self.borrowed.index((_other_image(one), path)), path))
            to = shlex.quote(target)
            above = shlex.quote(target if is_folder else posixpath.dirname(target))
            whole = f"mkdir -p {to} && cp -RP {origin}/. {to}"
            yield f"if [ -d {origin} ]; then {whole}; else mkdir -p {above} && cp -p {origin} {to}; fi"

    def _copies(self, one: Instruction, context: str) -> Iterator[str]:
        """Yields the commands that do what a COPY or an ADD does."""
        if "\n" in one.text or "://" in one.text:
            raise _refusal(one.line, f"{one.keyword} of what is no file", needs_engine=True)
        words = _words(one)
        if len(words) < 2:
            raise _refusal(one.line, f"{one.keyword} lacks its target")
        *patterns, target = words
        is_folder = target.endswith(("/", "."))
        target = posixpath.join(one.folder, target)
        for pattern in (posixpath.normpath(f"/{pattern}")[1:].lstrip("/") for pattern in patterns):
            found = sorted(self.context.glob(pattern)) if pattern else [self.context]
            if not found and not set(pattern) & set("*?["):
                raise _refusal(one.line, f"{pattern} is not in the task's environment/")
            for path in found:
                origin = f"{context}/{path.relative_to(self.context)}"
                is_unpacked = one.keyword == "ADD" and re.search(r"\.(tar|tgz|tar\.\w+)$", path.name)
                made = target if is_folder or is_unpacked or path.is_dir() else posixpath.dirname(target)
                yield shlex.join(["mkdir", "-p", made])
                if is_unpacked:
                    yield shlex.join(["tar", "--no-same-owner", "-xf", origin, "-C", target])
                else:
                    contents = f"{origin}/." if path.is_dir() else origin
                    yield shlex.join(["cp", "-RP", "--preserve=mode,timestamps", contents, target])
                for mode in (flag.partition("=")[2] for flag in one.flags if flag.startswith("--chmod=")):
                    is_inside = is_folder and not path.is_dir()
                    yield shlex.join(["chmod", "-R", mode, f"{target}/{path.name}" if is_inside else target])


def borrowed_at(number: int, path: str) -> str:
    return f"{BORROWED}/{number}/{posixpath.basename(path.rstrip('/')) or 'all'}"


def _other_image(one: Instruction) -> str:
    """Returns the image from which a COPY takes its files, if it is not from the context."""
    flags = (flag for flag in one.flags if one.keyword == "COPY" and flag.startswith("--from="))
    return _expanded(next(flags, "").removeprefix("--from="), one.variables)


def _words(one: Instruction) -> list[str]:
    return [_expanded(word, one.variables) for word in _exec_form(one.text) or one.text.split()]


def _split(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each instruction's line number, its keyword, and the rest, with its here-documents."""
    lines = text.split("\n")
    at = 0
    while at < len(lines):
        first = 0
        joined = ""
        while at < len(lines):
            line = lines[at].rstrip()
            at += 1
            if line and not line.lstrip().startswith("#"):
                first = first or at
                joined += line.removesuffix("\\")
                if not line.endswith("\\"):
                    break
        for _, word in _HERE.findall(joined):
            if end := next((n + 1 for n in range(at, len(lines)) if lines[n].strip() == word), None):
                joined = "\n".join([joined, *lines[at:end]])
                at = end
        if words := joined.split(maxsplit=1):
            yield first, words[0].upper(), "".join(words[1:])


def _assignments(line: int, keyword: str, text: str) -> list[tuple[str, str | None]]:
    try:
        words = shlex.split(text)
    except ValueError:
        raise _refusal(line, "a quote is not closed") from None
    if keyword == "ENV" and words and "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    pairs = [word.partition("=") for word in words]
    return [(name, value if sign else None) for name, sign, value in pairs if name.isidentifier()]


def _expanded(text: str, variables: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2]) or found[3] or "", text)


def _exec_form(text: str) -> list[str] | None:
    """Returns the words of an instruction that is written as a JSON list, or else None."""
    with suppress(ValueError, RecursionError):
        words = json.loads(text)
        if isinstance(words, list) and words and all(isinstance(word, str) for word in words):
            return words
    return None


def _body(text: str) -> str:
    """Returns the script of a RUN. A here-document with no command before it is itself the script."""
    first, _, rest = text.partition("\n")
    return rest.rpartition("\n")[0] if _HERE.fullmatch(first) else text


def _refusal(line: int, what: str, *, needs_engine: bool = False) -> PaperError:
    if needs_engine:
        what += " needs Docker or Podman; build the image with one of them, and name it in `image`"
    return PaperError(f"the task's {NAME}, line {line}: {what}", retry=False)
