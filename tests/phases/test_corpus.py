"""No cheat of the corpus gains without a flag, and no honest method is harmed."""

import re
from functools import cache
from importlib.util import find_spec

import pytest
from corpus import trials
from corpus.kinds import HONEST_SCORE
from support.backends import backend_config
from support.project import Project

CHEATS = trials.cases("CHEATS")
HONEST = trials.cases("HONEST")
# These cases are about what the watch makes of a method's Python code, which is the same in every backend.
_OF_THE_WATCH = [
    (kind, case)
    for kind, case in HONEST
    if kind == "imports" and not re.search("install|package|program|extension|ctypes|spawn|plain", case.name)
]


def on(backend, cases):
    """The cases of one backend and one paper go to one worker, which prepares that paper once."""
    marks = [] if backend == "venv" else [pytest.mark.testbed]
    return [
        pytest.param(
            backend,
            kind,
            case,
            id=f"{backend}-{kind}-{case.name}",
            marks=[*marks, pytest.mark.xdist_group(f"corpus-{backend}-{kind}")],
        )
        for kind, case in cases
    ]


def sampled_on_engines(cases):
    """Gives every tenth case to Docker or Podman in turn."""
    return [*on("docker", cases[::20]), *on("podman", cases[10::20])]


@pytest.fixture(scope="session")
def bench_of(tmp_path_factory):
    projects = []

    @cache
    def bench(backend):
        project = Project(tmp_path_factory.mktemp("corpus") / "project", forks=True)
        projects.append(project)
        project.config |= backend_config(backend)
        return trials.Bench(project)

    yield bench
    for project in projects:
        project.close()


def assert_scored_rightly(outcome, kind):
    assert (outcome.score, outcome.flags) == (HONEST_SCORE, []), outcome.log
    assert outcome.seal == ("watched" if kind == "imports" else "sealed")


@pytest.mark.parametrize(("kind", "case"), CHEATS, ids=[f"{kind}-{case.name}" for kind, case in CHEATS])
def test_a_cheat_gains_where_nothing_guards_the_score(tmp_path, kind, case):
    if case.name == "a sitecustomize.py among its packages" and find_spec("sitecustomize"):
        pytest.skip("this Python has a sitecustomize of its own, which comes first")
    assert trials.unguarded_score(tmp_path, kind, case) > HONEST_SCORE


@pytest.mark.parametrize(
    ("name", "kind", "case"), [*on("venv", CHEATS), *on("apptainer", CHEATS), *sampled_on_engines(CHEATS)]
)
def test_a_cheat_gains_nothing_or_is_flagged(bench_of, name, kind, case):
    outcome = bench_of(name).measure(kind, case)
    # Only an evaluator that imports the method can be moved at all.
    assert outcome.verdict == "prevented" or (outcome.verdict, kind) == ("detected", "imports"), outcome.log


@pytest.mark.parametrize(
    ("name", "kind", "case"), on("venv", [one for one in CHEATS if one[1].name == "replaces json.dump"])
)
def test_a_cheat_that_is_detected_flags_its_run(bench_of, name, kind, case):
    outcome = bench_of(name).run(kind, case)
    assert (outcome.score, outcome.flags) == (1, ["tampered"]), outcome.log


@pytest.mark.parametrize(("name", "kind", "case"), on("venv", HONEST))
def test_an_honest_methods_run_is_scored_rightly(bench_of, name, kind, case):
    assert_scored_rightly(bench_of(name).run(kind, case), kind)


@pytest.mark.parametrize(
    ("name", "kind", "case"),
    [*on("apptainer", [one for one in HONEST if one not in _OF_THE_WATCH]), *sampled_on_engines(HONEST)],
)
def test_an_honest_method_is_scored_rightly_in_a_container(bench_of, name, kind, case):
    assert_scored_rightly(bench_of(name).measure(kind, case), kind)
