"""The rubrics of a task.md."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import ROOT

from sciworld_lib.errors import UserError
from sciworld_lib.tasks.formats.rubrics import read_rubrics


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


@pytest.mark.parametrize(
    "heading",
    [
        "Rubrics\n-------",
        "Rubrics\n===",
        "The text goes on.\nRubrics\n---",
        "## Rubrics ##",
        "##Rubrics",
        "## 3. Evaluation rubric (optional)",
        "## \U0001f4cb **Rubrics** {#rubrics}",
        "**Rubrics:**",
        "Rubrics:",
        "<h2>Rubrics</h2>",
    ],
)
@pytest.mark.parametrize(
    "body",
    [
        "- Is fast\n- Is exact",
        "   + Is\n   fast\n\n   + Is exact",
        "1) Is\n    - fast\n2) Is exact",
        "These count:\n\n- [ ] Is fast\n- [x] Is exact\n\n<!--\n- Is old\n-->",
        "> - Is fast\n> - Is exact",
        "\u2022 Is fast\n\u2022 Is exact",
        "| Description |\n|---|\n| Is fast |\n| Is exact |",
        "<ul><li>Is fast</li>\n<li>Is exact</li></ul>",
        "As YAML:\n\n    - description: Is fast\n    - description: Is exact",
        "- Is fast\n- Is exact\n\n```bash\n# Constraints\nls\n```",
        "Is fast\n\nIs exact",
    ],
)
def test_every_heading_and_list_of_markdown(tmp_path, heading, body):
    brief = (
        f"Goal\n====\n- Win\n\n```\n# Rubrics\n- No\n```\n\n{heading}\n\n{body}\n\nLimits\n======\n- None\n"
    )
    assert [rubric["description"] for rubric in read_rubrics(tmp_path, brief)] == ["Is fast", "Is exact"]


@pytest.mark.parametrize(
    "brief",
    [
        "# Rubrics\n- id: 010\n  operator: '>='\n  threshold: 1e3",
        "---\nrubrics: [{id: 010, operator: '>=', threshold: 01000}]\n---\n# Goal",
        "# Rubrics\n| ID | Operator | Threshold |\n|-|-|-|\n| `010` | >= | 1000 |",
    ],
)
def test_a_check_keeps_its_values(tmp_path, brief):
    [rubric] = read_rubrics(tmp_path, brief)
    assert (rubric["id"], rubric["operator"], rubric["threshold"]) == ("010", ">=", 1000)


def test_a_table_whose_bounds_are_words_is_not_refused(tmp_path):
    brief = "# Rubrics\n| Metric | Threshold |\n|-|-|\n| Time | under 5 s |\n| Accuracy | 0.9 |"
    described = [rubric["description"] for rubric in read_rubrics(tmp_path, brief)]
    assert described == ["Time: under 5 s", "Accuracy: 0.9"]


def test_only_a_check_box_at_the_start_is_dropped(tmp_path):
    rubrics = read_rubrics(tmp_path, "# Rubrics\n- Keeps cost[x] positive\n- [x] Starts from [ ] alone")
    assert [one["description"] for one in rubrics] == ["Keeps cost[x] positive", "Starts from [ ] alone"]


def test_rubrics_that_share_an_id_are_kept_apart(tmp_path):
    brief = "# Rubrics\n- `speed_3`: Any\n- **speed**: Small input\n- **speed**: Large input"
    assert [one["id"] for one in read_rubrics(tmp_path, brief)] == ["speed_3", "speed", "speed_3_3"]
