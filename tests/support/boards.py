"""Leaderboards of made-up runs, with all that figures and tables show."""

import random
from dataclasses import replace

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.progress import Point
from sciworld_lib.report.rows import Row
from sciworld_lib.report.tsv import as_frame
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.scoring.comparison import Native

TWO = ["opus", "codex"]
TWELVE = [
    *(
        "claude-opus-4.6",
        "claude-sonnet-4.6",
        "gpt-5.5_high",
        "gpt-5.5-mini",
        "gemini-3-pro",
        "qwen3-coder-480b",
    ),
    *("kimi-k2", "deepseek-v3.2", "opus-tree-search", "llama-4-maverick", "tuner", "paper"),
]
LONG = [f"{'WMwide_name.' * 8}{number:04}" for number in range(12)]
CONTROLS = ("paper", "tuner")


def made_up(folder, labels, papers=8, seeds=3, origin="published", modes=("improve",), change=None):
    """Returns a sweep and its leaderboard. `change` gives the fields that differ for a row, if any."""
    agents = {one: {"cli": one} if one in CONTROLS else {"cli": "codex", "model": "m"} for one in labels}
    ids = [f"2502.{4550 + 10 * number:05}" for number in range(papers)] if type(papers) is int else papers
    values = {"papers": [{"id": one, "git": "unused"} for one in ids], "agents": agents}
    sweep = load_sweep(values | {"modes": list(modes), "seeds": seeds}, folder)
    rows = [_row(run, Basis(origin, "2026-01-01")) for run in sweep.runs()]
    rows = [replace(row, **change(row) or {}) for row in rows] if change else rows
    return sweep, Leaderboard(rows, CONTROLS)


def made_up_progress(board):
    """Has each run of a paid agent approach its visible score, with setbacks, in a dozen evaluations."""
    lines = []
    for row in board.rows:
        if row.run.agent in CONTROLS:
            continue
        draw = random.Random(str(row.run))
        for number, share in enumerate(sorted(draw.random() for _ in range(12))):
            fni = 900 * row.split_gains.get("train", 0) * share**0.4 - draw.uniform(0, 20)
            used = (
                share * row.seconds / 3600,
                int(share * row.usage.tokens),
                row.usage.usd and share * row.usage.usd,
            )
            scores = (0.7, fni / 800, fni / 900, None if row.coefficients == "none" else fni)
            lines.append([*row.run, number + 1, *used, *scores, "agent"])
    return progress_table(lines)


def progress_table(lines):
    frame = as_frame([*Run._fields, *Point._fields], lines)
    return frame.astype(dict.fromkeys(("hours", "cost_usd", "bounded_gain", "fni_train"), "float64"))


def _row(run, basis):
    of_agent = random.Random(run.agent)
    draw = random.Random(str(run))
    strength = 0.1 if run.agent == "tuner" else of_agent.random()
    skill = 130 * strength - 20 + of_agent.gauss(0, 20) + random.Random(str(run[:2])).gauss(0, 40)
    visible = skill + draw.gauss(15, 30)
    held_out = visible - draw.gauss(25, 25)
    dollars = 0.3 * 200**strength * draw.uniform(0.6, 1.4)
    usage = Usage(int(dollars * of_agent.uniform(1e5, 1e6)), usd=dollars)
    seconds = 3600 * (1 + 5 * of_agent.random()) * draw.uniform(0.6, 1.4)
    if run.agent in CONTROLS:
        usage = Usage()
    if run.agent == "paper":
        visible = held_out = seconds = 0
    elif draw.random() < 0.05:
        return Row(run, basis, "no_scores", "the method crashed", usage, seconds)
    fni = (visible + held_out) / 2
    scores = {} if basis.origin == "none" else {"fni": fni, "fni_train": visible, "fni_test": held_out}
    scores |= {"relative_gain": fni / 800, "bounded_gain": fni / 900}
    scores["split_gains"] = {"train": visible / 900, "test": held_out / 900}
    scores["native"] = Native("top_1", 0.7 + visible / 1000, 0.6 + held_out / 1000, 0.7, 0.6)
    return Row(run, basis, "finished", "", usage, seconds, **scores)
