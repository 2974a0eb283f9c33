"""What every backend does: a clean environment, a private temporary folder and a keeper."""

import os
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from sciworld_lib.config.model import Paper, Sweep
from sciworld_lib.files.masking import Mask
from sciworld_lib.sandboxes.hardware import is_shared
from sciworld_lib.sandboxes.network import network_env
from sciworld_lib.sandboxes.process import MARKER, Process, clean_up

_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


def from_host(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    stdin: str = ""
    read_only: tuple[str, ...] = ()  # in the workspace
    host_files: tuple[Path, ...] = ()  # read-only, at the same path
    scratch_variables: tuple[str, ...] = ()  # set to the temporary folder, as TMPDIR is
    local_variable: str | None = None  # the same, but the folder is never on a shared file system
    with_cli_state: bool = False
    network: bool = True


@dataclass(frozen=True)
class Sandbox(ABC):
    """`key` marks the run's processes. `login` names a file in the CLI's state that no command may leave."""

    sweep: Sweep
    paper: Paper
    key: str
    workspace: Path
    cli_state_folder: Path
    mask: Mask
    login: str | None = None
    shared: dict[str, Path] = field(default_factory=dict)  # the paper's data, by its path in the workspace

    is_container: ClassVar[bool]

    @property
    @abstractmethod
    def home(self) -> str:
        """The workspace, as a command sees it."""

    @property
    @abstractmethod
    def cli_state(self) -> str:
        """The CLI's state folder, as a command sees it."""

    @abstractmethod
    def _launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        """What goes before the command's own arguments, and the environment to start that in."""

    def start(self, command: Command) -> Process:
        scratch = Path(tempfile.mkdtemp(prefix="sciworld-"))
        env = {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"} | from_host("CUDA_VISIBLE_DEVICES")
        if command.network:
            env |= network_env(scratch)
        folders = [scratch]
        if command.local_variable and is_shared(scratch):
            local = (
                folder
                for folder in _LOCAL_FOLDERS
                if os.access(folder, os.W_OK) and not is_shared(Path(folder))
            )
            folders.append(Path(tempfile.mkdtemp(prefix="sciworld-", dir=next(local, None))))
            env[command.local_variable] = str(folders[-1])
        elif command.local_variable:
            variables = (*command.scratch_variables, command.local_variable)
            command = replace(command, scratch_variables=variables, local_variable=None)
        marker = {MARKER: self.key}
        prefix, env = self._launch(command, env | command.env | marker, scratch)
        enter = Path(__file__).with_name("enter.sh").read_text()
        order = self._leftovers(folders, command.with_cli_state) | {
            "argv": [*prefix, "bash", "-c", enter, "sciworld", *command.argv],
            "env": env | marker,
            "cwd": str(self.workspace),
        }
        return Process(order, self.key, command.stdin)

    def cpu_seconds(self, process: Process) -> float:
        return process.cpu_seconds()

    def recover(self) -> None:
        """Clean up after an attempt that was killed together with its keeper."""
        clean_up(self._leftovers([], True), self.key)

    def _leftovers(self, scratch: list[Path], with_cli_state: bool) -> dict[str, Any]:
        return {
            "scratch": list(map(str, scratch)),
            "state": str(self.cli_state_folder) if with_cli_state else None,
            "login": self.login,
            "secrets": self.mask.secrets,
        }
