"""A page of the report other than the first, made when it is asked for."""

from collections.abc import Callable

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.pages.addresses import GLOSSARY, PAPER_LIST, RUN_LIST, page_of, page_of_paper
from sciworld_lib.report.pages.lists import glossary_page, paper_list_page, run_list_page
from sciworld_lib.report.pages.paper import paper_page
from sciworld_lib.report.pages.run import RunPages
from sciworld_lib.report.pages.standing import why_not_in_mean
from sciworld_lib.report.rows import Row, read_rows


def page_at(
    sweep: Sweep, address: str, read_board: Callable[[], Leaderboard], live: object = None
) -> str | None:
    """Returns the page that the report's folder would have at `address`, or None if there is none.

    The page of a run or a paper reads only that paper's records. The templates get `live` as it is.
    """
    if address == RUN_LIST:
        return run_list_page(read_board().rows, live)
    if address == PAPER_LIST:
        return paper_list_page(read_board(), live)
    if address == GLOSSARY:
        return glossary_page(live)
    if run := _run_at(sweep, address):
        rows = _rows(sweep, read_board, lambda other: (other.paper, other.mode) == (run.paper, run.mode))
        row = next(row for row in rows if row.run == run)
        return RunPages(sweep).page_or_excuse(row, why_not_in_mean(rows).get(run, ""), live)[0]
    if rows := _rows(sweep, read_board, lambda run: page_of_paper(run.paper) == address):
        return paper_page(rows, live)
    return None


def _run_at(sweep: Sweep, address: str) -> Run | None:
    return next((run for run in sweep.runs() if page_of(run) == address), None)


def _rows(sweep: Sweep, read_board: Callable[[], Leaderboard], is_wanted: Callable[[Run], bool]) -> list[Row]:
    # Under a stopping rule, the other papers decide which runs count.
    if sweep.stop_when_settled:
        return [row for row in read_board().rows if is_wanted(row.run)]
    return read_rows(DataFolder(sweep.records_dir), sorted(filter(is_wanted, sweep.runs())), {})
