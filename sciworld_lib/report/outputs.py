"""All that a sweep leaves in `results_dir`, from its records."""

from contextlib import suppress
from functools import cache

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.hiccups import patiently, watch_lookups
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.results import current_result
from sciworld_lib.report.differences import read_edits
from sciworld_lib.report.evaluation import write_result
from sciworld_lib.report.figures import write_figures
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.pages.folder import write_report
from sciworld_lib.report.rows import Notes, Row, read_rows
from sciworld_lib.report.server_hours import ServerHours
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.report.tables import write_tables
from sciworld_lib.tasks.sources.source import scoring_hash


def read_leaderboard(sweep: Sweep, notes: Notes | None = None) -> Leaderboard:
    return leaderboard_of(sweep, read_rows(DataFolder(sweep.records_dir), sorted(sweep.runs()), notes or {}))


def leaderboard_of(sweep: Sweep, rows: list[Row]) -> Leaderboard:
    controls = (label for label, agent in sweep.agents.items() if agent.is_for_comparison)
    memo = Memo(sweep.results_dir, "intervals")
    servers = patiently(lambda: ServerHours.read(sweep, rows))
    settlement = patiently(lambda: Settlement.of(sweep, rows))
    has_looked = patiently(DataFolder(sweep.records_dir).looks.exists)
    return Leaderboard(rows, controls, memo, read_edits(sweep), servers, settlement, has_looked)


def write_results(sweep: Sweep, board: Leaderboard, *, draws: bool = True) -> None:
    tables = patiently(lambda: write_tables(sweep, board))
    patiently(board.memo.save)
    figures = (
        patiently(lambda: write_figures(sweep, board, tables["progress"], tables.get("budgets")))
        if draws
        else []
    )
    patiently(lambda: write_report(sweep, board, figures))


def refresh(sweep: Sweep, *, draws: bool = True) -> Leaderboard:
    """Brings the results up to date with the records and coefficients. The caller holds the sweep's lease.

    The tables are right even where a run's result can't be stored.
    """
    watch_lookups((sweep.data_dir, sweep.records_dir))
    data = DataFolder(sweep.records_dir)
    hashes = cache(lambda paper: scoring_hash(data.paper(paper)))
    for run in sweep.runs():
        record = data.record(run)
        # The run's row says what is wrong with a record.
        with suppress(Exception):
            if not current_result(record.folder, hashes(run.paper)) and read_state(record.journal).tested:
                write_result(record)
    board = read_leaderboard(sweep)
    write_results(sweep, board, draws=draws)
    return board
