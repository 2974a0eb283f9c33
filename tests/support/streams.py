"""An adapter that has read events, with no CLI behind it."""

from types import SimpleNamespace

from support.project import KEY

from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.config.agent import Agent
from sciworld_lib.files.masks import Mask


def read(cli, stream):
    agent = Agent("a", cli, "m", price={"input": 1, "output": 1})
    sandbox = SimpleNamespace(mask=Mask([KEY]))
    adapter = ADAPTERS[cli](SimpleNamespace(agent=agent, sandbox=sandbox, conversation=None))
    for event in stream:
        adapter.read(event)
    return adapter
