"""A project's view of its model server, and of `tiny_server.py` as that server."""

import json
import sys

from support.papers import submit, write_files
from support.project import ROOT

from sciworld_lib.records.replicas import ENDED, ServerFolder

SHELL_AGENT = {"cli": "command", "command": ["python3", str(ROOT / "examples/agents/shell_agent.py")]}
SERVED_AGENT = SHELL_AGENT | {"model": "tiny", "server": "tiny"}


def replicas(project, name="tiny"):
    return ServerFolder.of(project.data, name).replicas()


def living(project, name="tiny"):
    return [replica for replica in replicas(project, name) if replica.status().stage != ENDED]


class TinyServer:
    def __init__(self, project, work=None):
        self.folder = project.folder / "tiny"
        write_files(self.folder, {"command": work or submit()})
        self.command = f"{sys.executable} -S {ROOT}/tests/support/tiny_server.py $PORT {self.folder}"

    def switch(self, name, *, on):
        if on:
            (self.folder / name).touch()
        else:
            (self.folder / name).unlink()

    def noted(self, name):
        path = self.folder / name
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []
