"""One page of the report, made when it is asked for."""

from collections.abc import Callable

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.pages.addresses import INDEX, page_of
from sciworld_lib.report.pages.index import index_page
from sciworld_lib.report.pages.run import page_or_excuse
from sciworld_lib.report.rows import read_rows


def page_at(
    sweep: Sweep, address: str, read_board: Callable[[], Leaderboard], live: object = None
) -> str | None:
    """Returns the page that the report's folder would have at `address`, or None if there is none.

    A run's page reads only that run's record. The templates get `live` as it is.
    """
    if address == INDEX:
        return index_page(sweep, read_board(), live)
    if run := run_at(sweep, address):
        (row,) = read_rows(DataFolder(sweep.records_dir), [run], {})
        return page_or_excuse(sweep, row, live)[0]
    return None


def run_at(sweep: Sweep, address: str) -> Run | None:
    """Returns the run whose page is at `address`."""
    return next((run for run in sweep.runs() if page_of(run) == address), None)
