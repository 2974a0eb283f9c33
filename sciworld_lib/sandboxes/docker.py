"""The `docker` and `podman` backends."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sciworld_lib.config.credentials import is_secret
from sciworld_lib.errors import HarnessError
from sciworld_lib.sandboxes import engine
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.container import Container, Mount
from sciworld_lib.sandboxes.hardware import Gpu, visible_gpus
from sciworld_lib.sandboxes.process import Process

_TICKS_A_SECOND = 100
# A writable system's root keeps the first two. Its first program needs the rest, and gives them up.
_ROOTS_CAPABILITIES = ("DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "SETPCAP", "KILL")


class Docker(Container):
    rank = 3
    is_engine = True

    def launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        runtime = self.sweep.backend
        image = self._image()
        info = _info(runtime)
        argv = [runtime, "run", "--rm", "--interactive", "--init", "--pull=never", "--log-driver=none"]
        argv += [
            f"--label={engine.LABEL}={self.key}",
            f"--workdir={self._first_folder(command)}",
            "--entrypoint=",
        ]
        # Under SELinux the alternative is to relabel the user's files.
        argv += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--security-opt=label=disable"]
        argv += [f"--shm-size={self.paper.memory_mb}m"]
        argv += _root_options(info, command) if command.system else user_options(info)
        # Libraries look for a name where the user has no entry in /etc/passwd.
        inner = self._inside(command, env) | {"HOME": self.home, "USER": "root" if command.system else "user"}
        if is_podman(info):
            argv += _without_podmans_defaults(info)
        if self.paper.gpus:
            argv += gpu_options(info, visible_gpus(inner.pop("CUDA_VISIBLE_DEVICES", None)))
        argv += _with_network(self.sweep.container_args, command.network)
        own = (Mount(self.workspace, self.home, True), Mount(scratch, "/tmp", True))
        for host, inside, is_writable in (*own, *self._mounts(command, env, scratch)):
            argv.append(
                f"--mount=type=bind,source={host},target={inside}{'' if is_writable else ',readonly'}"
            )
        # A value goes by name, out of sight, unless the client would take it for a setting of its own.
        client = engine.client_env()
        for name, value in inner.items():
            if is_secret(name) or not engine.SETTINGS.fullmatch(name):
                client[name] = value
            argv.append(f"--env={name}" if client.get(name) == value else f"--env={name}={value}")
        return [*argv, image], client

    @property
    def _roots_ids(self) -> tuple[int, int] | None:
        return None if _is_rootless(_info(self.sweep.backend)) else (os.getuid(), os.getgid())

    def cpu_seconds(self, process: Process) -> float:
        runtime = self.sweep.backend
        ticks = 0
        with suppress(HarnessError):
            for container in engine.containers(runtime, self.key):
                listing = engine.ask(runtime, "exec", container, "sh", "-c", "cat /proc/[0-9]*/stat; true")
                for line in listing.splitlines():
                    ticks += sum(int(n) for n in line.rpartition(")")[2].split()[11:15] if n.isdecimal())
        return ticks / _TICKS_A_SECOND

    def _leftovers(self, scratch: list[Path], with_cli_state: bool) -> dict[str, Any]:
        return super()._leftovers(scratch, with_cli_state) | {"engine": [self.sweep.backend, self.key]}


@cache
def _info(runtime: str) -> dict[str, Any]:
    """Asks the engine about itself.

    This also starts rootless Podman's pause process, which must outlive the keeper.
    """
    info: dict[str, Any] = json.loads(engine.ask(runtime, "info", "--format", "{{json .}}"))
    return info


def is_podman(info: dict[str, Any]) -> bool:
    """Tells Podman by its answer, since some systems install it as `docker`."""
    return "host" in info


def _without_podmans_defaults(info: dict[str, Any]) -> list[str]:
    """Returns the options that keep containers.conf and mounts.conf from sharing more of the host.

    No option turns off the `volumes` of containers.conf, so a rehearsal covers what they must not show.
    """
    options = ["--http-proxy=false", "--pid=private", "--ipc=private"]
    # A remote client has neither option.
    if not info["host"].get("serviceIsRemote"):
        options += ["--env-host=false", f"--default-mounts-file={os.devnull}"]
    return options


def user_options(info: dict[str, Any]) -> list[str]:
    """Returns the options by which all that a container writes belongs to the user."""
    user = f"--user={os.getuid()}:{os.getgid()}"
    if is_podman(info):
        return [user, "--userns=keep-id"] if _is_rootless(info) else [user]
    return ["--user=0:0"] if _is_rootless(info) else [user, "--userns=host"]


def _root_options(info: dict[str, Any], command: Command) -> list[str]:
    """Returns the options for a writable system. Low ports are open only on a network of its own."""
    capabilities = [*_ROOTS_CAPABILITIES, *([] if command.network else ["NET_BIND_SERVICE"])]
    namespace = [] if is_podman(info) or _is_rootless(info) else ["--userns=host"]
    return ["--user=0:0", *namespace, *(f"--cap-add={name}" for name in capabilities)]


def _is_rootless(info: dict[str, Any]) -> bool:
    if is_podman(info):
        return bool(info["host"]["security"]["rootless"])
    return "name=rootless" in (info.get("SecurityOptions") or ())


def gpu_options(info: dict[str, Any], gpus: list[Gpu]) -> list[str]:
    """Names the GPUs by UUID, since the engine is outside the job and numbers them in another way."""
    if is_podman(info):
        return [f"--device=nvidia.com/gpu={gpu.uuid}" for gpu in gpus]
    return [f'--gpus="device={",".join(gpu.uuid for gpu in gpus)}"']


def _with_network(arguments: list[str], is_allowed: bool) -> Iterator[str]:
    """Yields the user's arguments with exactly one --network, as Docker demands.

    It is the host's network, as under Apptainer, unless the user names another.
    """
    network = "host"
    words = iter(arguments)
    for word in words:
        name, _, value = word.partition("=")
        if name in ("--network", "--net"):
            network = value or next(words, network)
        else:
            yield word
    yield f"--network={network if is_allowed else 'none'}"
