"""What the container backends share: the workspace at /home/user, and each command's mounts."""

import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.images import clis
from sciworld_lib.images.image import Image
from sciworld_lib.images.task_image import image_for
from sciworld_lib.sandboxes.base import PROGRAMS, Command, Sandbox
from sciworld_lib.sandboxes.network import CERTIFICATES
from sciworld_lib.sandboxes.programs import system

_LOCAL = "/sciworld/local"
_SOCKETS = "/sciworld/sockets"
# Some evaluators confine the method to the system's folders, so all Pythons and packages are below /usr.
SOFTWARE = "/usr/local/sciworld"


class Mount(NamedTuple):
    host: Path
    inside: str
    is_writable: bool = False


class Container(Sandbox):
    is_container = True
    has_image = True
    remaps_paths = True
    confinement = "container"
    home = "/home/user"
    cli_state = "/sciworld/state"

    @property
    def image(self) -> Image:
        if self.software and self.software.image:
            return Image.at(self.sweep.backend, self.sweep.records_dir, given=self.software.image)
        return image_for(self.sweep, self.paper, self.source)

    def _image(self) -> str:
        return _present(self.image)

    def _seen(self, folder: Path, name: str) -> str:
        return f"{SOFTWARE}/{name}"

    def _sockets(self, folder: Path) -> str:
        return _SOCKETS

    def _inside(self, command: Command, env: dict[str, str]) -> dict[str, str]:
        # A writable system keeps /tmp, so a CLI's own temporary files go elsewhere.
        temporary = "/var/tmp" if command.system and not command.split else "/tmp"
        scratch = dict.fromkeys(("TMPDIR", *command.scratch_variables), temporary)
        if command.local_variable:
            scratch[command.local_variable] = _LOCAL
        own = {"SCIWORLD_VENV_OPTIONS": "--system-site-packages"}
        if command.papers_code:
            own |= {
                "SCIWORLD_EVALUATORS_VENV": f"{SOFTWARE}/evaluator",
                "SCIWORLD_AGENTS_VENV": f"{SOFTWARE}/agent",
            }
        if self._borrows_clis(command):
            own["SCIWORLD_CLIS"] = clis.ON_PATH
        return env | scratch | own

    def _first_folder(self, command: Command) -> str:
        """The program that makes the system writable must find no library in the folder where it starts."""
        return "/" if command.system else self.home

    def _borrows_clis(self, command: Command) -> bool:
        """Tells whether the command gets the CLIs of the sweep's image. A paper's own image has none."""
        is_the_papers = command.prepares or command.split is not None
        return bool(self.software and self.software.image and self.sweep.clis) and not is_the_papers

    def _mounts(self, command: Command, env: dict[str, str], tmp: Path) -> list[Mount]:
        """Lists all but the workspace and `tmp`, the host's side of /tmp. Outer ones come first."""
        mounts = list(self._own_mounts(command, env, tmp))
        if not self.covers:
            return mounts
        tmp.mkdir(exist_ok=True)
        blanks = guarded.make_folder(tmp, ".covers")
        covers = [
            _cover(inside, place, blanks / str(number), mounts)
            for number, (inside, place) in enumerate(self.covers.items())
        ]
        return sorted([*mounts, *covers], key=lambda mount: len(PurePosixPath(mount.inside).parts))

    def _own_mounts(self, command: Command, env: dict[str, str], tmp: Path) -> Iterator[Mount]:
        certificates = {Path(env[name]) for name in CERTIFICATES if os.path.isfile(env.get(name, ""))}
        from_host = {str(path): path for path in (*sorted(certificates), *command.host_files)}
        from_host |= {inside: Path(host) for inside, host in self.sweep.bind_paths.items()}
        for inside, host in from_host.items():
            for root, above in ((self.workspace, self.home), (tmp, "/tmp")):
                if PurePosixPath(inside).is_relative_to(above):
                    make_mount_point(root, os.path.relpath(inside, above), host)
            yield Mount(host, inside, is_writable=inside in self.sweep.writable_binds)
        if command.local_variable:
            yield Mount(Path(env[command.local_variable]), _LOCAL, is_writable=True)
        if command.sockets:
            yield Mount(command.sockets, _SOCKETS)
        if command.system:
            yield Mount(PROGRAMS, system.PROGRAMS)
            yield Mount(command.system.orders, system.ORDERS)
        if command.with_cli_state:
            yield Mount(self.cli_state_folder, self.cli_state, is_writable=True)
        # The runtime would follow a link to the host's files.
        for path in command.read_only:
            if guarded.is_real(self.workspace, path):
                yield Mount(self.workspace / path, f"{self.home}/{path}")
        for path, host in (self.shared | command.data).items():
            if not host.exists():
                raise HarnessError(f"{host}, which the paper's runs share, is gone", retry=False)
            make_mount_point(self.workspace, path, host)
            yield Mount(host, f"{self.home}/{path}")
        yield from self._task_mounts(command)
        yield from self._software_mounts(command, tmp)

    def _software_mounts(self, command: Command, tmp: Path) -> Iterator[Mount]:
        if not (software := self.software):
            return
        yield Mount(PROGRAMS, f"{SOFTWARE}/programs")
        if software.python:
            yield Mount(software.python, f"{SOFTWARE}/python")
        if packages := self._packages_for(command):
            yield Mount(packages, f"{SOFTWARE}/packages", is_writable=software.is_being_built)
        if command.papers_code:
            tmp.mkdir(exist_ok=True)
            yield Mount(guarded.make_folder(tmp, ".evaluator"), f"{SOFTWARE}/evaluator", is_writable=True)
            # A link is left to lead where it does inside the container.
            if not (self.workspace / ".venv").is_symlink():
                yield Mount(guarded.make_folder(self.workspace, ".venv"), f"{SOFTWARE}/agent")
        if self._borrows_clis(command):
            sweeps_image = Image.of(self.sweep)
            _present(sweeps_image)
            yield Mount(clis.folder_of(sweeps_image), clis.MOUNTED_AT)

    def _task_mounts(self, command: Command) -> Iterator[Mount]:
        spec = self.spec
        mounted = set()
        for inside, path in spec.mounts.items():
            # The folders of an evaluator and of a solution are mounted only once they are there.
            if not path.startswith(("eval/", "scripts/")):
                guarded.make_folder(self.workspace, path)
            if guarded.is_real(self.workspace, path) and (self.workspace / path).is_dir():
                mounted.add(inside)
                yield Mount(self.workspace / path, inside, is_writable=path not in command.read_only)
        for inside, path in spec.fixed.items():
            if not self.source or not guarded.is_real(self.source, path):
                raise HarnessError(f"{path} is gone from the paper's source", retry=False)
            if inside not in mounted:
                yield Mount(self.source / path, inside)


@cache
def _present(image: Image) -> str:
    if not shutil.which(image.runtime):
        raise HarnessError(f"{image.runtime} is not on PATH on {os.uname().nodename}")
    if not image.exists():
        raise HarnessError(f"the image {image.name} is not there on {os.uname().nodename}")
    return image.name


def _cover(inside: str, place: Path, blank: Path, others: list[Mount]) -> Mount:
    """Makes `blank` an empty stand-in for a secret place, with room for the other mounts below it."""
    make_mount_point(blank.parent, blank.name, place)
    for other in others:
        if PurePosixPath(inside) in PurePosixPath(other.inside).parents:
            make_mount_point(blank, os.path.relpath(other.inside, inside), other.host)
    return Mount(blank, inside)


def make_mount_point(root: Path, relative: str, host: Path) -> None:
    """Makes the file or folder on which `host` is mounted.

    Left to the runtime, it could be made through a link, or belong to root.
    """
    if host.is_dir():
        guarded.make_folder(root, relative)
    elif not guarded.is_real(root, relative) or (root / relative).is_dir():
        guarded.write(root, relative, b"")
