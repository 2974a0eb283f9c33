"""A program that answers a final evaluator's requests from a sandbox of its own.

That sandbox has a copy of method/ and the packages. It has no network, no file of the task and no result.
"""

import select
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.records.log import Log
from sciworld_lib.sandboxes.base import PROGRAMS, Command, Sandbox
from sciworld_lib.tasks.sources.source import is_within

_ARCHIVE = "method.tar"
_AGENTS_VENV = ".agent"
# The program sees these folders of the workspace read-only. uv keeps its Pythons in the last.
_SHOWN = {"data": "data", _AGENTS_VENV: ".venv", ".local/share/uv": ".local/share/uv"}


@dataclass
class SeparateProgram:
    """Starts the program anew for each connection of the evaluator, and ends it with that connection."""

    sandbox: Sandbox
    log: Log
    folder: Path
    sha256: str  # The hash of the archive of method/, which is checked at each start.
    failures: list[str] = field(default_factory=list)  # These are the harness's, and not the program's.

    def serve(self, evaluator: socket.socket) -> None:
        try:
            workspace = Path(tempfile.mkdtemp(dir=self.folder))
            restore(self.folder / _ARCHIVE, self.sha256, workspace / "method")
            self._run(self._sandbox_in(workspace), evaluator)
            guarded.remove(workspace)
        except (HarnessError, OSError) as error:
            self.failures.append(str(error))

    def _sandbox_in(self, workspace: Path) -> Sandbox:
        measured = self.sandbox.workspace
        shown = {to: measured / path for to, path in _SHOWN.items() if guarded.is_real(measured, path)}
        shared = {path: host for path, host in self.sandbox.shared.items() if is_within(path, "data")}
        if not self.sandbox.is_container:
            for path, host in (shown | {"data": measured / "data"}).items():
                guarded.clear(workspace, path).symlink_to(host)
        return replace(self.sandbox.emptied(workspace), shared=shown | shared)

    def _run(self, sandbox: Sandbox, evaluator: socket.socket) -> None:
        only_once = threading.Lock()

        def connect(program: socket.socket) -> None:
            if only_once.acquire(blocking=False):
                threading.Thread(target=_pass_on, args=(evaluator, program), daemon=True).start()
                _pass_on(program, evaluator)

        python = f"{sandbox.home}/{_AGENTS_VENV}/bin/python" if _AGENTS_VENV in sandbox.shared else "python3"
        code = (PROGRAMS / "answerer.py").read_text()
        program = f"{sandbox.home}/{self.sandbox.spec.answerer}"
        argv = ["env", f"PYTHONPATH={sandbox.home}/data/downloads/packages", python, "-c", code, program]
        hang_up = select.poll()
        hang_up.register(evaluator, select.POLLHUP)
        with sandbox.start(Command(argv, network=False, peer=connect)) as process:
            for line in process.lines():
                if line:
                    self.log.write(line.text)
                elif hang_up.poll(0):
                    return
        if process.never_started:
            raise HarnessError(process.last_words)


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(2**16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def separate_program(sandbox: Sandbox, split: str, log: Log) -> Iterator[SeparateProgram | None]:
    """Yields None unless the split's evaluator only sends requests."""
    if not (sandbox.spec.answerer and split == "test"):
        yield None
        return
    folder = sandbox.workspace.with_name(f".program{sandbox.workspace.name}")
    guarded.remove(folder)
    folder.mkdir()
    try:
        digest = freeze(guarded.make_folder(sandbox.workspace, "method"), folder / _ARCHIVE, sandbox.mask)
        program = SeparateProgram(sandbox, log, folder, digest)
        yield program
    finally:
        guarded.remove(folder)
    if program.failures:
        raise HarnessError(f"the program's own sandbox did not start: {program.failures[0]}")
