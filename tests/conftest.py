import gc
import json
import os
import shlex
import shutil
import signal
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, settings
from support.backends import backend_config
from support.fetched import PAPER
from support.forking import BLANK_PICTURE, DRAWS
from support.github_server import GitHub
from support.papers import make_repository, submit
from support.project import Project, shell_agent

from sciworld_lib.report.figures.painter import Painter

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
# The tests import much and keep it all, which the collector would go through again and again.
gc.set_threshold(50_000)
_NO_TESTBED = "needs the test bed (scripts/test --all)"
_NOT_QUICK = "a long test, or a further case of one (scripts/test tests)"
_QUICK_STEP = 4


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out long tests, and most cases of slow ones")


def _is_quick(item, cases):
    """`cases` counts those of each test that have come before."""
    if item.path.parent.name == "unit":
        return True
    cases[test := (item.path, item.originalname)] += 1
    return cases[test] % _QUICK_STEP == 1 and not item.get_closest_marker("long")


def _shares_a_set_up(item):
    """Tells whether the test uses a fixture that is made once for its module."""
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return any(overrides[-1].scope == "module" for overrides in definitions)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    cases = Counter()
    for item in items:
        # One worker gets all of these, or each would make the fixture again.
        if _shares_a_set_up(item):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        if item.path.parent.name == "testbed":
            item.add_marker(pytest.mark.testbed)
        if item.get_closest_marker("testbed") and "SCIWORLD_TESTBED" not in os.environ:
            item.add_marker(pytest.mark.skip(_NO_TESTBED))
        elif config.getoption("quick") and not _is_quick(item, cases):
            item.add_marker(pytest.mark.skip(_NOT_QUICK))


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.line(f"Left out: {count}: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(autouse=True)
def blank_figures(request):
    """Spares a test the drawing in its own process, as in its forks, unless it has the mark `draws`.

    It has a patcher of its own, since with `monkeypatch` a test's patches would outlast its fixtures.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("draws"):
            patch.setattr(Painter, "draw", lambda self, plot, formats: [BLANK_PICTURE] * len(formats))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_java(tmp_path_factory):
    """The tests' JVMs live for seconds, in which the optimising compiler and the verifier only cost time."""
    with pytest.MonkeyPatch.context() as patch:
        if java := shutil.which("java"):
            wrapper = tmp_path_factory.mktemp("java") / "java"
            options = "-XX:TieredStopAtLevel=1 -Xverify:none -Xms256m"
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(java)} {options} "$@"\n')
            wrapper.chmod(0o755)
            patch.setenv("PATH", str(wrapper.parent), prepend=os.pathsep)
        yield


@pytest.fixture
def project(tmp_path, request):
    project = Project(tmp_path / "project", forks=True)
    if request.node.get_closest_marker("draws"):
        project.env[DRAWS] = "1"
    yield project
    project.close()


@pytest.fixture(
    params=[
        "venv",
        *(pytest.param(name, marks=pytest.mark.testbed) for name in ("apptainer", "docker", "podman")),
    ]
)
def backend(request, project):
    """Gives `project` each backend in turn."""
    project.config |= backend_config(request.param)
    return request.param


@pytest.fixture
def repository(project):
    """The toy paper as it would be published, which the project names by its id."""
    project.configure(agents={"a": shell_agent(submit())}, papers=[PAPER])
    return make_repository(project.folder / "upstream")


@pytest.fixture
def github(project):
    with GitHub(token="ghp_good") as server:
        project.env["SCIWORLD_GITHUB_API"] = server.url
        yield server


@pytest.fixture
def dead_url():
    """Bound, so that nothing else can take the port, but not listening."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def notices(project):
    """All that the project's `notify` sends."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
            received.append(f"{notice['title']}\n{notice['message']}")
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        project.env["HOOK"] = f"json://127.0.0.1:{server.server_port}/token-5e1f0c9a77b3"
        project.config["notify"] = ["${HOOK}"]
        yield received
        server.shutdown()
