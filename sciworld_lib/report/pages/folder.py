"""The report as a folder of files. A page is written only if what it shows has changed."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing, write_if_changed, write_text
from sciworld_lib.records import journal
from sciworld_lib.records.layout import JOURNAL, RUN_NAME, DataFolder
from sciworld_lib.report.additions import additions, linked_files
from sciworld_lib.report.figures import Figure
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.memo import Memo
from sciworld_lib.report.pages.addresses import GLOSSARY, INDEX, PAPER_LIST, RUN_LIST, page_of, page_of_paper
from sciworld_lib.report.pages.index import index_page
from sciworld_lib.report.pages.lists import glossary_page, paper_list_page, run_list_page
from sciworld_lib.report.pages.paper import paper_page
from sciworld_lib.report.pages.run import RunPages
from sciworld_lib.report.pages.standing import why_not_in_mean
from sciworld_lib.report.pages.templating import STYLE, edition
from sciworld_lib.report.rows import Row, group


def write_report(sweep: Sweep, board: Leaderboard, figures: list[Figure]) -> None:
    folder = _Folder(sweep)
    stamps = []
    for paper_id, rows in group(board.rows, lambda row: row.run.paper).items():
        stamps.append(_digest(folder.write_runs(rows)))
        folder.write(page_of_paper(paper_id), stamps[-1], partial(paper_page, rows))
    folder.write(RUN_LIST, _digest(stamps), partial(run_list_page, board.rows))
    folder.write(PAPER_LIST, _digest(stamps), partial(paper_list_page, board))
    folder.write(GLOSSARY, edition(), glossary_page)
    _remove_dropped(sweep.results_dir, board.rows)
    folder.memo.save()
    write_if_changed(sweep.results_dir / STYLE.name, STYLE.read_text("utf-8"))
    write_text(sweep.results_dir / INDEX, index_page(sweep, board, figures))


class _Folder:
    """Writes pages, and remembers for each a stamp, which is a text that changes whenever the page would."""

    def __init__(self, sweep: Sweep) -> None:
        self.memo = Memo(sweep.results_dir, "pages")
        self._path = sweep.results_dir
        self._data = DataFolder(sweep.records_dir)
        self._points = repr(sweep.checkpoints and sweep.checkpoints.points)
        self._run_pages = RunPages(sweep)
        self._added = [addition.write_tables(sweep) for addition in additions()]

    def write(self, address: str, stamp: str, make_page: Callable[[], str]) -> None:
        if not self._is_current(address, stamp):
            self._save(address, make_page())

    def write_runs(self, rows: list[Row]) -> list[str]:
        """Writes the pages of one paper's runs, and returns their stamps."""
        left_out = why_not_in_mean(rows)
        return [self._write_run(row, left_out.get(row.run, "")) for row in rows]

    def _write_run(self, row: Row, why_not_in_mean: str) -> str:
        address = page_of(row.run)
        added = "".join(of_runs.get(row.run, "") for of_runs in self._added)
        stamp = _digest([edition(), address, self._facts(row), why_not_in_mean, added, self._points])
        if self._is_current(address, stamp):
            return stamp
        page, is_whole = self._run_pages.page_or_excuse(row, why_not_in_mean)
        self._save(address, page)
        if not is_whole:
            del self.memo.now[address]
        linked_folder = self._path / address.removesuffix(".html")
        guarded.remove(linked_folder)
        if added:
            for linked, original in linked_files(self._data.record(row.run)).items():
                with replacing(linked_folder / linked) as file:
                    file.write(original.read_bytes())
        return stamp

    def _facts(self, row: Row) -> str:
        length = 0 if row.is_damaged else journal.size(f"{self._data.record_path(row.run)}/{JOURNAL}")
        scores = (row.fni, row.fni_counted, row.basis)
        return repr(
            (length, row.checksum, row.outcome, row.reason, *scores, row.seconds, row.flags, row.seal)
        )

    def _is_current(self, address: str, stamp: str) -> bool:
        self.memo.now[address] = stamp
        return self.memo.before.get(address) == stamp and os.path.exists(f"{self._path}/{address}")

    def _save(self, address: str, page: str) -> None:
        path = self._path / address
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, "utf-8")


def _remove_dropped(results_dir: Path, rows: list[Row]) -> None:
    """Removes the pages of the runs and papers that the sweep no longer has. Any other file is the user's."""
    planned = group(rows, lambda row: row.run.paper)
    for folder in results_dir.glob("runs/*/"):
        names = {row.run.name for row in planned.get(folder.name, ())}
        found = {name.removesuffix(".html") for name in os.listdir(folder) if name.endswith(".html")}
        dropped = list(filter(RUN_NAME.fullmatch, found - names))
        # A run's page goes last, so that the next call finds what a kill has left.
        if dropped and not names:
            guarded.remove(results_dir / page_of_paper(folder.name))
        for name in dropped:
            guarded.remove(folder / name)
            guarded.remove(folder / f"{name}.html")
        if dropped and not os.listdir(folder):
            folder.rmdir()


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:16]
