"""No cheat of the corpus gains without a flag, and no honest method is harmed."""

import re
from functools import cache
from importlib.util import find_spec

import pytest
from corpus import trials
from corpus.kinds import HONEST_SCORE, KINDS
from support.backends import backend_config
from support.project import Project

CHEATS = trials.cases("CHEATS")
HONEST = trials.cases("HONEST")


def honest_cases(pattern):
    return [(kind, case) for kind, case in HONEST if re.search(pattern, case.name)]


# These leave files that a run's audit or its second measurement could trip over. The plain ones stand for the
# rest, which differ only in what their code does during a measurement.
IN_WHOLE_RUNS = honest_cases(
    "plain|JSON|install|package|(scripts|files|link) of its own|cache file|metric|stray"
)
# These meet a container's own packages, programs, mounts or processes.
IN_A_CONTAINER = honest_cases(
    "plain|JSON|install|package|program|extension|ctypes|spawn|^a pool of processes$|helper|tee|signals"
    "|(files|link) of its own"
)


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
    """Gives Docker the first case of each kind, and Podman the one in the middle."""
    by_kind = [[one for one in cases if one[0] == kind] for kind in KINDS]
    firsts = [group[0] for group in by_kind]
    middles = [group[len(group) // 2] for group in by_kind]
    return [*on("docker", firsts), *on("podman", middles)]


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


@pytest.mark.parametrize(("name", "kind", "case"), on("venv", IN_WHOLE_RUNS))
def test_an_honest_methods_run_is_scored_rightly(bench_of, name, kind, case):
    assert_scored_rightly(bench_of(name).run(kind, case), kind)


@pytest.mark.parametrize(
    ("name", "kind", "case"),
    [
        *on("venv", [one for one in HONEST if one not in IN_WHOLE_RUNS]),
        *on("apptainer", IN_A_CONTAINER),
        *on("docker", honest_cases("editable install by a path")),
        *on("podman", honest_cases("^a pool of processes$")),
    ],
)
def test_an_honest_method_is_measured_rightly(bench_of, name, kind, case):
    assert_scored_rightly(bench_of(name).measure(kind, case), kind)
