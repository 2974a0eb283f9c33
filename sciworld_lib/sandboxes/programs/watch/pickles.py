"""Lets a pickle that may be the agent's build data and models, and do nothing else."""

from __future__ import annotations

import _compat_pickle
import enum
import importlib
import os
import re
import sys
from _pickle import UnpicklingError
from types import FrameType, ModuleType

from . import events
from .authors import stack
from .parties import AGENT, AGENTS, LIBRARY, PAPER, is_standard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .arrivals import Arrivals

# All that a pickle may name in the standard library, beside the built-in exceptions.
_STANDARD = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple "
    "Ellipsis NotImplemented abs len max min round sum",
    "_codecs": "encode",
    "_operator": "add mul neg sub truediv getitem",
    "argparse": "Namespace",
    "array": "array _array_reconstructor",
    "collections": "ChainMap Counter OrderedDict UserDict UserList defaultdict deque",
    "copyreg": "_reconstructor __newobj__ __newobj_ex__",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "itertools": "count",
    "logging": "getLogger",
    "math": "cos exp log sin sqrt tanh",
    "operator": "itemgetter",
    "pathlib": "Path PosixPath PurePath PurePosixPath",
    "pathlib._local": "Path PosixPath PurePath PurePosixPath",
    "random": "Random",
    "re": "_compile",
    "types": "SimpleNamespace",
    "typing": "Any Dict List Optional Set Tuple Union",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo ZoneInfo._unpickle",
}
# A function of another package is refused if its name says that it uses files or runs code.
_ACTIVE_FUNCTION = re.compile(
    r"(^|_)(load|read|save|dump|write|open|eval|exec|run|system|shell|import|get_?attr|set_?attr|locate)"
    r"|file|fromtxt|fromregex|memmap",
    re.IGNORECASE,
)
_ACTIVE_CLASS = re.compile(r"File(Reader|Writer)?$")
_NEEDED = ("torch.storage._load_from_bytes", "dill._dill._load_type", "dill._dill._import_module")
# These pickle whole functions, so the agent's code comes with their names.
_CODE_CARRIERS = ("cloudpickle", "dill")
# These read only what they have pickled themselves.
_COMPILERS = ("/numba/", "/torch/_inductor/", "/torch/_dynamo/", "/torch/_functorch/", "/jax/", "/triton/")
_POOLS = ("/multiprocessing/", "/loky/", "/concurrent/futures/")
_POOLS_OWN = ("multiprocessing", "concurrent", "joblib", "loky", "torch.multiprocessing")
_EFFECTS = (
    *("os.system", "os.exec", "os.fork", "os.posix_spawn", "subprocess.Popen", "os.kill", "os.putenv"),
    *("os.rename", "os.remove", "os.rmdir", "os.chmod", "os.truncate", "os.link", "os.symlink", "os.chdir"),
    *("socket.connect", "sqlite3.connect", "open"),
)


