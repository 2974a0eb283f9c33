import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from support.backends import backend_config
from support.github_server import GitHub
from support.project import Project

from sciworld_lib.config.model import ENGINES

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# All that the tests start would inherit a signal that a shell's `&` or nohup has them ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
_NO_TESTBED = "needs the test bed (scripts/test --all)"


def pytest_collection_modifyitems(items):
    for item in items:
        if "testbed" in item.keywords and "SCIWORLD_TESTBED" not in os.environ:
            item.add_marker(pytest.mark.skip(_NO_TESTBED))


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for (file, reason), count in Counter((r.nodeid.split("::")[0], r.longrepr[2]) for r in skipped).items():
        terminalreporter.line(f"Left out: {count} in {file}: {reason.removeprefix('Skipped: ')}")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    project.close()


@pytest.fixture(
    params=["venv", *(pytest.param(name, marks=pytest.mark.testbed) for name in ("apptainer", *ENGINES))]
)
def backend(request, project):
    """Gives `project` each backend in turn."""
    project.config |= backend_config(request.param)
    return request.param


@pytest.fixture
def github(project):
    with GitHub(token="ghp_good") as server:
        project.env["SCIWORLD_GITHUB_API"] = server.url
        yield server
