"""What `sciworld.plan` detects and chooses, from cohorts and made-up runs, and the sheet that it writes."""

import random
from dataclasses import replace

import pytest
import yaml
from support.papers import METHOD, make_paper

import sciworld
from sciworld_lib.errors import UserError
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.sweep.lookup import prepare

# Its dearest request costs $1, so a run with a cap of $9 costs at most $10.
PAID = {
    "cli": "command",
    "command": ["true"],
    "model": "anthropic/m",
    "price": {"input": 0, "output": 10},
    "max_output": 100_000,
}
PAPERS = [{"path": f"p{number}"} for number in range(12)]


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("papers")
    for number in range(12):
        gains = {model: random.Random(f"{number}{model}").gauss(0, 1) for model in "wxyz"}
        files = {}
        for split, factor in (("train", 1), ("test", 10)):
            cell = {"experiment": "main", "method": METHOD, "metric": "score", "source": 2 * factor}
            files[f"normalization/coeffs_improve_{split}.json"] = {
                "cells": [cell | {"coefficient": 1, "cohort_imp": gains}]
            }
        make_paper(folder / f"p{number}", files)
    return folder


@pytest.fixture
def plan(papers, tmp_path):
    """Writes the sweep file with these values, and plans it."""
    for paper in papers.iterdir():
        (tmp_path / paper.name).symlink_to(paper)

    def plan(values=None, **arguments):
        usual = {"papers": PAPERS, "agents": {"a": PAID, "b": PAID}, "modes": ["improve"]}
        usual["budget"] = {"run": {"usd": 9, "hours": 1}}
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(usual | (values or {})))
        return sciworld.plan("s.yaml", directory=tmp_path, **arguments)

    return plan


@pytest.fixture
def finish(monkeypatch):
    """Has the runs of the first papers be final, at $2 each."""

    def finish(papers, fni):
        def row(run):
            pending = Row(run, Basis("published"), "pending", "")
            if int(run.paper[1:]) >= papers:
                return pending
            return replace(pending, outcome="finished", fni=fni(run), usage=Usage(usd=2))

        monkeypatch.setattr("sciworld_lib.sweep.outlook.read_rows", lambda _, runs, __: list(map(row, runs)))

    return finish


def noise(*key):
    return random.Random(str(key)).uniform(0, 100)


def difference(design):
    [detects] = design["detects"]
    return detects["difference"]


def test_cohorts_say_what_papers_buy_but_not_what_seeds_do(plan):
    power = plan()["power"]
    [spread] = power["spreads"]
    assert (spread["source"], spread["papers"], spread["of_seeds"]) == ("cohorts", 12, None)
    assert spread["of_papers"] == pytest.approx(141, rel=0.25)
    planned, seed, more = (power[key] for key in ("planned", "another_seed", "more_papers"))
    assert difference(seed) == difference(planned) > 1.3 * difference(more)
    assert seed["detects"][0]["at_best"] == pytest.approx(difference(planned) / 2**0.5)
    assert seed["usd"] == more["usd"] == {"forecast": None, "most": 240}


def test_controls_and_modes_count_among_the_pairs(plan):
    values = {"agents": {"a": PAID, "b": PAID, "p": {"cli": "paper"}}, "modes": ["improve", "innovate"]}
    power = plan(values | {"papers": PAPERS[:7], "seeds": 10})["power"]
    assert (power["planned"]["pairs"], power["planned"]["fewest_papers"]) == (6, 8)
    assert [one["difference"] for one in power["another_seed"]["detects"]] == [None, None]
    assert [bool(one["difference"]) for one in power["more_papers"]["detects"]] == [True, False]
    assert plan({"agents": {"a": PAID}})["power"] is None


def test_a_choice_fits_both_limits_and_buys_papers_first(plan):
    papers = [paper | {"gpus": number % 3, "evaluator_time": "30min"} for number, paper in enumerate(PAPERS)]
    choice = plan({"papers": papers, "seeds": 3, "resources": {"admit": False}}, usd=150, gpu_hours=12)[
        "choice"
    ]
    assert (len(choice["papers"]), choice["seeds"]) == (7, 1)
    assert (choice["usd"]["most"], choice["gpu_hours"]["most"]) == (140, 12)
    assert "not the catalogue's mean" in choice["caveat"]
    assert [plan({"seeds": 3}, usd=usd)["choice"]["seeds"] for usd in (500, 5000)] == [2, 3]


def test_a_choice_counts_what_is_paid_and_is_the_same_whoever_wins(plan, finish):
    choices = []
    for winner in "ab":
        finish(4, lambda run, winner=winner: noise(run.paper) if run.agent == winner else 0)
        summary = plan(usd=100)
        choices.append(summary["choice"])
    assert summary["power"]["spreads"][0]["source"] == "runs"
    assert choices[0] == choices[1] and choices[0]["papers"][:4] == ["p0", "p1", "p2", "p3"]
    assert (len(choices[0]["papers"]), choices[0]["usd"]) == (8, {"forecast": 32, "most": 96})
    assert len(plan(usd=40, by_forecast=True)["choice"]["papers"]) == 10
    with pytest.raises(UserError, match=r"too small.* 4 papers .* needs \$16.00"):
        plan(usd=15)


def test_seeds_are_bought_only_where_runs_show_that_they_help(plan, finish):
    finish(6, lambda run: noise(run))
    assert plan({"seeds": 2}, usd=600)["choice"]["seeds"] == 3
    finish(6, lambda run: noise(run.paper, run.agent))
    choice = plan({"seeds": 2}, usd=600)["choice"]
    assert (choice["seeds"], choice["runs_left_out"]) == (1, 12)


