"""The leaderboard's rules, and the files that hold it."""

import csv
import re
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.boards import made_up
from support.project import ROOT

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.latex.escapes import latex_text
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.markdown import as_markdown, markdown_text
from sciworld_lib.report.pages.charts import Axis
from sciworld_lib.report.rows import Row
from sciworld_lib.report.summary import notes
from sciworld_lib.report.tables import write_tables
from sciworld_lib.report.terminal import print_results
from sciworld_lib.report.tsv import as_frame, write_tsv
from sciworld_lib.scoring.assessment import AGENT_FLAGS, PAPER_FLAGS, Basis
from sciworld_lib.scoring.comparison import bounded_gain
from sciworld_lib.text import shown


def row(paper, agent, fni=None, seed=0, outcome="finished", basis=None, reason="", **more):
    run, basis = Run(paper, agent, "improve", seed), basis or Basis("published")
    return Row(run, basis, outcome, reason, fni=fni, **{"bounded_gain": fni} | more)


def lines(*rows):
    return {line.agent: line for line in Leaderboard(list(rows)).lines}


def test_seeds_are_averaged_within_a_paper_and_papers_equally():
    line = lines(row("p", "a", 10), row("p", "a", 30, seed=1), row("q", "a", -2))["a"]
    assert (line.fni, line.fni_all, line.papers, line.runs, line.win_rate) == (9, 9, 2, 3, 0.5)


@pytest.mark.parametrize(("cohort", "floor"), [({}, -100), ({"m": 30, "n": -250}, -250)])
@pytest.mark.parametrize(
    ("failure", "why"),
    [
        ({"outcome": "no_scores"}, "no scores"),
        ({"fni": 900, "flags": ["missing_cells"]}, "the flag missing_cells"),
        ({"fni": -7.5e7}, "is lower"),
        ({}, "overflows"),
        ({"fni": 50, "fni_train": 50}, "overflows"),
    ],
)
def test_a_failure_counts_as_the_floor(failure, why, cohort, floor):
    failed = row("p", "a", basis=Basis("published", None, cohort), **failure)
    line = lines(failed)["a"]
    assert (line.fni, line.fni_all, failed.fni_counted) == (floor, failure.get("fni"), floor)
    assert why in failed.why_floor


def test_only_the_seeds_that_every_agent_has_count():
    rows = [
        row("p", "a", 10),
        row("p", "a", 90, 1),
        row("p", "b", 20),
        row("p", "b", None, 1, "harness_error"),
    ]
    board = Leaderboard(rows)
    assert ([line.fni for line in board.lines], board.pairs[0].difference) == ([20, 10], 10)
    rows[0] = row("p", "a", outcome="pending")
    assert Leaderboard(rows).left_out == {("p", "improve"): "no seed is final for every agent"}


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
    assert Leaderboard(rows).left_out == {("q", "improve"): reason}


def test_published_and_own_coefficients_never_share_a_mean():
    own = Basis("own", "2026-03-04", {"a": 1, "b": 2})
    board = Leaderboard([row("p", "a", 10), row("q", "a", 90, basis=own), row("r", "a", basis=Basis())])
    assert all(text in " ".join(notes(board)) for text in ("2026-03-04", "100 by construction"))
    assert {line.coefficients: line.fni for line in board.lines} == {"published": 10, "own": 90, "none": None}


def test_one_unknown_cost_makes_the_total_unknown():
    known, unknown = row("p", "a", 1, usage=Usage(usd=2.0)), row("q", "a", 1, usage=Usage(usd=None))
    assert (lines(known)["a"].cost_usd, lines(known, unknown)["a"].cost_usd) == (2, None)


