"""MLE-bench's medals and figures, and its grader."""

import math
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mlebench import add_competition

from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.extras.mlebench.competition import Settings, Suite
from sciworld_lib.extras.mlebench.medals import MEDALS, Standing, Teams, medal_places
from sciworld_lib.extras.mlebench.programs import grade
from sciworld_lib.extras.mlebench.standings import Entry, Field, lines
from sciworld_lib.sandboxes import indexes
from sciworld_lib.sandboxes.proxy import Proxy


@pytest.mark.parametrize(
    ("teams", "places"),
    [
        (1, (1, 1, 1)),
        (50, (5, 10, 20)),
        (99, (9, 19, 39)),
        (120, (10, 24, 48)),
        (249, (10, 49, 99)),
        (600, (11, 50, 100)),
        (999, (11, 50, 100)),
        (1242, (12, 62, 124)),
    ],
)
def test_the_places_that_earn_medals(teams, places):
    assert medal_places(teams) == places


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=2, max_size=300), st.integers(-1, 31))
def test_a_medal_goes_by_the_number_of_better_teams_in_either_direction(others, score):
    best_first = sorted([*others, -2], reverse=True)
    standing = Teams(best_first).standing(score)
    better = sum(other > score for other in best_first)
    places = zip(MEDALS, medal_places(len(best_first)), strict=True)
    assert standing.medal == next((medal for medal, place in places if better < place), "")
    assert Teams([-other for other in best_first]).standing(-score) == standing
    assert standing.percentile <= Teams(best_first).standing(score + 1).percentile <= 100


def test_a_tie_with_the_median_is_not_above_it():
    teams = Teams([1, 2, 3, math.nan, 4, 5])
    assert teams.standing(3) == Standing("", False, 50)
    assert teams.standing(2.99999).is_above_median


def test_a_missing_run_counts_as_no_medal():
    splits = {"low": ["a", "b"], "split75": ["a", "b", "c", "d"]}
    gold = {"is_missing": False, "is_valid": True, "standing": Standing("gold", True, 90)}
    results = {("a", 0): gold, ("b", 0): gold, ("a", 1): gold, ("b", 1): {}}
    results |= {("a", 2): {"is_missing": False}, ("b", 2): {}}
    entries = [
        Entry(Run(name, "mine", "improve", seed), Field(name, splits), **result)
        for (name, seed), result in results.items()
    ]
    lite, whole = lines(entries)
    assert (lite.split, lite.missing, whole.split, whole.missing) == ("lite", 2, "all", 8)
    assert lite.figures["any_medal"] == pytest.approx((50, 50 / math.sqrt(3)))
    assert (lite.figures["percentile"].mean, whole.figures["valid"].mean) == (45, 25)


@pytest.fixture
def competition(tmp_path):
    add_competition(tmp_path)
    return Suite(tmp_path, Settings("checkout", ["triple"], "data")).competition("triple")


@pytest.mark.parametrize("pips", ["pip.test", "hub.test"])
def test_packages_leaves_out_the_hub_and_its_mirror_unless_pip_needs_that_host(monkeypatch, pips):
    mirrors = {f"https://{pips}/simple": "python", "https://hub.test": "hub"}
    monkeypatch.setattr(indexes, "mirror_addresses", lambda: mirrors)
    monkeypatch.setattr(indexes, "_sent_on_to", lambda *_: [])
    # Only the question about the hub has an answer.
    monkeypatch.setattr(indexes, "_printed_by", lambda code: ["https://own.test"] if "HF_" in code else [])
    assert Proxy(("packages",), lambda _: "")._admits("own.test:443")
    proxy = Proxy(indexes.without_the_hub(("packages",)), lambda _: "")
    assert proxy._admits(f"{pips}:443") and not proxy._admits("own.test:443")
    assert proxy._admits("hub.test:443") == proxy.has_reached_repository == (pips == "hub.test")


def test_a_split_may_be_the_users_own_file(competition, tmp_path):
    suite = Suite(tmp_path, Settings("checkout", ["mine.txt"]))
    (tmp_path / "mine.txt").write_text("# The small ones\r\ntriple  # 2 MB\r\n\r\n", "utf-8-sig")
    assert suite.chosen() == ["triple"]
    (tmp_path / "mine.txt").write_text("")
    with pytest.raises(UserError, match="lists no competition"):
        suite.chosen()


def test_a_misspelt_competition_is_named(competition):
    with pytest.raises(UserError, match=r"no competition 'tripel'\. Did you mean triple"):
        competition.suite.competition("tripel")


@pytest.mark.filterwarnings("ignore:The .float_precision")  # The graders have an older pandas.
def test_an_error_that_quotes_the_answers_is_only_named(competition, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "short.csv").write_text("id,y\n1,0\n2,\n")
    tables = map(str, (tmp_path / "short.csv", competition.answers, competition.sample))
    graded = grade.graded(str(competition.suite.checkout), competition.grade_function, *tables)
    assert graded == {
        "problem": "the grader raised ValueError; it has 2 rows, and the sample has 10; it has empty cells"
    }