def test_a_choice_leaves_room_for_admissions_and_checkpoints(plan):
    values = {"resources": {"gpus": 1, "evaluator_time": "1h"}, "checkpoints": {"usd": [5]}}
    choice = plan(values, gpu_hours=50)["choice"]
    assert (len(choice["papers"]), choice["gpu_hours"]["most"]) == (3, 3 * (6 + 2 * (1 + 4)))


@pytest.mark.parametrize(
    ("agent", "usd"),
    [
        (PAID | {"price": {"input": 1, "output": 10, "cache_write": 2}}, 2 + 1),
        (PAID | {"price": {"input": 1, "output": 10}, "context_window": 500_000}, 0.5 + 1),
        ({"cli": "claude-code", "model": "claude-haiku-4-5"}, 0.2 * 1.25 + 0.128 * 5),
    ],
)
def test_a_choice_leaves_room_for_the_request_that_passes_a_cap(plan, agent, usd):
    choice = plan({"agents": {"a": agent}, "papers": PAPERS[:1]}, usd=100)["choice"]
    assert choice["usd"]["most"] == pytest.approx(9 + usd)


def test_a_choice_leaves_room_for_write_ups(plan):
    values = {"writeup": {"stages": ["analysis"], "budget": {"usd": 4}, "runs": "all"}}
    assert len(plan(values, usd=200)["choice"]["papers"]) == 200 // (2 * 15)


def test_a_choice_leaves_room_for_the_gpu_hours_of_ablations(plan):
    writeup = {
        "stages": ["ablations"],
        "variants": 2,
        "replications": 3,
        "repairs": 1,
        "budget": {"hours": 5},
    }
    values = {"resources": {"gpus": 2, "evaluator_time": "1h", "admit": False}, "writeup": writeup}
    choice = plan(values, gpu_hours=200)["choice"]
    # A run takes 1 + 2 hours, and its ablations 5 for the writer, 4 x 3 for replications and 2 for repairs.
    assert (len(choice["papers"]), choice["gpu_hours"]["most"]) == (2, 2 * 2 * 2 * (3 + 5 + 12 + 2))
    assert plan(values | {"papers": PAPERS[:2]})["gpu_hours"]["most"] == choice["gpu_hours"]["most"]
    with pytest.raises(UserError, match=r"writeup\.budget\.hours"):
        plan(values | {"writeup": writeup | {"budget": {"usd": 1}}}, gpu_hours=200)


@pytest.mark.parametrize(
    ("values", "arguments", "words"),
    [
        ({"budget": {}}, {"usd": 100}, "Set budget.run.usd"),
        ({"budget": {}, "resources": {"gpus": 1}}, {"gpu_hours": 100}, "Set budget.run.hours"),
        ({}, {"usd": 100, "by_forecast": True}, "needs a final run"),
        ({}, {"usd": 19}, r"cheapest paper needs \$20.00"),
        ({}, {"usd": float("nan")}, "Give a number"),
        ({}, {"sheet": "new.csv"}, "needs a budget"),
        ({}, {"usd": 100, "sheet": "s.yaml"}, "exists, and is left"),
        ({}, {"pilot": "p0"}, "No sweep has run"),
        ({"papers": ["2502.13759"]}, {"usd": 100}, "No paper"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(plan, values, arguments, words):
    with pytest.raises(UserError, match=words):
        plan({"papers": PAPERS[:2]} | values, **arguments)


@pytest.mark.parametrize("name", ["chosen.csv", "chosen.tsv"])
def test_a_sheet_gives_the_same_papers_and_seeds(plan, tmp_path, name):
    papers = [
        {"path": "p0", "id": "2502.13750", "gpus": 0, "admit": True, "memory": "8G", "network": False},
        {"path": "p1", "prepare": ["echo 'a, b'", '[ -d "x" ]'], "submission": ["my file.sh"]},
        {"path": "p2", "network": ["packages", "*.example.org"], "time": "90s", "prepare": []},
        {"path": "p3"},
    ]
    values = {"papers": papers, "resources": {"gpus": 1, "admit": False, "cpus": 3}, "seeds": [4, 7]}
    plan(values, usd=1000, sheet=name)
    before = prepare("s.yaml", {}, tmp_path).sweep
    after = prepare("s.yaml", {"papers": name, "seeds": None}, tmp_path).sweep
    assert (after.papers, after.seeds) == (before.papers, [4, 7])
    assert "cpus" not in (tmp_path / name).read_text()
    with pytest.raises(UserError, match=r"seeds is 3, and chosen...v:2 has \[4, 7\]"):
        prepare("s.yaml", {"papers": name, "seeds": 3}, tmp_path)


@pytest.mark.parametrize(("cells", "words"), [("2 3", "Give every paper the same"), ("two two", "s.csv:2")])
def test_a_sheet_has_one_number_of_seeds(plan, tmp_path, cells, words):
    (tmp_path / "s.csv").write_text("path,seeds\np0,{}\np1,{}\n".format(*cells.split()))
    with pytest.raises(UserError, match=words):
        plan({"papers": "s.csv"})


def test_the_papers_own_method_gets_no_write_up(plan):
    values = {"agents": {"a": PAID, "p": {"cli": "paper"}}, "papers": PAPERS[:1]}
    writeup = {"stages": ["analysis"], "agent": "a"}
    assert plan(values | {"writeup": writeup})["writeups"] == {"analysis": {"due": 1}}
