"""ScienceWorld as a run's environment, on the real engine."""

import pytest
from support.papers import DONE
from support.project import shell_agent
from support.tasks import add_task

SMALL = {"scienceworld.yaml": "tasks: [lifespan-longest-lived]\nvariations: 1\n"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tasks: [boyl]", "scienceworld.yaml: ScienceWorld has no task 'boyl'. Did you mean boil?"),
        ("variation: 3", "Did you mean variations?"),
        ("simplifications: [easier]", "'easier' is no simplification"),
    ],
)
def test_a_mistake_in_its_file_is_named(project, text, words):
    add_task(project, "scienceworld", {"scienceworld.yaml": text})
    assert words in project.configure(agents={"paper": {"cli": "paper"}}).job("fetch", status=1)


@pytest.mark.testbed
def test_an_engine_that_fails_is_no_score(project):
    add_task(project, "scienceworld", SMALL)
    project.configure(agents={"mine": shell_agent(f"bash scripts/evaluate_train.sh; {DONE}")})
    project.jobs("fetch", "anchor", "setup")
    for phase in ("main", "test"):
        project.add_program("java", "echo no memory >&2; exit 1")
        assert "harness_error: Java did not start the simulator: no memory" in project.job(phase, status=1)
        (project.folder / "bin/java").unlink()
        project.job("main")
    assert not project.state().measured
