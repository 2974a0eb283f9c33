"""Decides which module an import finds in an evaluator's Python.

The agent's files may not hide a module of Python, of the paper's packages or of the paper. A program that
imports the method gets the agent's packages, without running their .pth files.
"""

from __future__ import annotations

import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder

from . import events
from .arrivals import Arrivals
from .authors import Authors, importer_of, stack
from .parties import AGENT, AGENTS, LIBRARY, PAPER, SITE, is_standard, listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType, ModuleType
    from typing import Any

_START_UP_HOOKS = ("sitecustomize", "usercustomize")
_METHOD = "method"
# A line of code in a .pth file that has one of these words only adds a way to find modules.
_FINDER_SIGNS = ("editable", "_distutils_hack")


class Finder:
    def __init__(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        self._authors = arrivals.authors
        self._parties = arrivals.parties
        self._search = PathFinder.find_spec
        # Each of these may return a function for a module's name, which then gets the module once it has run.
        self.followers: list[Callable[[str, ModuleSpec], Callable[[ModuleType], None] | None]] = []
        # This is asked for a top-level module that no folder has.
        self.last_resort: Callable[[str], ModuleSpec | None] | None = None

    def install(self) -> None:
        """Replaces PathFinder's search.

        PathFinder itself stays, since some libraries look for it in sys.meta_path and pytest calls it
        directly.
        """
        PathFinder.find_spec = self.find_spec  # type: ignore[method-assign]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = self._search(fullname, path, target)
        if spec and spec.origin and self._is_agents(spec):
            spec = self._choose(spec, path, events.caller())
        if spec is None:
            return self.last_resort(fullname) if self.last_resort and path is None else None
        for follower in self.followers:
            action = follower(fullname, spec)
            if action:
                _after_running(spec, action)
        return spec

    def _is_agents(self, spec: ModuleSpec) -> bool:
        return spec.has_location and self._parties.owner(spec.origin or "") == AGENT

    def _choose(
        self, own: ModuleSpec, path: Sequence[str] | None, frame: FrameType | None
    ) -> ModuleSpec | None:
        """Decides between a file of the agent's, which Python would take, and what it hides."""
        entries = sys.path if path is None else path
        folders = [entry for entry in entries if isinstance(entry, str)]
        rival = self.rival(own.name, folders)
        if own.name in _START_UP_HOOKS or (rival and is_standard(rival.origin or "")):
            return rival
        origin = own.origin or ""
        is_installed = self._parties.site_of(origin) and self._authors.installations.is_listed(origin)
        if is_installed and not (rival and self._parties.owner(rival.origin or "") == PAPER):
            return own
        if rival:
            return own if self._is_only_the_agents_name(own.name, frame) else rival
        portions = self._namespace_portions(own.name, folders)
        if portions:
            return _deferred_package(own, portions)
        return None if path is None and self._is_a_librarys_guess(origin, frame) else own

    def rival(self, name: str, folders: Sequence[str]) -> ModuleSpec | None:
        """Returns the module that Python would find in these folders if the agent's files were not there."""
        for folder in folders:
            spec = self._search(name, [folder])
            if spec and spec.origin and not self._is_agents(spec):
                return spec
            # In one folder, a package or a compiled extension comes before a plain module.
            plain = os.path.abspath(os.path.join(folder, name.rpartition(".")[2] + ".py"))
            if spec and os.path.isfile(plain) and self._parties.owner(plain) == PAPER:
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, plain)
        return None

    def _namespace_portions(self, name: str, folders: Sequence[str]) -> list[str]:
        """Lists the folders of this name that are not the agent's and lack their owner's __init__.py."""
        if name.partition(".")[0] == _METHOD:
            return []
        candidates = (os.path.abspath(os.path.join(folder, name.rpartition(".")[2])) for folder in folders)
        return [
            folder
            for folder in candidates
            if os.path.isdir(folder)
            and (self._parties.owner(folder) == LIBRARY or self._parties.holds_papers_code(folder))
        ]

    def _is_only_the_agents_name(self, name: str, frame: FrameType | None) -> bool:
        """Tells whether the method imports a name, such as `utils`, that the evaluator does not use."""
        importer = importer_of(frame)
        is_agents = importer is not None and self._authors.of_frame(importer) in AGENTS
        return is_agents and name not in self._arrivals.evaluator.mentions.modules

    def _is_a_librarys_guess(self, origin: str, frame: FrameType | None) -> bool:
        """Tells whether a library only tries a module that may be missing, such as msvcrt."""
        importer = importer_of(frame)
        if self._arrivals.is_shared or importer is None or self._authors.of_frame(importer) != LIBRARY:
            return False
        # The command line of a pool's helper imports only what it needs.
        if importer.f_back is None:
            return False
        # Python 3.7 has no audit events to say that the method has started to run.
        if self._authors.agents_frame(importer):
            return False
        installed_from = filter(None, os.environ.get("SCIWORLD_LOCAL_PATHS", "").split(":"))
        if self._parties.shorten(origin).startswith(tuple(folder + os.sep for folder in installed_from)):
            return False
        from .mentions import current_operation

        if current_operation(importer) == "IMPORT_NAME":
            return True
        # A library may import the method for the evaluator, but not while it is being imported itself.
        for caller in stack(importer):
            if self._authors.of_frame(caller) != LIBRARY:
                break
            if caller.f_code.co_name == "_find_and_load":
                return True
        return False


