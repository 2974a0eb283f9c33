"""One container of a Harbor task, which is the agent's or a separate verifier's."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import PaperError, UserError
from sciworld_lib.images import dockerfile
from sciworld_lib.images.dockerfile import Dockerfile
from sciworld_lib.tasks.formats.harbor_compose import Compose
from sciworld_lib.tasks.formats.settings import Settings

_UNSUPPORTED = {"mcp_servers": "MCP servers of its own", "tpu": "a TPU"}
_KNOWN_KEYS = (
    *("docker_image", "os", "cpus", "memory", "memory_mb", "gpus", "env", "workdir", "healthcheck"),
    *("allow_internet", "network_mode", "allowed_hosts", "skills_dir", *_UNSUPPORTED),
    # A sweep sets no such limit, so no task can fail for it.
    *("build_timeout_sec", "storage", "storage_mb"),
)
# These are Harbor's defaults.
_HEALTHCHECK = {
    "interval_sec": 5,
    "timeout_sec": 30,
    "start_period_sec": 0,
    "start_interval_sec": 5,
    "retries": 3,
}
_ONLY_A_SHELL = re.compile(r"(/usr)?(/bin/)?(ba)?sh( -[cl])*")


@dataclass(frozen=True)
class Container:
    """`folder` may have its Dockerfile and compose file, and `section` of `config` has its settings."""

    folder: Path
    config: Settings
    section: str

    @cached_property
    def steps(self) -> Dockerfile | None:
        if not (self.folder / dockerfile.NAME).is_file():
            return None
        try:
            read_text(self.folder / dockerfile.NAME)  # This raises a clear error for a file that is no text.
            return Dockerfile.read(self.folder)
        except PaperError as error:
            raise UserError(f"{self.folder}: {error}") from None

    @cached_property
    def compose(self) -> Compose:
        return Compose.read(self.folder)

    @property
    def image(self) -> str | None:
        return self.value("docker_image", str) or self.compose.image

    @property
    def workdir(self) -> str:
        given = self.value("workdir", str) or self.compose.workdir or (self.steps and self.steps.workdir)
        return str(PurePosixPath("/", given or "/"))

    @property
    def env(self) -> dict[str, str]:
        return self.compose.env | self.config.variables(f"{self.section}.env")

    @property
    def entrypoint(self) -> list[str]:
        words = self.compose.entrypoint
        if words is None:
            words = self.steps.entrypoint if self.steps else []
        return [] if _ONLY_A_SHELL.fullmatch(" ".join(words)) else words

    def service(self, workdir: str) -> dict[str, Any]:
        """Describes what runs in the container from its start, if anything does."""
        healthcheck = self._healthcheck()
        if not (self.entrypoint or healthcheck):
            return {}
        return {"entrypoint": self.entrypoint, "healthcheck": healthcheck, "workdir": workdir}

    def _healthcheck(self) -> dict[str, Any]:
        if not self.value("healthcheck", dict):
            return {}
        if not (command := self.value("healthcheck.command", str)):
            raise self.config.wrong(f"{self.section}.healthcheck.command", "a command")
        given = {key: self.config.number(f"{self.section}.healthcheck.{key}") for key in _HEALTHCHECK}
        timing = _HEALTHCHECK | {key: one for key, one in given.items() if one is not None}
        return {"command": command} | timing

    def refuse_unsupported(self) -> None:
        needs = [
            f"{what} ({self.section}.{key})" for key, what in _UNSUPPORTED.items() if self.value(key, object)
        ]
        if (self.value("os", str) or "").lower() == "windows":
            needs.append("Windows")
        if needs:
            raise UserError(f"{self.config.file} asks for {needs[0]}, which a sweep can't give")

    def notes(self) -> list[str]:
        """Says what a sweep passes over, or does in another way than Harbor."""
        keys = self.config.value(self.section, dict) or {}
        notes = [
            f"`{self.section}.{key}` is passed over" for key in keys if keys[key] and key not in _KNOWN_KEYS
        ]
        if self.entrypoint:
            notes.append("the ENTRYPOINT starts anew with each turn and with the verifier")
        user = self.steps.last("USER") if self.steps else None
        if user and user.text.partition(":")[0] not in ("root", "0"):
            notes.append("the Dockerfile's USER is passed over")
        return [*notes, *self.compose.notes]

    def value(self, key: str, kind: type) -> Any:
        return self.config.value(f"{self.section}.{key}", kind)
