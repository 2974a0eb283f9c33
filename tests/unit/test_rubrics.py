"""The rubrics of a task.md."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import ROOT

from sciworld_lib.environments.formats.rubrics import read_rubrics
from sciworld_lib.errors import UserError


@pytest.mark.parametrize(
    "section",
    [
        "- `fast`: It is\n  fast\n* **exact**: It is exact\n",
        "```json\n" + json.dumps([{"id": "fast", "description": "It is fast"}, {"id": "exact"}]) + "\n```",
        "~~~yaml\n# a comment\nrubrics:\n- id: fast\n  description: It is fast\n- id: exact\n~~~",
        "- id: fast\n  description: It is fast\n- id: exact\n",
    ],
)
def test_rubrics_as_people_write_them(tmp_path, section):
    rubrics = read_rubrics(tmp_path, f"# Goal\n- Win\n\n### RUBRICS:\n{section}\n\n## Constraints\n- None\n")
    assert [rubric["id"] for rubric in rubrics] == ["fast", "exact"]
    assert rubrics[0]["description"] == "It is fast"


@given(
    st.lists(
        st.sampled_from(["# Rubrics", "- ", "id: ", "```", "\n", "[", "{", "]", "}", "threshold: ", "1", "a"])
    )
)
def test_any_rubrics_are_read_or_refused_with_the_files_name(pieces):
    try:
        rubrics = read_rubrics(ROOT, "# Rubrics\n" + "".join(pieces))
    except UserError as error:
        assert "task.md" in str(error)
    else:
        assert all(rubric["id"] for rubric in json.loads(json.dumps(rubrics)))
