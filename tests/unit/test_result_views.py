"""Which edits of an export's result.json differ from what its journal gives."""

import pytest

from sciworld_lib.sharing.verification import views

POINT = [1, 0.5, None, 2.0, 3.0, 0.5, 0.5, 50.0, "agent"]
BASIS = {"origin": "own", "date": None, "cohort": {"a": -150.0}}
RESULT = {"fni": 10.0, "progress": [POINT], "coefficients": BASIS}


@pytest.fixture(autouse=True)
def journal_gives_the_result(monkeypatch):
    monkeypatch.setattr(views, "whole_result", lambda _: RESULT)


@pytest.mark.parametrize(
    "edit",
    [
        {"progress": []},
        {"progress": [POINT, POINT]},
        {"progress": [[*POINT[:-1], "harness"]]},
        {"progress": [[*POINT[:-2], 500.0, "agent"]]},
        {"progress": [[*POINT[:-2], "500", "agent"]]},
        {"coefficients": BASIS | {"origin": "published"}},
        {"coefficients": BASIS | {"cohort": {}}},
    ],
)
def test_forged_progress_or_coefficients_differ(edit):
    [key] = edit
    assert f" for {key}" in views.result_difference(RESULT | edit, None)


@pytest.mark.parametrize("stored", [RESULT, {"fni": 10.0}], ids=["this release", "an earlier release"])
def test_an_honest_result_does_not_differ(stored):
    assert views.result_difference(stored, None) == ""