@settings(max_examples=25)
@given(
    st.lists(st.integers(-500, 500), min_size=12, max_size=12),
    st.sets(st.integers(0, 11)),
    st.sampled_from([{"outcome": "no_scores"}, {"fni": -1e9}, *({"flags": [flag]} for flag in AGENT_FLAGS)]),
)
def test_no_failure_raises_an_agents_fni_and_none_moves_anothers(values, failing, failure):
    runs = [(paper, agent, seed) for paper in "pq" for agent in "ab" for seed in (0, 1, 2)]
    rows = [row(paper, agent, value, seed) for (paper, agent, seed), value in zip(runs, values, strict=True)]
    failed = [
        replace(one, **failure) if one.run.agent == "a" and n in failing else one
        for n, one in enumerate(rows)
    ]
    before, after = lines(*rows), lines(*failed)
    assert after["a"].fni <= before["a"].fni + 1e-9
    alone = fmean(max(one.fni, -100) for one in rows if one.run.agent == "b")
    assert after["b"].fni == before["b"].fni == pytest.approx(alone)


_FATES = st.fixed_dictionaries(
    {
        "fni": st.none() | st.floats(-1e300, 1e300) | st.integers(-500, 500),
        "outcome": st.sampled_from(OUTCOMES),
        "flags": st.lists(st.sampled_from([*AGENT_FLAGS, *PAPER_FLAGS, "unchanged", "refused"]), max_size=2),
    }
)
_BASES = st.builds(Basis, st.just("published"), cohort=st.dictionaries(st.just("m"), st.integers(-900, 900)))


@given(_BASES, _FATES, st.lists(_FATES, max_size=4))
def test_no_runs_counted_fni_depends_on_another_agent(basis, own, others):
    def counted_among(fates):
        rivals = [row("p", f"rival{number}", basis=basis, **fate) for number, fate in enumerate(fates)]
        board = Leaderboard([*rivals, row("p", "a", basis=basis, **own)])
        [line] = (line for line in board.lines if line.agent == "a")
        return next(one.fni_counted for one in board.rows if one.run.agent == "a"), line.fni

    (alone, alones_mean), (among, mean) = counted_among([]), counted_among(others)
    assert among == alone and mean in (alones_mean, None)


@given(_BASES, st.floats(-1e300, 1e300) | st.integers(-2000, 500), _FATES)
def test_no_failure_and_no_flag_raises_what_a_run_counts_as(basis, fni, fate):
    honest = row("p", "a", fni, basis=basis)
    troubled = replace(honest, **fate | {"fni": None if fate["fni"] is None else min(fate["fni"], fni)})
    assert troubled.fni_counted is None or basis.floor <= troubled.fni_counted <= honest.fni_counted


def test_crashing_on_a_weak_paper_lifts_only_the_published_mean():
    rivals = [row("p", "b", 50), row("q", "b", -30)]
    honest = lines(row("p", "a", 100), row("q", "a", -20), *rivals)["a"]
    crashed = lines(row("p", "a", 100), row("q", "a", outcome="no_scores"), *rivals)["a"]
    assert (honest.fni, crashed.fni, honest.fni_all, crashed.fni_all) == (40, 0, 40, 100)


def test_ranks_and_wins_need_no_coefficients():
    gains = {("p", "a"): 0.3, ("p", "b"): 0.1, ("p", "c"): 0.1, ("q", "a"): -0.1, ("q", "b"): 0.2}
    rows = [row(*key, basis=Basis(), bounded_gain=gain) for key, gain in gains.items()]
    board = Leaderboard([*rows, row("q", "c", basis=Basis(), outcome="no_scores")])
    assert [(line.mean_rank, line.win_rate) for line in board.lines] == [(1.5, 0.5), (1.75, 1), (2.75, 0.5)]
    assert [(p.agent, p.other, p.win_rate, p.difference) for p in board.pairs] == [
        ("a", "b", 0.5, None),
        ("a", "c", 1, None),
        ("b", "c", 0.75, None),
    ]


