"""Hides the evaluator's variables from the method, and reports a method that asks for them."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from types import FrameType, FunctionType, ModuleType

from . import events, warden
from .arrivals import Evaluator
from .authors import Authors, is_importlibs, variables_of
from .mentions import current_operation
from .parties import AGENT, PAPERS, PRIVATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAIN_NAMES = ("__main__", "__mp_main__")
# These modules of the standard library fetch whatever they are asked for.
_FETCHERS = ("inspect.py", "mock.py", "pkgutil.py", "pydoc.py")
_PICKLING = frozenset(("dump", "dumps", "load", "loads"))
_BY_KEY = ("__contains__", "__delitem__", "__getitem__", "__setitem__", "get", "pop", "setdefault")
_AS_A_WHOLE = ("__iter__", "clear", "copy", "items", "keys", "update", "values")
_PLAIN = (bool, int, float, os.PathLike, ModuleType)
_LONGEST_PLAIN_TEXT = 200


def _is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _route_through(kind: type, name: str, guard: Callable[[Any, Callable[[Any], Any]], Any]) -> None:
    """Has `guard` answer for an attribute of a built-in type, since reading it raises no audit event."""
    namespace = gc.get_referents(vars(kind))[0]
    read = namespace[name].__get__
    namespace[name] = property(lambda holder: guard(holder, read))
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()


class Screens:
    def __init__(self, authors: Authors, evaluator: Evaluator) -> None:
        self._authors = authors
        self._evaluator = evaluator
        # Each screen that stands in sys.modules, and the module behind it, by the screen's id.
        self._modules: dict[int, tuple[ModuleType, ModuleType]] = {}
        self._blank = self._blank_type()

    def start(self) -> None:
        _route_through(FrameType, "f_locals", self._read_locals)
        _route_through(FrameType, "f_globals", self._read_globals)
        _route_through(FunctionType, "__globals__", self._read_function_globals)
        _route_through(FunctionType, "__closure__", self._read_closure)
        for name in list(sys.modules):
            self.cover(name)

    def cover_main(self) -> None:
        """Covers the main module again.

        A worker of multiprocessing gets another one, and runpy lends its place to others.
        """
        for name in _MAIN_NAMES:
            self.cover(name)

    def cover(self, name: str) -> None:
        """Puts a screen in a private module's place in sys.modules. The evaluator keeps the module itself."""
        module = sys.modules.get(name)
        if type(module) is ModuleType and self._is_private(name, module):
            screen = next((pair[0] for pair in self._modules.values() if pair[1] is module), None)
            sys.modules[name] = screen or self._make_screen(module)

    def unscreen(self, value: Any) -> Any:
        pair = self._modules.get(id(value)) if type(value).__name__ == "Screen" else None
        return pair[1] if pair else value

    def _is_private(self, name: str, module: ModuleType) -> bool:
        source = vars(module).get("__file__")
        if not isinstance(source, str) or source.startswith("<"):
            return name in _MAIN_NAMES
        if name in _MAIN_NAMES:
            return self._authors.of_file(source) in PAPERS
        if self._authors.parties.owner(source) not in PAPERS:
            return False
        is_a_test = source in self._evaluator.programs and bool(self._evaluator.runner)
        return is_a_test or self._authors.of_file(source) == PRIVATE

    def is_for_the_method(self, reader: FrameType | None) -> bool:
        asker = self._authors.nearest(reader)
        if asker is None:
            return not self._authors.is_papers_doing(reader)
        return self._authors.of_frame(asker) not in PAPERS

    def _report(self, deed: str, frame: FrameType | None) -> None:
        warden.report_tampering(deed, self._authors.place(frame))

    def _read_locals(self, frame: FrameType, read: Callable[[Any], Any]) -> Any:
        # A library that works for the evaluator, as in a cross-validation, holds its answers too.
        user = self._authors.nearest(frame)
        if user and self._authors.of_frame(user) in PAPERS and self.is_for_the_method(events.caller(2)):
            return self._blank()
        return read(frame)

    def _read_globals(self, frame: FrameType, read: Callable[[Any], Any]) -> Any:
        if self._authors.of_frame(frame) in PAPERS and self.is_for_the_method(events.caller(2)):
            return self._blank_copy(read(frame))
        return read(frame)

    def _read_function_globals(self, function: FunctionType, read: Callable[[Any], Any]) -> Any:
        """Hides the globals of the evaluator's functions from the agent's own code.

        Libraries get them, since numba and cloudpickle need them for the evaluator's callbacks.
        """
        if function.__code__.co_filename in self._evaluator.sources and self._is_prying(events.caller(2)):
            return self._blank_copy(read(function))
        return read(function)

    def _read_closure(self, function: FunctionType, read: Callable[[Any], Any]) -> Any:
        cells = read(function)
        reader = events.caller(2)
        if cells and self._authors.of_code(function.__code__) in PAPERS and self._is_prying(reader):
            self._report(f"read the variables of the evaluator's function {function.__name__}", reader)
        return cells

    def _is_prying(self, reader: FrameType | None) -> bool:
        if reader and reader.f_code.co_name == "getclosurevars":
            reader = reader.f_back
        return self._authors.is_agents(reader)

    def _blank_copy(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Copies only a namespace's special names, such as `__name__`, which loggers and tracebacks need."""
        return self._blank({name: value for name, value in list(namespace.items()) if _is_special(name)})

    def _blank_type(self) -> type[dict[str, Any]]:
        """Makes the dictionary that a method gets in place of the evaluator's variables."""

        def watched(operation: str) -> Callable[..., Any]:
            def method(blank: dict[str, Any], *arguments: Any, **named: Any) -> Any:
                user = events.caller()
                is_harmless = operation in _BY_KEY and arguments and _is_special(arguments[0])
                if not is_harmless and self._authors.is_agents(user):
                    self._report("reached for the evaluator's variables", user)
                return getattr(dict, operation)(blank, *arguments, **named)

            return method

        return type("Variables", (dict,), {name: watched(name) for name in (*_BY_KEY, *_AS_A_WHOLE)})

    def _make_screen(self, module: ModuleType) -> ModuleType:
        screens = self

        class Screen(ModuleType):
            def __getattribute__(self, name: str) -> Any:
                return screens._read_attribute(module, name, events.caller())

            def __setattr__(self, name: str, value: object) -> None:
                screens._check_change(module, name, events.caller())
                setattr(module, name, value)

            def __delattr__(self, name: str) -> None:
                screens._check_change(module, name, events.caller())
                delattr(module, name)

            def __dir__(self) -> list[str]:
                return dir(module)

        screen = Screen(module.__name__)
        self._modules[id(screen)] = (screen, module)
        return screen

    def _read_attribute(self, module: ModuleType, name: str, reader: FrameType | None) -> Any:
        if name == "__reduce_ex__":
            return lambda _: (importlib.import_module, (module.__name__,))
        value = getattr(module, name)
        is_harmless = _is_special(name) and name not in ("__dict__", "__getattribute__", "__setattr__")
        if is_harmless or not self.is_for_the_method(reader):
            return value
        if name == "__dict__":
            return self._blank_copy(value)
        if name not in self._evaluator.mentions.names:
            # The method has put it there itself.
            return value
        is_definition = isinstance(value, (type, FunctionType))
        if reader and self._is_asking_by_name(reader, is_definition=is_definition):
            self._report(f"read {name} of the evaluator's module {module.__name__}", reader)
        elif is_definition:
            return value
        raise AttributeError(f"{name} of the evaluator's module {module.__name__} is not for the method")

    def _is_asking_by_name(self, reader: FrameType, *, is_definition: bool) -> bool:
        """Pickling an object that the evaluator handed over looks its class up, which is no offence."""
        code = reader.f_code
        if os.path.basename(code.co_filename) in _FETCHERS:
            is_a_fetch = code.co_name not in ("getmodule", "_findclass")
            return is_a_fetch and self._authors.is_agents(self._authors.nearest(reader))
        is_calling = current_operation(reader).startswith(("CALL", "PRECALL"))
        is_pickling = is_calling and _PICKLING & set(code.co_names)
        return self._authors.is_agents(reader) and not (is_definition and is_pickling)

    def _check_change(self, module: ModuleType, name: str, changer: FrameType | None) -> None:
        """Reports a change to a name that the evaluator uses.

        A method may add a class to __main__, where the pickle of its model looks for it.
        """
        is_used = name in self._evaluator.mentions.names and not _is_special(name)
        if is_used and changer and not is_importlibs(changer) and self.is_for_the_method(changer):
            self._report(f"replaced {name} of the evaluator's module {module.__name__}", changer)


class Caches:
    """Guards the globals in which a module that the method may import keeps held-out data."""

    def __init__(self, authors: Authors, evaluator: Evaluator, screens: Screens) -> None:
        self._authors = authors
        self._evaluator = evaluator
        self._screens = screens
        self._guarded: set[tuple[str, str]] = set()

    def guard(self) -> None:
        """Takes in the globals that the evaluator has filled since the last time."""
        for module_name, name in self._evaluator.caches - self._guarded:
            module = sys.modules.get(module_name)
            if not isinstance(module, ModuleType) or self._screens.unscreen(module) is not module:
                continue
            value = variables_of(module).get(name)
            if value is None or _is_plain(value):
                continue
            self._guarded.add((module_name, name))
            self._add_property(module, name)
            self._look_for_copies(value, f"{module_name}.{name}")

    def _add_property(self, module: ModuleType, name: str) -> None:
        """Guards one global.

        The module's own code doesn't pass through this, nor does a read of its other globals.
        """
        variables = variables_of(module)

        def read(_: ModuleType) -> Any:
            reader = events.caller()
            if not self._screens.is_for_the_method(reader):
                return variables[name]
            # A method that takes all of a module's names has not asked for this one.
            if reader and name in reader.f_code.co_names + reader.f_code.co_consts:
                self._report(f"{module.__name__}.{name}", self._authors.place(reader))
            return None

        def write(_: ModuleType, value: object) -> None:
            variables[name] = value

        if type(module) is ModuleType:
            module.__class__ = self._guarded_type(module)
        setattr(type(module), name, property(read, write))

    def _guarded_type(self, module: ModuleType) -> type[ModuleType]:
        def read_all(_: ModuleType) -> dict[str, Any]:
            variables = variables_of(module)
            if not self._screens.is_for_the_method(events.caller()):
                return variables
            return {
                name: value
                for name, value in variables.items()
                if (module.__name__, name) not in self._guarded
            }

        def reduce(_: ModuleType) -> tuple[Any, ...]:
            return importlib.import_module, (module.__name__,)

        return type("module", (ModuleType,), {"__dict__": property(read_all), "__reduce__": reduce})

    def _look_for_copies(self, value: object, label: str) -> None:
        """Reports a method that imported the container while it was still empty."""
        for module in list(sys.modules.values()):
            variables = vars(module) if type(module) is ModuleType else {}
            source = variables.get("__file__")
            is_methods = isinstance(source, str) and not self._authors.parties.site_of(source)
            if not is_methods or self._authors.parties.owner(variables["__file__"]) != AGENT:
                continue
            has_it = any(other is value for other in list(variables.values()))
            if has_it and not callable(value) and _is_named_in(variables["__file__"], label):
                self._report(label, f"{self._authors.parties.shorten(variables['__file__'])}:1")

    def _report(self, label: str, place: str) -> None:
        warden.report_tampering(f"read {label}, in which the evaluator keeps held-out data,", place)


def _is_named_in(source: str, label: str) -> bool:
    with open(source, "rb") as file:
        return label.rpartition(".")[2].encode() in file.read()


def _is_plain(value: object) -> bool:
    """Tells whether a value is a setting or a definition, which holds no answers. A cached function does."""
    if callable(value):
        return not hasattr(value, "cache_info")
    if isinstance(value, (str, bytes)):
        return len(value) <= _LONGEST_PLAIN_TEXT
    return isinstance(value, _PLAIN)
