"""Tells which of the host's files an agent can see or write, and under which path."""

import os
from pathlib import Path

from sciworld_lib.config.settings import settings_dir
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sandboxes.backends import BACKENDS

_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys", "/run", "/var/run"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/usr/include"),
)


def tidied(path: str) -> str:
    """Normalises a path. `normpath` alone keeps a leading //, below which no folder would be recognised."""
    return os.path.normpath(path).replace("//", "/")


def is_below(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)


class Host:
    """The host's files as a sweep's agents find them."""

    def __init__(self, sweep: Sweep) -> None:
        self.project = str(sweep.project)
        self.binds = sweep.binds
        self.is_contained = BACKENDS[sweep.backend].is_container
        self._is_open = not sweep.confine and not self.is_contained
        self._shown = [bind.host for bind in self.binds]
        own = (sweep.data_dir, sweep.records_dir, sweep.results_dir, sweep.project / ".snakemake")
        # One of these may be the project itself, whose other files are not the sweep's.
        self._foreign = [str(folder) for folder in own if not sweep.project.is_relative_to(folder)]
        self._foreign += [f"{sweep.data_dir}/envs", f"{sweep.records_dir}/envs", str(settings_dir())]
        self._papers = {path for path, _ in sweep.origins} - {self.project}

    def path_of(self, word: str) -> str:
        """Returns the host's path for one that the agent is given. A mount may show it under another."""
        inside = tidied(os.path.join("/home/user", word.removeprefix("~/")))
        for bind in self.binds:
            if is_below(inside, bind.inside):
                return bind.host + inside.removeprefix(bind.inside)
        return tidied(os.path.join(self.project, word))

    def show(self, folder: str) -> None:
        """Notes a folder that `venv` shows because a program of the agent's lies in it."""
        if not self.is_contained and not self.is_too_wide(folder):
            self._shown.append(folder)

    def can_see(self, path: str) -> bool:
        return self._is_open or is_below(path, *self._shown)

    def is_shared(self, path: str) -> bool:
        """Tells whether the user has opened it to the agent for writing."""
        return is_below(path, *(bind.host for bind in self.binds if bind.is_writable))

    def can_write(self, path: str) -> bool:
        return self._is_open or self.is_shared(path)

    def is_foreign(self, path: str) -> bool:
        """Tells whether it is the system's, a paper's or the sweep's own."""
        if is_below(path, *self._foreign) or not self._papers.isdisjoint(map(str, Path(path, "_").parents)):
            return True
        return is_below(path, *_SYSTEM) and not is_below(path, self.project)

    def is_too_wide(self, folder: str) -> bool:
        """Tells whether it holds all kinds of things, as the project, the home and /tmp do."""
        holds_a_home = is_below(self.project, folder) or is_below(os.path.expanduser("~"), folder)
        return holds_a_home or folder.count("/") < 2
