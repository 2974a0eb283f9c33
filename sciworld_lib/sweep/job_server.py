"""What the server of the controller's jobs does once, so that none of its forks has to.

It reads nothing of a sweep's. It leaves other packages' plugins to the jobs, since one that starts a thread
or reads a variable on import would not be the same in a fork.
"""

import importlib
import sys

from sciworld_lib.config.plugins import addresses
from sciworld_lib.runs.prompt import compile_templates
from sciworld_lib.sandboxes.process import KEEPERS

_PLUGINS = ("sciworld.agents", "sciworld.backends")
_MODULES = (
    "sciworld_lib.runs.phases.runner",
    "sciworld_lib.runs.phases.dispatch",
    "sciworld_lib.runs.phases.setup",
    "sciworld_lib.runs.phases.main",
    "sciworld_lib.runs.phases.test",
    "sciworld_lib.report.evaluation",
    "sciworld_lib.sandboxes.proxy",
    "encodings.idna",
    "encodings.utf_8_sig",
    "socketserver",
)


def prepare() -> None:
    # The jobs share this server too.
    KEEPERS.start()
    plugins = (address for group in _PLUGINS for address in addresses().get(group, {}).values())
    ours = (address.partition(":")[0] for address in plugins if address.startswith("sciworld_lib."))
    for name in (*_MODULES, *ours):
        importlib.import_module(name)
    if sys.platform == "linux":
        importlib.import_module("inotify_simple")
    compile_templates()
