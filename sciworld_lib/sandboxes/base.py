"""What every backend does: a clean environment, a private temporary folder and a keeper."""

import os
import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.plugins import Backend
from sciworld_lib.config.settings import settings_dir
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.layout import DataFolder, PaperFolder
from sciworld_lib.sandboxes.attendants import GATEWAY, PEER, PROXY, REFEREE, Attendants, Gateway, referee_for
from sciworld_lib.sandboxes.hardware import GPU_VARIABLES, is_shared
from sciworld_lib.sandboxes.network import PROXIES, network_env, past_the_sites_proxy
from sciworld_lib.sandboxes.process import MARKER, Process, clean_up
from sciworld_lib.sandboxes.spec import IMPORTERS, Software, Spec
from sciworld_lib.sandboxes.writable_system import BECOME_ROOT, WritableSystem, starter_of

_LOCAL_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
PROGRAMS = Path(__file__).with_name("programs")


# The example papers, with their held-out answers, are part of this package.
_EXAMPLES = Path(__file__).parents[1] / "template" / "examples"


def from_host(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _local_folder() -> Path:
    local = (path for path in _LOCAL_FOLDERS if os.access(path, os.W_OK) and not is_shared(Path(path)))
    return Path(tempfile.mkdtemp(prefix="sciworld-", dir=next(local, None)))


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    stdin: str = ""
    read_only: tuple[str, ...] = ()  # Paths in the workspace that it may not change.
    host_files: tuple[Path, ...] = ()  # It sees these read-only, at the same path.
    data: dict[str, Path] = field(default_factory=dict)  # It sees these like the sandbox's `shared`.
    programs: tuple[str, ...] = ()  # These are on PATH, and it may start them.
    scratch_variables: tuple[str, ...] = ()  # These name the temporary folder, as TMPDIR does.
    local_variable: str | None = None  # It names a temporary folder that is never on a shared file system.
    with_cli_state: bool = False
    network: bool = True
    hosts: tuple[str, ...] | None = None  # Where it is confined, `network` reaches only these.
    host_ports: tuple[int, ...] = ()  # Those among `hosts` that are on the host's loopback.
    gateway: Gateway | None = None  # It reaches this whatever its network is.
    peer: Callable[[socket.socket], None] | None = None  # It serves the socket that SCIWORLD_PEER names.
    split: str | None = None  # The split that it measures, if it is an evaluator.
    sockets: Path | None = None  # The folder of its attendants' sockets.
    is_method: bool = False  # It runs the paper's own method, which may take a whole job's time.
    prepares: bool = False  # It is one of the scripts that install a paper's packages or make its data.
    # For an evaluator that runs on the paper's software: the paths whose code is the paper's, and those of
    # its programs that are known to import the method.
    papers_code: tuple[str, ...] = ()
    importers: tuple[str, ...] = ()
    collects: bool = False  # In place of `argv`, it packs the artifacts for a separate verifier.
    replays: bool = False  # It runs the steps of the task's Dockerfile.
    system: WritableSystem | None = None  # The sandbox sets this, for a task that has one.

    @property
    def works_on_the_task(self) -> bool:
        """It is a turn, a solution or a verifier, as opposed to a look at the image."""
        return any((self.with_cli_state, self.is_method, self.collects, self.replays, self.split))


@dataclass(frozen=True)
class Sandbox(Backend, ABC):
    """Starts the commands of one run, whose processes are marked with `key`. Each backend is a subclass."""

    sweep: Sweep
    paper: Paper
    key: str
    workspace: Path
    cli_state_folder: Path
    mask: Mask
    shared: dict[str, Path] = field(default_factory=dict)  # the paper's data, by its path in the workspace
    source: Path | None = None
    other_spec: Spec | None = None  # in place of the source's
    software: Software | None = None  # Without it, evaluators run on the workspace's own packages.
    # The secret places that a container's mounts would show, by their path there. A rehearsal finds them.
    covers: dict[str, Path] = field(default_factory=dict)
    is_searching: bool = False  # Its run has a strategy, to which a referee may give other data.

    _python = "python3"  # A Python that every command has.

    @property
    def python(self) -> str:
        """Names a Python that every command has, whatever has become of the workspace's own."""
        return self._python

    @property
    def options(self) -> Any:
        """Returns the backend's own keys, as its `Options`."""
        return type(self).Options(**self.sweep.options)

    @property
    @abstractmethod
    def confinement(self) -> str:
        """Names what confines its commands here: "namespaces", "landlock", "container" or "none"."""

    @property
    def is_confined(self) -> bool:
        return self.confinement != "none"

    @classmethod
    def refusal(cls, sweep: Sweep) -> str | None:
        """Says why only the controls may run on this machine, if that is so, and how to mend it."""
        return None

    def runtime_problem(self) -> str | None:
        """Says why no command can start, if the backend knows better than its runtime's last words."""
        return None

    @property
    def is_always_online(self) -> bool:
        """The paper leaves its agent and its evaluator the whole network."""
        return self.paper.hosts is None and self.paper.test_network

    @property
    def spec(self) -> Spec:
        return self.other_spec or Spec.of(self.source)

    @property
    @abstractmethod
    def home(self) -> str:
        """The workspace, as a command sees it."""

    @property
    @abstractmethod
    def cli_state(self) -> str:
        """The CLI's state folder, as a command sees it."""

    @abstractmethod
    def launch(
        self, command: Command, env: dict[str, str], scratch: Path
    ) -> tuple[list[str], dict[str, str]]:
        """Returns what goes before the command's own arguments, and the environment to start that in."""

    def start(self, command: Command) -> Process:
        attendants = self._attendants(command)
        folders = [Path(tempfile.mkdtemp(prefix="sciworld-"))]
        try:
            order = self._order(command, attendants, folders)
        except BaseException:
            # No keeper will remove these.
            for folder in folders:
                guarded.remove(folder)
            raise
        return Process(order, self.key, command.stdin, attendants)

    def _has_system(self, command: Command) -> bool:
        return self.spec.has_writable_system and self.is_container and command.works_on_the_task

    def _attendants(self, command: Command) -> Attendants:
        spec = self.spec
        hosts = command.hosts if command.network and self.is_confined else None
        if spec.service and command.network and hosts is None and self._has_system(command):
            # A service needs ports of its own, so the proxy stands in for the host's network.
            hosts = ("*",)
        attendants = Attendants.of(referee_for(spec.referee, command.split, self), hosts, self._output_of)
        attendants.gateway = command.gateway
        attendants.peer = command.peer
        return attendants

    def _order(self, command: Command, attendants: Attendants, folders: list[Path]) -> dict[str, Any]:
        """Returns the keeper's order. It adds further temporary `folders` to the first, which is TMPDIR."""
        scratch = folders[0]
        env = {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"} | self.spec.env | from_host(*GPU_VARIABLES)
        if command.network:
            env |= network_env(scratch)
        if attendants.referee or attendants.proxy or attendants.gateway or attendants.peer:
            # This is not below TMPDIR, since a socket's path has at most a hundred bytes.
            attendants.folder = _local_folder()
            folders.append(attendants.folder)
            command, env = self._attended(command, env, attendants, attendants.folder)
        relay = self._relay(attendants)
        if command.local_variable and is_shared(scratch):
            folders.append(_local_folder())
            env[command.local_variable] = str(folders[-1])
        elif command.local_variable:
            variables = (*command.scratch_variables, command.local_variable)
            command = replace(command, scratch_variables=variables, local_variable=None)
        if self._has_system(command):
            folders.append(_local_folder())
            command = self._with_system(command, WritableSystem(folders[-1]))
            relay = [*BECOME_ROOT, *relay]
        marker = {MARKER: self.key}
        env |= self._software_env(command, env | command.env)
        prefix, env = self.launch(command, env | command.env | marker, scratch)
        enter = Path(__file__).with_name("enter.sh").read_text()
        order = self._leftovers(folders, command.with_cli_state) | {
            "argv": [*prefix, *relay, "bash", "-c", enter, "sciworld", *command.argv],
            "env": env | marker,
            "cwd": str(self.workspace),
        }
        order |= self._confining(command, env, folders)
        if command.system and not command.split:
            order["end"] = str(command.system.end)
        return order

    def _attended(
        self, command: Command, env: dict[str, str], attendants: Attendants, sockets: Path
    ) -> tuple[Command, dict[str, str]]:
        """Returns the command and its variables, as they must be to reach the attendants."""
        command = replace(command, sockets=sockets)
        if attendants.referee:
            command = self._with_data(command, dict(attendants.referee.shown))
            env = env | {"SCIWORLD_REFEREE": f"{self._sockets(sockets)}/{REFEREE}"}
        if attendants.peer:
            env = env | {"SCIWORLD_PEER": f"{self._sockets(sockets)}/{PEER}"}
        if attendants.proxy:
            env = {name: value for name, value in env.items() if name not in PROXIES}
            ports = [int(port) for port in attendants.proxy.local_ports]
            if command.gateway:
                ports.append(command.gateway.port)
            command = replace(command, network=False, host_ports=tuple(ports))
        elif command.gateway:
            env = env | past_the_sites_proxy()
        return command, env

    def make_referees_data(self) -> dict[str, Path]:
        """Has the task's referee make what it shows to commands, which may take long, and returns that."""
        referee = referee_for(self.spec.referee, None, self)
        return dict(referee.shown) if referee else {}

    def _with_data(self, command: Command, data: dict[str, Path]) -> Command:
        """Gives a command the referee's data. Without a container, links in the workspace lead to it."""
        for path, host in data.items():
            if not self.is_container and os.path.realpath(self.workspace / path) != str(host):
                guarded.clear(self.workspace, path).symlink_to(host)
        return replace(command, data=data)

    @property
    def secret_places(self) -> list[Path]:
        """Lists what no command may see: the sweep's secrets, and the files of the task's referee."""
        referee = referee_for(Spec.of(self.source).referee, None, self)
        return [*secret_places(self.sweep, self.source), *(referee.hidden if referee else ())]

    def _with_system(self, command: Command, system: WritableSystem) -> Command:
        spec = self.spec
        system.lay_out(
            {
                "owner": self._roots_ids,
                "writable": [
                    self.home,
                    self.cli_state,
                    *spec.mounts,
                    *spec.fixed,
                    *self.sweep.writable_binds,
                ],
                "service": spec.service,
                "verifier": spec.verifier,
                "collects": command.collects,
            }
        )
        # In a measurement the warden puts the agent's changes in place, and nothing is kept.
        own = {} if command.split else {"SCIWORLD_SESSION": starter_of("session")}
        return replace(command, env=command.env | own, system=system)

    @property
    def _roots_ids(self) -> tuple[int, int] | None:
        """The ids that a container's root must take, so that the files that it writes are the user's."""
        return None

    def _relay(self, attendants: Attendants) -> list[str]:
        """Returns what goes before a command that needs relay.py to reach the proxy or the gateway."""
        proxy = attendants.proxy
        gateway = attendants.gateway
        # A container that has the whole network may still have a loopback of its own.
        if not attendants.folder or not (proxy or (gateway and self.is_container)):
            return []
        folder = self._sockets(attendants.folder)
        proxys_socket = f"{folder}/{PROXY}" if proxy else ""
        ports = ",".join(proxy.local_ports) if proxy and self._has_own_loopback else ""
        gateways_port = str(gateway.port) if gateway and self._has_own_loopback else ""
        relay = (PROGRAMS / "relay.py").read_text()
        arguments = [proxys_socket, ports, f"{folder}/{GATEWAY}", gateways_port]
        return [self._python, "-I", "-S", "-c", relay, *arguments]

    def emptied(self, folder: Path) -> Self:
        """Returns a sandbox like this one, with `folder` for a workspace and none of the task's files."""
        return replace(self, key=f"{self.key}-{folder.name}", workspace=folder, shared={}, other_spec=Spec())

    def _output_of(self, argv: list[str]) -> str:
        """Returns what a program prints in an empty workspace, where no agent can have changed it."""
        with (
            tempfile.TemporaryDirectory(prefix="sciworld-") as folder,
            self.emptied(Path(folder)).start(Command(argv, network=False)) as process,
        ):
            return "\n".join(line.text for line in process.lines() if line and not line.is_stderr)

    def _software_env(self, command: Command, taken: dict[str, str]) -> dict[str, str]:
        """Returns the variables that tell enter.sh of the paper's software."""
        if not (software := self.software):
            return {}
        programs = self._seen(PROGRAMS, "programs")
        env = {"SCIWORLD_PROGRAMS": programs}
        if software.python:
            env["SCIWORLD_PYTHON"] = f"{self._seen(software.python, 'python')}/bin/python3"
        if packages := self._packages_for(command):
            name = "SCIWORLD_BUILT" if software.is_being_built else "SCIWORLD_PACKAGES"
            env[name] = self._seen(packages, "packages")
            env["SCIWORLD_LOCAL_PATHS"] = ":".join(software.local_paths)
        if command.prepares:
            env["SCIWORLD_BASH_ENV"] = f"{programs}/installers.sh"
        elif command.papers_code:
            lists = (command.papers_code, command.importers)
            env["SCIWORLD_EVALUATOR"] = "\n\n".join([IMPORTERS, *map("\n".join, lists)])
            env |= {"SCIWORLD_PAPERS_CODE": "\n".join(command.papers_code), "SCIWORLD_HOME": self.home}
            env["SCIWORLD_SHOWN"] = "yes" if software.is_shown else ""
            # An imported task's verifier runs on the very system for which it was written.
            env["SCIWORLD_BASH_ENV"] = "" if self.spec.format else f"{programs}/system_paths.sh"
            env["SCIWORLD_WARDEN"] = "due"
        if self.is_container:
            has_method = software.is_shown or bool(command.papers_code)
            env["SCIWORLD_VARIABLES"] = software.exports(
                taken, has_method=has_method, has_network=command.split is None
            )
        return env

    def _packages_for(self, command: Command) -> Path | None:
        """Returns the paper's packages, if the command may see them."""
        if self.software and (self.software.is_shown or command.papers_code):
            return self.software.packages
        return None

    def _seen(self, folder: Path, name: str) -> str:
        """Returns the path at which a command sees a folder of the paper's software."""
        return str(folder)

    @property
    def _has_own_loopback(self) -> bool:
        """A command whose network is limited has its own ports, on which the relay can listen."""
        return True

    def _confining(self, command: Command, env: dict[str, str], folders: list[Path]) -> dict[str, Any]:
        """Returns further entries for the keeper's order, where the keeper confines the command.

        `folders` are the command's temporary ones.
        """
        return {}

    def _sockets(self, folder: Path) -> str:
        """Returns the path at which a command sees the attendants' folder."""
        return str(folder)

    def cpu_seconds(self, process: Process) -> float:
        return process.cpu_seconds()

    def recover(self) -> None:
        """Clean up after an attempt that was killed together with its keeper."""
        clean_up(self._leftovers([], True), self.key)

    def _leftovers(self, scratch: list[Path], with_cli_state: bool) -> dict[str, Any]:
        return {
            "scratch": list(map(str, scratch)),
            "state": str(self.cli_state_folder) if with_cli_state else None,
            "secrets": self.mask.secrets,
        }


def secret_places(sweep: Sweep, source: Path | None) -> Iterator[Path]:
    """Lists the keys, the records and the papers' files. `source` is that of the command's own paper."""
    yield from (sweep.project / ".env", settings_dir(), _EXAMPLES)
    yield from (sweep.data_dir / "envs", sweep.records_dir / "envs", DataFolder(sweep.records_dir).sweep)
    # A single run's paper may lie anywhere.
    if source:
        paper_folder = PaperFolder(source.parent)
        yield from (
            paper_folder.source,
            paper_folder.downloads,
            paper_folder.coefficients,
            paper_folder.records,
        )
    origins = (path or git for path, git in sweep.origins)
    folders = [sweep.project / origin.removeprefix("file://") for origin in origins if origin]
    yield from folders
    # A repository that holds a paper has its answers in its history too.
    holders = {folder.parent for folder in (*folders, _EXAMPLES.resolve())}
    above = {one for holder in map(Path.resolve, holders) for one in (holder, *holder.parents)}
    yield from (folder / ".git" for folder in above if (folder / ".git").exists())