def test_a_pair_is_compared_on_the_papers_that_both_have():
    rows = [row(f"p{n}", agent, 100 * n + lead) for n in range(6) for agent, lead in (("a", 7), ("b", 0))]
    board = Leaderboard([*rows, row("q", "a", 9000), row("q", "b", outcome="pending")])
    [pair], line = board.pairs, board.lines[0]
    assert (pair.papers, pair.probability_of_improvement, pair.note) == (6, 1, "")
    assert (pair.difference, pair.low, pair.high) == pytest.approx((7, 7, 7))
    assert line.fni_low < 200 < line.fni < 300 < line.fni_high
    [few] = Leaderboard(rows[:4]).pairs
    assert few.low is None and "too few papers" in few.note


@pytest.mark.parametrize(
    ("papers", "sentence"),
    [
        (5, "The data can't tell who beats whom, which takes 6 papers."),
        (6, "The data can't tell who beats whom."),
        (8, "over 3 comparisons: a beats b, c in improve; the data can't tell the other pairs apart."),
    ],
)
def test_the_table_says_who_beats_whom(papers, sentence):
    leads = {"a": (50, 50), "b": (3, -2), "c": (0, 0)}
    rows = [
        row(f"p{n}", agent, 100 * n + lead[n % 2]) for n in range(papers) for agent, lead in leads.items()
    ]
    assert any(note.endswith(sentence) for note in notes(Leaderboard(rows)))


@pytest.mark.parametrize(
    ("paper", "run", "expected"),
    [
        (2, 4, 0.5),
        (4, 2, -0.5),
        (1e-9, 5, 1),
        (1, -1e308, -1),
        (1, 1 + 3e-13, 0),
        (0, 1e-17, 0),
        (1, None, None),
    ],
)
def test_the_bounded_gain(paper, run, expected):
    cell = {"source": paper, "run": run, "higher_is_better": True, "weight": 1}
    assert bounded_gain({"test": [cell]}) == expected


def test_a_diverged_score_stays_readable():
    assert [shown(1e300), shown(-1e12, "+z.1%"), shown(12.34)] == ["+1.0e+300", "-1.0e+14%", "+12.3"]


def test_an_agent_is_placed_in_the_published_cohort():
    first, second = Basis("published", None, {"m": 150, "n": 50}), Basis("published", None, {"m": 10})
    board = Leaderboard(
        [row("p", "a", 100, basis=first, fni_train=130, fni_test=70), row("q", "a", 20, basis=second)]
    )
    assert (board.lines[0].cohort_rank, board.lines[0].cohort_size, board.lines[0].gap) == (1.5, 1.5, 60)
    assert [(r.model, r.papers, r.fni, r.model_fni) for r in board.references] == [
        ("m", 2, 60, 80),
        ("n", 1, 100, 50),
    ]


@given(st.text("ab \\{}$&#^_%~<>[]|`*é\n", max_size=20))
def test_text_stays_text_in_latex_and_markdown(text):
    ours = r"\\text(backslash|asciicircum|asciitilde|bar|less|greater)\{\}|\\[#$%&_{}]|\{[][*]\}"
    assert re.fullmatch(r"[ab `?]*", re.sub(ours, "", latex_text(text)))
    assert re.fullmatch(r"[ab {}^%é]*", re.sub(r"\\.", "", markdown_text(text)))


