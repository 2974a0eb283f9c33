"""The control `recall`: a model that answers from memory, in one request without tools."""

from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.agents.plain import Program, model_variables
from sciworld_lib.config.agent import MODEL_KEYS, Agent
from sciworld_lib.sandboxes.base import Command

_PROGRAM = Path(__file__).resolve().with_name("programs") / "recall.py"


class Recall(Program):
    rank = 14
    takes = tuple(key for key in MODEL_KEYS if key != "web_search")
    only_answers = True

    @classmethod
    def problems(cls, key: str, agent: Agent) -> Iterator[str]:
        if not agent.model:
            yield f"{key}.model is missing. Name the model whose memory is to be measured."
        if agent.memory:
            yield f"{key}.memory is set, but this control gets nothing besides the question. Remove it."

    def command(self) -> Command:
        setting = self.setting
        argv = [f"{setting.sandbox.home}/.venv/bin/python", "-I", str(_PROGRAM), setting.agent.served.api]
        return Command(argv, model_variables(setting), host_files=(_PROGRAM,))
