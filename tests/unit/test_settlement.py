"""A stopping rule's looks at made-up runs: what it spares, what the gate does, and what the tables say."""

import random
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.config.stopping import StoppingRule
from sciworld_lib.errors import UserError
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.looks import Looks, rename_in_looks
from sciworld_lib.records.state import State
from sciworld_lib.report import summary
from sciworld_lib.report.checkpoints import means
from sciworld_lib.report.checkpoints.readings import Reading
from sciworld_lib.report.latex.papers import papers_as_latex
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.outputs import leaderboard_of
from sciworld_lib.report.rows import Row
from sciworld_lib.report.settlement import Arm, Settlement
from sciworld_lib.report.terminal import Progress
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.settling import Settling
from sciworld_lib.sweep.steps import Decision, Step, Troubles

PAPERS = [f"p{number}" for number in range(40)]
ORDER = StoppingRule().ordered(PAPERS)
RULE = {"looks": 4}


def sweep_of(folder, labels="ab", rule=RULE, **values):
    agents = {
        one: {"cli": one} if one in ("paper", "tuner") else {"cli": "codex", "model": "m"} for one in labels
    }
    papers = [{"id": one, "git": "unused"} for one in PAPERS]
    values = {"papers": papers, "agents": agents, "modes": ["improve"], "stop_when_settled": rule} | values
    return load_sweep(values, folder)


def final(run, origin="published"):
    """Agent a is far ahead of all others, which are equal."""
    fni = 300 * (run.agent == "a") + random.Random(str(run)).gauss(0, 20)
    return Row(run, Basis(origin), "finished", "", fni=fni, bounded_gain=fni / 1000)


def unstarted(run, outcome="pending"):
    return Row(run, Basis(), outcome, "", is_untouched=True)


def rows_of(sweep, papers):
    return [final(run) if run.paper in ORDER[:papers] else unstarted(run) for run in sweep.runs()]


def notes(board):
    return " ".join(summary.notes(board))


@pytest.mark.parametrize(
    ("given", "rule"),
    [(True, StoppingRule()), ("no", None), ({}, StoppingRule()), ({"margin": "5"}, StoppingRule(margin=5))],
)
def test_the_key_is_a_switch_or_settings_and_survives_an_export(tmp_path, given, rule):
    sweep = sweep_of(tmp_path, rule=given)
    assert sweep.stop_when_settled == rule
    assert load_sweep(sweep_values(sweep), tmp_path).stop_when_settled == rule


@pytest.mark.parametrize(
    ("labels", "rule", "message"),
    [("a", True, "needs two agents"), ("ab", {"error_rate": 5}, "such as 0.05"), ("ab", 10, "true, false")],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, labels, rule, message):
    with pytest.raises(UserError, match=message):
        sweep_of(tmp_path, labels, rule)


def test_whole_papers_run_in_an_order_that_only_the_seed_changes(tmp_path):
    assert list(sweep_of(tmp_path, seeds=2).blocks()) == [(one, seed) for one in ORDER for seed in (0, 1)]
    assert [one for one in StoppingRule().ordered(["new", *PAPERS[::-1]]) if one != "new"] == ORDER
    assert StoppingRule(seed=1).ordered(PAPERS) != ORDER


def test_one_slow_run_keeps_the_rule_from_looking_at_the_quick_ones(tmp_path):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 40)
    rows[3] = unstarted(rows[3].run)
    board = leaderboard_of(sweep, rows)
    assert (board.settlement.taken, board.settlement.awaited) == (0, [rows[3].run])
    assert [(pair.p_value, pair.verdict) for pair in board.pairs] == [(None, "")]


def test_the_tables_count_only_the_looks_and_allow_for_them(tmp_path):
    sweep = sweep_of(tmp_path)
    board = leaderboard_of(sweep, rows_of(sweep, 13))
    ordinary = Leaderboard(rows_of(sweep, 10)[:20])
    assert [(one.fni, one.papers, one.runs, one.runs_planned) for one in board.lines] == [
        (one.fni, 10, 13, 13) for one in ordinary.lines
    ]
    assert board.lines[0].fni_low < ordinary.lines[0].fni_low and board.pairs[0].low < ordinary.pairs[0].low
    assert ordinary.pairs[0].p_value < board.pairs[0].p_value <= 0.05
    assert not summary.open_runs(board) and not summary.problems(board)
    assert len(board.papers) == 26 and "Gain on each paper" not in papers_as_latex(board)
    for words in (
        "a beats b",
        "after 10 of 40 papers (look 1 of 4)",
        "spared 54 of 80",
        "counted: 6 final runs",
    ):
        assert words in notes(board)


