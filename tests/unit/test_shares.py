"""A run's page explains its number: the shares add up, and it knows which runs the mean takes."""

import random
import re
from decimal import Decimal
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.boards import made_up

from sciworld_lib.records.seals import SEALS
from sciworld_lib.records.state import OUTCOMES
from sciworld_lib.report.pages.standing import Standing, why_not_in_mean
from sciworld_lib.report.pages.terms import MEANINGS, anchor_of, with_split_names
from sciworld_lib.report.rows import group
from sciworld_lib.report.tables import line_columns
from sciworld_lib.scoring.assessment import assess
from sciworld_lib.scoring.coefficients import Coefficients
from sciworld_lib.scoring.scores import SPLITS, Anchor, Cell, Choice, Contract
from sciworld_lib.scoring.shares import shares_of
from sciworld_lib.text import shown


def drawn_run(draw):
    """Returns the paper's scores, its coefficients and the run's scores, with every kind of gap."""
    paper, coefficients, scores = {}, {}, {}
    scale = 10 ** draw.randint(-4, 3)
    for split in SPLITS:
        cells = [Cell(f"e{number}", "theirs", "m") for number in range(draw.choice([1, 3, 16, 100]))]
        paper[split] = {cell: draw.uniform(-5, 5) for cell in cells}
        entries = [
            cell._asdict()
            | {"source": source, "higher_is_better": draw.random() < 0.5}
            | {"coefficient": None if draw.random() < 0.1 else scale * draw.random()}
            for cell, source in paper[split].items()
        ]
        pruned = [entry for entry in entries if draw.random() < 0.1]
        if draw.random() < 0.9:
            document = {"cells": entries, "pruned_cells": pruned, "excluded": draw.random() < 0.05}
            coefficients[split] = Coefficients(document)
        if draw.random() < 0.9:
            scores[split] = {
                cell._replace(method="mine"): source + draw.choice([0, draw.gauss(0, 1)])
                for cell, source in paper[split].items()
                if draw.random() < 0.9
            }
    return paper, coefficients, scores


def as_shown(value):
    return Decimal(shown(value, "+z.2f"))


@settings(max_examples=200)
@given(st.integers())
def test_the_shares_as_shown_add_up_to_the_fni_as_shown(seed):
    paper, coefficients, scores = drawn_run(random.Random(seed))
    choice = Choice(row="mine")
    anchor = Anchor(paper, Contract({}))
    fni = assess(anchor, coefficients, "improve", scores, choice, self_reported=False)["fni"]
    terms = {split: file.terms(scores.get(split, {}), choice) for split, file in coefficients.items()}
    shares = shares_of(terms)
    assert set(shares) == {split for split in SPLITS if fni[f"fni_{split}"] is not None}
    if shares:
        assert sum(as_shown(own.total) for own in shares.values()) == as_shown(fni["fni"])
    for split, own in shares.items():
        assert sum(map(as_shown, own.cells.values())) == as_shown(own.total)
        for cell, share in own.cells.items():
            run_cell = choice.cell(cell)
            alone = coefficients[split].score({run_cell: scores[split][run_cell]}, choice)["score"]
            assert share == pytest.approx(100 * alone / len(shares), abs=0.01 if alone else 0)


@pytest.mark.parametrize(("value", "total"), [(1e200, 1e202), (1e308, None)])
def test_a_diverged_score_has_its_share_unless_it_overflows(value, total):
    cell = Cell("e", "theirs", "m")
    file = Coefficients({"cells": [cell._asdict() | {"source": 0, "coefficient": 1}]})
    shares = shares_of({"test": file.terms({cell: value}, Choice())})
    assert [own.total for own in shares.values()] == ([pytest.approx(total)] if total else [])


@pytest.mark.parametrize("seed", range(5))
def test_the_runs_that_pages_call_counted_give_the_leaderboards_mean(tmp_path, seed):
    draw = random.Random(seed)
    troubles = [
        {"outcome": "pending"},
        {"flags": ["tampered"]},
        {"flags": ["self_reported"]},
        {"fni": -900.0},
    ]
    _, board = made_up(tmp_path, ["a", "b"], change=lambda row: draw.choice(troubles + [{}] * 12))
    left_out = why_not_in_mean(board.rows)
    assert 0 < len(left_out) < len(board.rows)
    for line in board.lines:
        papers = group((row for row in board.rows if row.run.agent == line.agent), lambda row: row.run.paper)
        means = [Standing(rows, left_out).mean for rows in papers.values()]
        assert fmean(mean.value for mean in means if mean.is_in_mean) == pytest.approx(line.fni)


def test_every_outcome_flag_and_seal_is_explained(tmp_path):
    _, board = made_up(tmp_path, ["a"], papers=1)
    counted = {name[2:] for name in line_columns(board.lines[0]) if re.match("n_", name)}
    assert {*OUTCOMES, *SEALS, "tampered"} <= counted <= MEANINGS.keys()
    assert len(set(map(anchor_of, MEANINGS))) == len(MEANINGS)


def test_a_reason_gets_the_reports_names_for_the_splits():
    reason = "the test split hangs, as does the train evaluator in eval/test"
    assert with_split_names(reason) == "the held-out split hangs, as does the visible evaluator in eval/test"
