"""The agents that are plain programs: `command`, and the controls `paper` and `tuner`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sciworld_lib.agents.adapters import PROGRAMS, Adapter, TurnSetting, on_host
from sciworld_lib.config.agent import MODEL_KEYS, Agent
from sciworld_lib.config.keys import Positive, key
from sciworld_lib.config.providers import COMPATIBLE
from sciworld_lib.files.atomic import read_json
from sciworld_lib.gateway.providers import SWITCHES
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.turns import Ending
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.process import Process
from sciworld_lib.tasks.sources.source import METHOD, Source

# Clients such as LiteLLM read the address or the key under these names.
_OTHER_NAMES = {
    "ANTHROPIC_BASE_URL": "ANTHROPIC_API_BASE",
    "OPENAI_BASE_URL": "OPENAI_API_BASE",
    "GEMINI_API_KEY": "GOOGLE_API_KEY",
}


class Program(Adapter):
    """The base of an agent that begins anew each turn, and finishes by exiting with 0. All is logged."""

    def read_text(self, text: str) -> None:
        self.progress += 1

    def read(self, event: dict[str, Any]) -> str | None:
        self.progress += 1
        return json.dumps(event)

    def ending(self, process: Process) -> Ending | None:
        return Ending("finished") if process.status == 0 else None


class UsersProgram(Program):
    """Runs the user's program. The harness sees what that spends only if the agent has a `model`."""

    rank = 7
    takes = (*MODEL_KEYS, "command")
    is_users_program = True
    runs_claude_code = True
    cloud_switches = tuple(SWITCHES)

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        if not agent.command:
            yield f"{key}.command is missing. Expected a list such as [python3, /path/to/agent.py]."

    def command(self) -> Command:
        argv, files = on_host(self.setting.sandbox.sweep.project, self.setting.agent.command)
        return Command(argv, model_variables(self.setting), host_files=tuple(files))


def model_variables(setting: TurnSetting) -> dict[str, str]:
    """Returns the variables with which a user's own program finds its model."""
    # Without this, Node's `fetch` passes over the proxy, which may be the only way to a model.
    env = {"NODE_USE_ENV_PROXY": "1"}
    ticket = setting.ticket
    served = setting.agent.served
    if not ticket:
        return env
    env |= ticket.variables("openai" if served.api == COMPATIBLE else served.api)
    env |= {other: env[name] for name, other in _OTHER_NAMES.items() if name in env}
    own = {"MODEL": served.model or "", "MODEL_URL": ticket.url(served.api), "MODEL_KEY": ticket.token}
    return env | {f"SCIWORLD_{name}": value for name, value in own.items()}


class PaperMethod(Program):
    """Submits the paper's own method."""

    rank = 8
    is_control = True
    is_papers_method = True

    def command(self) -> Command:
        return paper_command(self.setting.source)


class Tuner(Program):
    """Tries changes to the numbers in a method, without a model."""

    rank = 9
    is_control = True
    has_options_in_a_search = False

    @dataclass(frozen=True)
    class Options:
        trials: Positive = key("How many changes it tries. In a search each turn is one trial.", 10)

    def command(self) -> Command:
        sandbox = self.setting.sandbox
        anchor = self.setting.source.anchor()
        contract = anchor.contract
        weights = [
            [cell.experiment, cell.metric, contract.weight(cell), contract.higher_is_better(cell)]
            for cell in anchor.scored("train")
        ]
        plan = {
            "trials": self.setting.agent.options.get("trials"),
            "metrics": weights,
            "state": sandbox.cli_state,
        }
        program = PROGRAMS / "tuner.py"
        argv = [f"{sandbox.home}/.venv/bin/python", "-I", str(program), json.dumps(plan)]
        return Command(argv, host_files=(program,))


def papers_row(source: Source) -> str | None:
    return min((cell.method for cell in source.anchor().scored("train")), default=None)


def paper_command(source: Source, script: str | None = None, *, is_strict: bool = False) -> Command:
    """Returns the command that runs the paper's method, by default with the script that admission found."""
    script = script or read_json(PaperFolder(source.root.parent).check).get("script") or METHOD
    program = PROGRAMS / "paper.sh"
    submission = json.dumps({"method": papers_row(source)})
    least_failure = "1" if is_strict or source.spec.format else "128"
    argv = ["bash", str(program), submission, script, least_failure]
    return Command(argv, host_files=(program,), is_method=True, prepares=True)
