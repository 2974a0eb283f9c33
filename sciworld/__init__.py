"""Sciworld Sweep's Python API. These names are public; nothing in `sciworld_lib` is."""

from sciworld_lib import __version__
from sciworld_lib.api.evaluating import evaluate

__all__ = ["__version__", "evaluate"]
