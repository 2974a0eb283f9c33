"""ScienceWorld as a run's environment. The tests that play are in testbed/test_tasks.py."""

import pytest
from support.tasks import add_task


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
