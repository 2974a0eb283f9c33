"""The `venv` backend: a virtual environment on the host's own programs, which confines its commands."""

import os
import sys
from pathlib import Path
from typing import Any

import uv

from sciworld_lib.config.binds import Bind
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import PROGRAMS, Command, Sandbox, from_host
from sciworld_lib.sandboxes.confinement import probe
from sciworld_lib.sandboxes.confinement.installations import Installations
from sciworld_lib.sandboxes.confinement.plan import NAMESPACES, NONE, READ, SHARED_MEMORY, WRITE, Plan
from sciworld_lib.sandboxes.confinement.view import (
    PYTHON,
    View,
    add_host_entry,
    add_user_entry,
    hide_sockets,
    private_folders,
    show_system,
    show_user_names,
    system_secrets,
)
from sciworld_lib.sandboxes.container import make_mount_point
from sciworld_lib.sandboxes.network import CERTIFICATES

_FROM_HOST = ("PATH", "LD_LIBRARY_PATH", "USER", "LOGNAME", "SHELL", "TZ")


class Venv(Sandbox):
    rank = 1
    is_container = False
    has_image = False
    remaps_paths = False
    _python = PYTHON

    @property
    def confinement(self) -> str:
        return probe.mechanism().name if self.sweep.confine else NONE

    @classmethod
    def refusal(cls, sweep: Sweep) -> str | None:
        if not sweep.confine or (found := probe.mechanism()).name != NONE:
            return None
        return (
            f"nothing can confine an agent on {os.uname().nodename} ({found.obstacles}). "
            "Use a container backend, or set `confine: false`, which flags the runs as unconfined"
        )

    @property
    def home(self) -> str:
        return str(self.workspace)

    @property
    def cli_state(self) -> str:
        return str(self.cli_state_folder)

    @property
    def _has_own_loopback(self) -> bool:
        return probe.mechanism().has_network_namespaces

    def launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        if self.spec.mounts:
            raise HarnessError(f"{self.paper.id} needs a container, as its paths are mounted", retry=False)
        for bind in self.sweep.binds:
            if not os.path.exists(bind.host):
                raise HarnessError(f"bind_paths names {bind.host}, which is not on {os.uname().nodename}")
        if self.confinement != NAMESPACES:
            _link_binds(self)
        own = {"HOME": self.home, "SCIWORLD_UV": uv.find_uv_bin()}
        own |= dict.fromkeys(("TMPDIR", *command.scratch_variables), str(scratch))
        if self.is_confined and os.geteuid() == 0:
            # Root's tar fails where it can't give a file to the owner that the archive names.
            own["TAR_OPTIONS"] = "--no-same-owner"
        env = from_host(*_FROM_HOST) | {"SCIWORLD_PYTHON": PYTHON} | env | own
        if bound := self._bound_programs(scratch):
            env["PATH"] = f"{bound}:{env.get('PATH', os.defpath)}"
        return [], env

    def _bound_programs(self, scratch: Path) -> Path | None:
        """Makes a folder with a link to each file that a container would have in /usr/local/bin."""
        folder = scratch / ".programs"
        for bind in self.sweep.binds:
            if bind.is_on_path and os.path.isfile(bind.host):
                folder.mkdir(exist_ok=True)
                (folder / os.path.basename(bind.inside)).symlink_to(bind.host)
        return folder if folder.exists() else None

    def _confining(self, command: Command, env: dict[str, str], folders: list[Path]) -> dict[str, Any]:
        if not self.is_confined:
            return {}
        view = _view_for(self, command, env, folders, self._packages_for(command))
        has_own_network = self._has_own_loopback and not command.network
        plan = Plan(
            self.confinement,
            view.places(),
            view.links,
            os.path.realpath(folders[0]),
            has_own_network=has_own_network,
            # Even with all of the network, a command must not reach the host's abstract Unix sockets.
            is_supervised=not has_own_network and probe.can_supervise(),
            ports=None if command.network else list(command.host_ports),
            is_measurement=command.split is not None,
        )
        return {"confinement": plan._asdict()}