def test_a_settled_agent_drops_out_and_the_others_go_on(tmp_path):
    sweep = sweep_of(tmp_path, "cba")
    rows = [
        unstarted(row.run) if row.run.agent == "a" and row.run.paper in ORDER[20:] else row
        for row in rows_of(sweep, 40)
    ]
    board = leaderboard_of(sweep, rows)
    assert {line.agent: line.papers for line in board.lines} == {"a": 20, "b": 40, "c": 40}
    assert [(pair.papers, pair.verdict) for pair in board.pairs] == [(20, "better"), (20, "better"), (40, "")]
    assert board.pairs[0].p_adjusted == pytest.approx(3 * board.pairs[0].p_value)
    assert sum(line.mean_rank for line in board.lines) == pytest.approx(6)
    assert "An empty cell was not run" in papers_as_latex(board)


def test_a_verdict_is_about_the_agent_that_stands_first_whatever_its_label(tmp_path):
    sweep = sweep_of(tmp_path, ["a", "B"])
    [pair] = leaderboard_of(sweep, rows_of(sweep, 10)).pairs
    assert (pair.agent, pair.verdict) == ("a", "better") and 0 < pair.low < pair.difference


def test_a_margin_settles_equal_agents(tmp_path):
    sweep = sweep_of(tmp_path, "bc", RULE | {"margin": 50})
    board = leaderboard_of(sweep, rows_of(sweep, 20))
    assert "Within 50 FNI of each other: b and c" in notes(board) and not summary.open_runs(board)


def test_two_controls_keep_nobody_running(tmp_path):
    sweep = sweep_of(tmp_path, ["a", "paper", "tuner"])
    assert Settlement.of(sweep, rows_of(sweep, 20)).is_over


def test_a_look_takes_neither_flagged_papers_nor_another_origin(tmp_path):
    sweep = sweep_of(tmp_path)
    rows = [final(run, "own" if run.paper == ORDER[0] else "published") for run in sweep.runs()]
    rows[2] = replace(rows[2], flags=["stale_coefficients"])
    pairs = leaderboard_of(sweep, rows).pairs
    assert [(one.coefficients, one.papers, one.verdict) for one in pairs] == [
        ("own", 1, ""),
        ("published", 18, "better"),
    ]


