"""All that a package needs in order to add a CLI, a backend, a strategy or a format (docs/extending.md).

The four protocols are `Adapter`, `Sandbox`, `Policy` and `Format`. Of each class, the attributes without a
leading underscore are public.
"""

from sciworld_lib.agents.adapters import Adapter, ModelCli, TurnSetting
from sciworld_lib.agents.equipment import bridges, place_skills, with_bridges
from sciworld_lib.agents.plain import Program
from sciworld_lib.config.agent import MODEL_KEYS, Agent
from sciworld_lib.config.keys import Kind, Positive, key, number, whole
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.records.state import EXECUTOR, HANDED_OVER, REFLECTOR, Move, winner
from sciworld_lib.records.turns import Ending, Entry, call
from sciworld_lib.sandboxes.apptainer import Apptainer
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.docker import Docker
from sciworld_lib.sandboxes.process import Process
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.sandboxes.venv import Venv
from sciworld_lib.search.policies import Policy
from sciworld_lib.tasks.formats.base import Format, add_contract, add_evaluator

__all__ = [  # noqa: RUF022
    # A plugin's own keys
    "Kind",
    "Positive",
    "UserError",
    "key",
    "number",
    "whole",
    # A CLI
    "Adapter",
    "ModelCli",
    "Program",
    "Agent",
    "Command",
    "Ending",
    "Entry",
    "MODEL_KEYS",
    "Process",
    "TurnSetting",
    "bridges",
    "call",
    "place_skills",
    "with_bridges",
    # A backend
    "Sandbox",
    "Apptainer",
    "Docker",
    "Venv",
    "Sweep",
    # A strategy
    "Policy",
    "EXECUTOR",
    "HANDED_OVER",
    "Move",
    "REFLECTOR",
    "winner",
    # A format
    "Format",
    "Spec",
    "add_contract",
    "add_evaluator",
]