def _view_for(
    sandbox: Sandbox, command: Command, env: dict[str, str], folders: list[Path], packages: Path | None
) -> View:
    """Works out what one command sees of the host.

    `folders` are its temporary ones, of which the first is its TMPDIR.
    """
    sweep = sandbox.sweep
    secrets = [sandbox.workspace, *sandbox.secret_places]
    private = (sweep.project, sweep.data_dir, sweep.records_dir, sweep.results_dir, sandbox.workspace.parent)
    view = View((*private_folders(), *private), (*system_secrets(), *secrets))
    show_system(view)
    for bind in sweep.binds:
        view.show(bind.host, _access(bind))
    _show_own_files(view, sandbox, command, folders)
    _show_papers_files(view, sandbox, packages)
    for part in command.data.values():
        view.show(part)
    for file in (*map(str, command.host_files), *(env[name] for name in CERTIFICATES if name in env)):
        if os.path.isfile(file) and not Path(file).is_relative_to(folders[0]):
            view.show(file)
    _show_programs(view, command, env, sweep.project)
    wanted = (*map(str, folders), *sweep.bind_paths.values())
    hide_sockets(view, set(map(os.path.realpath, wanted)))
    if sandbox.confinement == NAMESPACES:
        _mount_binds(view, sandbox)
        add_user_entry(view, folders[0])
        if not command.network:
            add_host_entry(view, folders[0])
    else:
        _refuse_shared_memory(secrets)
        show_user_names(view)
    return view


def _link_binds(sandbox: Sandbox) -> None:
    """Makes links for the `bind_paths` that lie in the workspace, where there are no mounts."""
    for bind in sandbox.sweep.binds:
        if path := bind.in_workspace:
            guarded.clear(sandbox.workspace, path).symlink_to(bind.host)


def _access(bind: Bind) -> str:
    return WRITE if bind.is_writable else READ


def _show_own_files(view: View, sandbox: Sandbox, command: Command, folders: list[Path]) -> None:
    view.show(sandbox.workspace, WRITE)
    if command.with_cli_state:
        view.show(sandbox.cli_state_folder, WRITE)
    for folder in folders:
        view.show(folder, READ if folder == command.sockets else WRITE)
    for path in command.read_only:
        # A link that the agent has put there would lead to the host's files.
        if guarded.is_real(sandbox.workspace, path):
            view.show(sandbox.workspace / path)


def _show_papers_files(view: View, sandbox: Sandbox, packages: Path | None) -> None:
    for part in sandbox.shared.values():
        if not part.exists():
            raise HarnessError(f"{part}, which the paper's runs share, is gone", retry=False)
        view.show(part)
    if software := sandbox.software:
        view.show(PROGRAMS)
        if software.python:
            view.show(software.python)
        if packages:
            view.show(packages, WRITE if software.is_being_built else READ)


def _show_programs(view: View, command: Command, env: dict[str, str], project: Path) -> None:
    installations = Installations(view, env.get("PATH", os.defpath), project)
    installations.show_search_path()
    for folder in env.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        installations.show_folder(folder)
    installations.show_prefix(sys.base_prefix)
    for program in ("bash", PYTHON, command.argv[0], *command.programs, *map(str, command.host_files)):
        installations.show_program(program)
    view.show(env["SCIWORLD_UV"])


def _mount_binds(view: View, sandbox: Sandbox) -> None:
    for bind in sandbox.sweep.binds:
        if path := bind.in_workspace:
            make_mount_point(sandbox.workspace, path, Path(bind.host))
            view.show_elsewhere(bind.host, str(sandbox.workspace / path), _access(bind))
        elif bind.needs_mount:
            view.show_elsewhere(bind.host, bind.inside, _access(bind))


def _refuse_shared_memory(secrets: list[Path]) -> None:
    for path in secrets:
        if path.resolve().is_relative_to(SHARED_MEMORY):
            problem = f"Landlock can't hide {path}, as every command needs {SHARED_MEMORY}"
            raise HarnessError(f"{problem}; move it, or use a container backend", retry=False)