def test_without_coefficients_nothing_is_settled_and_the_table_says_so(tmp_path):
    sweep = sweep_of(tmp_path)
    board = leaderboard_of(sweep, [final(run, "none") for run in sweep.runs()])
    assert not board.settlement.settled and "No paper so far has an FNI" in notes(board)


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Returns a function that begins a call on these rows, which may change meanwhile."""

    def begin(sweep, rows):
        def read(_, runs, notes):
            return [row for row in rows if row.run in set(runs)]

        monkeypatch.setattr("sciworld_lib.report.settlement.read_rows", read)
        monkeypatch.setattr("sciworld_lib.sweep.settling.read_rows", read)
        plan = Plan(sweep, open={row.run: State() for row in rows if not row.is_final})
        open_runs = defaultdict(list)
        for run in plan.open:
            open_runs[run.paper].append(run)
        retries = SimpleNamespace(say=lambda _: None, notes={}, started=set())
        return Settling(plan, open_runs, retries, Ledger(plan), Troubles(sweep.recovery))

    return begin


def fetch(place):
    return Step("fetch", None, ORDER[place])


def test_the_gate_holds_later_papers_until_a_look_and_then_declines_them(tmp_path, call):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 9)
    settling = call(sweep, rows)
    running = [Step("main", rows[18].run)]
    assert settling.sift([fetch(19), fetch(20)], running) == {fetch(20): Decision.HOLD}
    rows[:] = rows_of(sweep, 10)
    assert settling.sift([fetch(19), fetch(20)], []) == dict.fromkeys(
        [fetch(19), fetch(20)], Decision.DECLINE
    )


@pytest.mark.parametrize("outcome", ["pending", "stopped"])
def test_a_call_ends_when_its_look_waits_for_money_or_for_the_user(tmp_path, call, outcome):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 20)
    rows[0] = unstarted(rows[0].run, outcome)
    settling = call(sweep, rows)
    assert settling.sift([fetch(20)], []) == {fetch(20): Decision.DECLINE}
    assert settling.settlement.taken == 0 and "look 1 waits" in settling.retries.notes[rows[40].run][1]


def test_a_failed_paper_is_passed_over_and_joins_a_later_look_once_it_is_mended(tmp_path, call):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 10)
    rows[:4] = [unstarted(row.run, "environment_error") for row in rows[:4]]
    call(sweep, rows).look()
    assert len(summary.caveats(leaderboard_of(sweep, rows))["Passed over by a look"]) == 4
    assert leaderboard_of(sweep, rows_of(sweep, 10)).pairs[-1].papers == 8
    board = leaderboard_of(sweep, rows_of(sweep, 20))
    assert board.pairs[0].papers == 20 and not summary.caveats(board)
    rename_in_looks(DataFolder(sweep.records_dir), "a", "z")
    assert {run.agent for run in Looks.of(sweep).passed_over[0]} == {"b", "z"}


def test_an_outage_uses_up_no_look(tmp_path, call):
    sweep = sweep_of(tmp_path, "bc")
    rows = [row if row.is_final else unstarted(row.run, "harness_error") for row in rows_of(sweep, 10)]
    settling = call(sweep, rows)
    settling.look()
    assert settling.settlement.is_over and Looks.of(sweep).passed_over == [{}]


def test_redoing_a_run_of_a_settled_sweep_starts_no_later_paper(tmp_path, call):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 10)
    call(sweep, rows).look()
    rows[0] = unstarted(rows[0].run)
    assert call(sweep, rows).sift([fetch(10)], [Step("setup", rows[0].run)]) == {fetch(10): Decision.HOLD}


def test_a_new_agent_reopens_the_others_and_a_change_of_design_is_told(tmp_path, call):
    sweep = sweep_of(tmp_path)
    rows = rows_of(sweep, 10)
    call(sweep, rows).look()
    larger = sweep_of(tmp_path, "abc")
    board = leaderboard_of(larger, rows + [unstarted(run) for run in larger.runs() if run.agent == "c"])
    assert Arm("a", "improve") not in board.settlement.settled and "agents changed after a look" in notes(
        board
    )
    assert "changed" not in notes(leaderboard_of(sweep_of(tmp_path, rule=RULE | {"ahead": 3}), rows))
    off = sweep_of(tmp_path, rule=False)
    assert "is now off" in notes(leaderboard_of(off, rows))
    assert "is now off" not in notes(leaderboard_of(off, rows_of(off, 40)))


def test_a_cap_that_covers_only_some_papers_is_told_until_the_sweep_is_settled(tmp_path):
    sweep = sweep_of(tmp_path, ["a", "b", "paper"], budget={"run": {"usd": 10}, "sweep": {"usd": 410}})
    assert "cover only 20 of the 40 papers" in notes(leaderboard_of(sweep, rows_of(sweep, 2)))
    assert "cover only" not in notes(leaderboard_of(sweep, rows_of(sweep, 40)))


def test_the_progress_leaves_out_the_spared_runs(tmp_path, call, capsys):
    sweep = sweep_of(tmp_path)
    progress = Progress(sweep)
    progress.update(force=True)
    call(sweep, rows_of(sweep, 10)).look()
    progress.update(force=True)
    assert capsys.readouterr().err.splitlines() == ["0/80 runs final", "0/20 runs final, 60 spared"]


def test_a_spared_run_needs_no_money(tmp_path):
    sweep = sweep_of(tmp_path, budget={"run": {"usd": 10}, "sweep": {"usd": 15}})
    ledger = Ledger(Plan(sweep, open=dict.fromkeys(sweep.runs(), State())))
    run = Run(ORDER[0], "a", "improve", 0)
    assert ledger.fund(run)
    ledger.spare(run._replace(agent="b"), State().usage)
    assert not ledger.fund(run)


def test_a_budget_curves_interval_allows_for_the_looks_as_the_tables_does(tmp_path, monkeypatch):
    def readings_of(sweep, row, memo):
        return [Reading("usd", 1, "final", fni_test_counted=row.fni_counted)]

    sweep = sweep_of(tmp_path, checkpoints={"usd": [1]})
    board = leaderboard_of(sweep, rows_of(sweep, 20))
    monkeypatch.setattr(means, "readings_of", readings_of)
    budgets = means.checkpoint_frames(sweep, board)["budgets"]
    assert board.level_of("improve", "a") < 0.02
    assert budgets[["low", "high"]].to_numpy().tolist() == [
        [one.fni_low, one.fni_high] for one in board.lines
    ]
