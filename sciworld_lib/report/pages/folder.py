"""The report as a folder of files."""

import os

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing, write_if_changed, write_text
from sciworld_lib.records import journal
from sciworld_lib.records.layout import JOURNAL, DataFolder
from sciworld_lib.report.additions import additions, linked_files
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.pages.addresses import page_of
from sciworld_lib.report.pages.index import index_page
from sciworld_lib.report.pages.run import page_or_excuse
from sciworld_lib.report.pages.templating import STYLE
from sciworld_lib.report.rows import Row


def write_report(sweep: Sweep, board: Leaderboard) -> None:
    """Writes the index, and the page of each run whose row or journal has changed."""
    data = DataFolder(sweep.records_dir)
    memo = Memo(sweep.results_dir, "pages")
    stamps = [addition.write_tables(sweep) for addition in additions()]
    for row in board.rows:
        name = page_of(row.run)
        added = "".join(of_runs.get(row.run, "") for of_runs in stamps)
        memo.now[name] = _stamp(data, row) + added
        if memo.before.get(name) == memo.now[name] and os.path.exists(f"{sweep.results_dir}/{name}"):
            continue
        path = sweep.results_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        page, is_whole = page_or_excuse(sweep, row)
        path.write_text(page, "utf-8")
        if not is_whole:
            del memo.now[name]
        guarded.remove(path.with_suffix(""))
        if added:
            for linked, original in linked_files(data.record(row.run)).items():
                with replacing(path.with_suffix("") / linked) as file:
                    file.write(original.read_bytes())
    memo.save()
    write_if_changed(sweep.results_dir / STYLE.name, STYLE.read_text())
    write_text(sweep.results_dir / "index.html", index_page(sweep, board))


def _stamp(data: DataFolder, row: Row) -> str:
    """Returns a text that changes whenever the run's page would."""
    length = 0 if row.is_damaged else journal.size(f"{data.record_path(row.run)}/{JOURNAL}")
    scores = (row.fni, row.fni_counted, row.basis.date)
    return repr((length, row.checksum, row.outcome, row.reason, *scores, row.seconds, row.flags, row.seal))
