"""Sciworld Sweep's Python API. These names are public; nothing in `sciworld_lib` is."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from sciworld_lib import __version__
from sciworld_lib.sweep.projects import SNAKEFILE

if TYPE_CHECKING:
    from sciworld_lib.commands.catalogue import info, list_environments, select
    from sciworld_lib.commands.config import config
    from sciworld_lib.commands.evaluate import evaluate
    from sciworld_lib.commands.init import init
    from sciworld_lib.commands.plan import plan
    from sciworld_lib.commands.research import research
    from sciworld_lib.commands.results import results
    from sciworld_lib.commands.status import status
    from sciworld_lib.commands.sweep import sweep

__all__ = [
    "SNAKEFILE",
    "__version__",
    "config",
    "evaluate",
    "info",
    "init",
    "list_environments",
    "plan",
    "research",
    "results",
    "select",
    "status",
    "sweep",
]


def __getattr__(name: str) -> object:
    """Imports a function when it is first used, since a project's Snakefile needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "catalogue" if name in ("info", "list_environments", "select") else name
    return getattr(_import_module(f"sciworld_lib.commands.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