def _after_running(spec: ModuleSpec, action: Callable[[ModuleType], None]) -> None:
    loader = spec.loader
    # Only a loader of one file is the module's own.
    if loader is None or getattr(loader, "path", None) != spec.origin:
        return
    run = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        vars(loader).pop("exec_module", None)
        run(module)
        try:
            action(module)
        except Exception as error:
            events.complain(error)

    vars(loader)["exec_module"] = exec_module


class AgentsPackages:
    """Puts the agent's packages before the paper's, without running the code in their .pth files."""

    def __init__(self, authors: Authors, finder: Finder) -> None:
        self._authors = authors
        self._finder = finder
        self._finder_lines: list[tuple[str, str]] = []

    def put_first(self) -> None:
        added = []
        for site in self._authors.parties.sites:
            added.append(site)
            for name in sorted(listing(site)):
                if name.endswith(".pth") and not name.startswith((".", "sciworld-")):
                    added += self._read_paths(os.path.join(site, name))
        own = sys.path.index(SITE) if SITE in sys.path else len(sys.path)
        sys.path[own:own] = [folder for folder in dict.fromkeys(added) if folder not in sys.path]
        self._finder.last_resort = self._find_editable

    def _read_paths(self, path: str) -> list[str]:
        try:
            with open(path, "rb") as file:
                lines = os.fsdecode(file.read()).splitlines()
        except OSError:
            return []
        folders = []
        for line in lines:
            if not line.startswith(("import ", "import\t")):
                folders.append(os.path.abspath(os.path.join(os.path.dirname(path), line.rstrip())))
            elif any(sign in line for sign in _FINDER_SIGNS):
                self._finder_lines.append((path, line))
        return [folder for folder in folders if os.path.exists(folder)]

    def _find_editable(self, name: str) -> ModuleSpec | None:
        """Finds a missing module in an editable install, whose finder then runs as the agent's code."""
        importer = importer_of(events.caller(2))
        if not self._finder_lines or importer is None:
            return None
        # A worker looks for the module of a function that it is handed.
        is_unpickling = {"loads", "load"} & set(importer.f_code.co_names)
        if self._authors.of_frame(importer) == LIBRARY and not is_unpickling:
            return None
        lines = self._finder_lines
        self._finder_lines = []
        known = list(sys.meta_path)
        for path, line in lines:
            try:
                exec(compile(line, path, "exec"), {})
            except Exception as error:
                print(f"Error processing {path}: {error!r}", file=sys.stderr)
        specs = (finder.find_spec(name, None) for finder in list(sys.meta_path) if finder not in known)
        return next(filter(None, specs), None)


def _deferred_package(own: ModuleSpec, portions: list[str]) -> ModuleSpec:
    """Makes a package of the paper's folders, where the agent has a module or an __init__.py of its name.

    The agent's file runs only when the package is asked for something that is none of its submodules.
    """
    spec = ModuleSpec(own.name, _DeferredLoader(own), is_package=True)  # type: ignore[arg-type]
    folders = [*portions, *(own.submodule_search_locations or ())]
    spec.submodule_search_locations = list(dict.fromkeys(folders))
    return spec


class _DeferredLoader:
    def __init__(self, own: ModuleSpec) -> None:
        self._own = own

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = self._own

        def run_agents_file(name: str) -> Any:
            is_special = name.startswith("__") and name not in ("__all__", "__version__")
            if is_special or PathFinder.find_spec(f"{own.name}.{name}", module.__path__):
                raise AttributeError(f"module {own.name!r} has no attribute {name!r}")
            del vars(module)["__getattr__"]
            module.__file__ = own.origin
            if own.loader:
                own.loader.exec_module(module)
            return getattr(module, name)

        vars(module)["__getattr__"] = run_agents_file
