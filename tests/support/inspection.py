"""Starts `sw inspect` in a project."""

import re

import requests
from support.project import BIN, wait_for


def start_inspect(project, *arguments):
    """Returns the server's process, and the address that it has printed."""
    server = project.spawn(BIN / "sw", "inspect", "--port", "0", *arguments)
    return server, wait_for(lambda: re.search(r"(http://\S+) ", server.log.read_text()), 120)[1]


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, **options)
