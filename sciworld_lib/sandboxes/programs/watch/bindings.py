"""Remembers what the names that the evaluator uses stand for, and finds those that a method has replaced."""

from __future__ import annotations

import builtins
import functools
import sys
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType

from . import events, warden
from .arrivals import Evaluator
from .authors import Authors, variables_of
from .finder import Finder
from .parties import AGENT, PAPERS, is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_MISSING = object()
# Honest methods replace these to say less or more, and no score rests on them.
_ABOUT_MESSAGES = ("builtins.print", "warnings.", "logging.", "tqdm.", "sys.excepthook", "sys.std")
# All in these modules decides a score, once the evaluator uses their package.
_WHOLE_MODULES = {
    "json": ("json", "json.decoder", "json.encoder"),
    "unittest": ("unittest.case", "unittest.result", "unittest.runner", "unittest.suite"),
    "_pytest": ("_pytest.main", "_pytest.python", "_pytest.reports", "_pytest.runner"),
}
# How many calls deep the helpers of a function of the standard library or of NumPy are watched.
_DEPTH = 2
_METHOD_TYPES = (FunctionType, staticmethod, classmethod, property)


def code_of(value: Any) -> CodeType | None:
    """Returns the Python code that calling the value would run first."""
    while isinstance(value, (functools.partial, MethodType, staticmethod, classmethod, property)):
        holder = next(name for name in ("func", "__func__", "fget") if hasattr(type(value), name))
        value = getattr(value, holder)
    if not isinstance(value, FunctionType):
        value = getattr(value, "__init__", None) if isinstance(value, type) else type(value).__call__
    return value.__code__ if isinstance(value, FunctionType) else None


def has_agents_code(value: object, authors: Authors) -> bool:
    code = code_of(value)
    return code is not None and authors.of_code(code) == AGENT


def agents_line(value: object, authors: Authors) -> str | None:
    """Names the line at which the agent has defined a callable, or returns None if it is another's."""
    code = code_of(value)
    return authors.line(code) if code and authors.of_code(code) == AGENT else None


class Bindings:
    def __init__(
        self,
        authors: Authors,
        evaluator: Evaluator,
        finder: Finder,
        unscreen: Callable[[Any], Any],
        last_place: Callable[[], str],
    ) -> None:
        """`last_place` tells where the agent's code last ran."""
        self._last_place = last_place
        self._finder = finder
        self._authors = authors
        self._evaluator = evaluator
        self._unscreen = unscreen
        # Each holds the `get` of a namespace, a name in it, the name's value, and a label for a finding.
        self._known: dict[tuple[int, str], tuple[Callable[[str, object], Any], str, Any, str]] = {}
        # All that has been looked into is kept, so that no other object gets its id.
        self._followed: dict[int, object] = {}
        # The globals of the paper's modules to which none of its code assigns.
        self._constants: set[tuple[int, str]] = set()
        self._resolved: set[str] = set()
        self._state: object = None
        events.listen(self._on_assignment, "object.__setattr__")

    def learn(self) -> None:
        """Takes in what has been imported or defined since the last time."""
        mentions = self._evaluator.mentions
        main = vars(self._unscreen(sys.modules.get("__main__", builtins)))
        state = (len(sys.modules), len(mentions.names), len(mentions.uses), len(main))
        if state == self._state:
            return
        self._state = state
        for name in mentions.names.intersection(vars(builtins)):
            self._bind(builtins, name, f"builtins.{name}")
        for label in mentions.uses - self._resolved:
            self._resolve(label)
        for package, names in _WHOLE_MODULES.items():
            if package in mentions.modules or (package != "json" and self._is_run_by(package)):
                for name in filter(sys.modules.__contains__, names):
                    self._bind_whole(sys.modules[name])
        sources = self._evaluator.sources
        for module in map(self._unscreen, list(sys.modules.values())):
            if issubclass(type(module), ModuleType) and variables_of(module).get("__file__") in sources:
                self._bind_papers(module)

    def learn_anew(self) -> None:
        """Looks again after a module has finished running, which `learn` can't tell from its counts."""
        self._state = None
        self.learn()

    def check(self, *, is_after_method: bool) -> None:
        """Reports the names that the method has replaced.

        A library's name that is bound to no code of the agent's counts only after a method's call. At any
        other time the evaluator may have had it changed, as by a library that freezes the clock.
        """
        changed = [
            key
            for key, (get, name, value, _) in list(self._known.items())
            if get(name, _MISSING) is not value
        ]
        for key in changed:
            get, name, old, label = self._known[key]
            new = get(name, _MISSING)
            # An evaluator may forget a module. Whatever later takes its place is compared with it.
            if new is _MISSING and isinstance(old, ModuleType):
                continue
            self._known[key] = (get, name, new, label)
            is_suspect = is_after_method or key in self._constants or has_agents_code(new, self._authors)
            if is_suspect and not self._is_explained(label, old, new):
                self._report(label, new)

    def _report(self, label: str, new: object) -> None:
        place = agents_line(new, self._authors) or self._last_place()
        warden.report_tampering(f"replaced {label}, which the evaluator uses,", place)

    def _is_run_by(self, package: str) -> bool:
        return package in sys.modules and package.lstrip("_") == self._evaluator.runner

    def _is_explained(self, label: str, old: Any, new: Any) -> bool:
        """Tells whether the paper or a library seems to have made the change, and not the method."""
        if self._evaluator.mentions.may_replace(label) or self._unscreen(new) is self._unscreen(old):
            return True
        if isinstance(old, ModuleType):
            # An evaluator may import a module again.
            is_papers_doing = self._evaluator.mentions.may_stub(old.__name__)
            return is_papers_doing or self._is_others_module(new, old.__name__)
        code = code_of(new)
        if has_agents_code(new, self._authors) or (code and code.co_filename.endswith("mock.py")):
            return False
        if code and self._authors.of_code(code) in PAPERS:
            return old is _MISSING or not self._is_papers_function(old) or new.__name__ == old.__name__
        # A library's patch has the name of what it wraps, or is private. What a method picks is neither.
        name = getattr(new, "__qualname__", "")
        is_namesake = name and name.rpartition(".")[2] == getattr(old, "__name__", None)
        return bool(is_namesake) or (code is not None and (name.startswith("_") or "<locals>" in name))

    def _is_papers_function(self, value: object) -> bool:
        return isinstance(value, FunctionType) and self._authors.of_code(value.__code__) in PAPERS

    def _is_others_module(self, module: Any, name: str) -> bool:
        spec = getattr(module, "__spec__", None)
        if spec is None or name.rpartition(".")[2] not in spec.name:
            return False
        return not spec.has_location or self._authors.of_file(spec.origin) != AGENT

    def _bind(self, holder: Any, name: str, label: str, depth: int = 0) -> None:
        namespace = _namespace(holder)
        key = (id(holder), name)
        if key in self._known or label.startswith(_ABOUT_MESSAGES):
            return
        value = namespace.get(name, _MISSING)
        self._known[key] = (namespace.get, name, value, label)
        self._follow(value, label, depth)

    def _resolve(self, label: str) -> None:
        """Binds each step of a dotted name. Only dictionaries are read, so nothing is imported lazily."""
        top, *steps = label.split(".")
        holder = self._unscreen(sys.modules.get(top))
        if holder is None or (isinstance(holder, ModuleType) and _is_running(holder)):
            return
        if top != "__main__" and not self._is_others_module(holder, top):
            self._check_stand_in(top)
            self._resolved.add(label)
            return
        self._bind(sys.modules, top, f"the module {top}")
        path = top
        for step in steps:
            if not isinstance(holder, ModuleType) or self._is_in_workspace(holder):
                break
            value = variables_of(holder).get(step, _MISSING)
            path = f"{path}.{step}"
            if value is _MISSING or _is_running(holder):
                return
            if callable(value) or isinstance(value, (ModuleType, float)):
                self._bind_library(holder, step, path)
            holder = value
        self._resolved.add(label)

    def _check_stand_in(self, name: str) -> None:
        """Reports a module that the method put into sys.modules before the evaluator imported it."""
        module = sys.modules[name]
        is_a_librarys_proxy = type(module) is not ModuleType and not has_agents_code(
            type(module), self._authors
        )
        if is_a_librarys_proxy or self._evaluator.mentions.may_stub(name):
            return
        rival = self._finder.rival(name, sys.path)
        # The finder lets a method have a module of a package's name, if the evaluator has not named it yet.
        is_standards = name in sys.builtin_module_names or (rival and is_standard(rival.origin or ""))
        if is_standards or (rival and not getattr(module, "__file__", None)):
            self._report(f"the module {name}", None)

    def _is_in_workspace(self, module: ModuleType) -> bool:
        source = variables_of(module).get("__file__")
        return isinstance(source, str) and self._authors.of_file(source) in (*PAPERS, AGENT)

    def _bind_library(self, module: ModuleType, name: str, label: str) -> None:
        value = variables_of(module)[name]
        is_new = (id(module), name) not in self._known and not label.startswith(_ABOUT_MESSAGES)
        # The method may have been the first to import the module.
        if (
            is_new
            and has_agents_code(value, self._authors)
            and not self._evaluator.mentions.may_replace(label)
        ):
            self._report(label, value)
        self._bind(module, name, label, _DEPTH)

    def _bind_whole(self, module: ModuleType) -> None:
        if _is_running(module):
            return
        for name, value in list(vars(module).items()):
            if callable(value) or type(value).__module__.startswith("json"):
                is_own = getattr(value, "__module__", None) == module.__name__
                self._bind(module, name, f"{module.__name__}.{name}", 1 if is_own else 0)

    def _bind_papers(self, module: ModuleType) -> None:
        mentions = self._evaluator.mentions
        namespace = variables_of(module)
        # The paper's own code may still assign to any global of a module that is running.
        is_settled = module.__name__ not in ("__main__", "__mp_main__") and not _is_running(module)
        is_settled = is_settled and mentions.names.isdisjoint(("globals", "reload"))
        for name in (*list(namespace), *mentions.names.intersection(vars(builtins))):
            label = f"{module.__name__}.{name}"
            value = namespace.get(name)
            is_assigned = name in mentions.assigned_globals or mentions.may_replace(label)
            # The paper may reach the module by a name that no import gave it.
            if name in mentions.assigned_attributes and not isinstance(value, FunctionType):
                is_assigned = True
            if is_settled and not is_assigned and not name.startswith("__"):
                self._bind(module, name, label)
                if name not in mentions.assigned_attributes:
                    self._constants.add((id(module), name))
            if isinstance(value, type) and value.__module__ == module.__name__:
                self._follow(value, label, 1)

    def _follow(self, value: Any, label: str, depth: int) -> None:
        """Binds the methods of a class, or the helpers that a function calls."""
        if not depth or id(value) in self._followed:
            return
        self._followed[id(value)] = value
        if isinstance(value, type):
            self._follow_class(value, label)
            return
        # NumPy's functions are compiled wrappers of Python's.
        function = getattr(value, "_implementation", value) if "numpy" in label else value
        if not isinstance(function, FunctionType) or not _is_basic(function.__code__.co_filename):
            return
        self._followed[id(function)] = function
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if not module:
            return
        for name in function.__code__.co_names:
            if callable(vars(module).get(name)):
                self._bind(module, name, f"{function.__globals__['__name__']}.{name}", depth - 1)

    def _follow_class(self, kind: type, label: str) -> None:
        mentions = self._evaluator.mentions
        for base in kind.__mro__:
            for name, value in list(vars(base).items()):
                code = code_of(value) if isinstance(value, _METHOD_TYPES) else None
                if code is None or name in mentions.assigned_attributes:
                    continue
                is_papers = self._authors.of_code(code) in PAPERS
                if is_papers or name in mentions.names or base.__module__.partition(".")[0] in _WHOLE_MODULES:
                    self._bind(base, name, f"{label}.{name}")

    def _on_assignment(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        function, name = arguments[:2]
        if not isinstance(function, FunctionType) or not self._authors.is_agents(frame):
            return
        is_evaluators = function.__code__.co_filename in self._evaluator.sources
        if is_evaluators or any(function is known[2] for known in list(self._known.values())):
            deed = f"replaced the {name} of {function.__qualname__}, which the evaluator uses,"
            warden.report_tampering(deed, self._authors.place(frame))


def _namespace(holder: Any) -> Mapping[str, Any]:
    if isinstance(holder, ModuleType):
        return variables_of(holder)
    return holder if isinstance(holder, dict) else vars(holder)


def _is_running(module: ModuleType) -> bool:
    return getattr(variables_of(module).get("__spec__"), "_initializing", False)


def _is_basic(source: str) -> bool:
    return is_standard(source) or source.startswith("<frozen ") or "/numpy/" in source
