"""Runs pdfLaTeX in a sandbox without a network or the run's files, within limits on time and output."""

import os
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from sciworld_lib.errors import HarnessError
from sciworld_lib.extras.writeup.tex_installation import (
    PACKAGES,
    PROGRAM,
    REMEDY,
    Installation,
    NoTex,
    on_the_host,
)
from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.process import Process, Stopwatch
from sciworld_lib.sandboxes.venv import Venv

SECONDS = 360
_LARGEST_FILE_MIB = 100
_LONGEST_LOG = 2**21
# It takes the program and the largest file's size in KiB. Three passes settle a document's references.
_SCRIPT = r"""
ulimit -c 0 -f "$1" || exit
for pass in 1 2 3; do
    "$0" -no-shell-escape -interaction=nonstopmode -halt-on-error -file-line-error paper.tex || exit
    grep -q 'Rerun\|Label(s) may have changed' paper.log || break
done
"""
_SETTINGS = {"openin_any": "p", "openout_any": "p", "shell_escape": "f", "max_print_line": "1000"}
_HAS_TIKZ = "TikZ is installed."
_TRIAL = (
    rf"\documentclass{{article}}\usepackage[T1]{{fontenc}}\usepackage{{{','.join(PACKAGES)}}}"
    rf"\IfFileExists{{tikz.sty}}{{\typeout{{{_HAS_TIKZ}}}}}{{}}\begin{{document}}A trial.\end{{document}}"
)
_OF_THE_SYSTEM = ("/usr/bin", "/bin")


class CompileError(Exception):
    """TeX has refused the code. `line` is that of the compiled file, or 0."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class Compiled(NamedTuple):
    pdf: bytes
    log: str


@dataclass(frozen=True)
class Typesetter:
    """A TeX with the sandbox in which it works. `check` may end a compile by raising."""

    sandbox: Sandbox
    installation: Installation
    check: Callable[[], None]
    has_tikz: bool = False

    @classmethod
    def find(cls, sandbox: Sandbox, check: Callable[[], None] = lambda: None) -> Self:
        """Returns the first TeX that compiles a trial for this run's sandbox, or raises NoTex."""
        problems = []
        ways: list[tuple[Sandbox, Installation]] = []
        try:
            ways += _ways_to_the_hosts(sandbox, on_the_host(os.environ))
        except NoTex as lack:
            problems.append(str(lack))
        if sandbox.is_container:
            ways.append((_showing(sandbox, sandbox.sweep.bind_paths), Installation(PROGRAM, [], {})))
        for place, installation in ways:
            typesetter = cls(place, installation, check)
            try:
                return replace(typesetter, has_tikz=_HAS_TIKZ in typesetter.compile(_TRIAL, {}).log)
            except CompileError as error:
                where = "the image" if place.is_container else "the sandbox"
                problems.append(f"{installation.program} does not work in {where} ({error})")
        raise NoTex("; and ".join(problems) or f"TeX can't be confined here; {REMEDY}")

    def compile(self, code: str, files: dict[str, bytes], seconds: float = SECONDS) -> Compiled:
        """Compiles a document that may use these files. Raises CompileError."""
        with tempfile.TemporaryDirectory(prefix="sciworld-") as name:
            folder = Path(name).resolve()
            for file, content in (files | {"paper.tex": code.encode()}).items():
                (folder / file).write_bytes(content)
            command = Command(
                ["bash", "-c", _SCRIPT, self.installation.program, str(_LARGEST_FILE_MIB * 1024)],
                env=self.installation.env | _SETTINGS,
                programs=(self.installation.program,),
                network=False,
            )
            with self.sandbox.emptied(folder).start(command) as process:
                log = self._output_of(process, seconds)
            _require_success(process, log)
            try:
                with guarded.open_file(folder, "paper.pdf") as pdf:
                    return Compiled(pdf.read(), log)
            except (FileNotFoundError, guarded.Refused):
                raise CompileError("it makes no page") from None

    def _output_of(self, process: Process, seconds: float) -> str:
        stopwatch = Stopwatch()
        lines = []
        size = 0
        for line in process.lines():
            if line:
                lines.append(line.text)
                size += len(line.text) + 1
            else:
                self.check()
            if size > _LONGEST_LOG:
                raise CompileError(f"it prints more than {_LONGEST_LOG // 2**20} MiB")
            if stopwatch.read() > seconds:
                raise CompileError(f"it takes more than {seconds:g} seconds")
        self.check()
        return "\n".join(lines)


def _require_success(process: Process, log: str) -> None:
    # Neither of the first two is the document's fault, so no writer is paid to mend them.
    if process.killed_by:
        raise HarnessError(f"TeX was ended by {process.killed_by}")
    if process.never_started:
        raise HarnessError(f"the sandbox for TeX did not start: {process.last_words}")
    if process.status == 128 + signal.SIGXFSZ:
        raise CompileError(f"it writes a file of more than {_LARGEST_FILE_MIB} MiB")
    if process.status:
        error = re.search(r"(?m)^(?:\./paper\.tex:(\d+):|\S+:\d+:|!) *(.*)", log)
        raise CompileError(error[2] if error else process.last_words, int((error and error[1]) or 0))


def _ways_to_the_hosts(sandbox: Sandbox, tex: Installation) -> Iterator[tuple[Sandbox, Installation]]:
    """Yields the sandboxes that may be able to run the host's TeX.

    It was built for the host's libraries, so in every backend the first choice is `venv`'s confinement.
    """
    sweep = sandbox.sweep
    own_paths = {path: path for path in tex.paths}
    confined = Venv(
        replace(sweep, confine=True),
        sandbox.paper,
        sandbox.key,
        sandbox.workspace,
        sandbox.cli_state_folder,
        sandbox.mask,
        source=sandbox.source,
    )
    binds = {host: host for host in sweep.bind_paths.values()} | own_paths
    if confined.is_confined:
        yield _showing(confined, binds), tex
    elif not sandbox.is_container:
        # The stage has begun, so either the backend confines in its own way, or the user has turned that off.
        yield _showing(sandbox, binds), tex
    if sandbox.is_container and os.path.dirname(tex.program) not in _OF_THE_SYSTEM:
        yield _showing(sandbox, sweep.bind_paths | own_paths), tex


def _showing(sandbox: Sandbox, binds: dict[str, str]) -> Sandbox:
    """Returns the sandbox with these `bind_paths`, all read-only."""
    return replace(sandbox, sweep=replace(sandbox.sweep, bind_paths=binds, writable_binds=[]))
