"""A task's writable system, from the inside of its container (docs/sandboxes.md).

These programs start on the image's own Python, from 3.7 on, before any change of the agent's is put in place.
They import all that they need at once, since a later import could read a file that the agent has replaced.
"""

from __future__ import annotations

import json
import os
from typing import Any

# These are mounted read-only, for a command that has a writable system.
PROGRAMS = "/sciworld/programs"
ORDERS = "/sciworld/system"
STARTER = "/sciworld/starter"  # The layers that a replay of the task's Dockerfile left.
SETTINGS = "settings.json"
END = "end"  # The keeper makes this file in ORDERS when the command has to end at once.
# Under Apptainer, the node's own disk takes what the command writes to the system.
OVERLAY = "/sciworld/overlay"

HOME = "/home/user"
# In the workspace: the agent's layers, and what was collected for a separate verifier.
LAYERS = ".system"
ARTIFACTS = ".artifacts.tar"
# In the workspace during a measurement: the verifier's tools, as the reference solution installed them.
TOOLS = ".tools.tar"


def settings() -> dict[str, Any]:
    with open(os.path.join(ORDERS, SETTINGS), "rb") as file:
        return dict(json.load(file))
