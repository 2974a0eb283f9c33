"""Adding and removing an item, in each way that a sweep file may be laid out."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sciworld_lib.config.yaml_edits import with_item, without_empty, without_item
from sciworld_lib.config.yaml_text import parse_yaml

PATH = ["a", "skills"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: { cli: x }  # mine\n", "a: { cli: x, skills: [new] }  # mine\n"),
        (
            "a:\n    cli: x  # c\n\n# next\nb: 010",
            "a:\n    cli: x  # c\n    skills:\n      - new\n\n# next\nb: 010",
        ),
        ("a:\n  text: |\n    one\n\nb: 1\n", "a:\n  text: |\n    one\n  skills:\n    - new\n\nb: 1\n"),
        ("a:\n  skills:\n  - 'o'  # c\n  # d\n", "a:\n  skills:\n  - 'o'  # c\n  - new\n  # d\n"),
        ("a:\n  skills: &s\n    -\n      git: u", "a:\n  skills: &s\n    -\n      git: u\n    - new"),
        ("a:\n  skills: [\n    o  # c\n  ]\n", "a:\n  skills: [\n    o,  # c\n    new\n  ]\n"),
        ("a:\n  skills: [\n    o,\n  ]\n", "a:\n  skills: [\n    o,\n    new,\n  ]\n"),
        ("a: {skills: [é,\n   o]}\n", "a: {skills: [é,\n   o, new]}\n"),
        ('{"a": {"skills": [\n  "o"\n]}}', '{"a": {"skills": [\n  "o",\n  "new"\n]}}'),
    ],
)
def test_an_item_comes_and_goes_and_nothing_else_changes(before, after):
    assert with_item(before, PATH, "new") == after
    last = len(parse_yaml(after)["a"]["skills"]) - 1
    assert without_empty(without_item(after, PATH, last), PATH) == before


@pytest.mark.parametrize(
    ("agent", "added", "removed"),
    [
        ("*b", "{<<: *b, skills: [o, new]}", "{<<: *b, skills: []}"),
        ("{<<: *b}", "{<<: *b, skills: [o, new]}", "{<<: *b, skills: []}"),
        ("{skills: *s}", "{skills: [o, new]}", "{}"),
    ],
)
def test_what_comes_from_an_anchor_is_changed_only_here(agent, added, removed):
    base = "b: &b {skills: &s [o]}\na: "
    assert with_item(base + agent, PATH, "new") == base + added
    assert without_empty(without_item(base + agent, PATH, 0), PATH) == base + removed


def test_the_comments_around_a_removed_item_stay():
    text = "a:\n  skills: &s  # why\n  # above\n  - o  # its own\n  # below\nb: *s\n"
    left = "a:\n  skills: &s []  # why\n  # above\n  # below\nb: *s\n"
    assert without_empty(without_item(text, PATH, 0), PATH) == left


words = st.text("ab -:#,[]{}'\"*&é\n", min_size=1, max_size=6)
items = words | st.dictionaries(words.filter(lambda word: "\n" not in word), words, min_size=1, max_size=2)


@given(
    st.lists(items, min_size=1, max_size=3), items, st.integers(0, 2), st.sampled_from(range(4)), st.data()
)
def test_any_layout_gives_the_right_values(old, new, index, style, data):
    values = {"a": {"cli": "x", "skills": old, "z": "y"}, "b": "c"}
    layout = {"indent": data.draw(st.integers(2, 5)), "width": data.draw(st.sampled_from([12, 80]))}
    if style == 3:
        text = json.dumps(values, indent=layout["indent"])
    else:
        text = yaml.safe_dump(values, default_flow_style=[True, False, None][style], **layout)
    index %= len(old)
    for edited, skills in (
        (with_item(text, PATH, new), [*old, new]),
        (without_item(text, PATH, index), old[:index] + old[index + 1 :]),
    ):
        assert parse_yaml(edited) == values | {"a": values["a"] | {"skills": skills}}
