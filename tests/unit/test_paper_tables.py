"""papers.tsv, and the LaTeX tables."""

import re
import statistics
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.boards import LONG, TWELVE, TWO, made_up
from support.tex import needs_tex

from sciworld_lib.report.latex.escapes import prose
from sciworld_lib.report.tables import frames, write_tables
from sciworld_lib.scoring.assessment import Basis

ODD = "Größe þ \N{GREEK SMALL LETTER ALPHA} 中 $x_1$ a--b 50% #&~^ \\input{x} " + "/W" * 90


def test_each_papers_mean_and_spread_add_up_to_the_table(tmp_path):
    def change(row):
        if row.run == ("2502.04550", "opus", "improve", 2):
            return {"outcome": "pending", "fni": None, "bounded_gain": None}
        return {"flags": ["stale_coefficients"]} if row.run.paper == "2502.04560" else {}

    tables = frames(*made_up(tmp_path, TWO, change=change))
    papers = tables["papers"].set_index(["agent", "paper"])
    for line in tables["fni"].itertuples():
        for column in ("fni", "bounded_gain", "relative_gain"):
            assert papers.loc[line.agent, column].mean() == pytest.approx(getattr(line, column))
        assert papers.loc[line.agent, "failures"].sum() == line.n_no_scores
    runs = tables["runs"].query("agent == 'codex' and paper == '2502.04550'")
    counted = list(runs["fni_counted"])[:2]
    first = papers.loc["codex", "2502.04550"]
    assert (first.runs, first.seeds, first.fni_min, first.fni_max) == (3, 2, min(counted), max(counted))
    assert first.fni_sd == pytest.approx(statistics.stdev(counted))
    assert first.score_test_sd == pytest.approx(runs["score_test"].std())
    flagged = papers.loc["codex", "2502.04560"]
    assert flagged.seeds == 0 and flagged.isna().fni and "stale_coefficients" in flagged.note


def test_one_seed_has_no_spread_and_a_diverged_one_has(tmp_path):
    assert {line.fni_sd for line in made_up(tmp_path, TWO, seeds=1)[1].papers} == {None}
    huge = {"outcome": "finished", "fni": 1e300, "fni_train": 1e300, "fni_test": 1e300}
    _, board = made_up(tmp_path, ["a"], 1, 2, change=lambda row: huge if row.run.seed else {})
    assert board.papers[0].fni_sd == pytest.approx(1e300 / 2**0.5)


@given(st.text("ab \\{}$&#^_%~<>[]|`*-'é中\n\x1b", max_size=30))
def test_prose_stays_text(text):
    ours = (
        r"\\(text(backslash|asciicircum|asciitilde|bar|less|greater)|allowbreak)\{\}|\\[#$%&_{}]|\{[][*]?\}"
    )
    code = prose(text, 3)
    assert re.fullmatch(r"[ab `'é()U+0-9A-F-]*", re.sub(ours, "", code)) and "--" not in code


def troubled(row):
    if row.run.paper == "a_b":
        return {"basis": Basis(), "fni": None}
    if row.run.paper == "y":
        return {"outcome": "pending"}
    huge = {"outcome": "finished", "fni": 1e200, "fni_train": 1e200, "fni_test": 1e200, "distance": ODD}
    return huge if row.run.paper == "x" and row.run.seed else {}


def compiled(folder, options, packages, body):
    head = rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}"
    (folder / "a.tex").write_text(rf"{head}\begin{{document}}{body}\end{{document}}")
    for _ in range(2):
        done = subprocess.run(
            ["pdflatex", "-interaction=batchmode", "a.tex"], cwd=folder, capture_output=True
        )
    log = (folder / "a.log").read_text(errors="replace")
    assert (
        re.findall(r"(?m)^!.*|Overfull.*|.*Warning.*|Missing character.*", log) == [] and not done.returncode
    )
    return subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], cwd=folder, text=True)


@needs_tex
@pytest.mark.parametrize(
    ("options", "sweep"),
    [
        ("10pt", {"labels": TWELVE, "papers": 3, "seeds": 2, "modes": ["improve", "innovate"]}),
        (
            "11pt",
            {"labels": LONG, "papers": ["W" * 100, "a_b", "x", "y", "z"], "seeds": 2, "change": troubled},
        ),
        ("twocolumn", {"labels": TWO, "papers": 70, "seeds": 2}),
    ],
)
def test_the_latex_tables_fit_an_article(tmp_path, options, sweep):
    sweep, board = made_up(tmp_path, **sweep)
    write_tables(sweep, board)
    for name in ("fni.tex", "papers.tex"):
        captions = re.findall(r"\\caption\{(.*?)\}\\label", (sweep.results_dir / name).read_text())
        assert captions and max(map(len, captions)) < 80
    body = r"See \ref{tab:papers-improve-published}.\input{results/fni}\input{results/papers}After."
    text = compiled(tmp_path, options, "array,booktabs,longtable", body)
    for line in board.lines:
        assert not line.fni or line.fni > 1e4 or f"{line.fni:+.1f}".replace("-", "\N{MINUS SIGN}") in text
    if options == "11pt":
        # The release named booktabs as all that fni.tex needs.
        table = compiled(tmp_path, options, "booktabs", r"See \ref{tab:fni}.\input{results/fni}")
        assert "(U+4E2D) $x" in table and "a--b 50%" in table and "continued" in table
    if options == "twocolumn":
        last = board.papers[-1]
        assert "continued" in text and f"{abs(last.fni):.1f} ± {last.fni_sd:.1f}" in text