def test_the_columns_and_that_text_stays_text(tmp_path, capsys):
    sweep = load_sweep({"papers": ["2502.13759"], "agents": {"a": {"cli": "paper"}}}, tmp_path)
    finding = {"check": "c", "voids": False, "place": "@SUM(1)", "evidence": "=cmd|' /C calc'!A0"}
    reason, basis = '=1+1\t"x\n[red]\x1b]0;title\x07', Basis("published", "\\input x\x1b")
    board = Leaderboard([row("2502.13759", "a", None, 0, "no_scores", basis, reason, findings=[finding])])
    write_tables(sweep, board)
    print_results(board, sweep.results_dir)
    assert "[red]" in (printed := capsys.readouterr().out) and "\x1b" not in printed
    assert "\\textbackslash{}input" in (sweep.results_dir / "fni.tex").read_text()
    tables = {path.stem: path.read_text().splitlines() for path in sweep.results_dir.glob("*.tsv")}
    released = {
        "runs": "paper agent mode seed outcome fni fni_train fni_test relative_gain flags cost_usd tokens "
        "hours reason",
        "cells": "paper agent mode seed split experiment method metric paper_value run_value gain weight",
        "fni": "agent mode coefficients fni fni_all papers runs runs_planned win_rate cost_usd",
    }
    assert all(tables[name][0].replace("\t", " ").startswith(header) for name, header in released.items())
    manual = (ROOT / "docs/results.md").read_text()
    columns = {column for table in tables.values() for column in table[0].split("\t")}
    assert [column for column in columns if f"`{column.removeprefix('n_')}`" not in manual] == []
    [run] = csv.DictReader(tables["runs"], delimiter="\t")
    assert (run["fni"], run["cost_usd"]) == ("", "") and run["reason"].startswith("'=1+1 \"x [red]")
    assert tables["audit"][1].endswith("\t'@SUM(1)\t'=cmd|' /C calc'!A0")


@given(st.lists(st.floats(-1e15, 1e15), max_size=30))
def test_an_axis_has_zero_few_ticks_and_every_value_in_its_frame(values):
    axis = Axis.over(values, 10, 110)
    assert (
        axis.low <= 0 <= axis.high
        and 2 <= len(axis.ticks) <= 8
        and all(10 <= axis.at(v) <= 110 for v in values)
    )


def test_a_field_is_empty_if_unknown_and_an_integer_keeps_every_digit(tmp_path):
    columns = {
        "count": [10**15 + 1, None],
        "huge": [10**30, None],
        "number": [-0.0, 1e300],
        "share": [None, 1 / 3],
        "never": [None, None],
        "is_so": [True, None],
        "words": [["a", "b"], []],
        "text": ["nan", '-"\ud800'],
    }
    frame = as_frame(list(columns), zip(*columns.values(), strict=True))
    assert (frame["count"].dtype, frame["share"].dtype) == ("Int64", "float64")
    write_tsv(tmp_path / "table.tsv", frame)
    assert [line.split("\t") for line in (tmp_path / "table.tsv").read_text().splitlines()] == [
        list(columns),
        ["1000000000000001", str(10**30), "0", "", "", "true", "a,b", "nan"],
        ["", "", "1e+300", "0.333333333333", "", "", "", '"\'-""\ufffd"'],
    ]


def test_a_negative_number_gets_no_quote_but_a_text_that_looks_like_one_does(tmp_path):
    columns = {"score": [-100, 7], "some": [-100, None], "huge": [-(10**30), 1], "mixed": [-0.5, "-100"]}
    write_tsv(tmp_path / "table.tsv", as_frame(list(columns), zip(*columns.values(), strict=True)))
    assert [line.split("\t") for line in (tmp_path / "table.tsv").read_text().splitlines()[1:]] == [
        ["-100", "-100", str(-(10**30)), "-0.5"],
        ["7", "", "1", "'-100"],
    ]


def test_importing_the_report_loads_no_pandas():
    code = "import sys, sciworld_lib.report.outputs, sciworld_lib.report.terminal; print(*sys.modules)"
    assert "pandas" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_bounded_and_the_relative_gain_have_headings_of_their_own(tmp_path):
    gains = {"bounded_gain": 0.5, "relative_gain": 1.0}
    _, board = made_up(tmp_path, ["opus"], papers=1, seeds=1, origin="none", change=lambda _: gains)
    lines = [line.split(" | ") for line in as_markdown(board).splitlines() if line.startswith("|")]
    first, native = (dict(zip(lines[top], lines[top + 2], strict=True)) for top in (0, 3))
    assert (first["gain"], native["relative gain"]) == ("+50.0%", "+100.0%")
