"""The leaderboard's rules, and the files that hold it."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciworld_lib.config.loading import load_sweep
from sciworld_lib.config.model import Run
from sciworld_lib.records.usage import Usage
from sciworld_lib.report.leaderboard import leaderboard, left_out
from sciworld_lib.report.printing import print_results
from sciworld_lib.report.rows import Row
from sciworld_lib.report.tables import write_tables


def row(paper, agent, fni=None, seed=0, outcome="finished", origin="published", reason="", **more):
    return Row(
        Run(paper, agent, "improve", seed), origin, outcome, reason, fni=fni, relative_gain=fni, **more
    )


def lines(*rows):
    return {line.agent: line for line in leaderboard(list(rows))}


def test_seeds_are_averaged_within_a_paper_and_papers_equally():
    [line] = leaderboard([row("p", "a", 10), row("p", "a", 30, seed=1), row("q", "a", -2)])
    assert (line.fni, line.fni_all, line.papers, line.runs, line.win_rate) == (9, 9, 2, 3, 0.5)


@pytest.mark.parametrize(("other", "expected"), [(-40, -40), (40, 0)])
@pytest.mark.parametrize("failure", [{"outcome": "no_scores"}, {"fni": 900, "flags": ["missing_cells"]}])
def test_failing_does_not_pay(failure, other, expected):
    line = lines(row("p", "a", **failure), row("p", "b", other))["a"]
    assert (line.fni, line.fni_all, line.win_rate) == (expected, failure.get("fni"), 0)


@pytest.mark.parametrize(
    ("spoiler", "reason"),
    [
        ({"outcome": "provider_error"}, "no final run of b"),
        ({"fni": 5, "flags": ["stale_coefficients"]}, "stale_coefficients"),
    ],
)
def test_a_paper_counts_for_every_agent_or_for_none(spoiler, reason):
    rows = [row("p", "a", 10), row("p", "b", 20), row("q", "a", 90), row("q", "b", **spoiler)]
    line = lines(*rows)["a"]
    assert (line.fni, line.fni_all, line.papers) == (10, 50, 1)
    assert left_out(rows) == {("q", "improve"): reason}


def test_published_and_own_coefficients_never_share_a_mean():
    board = leaderboard([row("p", "a", 10), row("q", "a", 90, origin="own"), row("r", "a", origin="none")])
    assert {line.coefficients: line.fni for line in board} == {"published": 10, "own": 90, "none": None}


def test_one_unknown_cost_makes_the_total_unknown():
    known, unknown = row("p", "a", 1, usage=Usage(usd=2.0)), row("q", "a", 1, usage=Usage(usd=None))
    assert (lines(known)["a"].cost_usd, lines(known, unknown)["a"].cost_usd) == (2, None)


@given(st.lists(st.integers(-500, 500), min_size=4, max_size=4), st.integers(0, 3))
def test_no_run_gains_by_failing(values, failing):
    rows = [row("p", "ab"[index % 2], value, seed=index // 2) for index, value in enumerate(values)]
    run = rows[failing].run
    failed = [row("p", run.agent, seed=run.seed, outcome="no_scores") if r.run == run else r for r in rows]
    # A run that is the worst by far can only be counted as the worst that is known.
    if values[failing] >= min(0, *values[:failing], *values[failing + 1 :]):
        assert lines(*failed)[run.agent].fni <= lines(*rows)[run.agent].fni


def test_the_columns_and_that_text_stays_text(tmp_path, capsys):
    sweep = load_sweep({"papers": ["2502.13759"], "agents": {"a": {"cli": "paper"}}}, tmp_path)
    rows = [row("2502.13759", "a", outcome="no_scores", reason='=1+1\t"x\n[red]\x1b]0;title\x07')]
    write_tables(sweep, rows)
    print_results(sweep, rows)
    assert "[red]" in (printed := capsys.readouterr().out) and "\x1b" not in printed
    tables = {path.stem: path.read_text().splitlines() for path in sweep.results_dir.iterdir()}
    assert {name: " ".join(table[0].split("\t")) for name, table in tables.items()} == {
        "runs": "paper agent mode seed outcome fni fni_train fni_test relative_gain flags cost_usd tokens "
        "hours reason",
        "cells": "paper agent mode seed split experiment method metric paper_value run_value gain weight",
        "fni": "agent mode coefficients fni fni_all papers runs runs_planned win_rate cost_usd "
        "relative_gain control",
    }
    [run] = csv.DictReader(tables["runs"], delimiter="\t")
    assert (run["fni"], run["cost_usd"]) == ("", "") and run["reason"].startswith("'=1+1 \"x [red]")
