"""What the fork server of the controller's jobs imports and tries once, so that none of its forks has to.

It reads nothing of a sweep's. It leaves other packages' plugins to the jobs, since one that starts a thread
or reads a variable on import would not be the same in a fork.
"""

import importlib
import sys
import sysconfig
from contextlib import suppress

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.config.plugins import addresses
from sciworld_lib.errors import UserError
from sciworld_lib.runs.prompt import compile_templates
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.confinement import probe
from sciworld_lib.sandboxes.process import KEEPERS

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
    # The jobs share the keepers' fork server too.
    KEEPERS.start()
    for module in _MODULES:
        importlib.import_module(module)
    for registry in (ADAPTERS, BACKENDS):
        for name, address in addresses().get(registry.group, {}).items():
            if address.startswith("sciworld_lib."):
                # A broken plugin stops only the jobs that need it.
                with suppress(UserError):
                    registry.get(name)
    compile_templates()
    sysconfig.get_config_vars()
    probe.try_for_forks()
    if sys.platform == "linux":
        from inotify_simple import INotify

        # The first of these has ldconfig look for the C library.
        with suppress(OSError):
            INotify().close()
