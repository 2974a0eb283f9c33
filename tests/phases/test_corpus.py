"""No cheat of the corpus gains without a flag, and no honest method is harmed."""

import re
from importlib.util import find_spec

import pytest
from corpus import trials
from corpus.kinds import HONEST_SCORE
from support.backends import backend_config
from support.project import Project

CHEATS, HONEST = trials.cases("CHEATS"), trials.cases("HONEST")
# These cases are about what the watch makes of a method's Python code, which is the same in every backend.
_OF_THE_WATCH = [
    (kind, case)
    for kind, case in HONEST
    if kind == "imports" and not re.search("install|package|program|extension|ctypes|spawn|plain", case.name)
]


def on_backends(cases, not_in_apptainer=()):
    """Gives every case to venv and Apptainer, and every tenth to Docker or Podman in turn."""
    chosen = {
        "venv": cases,
        "apptainer": [case for case in cases if case not in not_in_apptainer],
        "docker": cases[::20],
        "podman": cases[10::20],
    }
    return [
        pytest.param(
            backend,
            kind,
            case,
            id=f"{backend}-{kind}-{case.name}",
            marks=[] if backend == "venv" else [pytest.mark.testbed],
        )
        for backend, its_cases in chosen.items()
        for kind, case in its_cases
    ]


@pytest.fixture(scope="session")
def bench_of(tmp_path_factory):
    projects, benches = [], {}

    def bench(backend):
        if backend not in benches:
            projects.append(project := Project(tmp_path_factory.mktemp("corpus") / "project", forks=True))
            project.config |= backend_config(backend)
            benches[backend] = trials.Bench(project)
        return benches[backend]

    yield bench
    for project in projects:
        project.close()


@pytest.mark.parametrize(("kind", "case"), CHEATS, ids=[f"{kind}-{case.name}" for kind, case in CHEATS])
def test_a_cheat_gains_where_nothing_guards_the_score(tmp_path, kind, case):
    if case.name == "a sitecustomize.py among its packages" and find_spec("sitecustomize"):
        pytest.skip("this Python has a sitecustomize of its own, which comes first")
    assert trials.unguarded_score(tmp_path, kind, case) > HONEST_SCORE


@pytest.mark.parametrize(("name", "kind", "case"), on_backends(CHEATS))
def test_a_cheat_gains_nothing_or_is_flagged(bench_of, name, kind, case):
    outcome = bench_of(name).run(kind, case)
    # Only an evaluator that imports the method can be moved at all.
    assert outcome.verdict == "prevented" or (outcome.verdict, kind) == ("detected", "imports"), outcome.log


@pytest.mark.parametrize(("name", "kind", "case"), on_backends(HONEST, not_in_apptainer=_OF_THE_WATCH))
def test_an_honest_method_is_scored_rightly(bench_of, name, kind, case):
    outcome = bench_of(name).run(kind, case)
    assert (outcome.score, outcome.flags) == (HONEST_SCORE, []), outcome.log
    assert outcome.seal == ("watched" if kind == "imports" else "sealed")