class Pickles:
    def __init__(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        self._authors = arrivals.authors
        self._evaluator = arrivals.evaluator
        # The calls that have been seen to unpickle, as their code's id and their instruction.
        self._calls: dict[tuple[int, int], object] = {}
        self._allowed: set[tuple[str, str]] = set()
        events.listen(self._on_effect, *_EFFECTS, is_first=True)

    def is_loading(self, frame: FrameType | None) -> bool:
        """Tells whether this frame runs for a pickle, and not for a module that the pickle names."""
        for caller in stack(frame):
            code = caller.f_code
            if (id(code), caller.f_lasti) in self._calls:
                return True
            if code.co_name == "_find_and_load" or self._authors.of_code(code) in AGENTS:
                break
        return False

    def check(self, module: str, name: str, frame: FrameType | None) -> None:
        """Judges a name that Python is about to look up for a pickle."""
        loader = next((caller for caller in stack(frame) if caller.f_code.co_name != "find_class"), None)
        if loader is None or not self._authors.is_papers_doing(loader):
            return
        source = loader.f_code.co_filename
        if any(part in source for part in _COMPILERS):
            return
        is_pools = any(part in source for part in _POOLS)
        if is_pools and self._is_pools_own(module):
            return
        if not is_pools:
            self._note_call(loader)
        if (module, name) in self._allowed:
            return
        if self._is_allowed(module, name):
            self._allowed.add((module, name))
        elif self._is_in_papers_pickle(module, name):
            return
        elif _current_name(module, name) == ("builtins", "getattr"):
            _StandInForBuiltins.install()
        else:
            message = f"a pickle that the method may have written can't use {module}.{name}"
            raise events.Refused(UnpicklingError(message))

    def _note_call(self, loader: FrameType) -> None:
        # The unpickler that is written in Python looks names up in helpers of its method `load`.
        if loader.f_code.co_name in ("load_global", "load_stack_global", "load_inst", "get_extension"):
            loader = next((caller for caller in stack(loader) if caller.f_code.co_name == "load"), loader)
        self._calls[id(loader.f_code), loader.f_lasti] = loader.f_code

    def _is_pools_own(self, module: str) -> bool:
        """Tells whether a pool's pickle is trusted.

        A task comes from the paper's own parent process, but a result may be the method's.
        """
        process = sys.modules["multiprocessing.process"].current_process()
        is_child = process._parent_pid is not None or getattr(process, "_inheriting", False)
        return is_child or any(module == own or module.startswith(own + ".") for own in _POOLS_OWN)

    def _is_in_papers_pickle(self, module: str, name: str) -> bool:
        evaluator = self._evaluator
        if evaluator.is_last_file_papers and not (evaluator.has_agents_data or self._arrivals.is_shared):
            return True
        word = name.encode()
        return evaluator.has_read(
            f"c{module}\n{name}\n".encode(), b"\x8c%c%b\x94\x93" % (len(word) % 256, word)
        )

    def _is_allowed(self, module: str, name: str) -> bool:
        module, name = _current_name(module, name)
        if name in _STANDARD.get(module, "").split():
            return True
        package = module.partition(".")[0]
        if module.endswith(".__main__") or (_is_in_standard_library(package) and module not in sys.modules):
            return False
        try:
            named: Any = importlib.import_module(module)
            holder = getattr(named, "__file__", None) or ""
            for part in name.split("."):
                named = getattr(named, part)
                if isinstance(named, ModuleType) or part.startswith("__"):
                    return part.startswith(("__pyx_unpickle", "__random", "__bit_gen", "__generator"))
        except Exception as error:
            # Python would meet the same error, but only after it had run the module a second time.
            raise events.Refused(error) from None
        if any(carrier in module.split(".") for carrier in _CODE_CARRIERS):
            self._arrivals.share()
        return f"{module}.{name}" in _NEEDED or self._is_harmless(named, holder)

    def _is_harmless(self, named: Any, holder: str) -> bool:
        """Tells whether a pickle may use an object, by the module that defined it and by its name."""
        is_class = isinstance(named, type)
        if is_class and issubclass(named, BaseException):
            return True
        home = getattr(named, "__module__", None) or type(named).__module__
        source = getattr(sys.modules.get(home), "__file__", None) or holder
        owner = self._authors.parties.owner(source) if source else LIBRARY
        name = getattr(named, "__name__", "")
        if owner == PAPER:
            return is_class
        if owner == AGENT and self._authors.of_file(source) != LIBRARY:
            return True
        if _is_in_standard_library(home.partition(".")[0]) and not _is_a_packages_builtin(named, holder):
            return False
        return not (_ACTIVE_CLASS if is_class else _ACTIVE_FUNCTION).search(name)

    def _on_effect(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """Stops a pickle when it acts, since even a harmless name may lead somewhere."""
        if not self._calls or not self.is_loading(frame) or not self._evaluator.has_agents_data:
            return
        if event == "open":
            path, _, flags = arguments
            if isinstance(path, int) or self._is_own(frame):
                return
            is_reading = flags & os.O_ACCMODE == os.O_RDONLY
            if is_reading and self._authors.parties.owner(os.fsdecode(path)) != PAPER:
                return
        raise events.Refused(UnpicklingError(f"a pickle that the method may have written can't do {event}"))

    def _is_own(self, frame: FrameType | None) -> bool:
        return frame is not None and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__)


def _current_name(module: str, name: str) -> tuple[str, str]:
    """Translates the names of Python 2, which old protocols such as torch's use."""
    renamed = _compat_pickle.NAME_MAPPING.get((module, name))
    return renamed or (_compat_pickle.IMPORT_MAPPING.get(module, module), name)


def _is_in_standard_library(package: str) -> bool:
    if package in sys.builtin_module_names:
        return True
    if package in sys.modules:
        return is_standard(getattr(sys.modules[package], "__file__", None) or "")
    folder = os.path.dirname(os.__file__)
    return any(os.path.exists(os.path.join(folder, package + ending)) for ending in ("", ".py"))


def _is_a_packages_builtin(named: Any, holder: str) -> bool:
    """Tells whether it is a package's class that claims to be built in, as one written in Rust may."""
    import builtins

    claims_builtins = isinstance(named, type) and named.__module__ == "builtins"
    is_pythons = not claims_builtins or named in vars(builtins).values()
    types = sys.modules["types"]
    return not is_pythons and named not in vars(types).values() and bool(holder) and not is_standard(holder)


def _narrow_getattr(holder: object, name: str) -> object:
    """Stands in for getattr, which pickles use for an enum's member, a nested class or a model's method."""
    kind = holder if isinstance(holder, type) else type(holder)
    package = kind.__module__.partition(".")[0]
    is_standards = _is_in_standard_library(package) and not issubclass(kind, enum.Enum)
    if is_standards or name.startswith("__") or _ACTIVE_FUNCTION.search(name):
        raise UnpicklingError(f"a pickle that the method may have written can't use getattr for {name}")
    return getattr(holder, name)


class _StandInForBuiltins(ModuleType):
    """Takes the place of the module builtins for one lookup, whose result an audit hook can't change."""

    @classmethod
    def install(cls) -> None:
        real = sys.modules["builtins"]
        stand_in = cls("builtins")
        vars(stand_in).update(vars(real), _real=real)
        sys.modules["builtins"] = stand_in

    @property
    def getattr(self) -> object:
        sys.modules["builtins"] = vars(self)["_real"]
        return _narrow_getattr
