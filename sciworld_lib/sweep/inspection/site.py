"""All that `sw inspect` can serve, by address. A page is made again only when its records have changed."""

import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

from markupsafe import escape

from sciworld_lib.config.run import Run
from sciworld_lib.records import journal
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.report.additions import linked_files
from sciworld_lib.report.figures import Figure, pdf_of, possible_figures, svg_of
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.outputs import leaderboard_of
from sciworld_lib.report.pages.addresses import INDEX, page_of
from sciworld_lib.report.pages.index import index_page
from sciworld_lib.report.pages.lookup import page_at
from sciworld_lib.report.pages.templating import STYLE, render
from sciworld_lib.report.settlement import Settlement
from sciworld_lib.report.tables import write_tables
from sciworld_lib.sweep.inspection import now
from sciworld_lib.sweep.inspection.recent import Recent
from sciworld_lib.sweep.inspection.survey import Survey, Surveyor

# A page has this where the state of the runs goes. No agent can forge it, as all its text is escaped.
_SLOT = '<div id="now"></div>'
_PAGES_KEPT = 16
# With more runs than this, the first page shows what they are doing before it has the leaderboard.
_MANY_RUNS = 1000
_EDITIONS_OF_FIGURES = 4
# A section that an extra adds rests on files that no survey looks at, so no page is kept for longer.
_LONGEST_KEPT = 60
_TABLE_SUFFIXES = (".tsv", ".md", ".tex")


@dataclass(frozen=True)
class Page:
    """A page of the report. `now` and `notice` change by the second, and so are made for each request."""

    edition: str
    html: str
    now: str = ""
    notice: str = ""

    @property
    def whole(self) -> str:
        notice = f'<p id="notice" role="status">{escape(self.notice)}</p>'
        html = self.html.replace("<body>", f'<body data-edition="{self.edition}">{notice}', 1)
        return html.replace(_SLOT, f'<div id="now">{self.now}</div>', 1)


class _Edition:
    """What is worked out from a survey. It holds for later surveys too, until one finds a change."""

    def __init__(self, survey: Survey) -> None:
        self.number = survey.edition
        self.sweep = survey.sweep
        self._rows = [sighting.row for sighting in survey.runs.values()]

    @cached_property
    def board(self) -> Leaderboard:
        return leaderboard_of(self.sweep, self._rows)

    @cached_property
    def spared(self) -> set[Run]:
        """The runs that a stopping rule will not start, and which therefore wait for nothing."""
        settlement = Settlement.of(self.sweep, self._rows)
        return (
            {row.run for row in map(settlement.marked, self._rows) if row.is_spared} if settlement else set()
        )

    @cached_property
    def figures(self) -> list[Figure]:
        return possible_figures(self.sweep, self.board)

    @cached_property
    def runs(self) -> dict[str, Run]:
        """Maps the address of each run's page to the run."""
        return {page_of(row.run): row.run for row in self._rows}


class Site:
    """Makes the pages and files that are asked for. Several threads may call it at once."""

    def __init__(self, surveyor: Surveyor) -> None:
        self._surveyor = surveyor
        self._surveys = Recent(self._survey)
        self._latest: tuple[Survey, _Edition] | None = None
        self._pages = lru_cache(_PAGES_KEPT)(lambda address: Recent(partial(self._made, address)))
        # A page asks for its figures after it has come, and by then the sweep may have moved on.
        self._shown: deque[list[Figure]] = deque(maxlen=_EDITIONS_OF_FIGURES)
        self._tables = tempfile.TemporaryDirectory(prefix="sciworld-tables-")
        self._tables_lock = threading.Lock()

    def close(self) -> None:
        self._tables.cleanup()

    def page(self, address: str) -> Page | None:
        survey, edition = self._surveys.get()
        meanwhile = None
        if address == INDEX and len(survey.runs) > _MANY_RUNS:
            meanwhile = Page("none", render("now_only.html", live=True, runs=len(survey.runs)))
        page: Page | None = self._pages(address).get(meanwhile)
        if not page:
            return None
        if address == INDEX:
            page = replace(page, now=now.of_sweep(survey, edition.spared))
        elif (run := edition.runs.get(address)) and run not in edition.spared:
            page = replace(page, now=now.of_run(survey, run))
        return replace(page, notice=survey.notice)

    def file(self, address: str, digest: str = "") -> bytes | None:
        """Returns a file that a page links to, and no other. A `digest` names one edition of a figure."""
        if address == STYLE.name:
            return STYLE.read_bytes()
        shown = (figure for figures in list(self._shown) for figure in figures if figure.digest == digest)
        if digest and (picture := _picture(shown, address)):
            return picture
        _, edition = self._surveys.get()
        parts = address.split("/")
        if run := edition.runs.get("/".join(parts[:3]) + ".html"):
            linked = linked_files(DataFolder(edition.sweep.records_dir).record(run)).get("/".join(parts[3:]))
            return linked.read_bytes() if linked else None
        if len(parts) == 1 and address.endswith(_TABLE_SUFFIXES):
            return self._table(edition, address)
        return _picture(edition.figures, address) if parts[0] == "figures" else None

    def _survey(self, before: tuple[Survey, _Edition] | None) -> tuple[Survey, _Edition]:
        survey = self._surveyor.survey()
        edition = before[1] if before else None
        if not edition or edition.number != survey.edition:
            edition = _Edition(survey)
        self._latest = (survey, edition)
        return self._latest

    def _made(self, address: str, before: Page | None) -> Page | None:
        assert self._latest
        survey, edition = self._latest
        marks = [edition.number]
        if run := edition.runs.get(address):
            # The log grows with the trajectory, and other papers' runs have no part in the page.
            record = DataFolder(edition.sweep.records_dir).record(run)
            marks = [survey.editions[run.paper], journal.size(record.log)]
        name = ".".join(map(str, [*marks, int(time.time() / _LONGEST_KEPT)]))
        if before and before.edition == name:
            return before
        if address == INDEX:
            index = index_page(edition.sweep, edition.board, edition.figures, live=True)
            self._shown.append(edition.figures)
            return Page(name, index)
        html = page_at(edition.sweep, address, lambda: edition.board, live=True)
        return Page(name, html) if html else None

    def _table(self, edition: _Edition, name: str) -> bytes | None:
        """Writes the tables to a folder of its own, as those in `results_dir` are from the last call."""
        folder = Path(self._tables.name)
        with self._tables_lock:
            write_tables(replace(edition.sweep, results_dir=folder), edition.board)
            return next((path.read_bytes() for path in folder.iterdir() if path.name == name), None)


def _picture(figures: Iterable[Figure], address: str) -> bytes | None:
    for figure in figures:
        if address in (figure.svg, figure.pdf):
            return svg_of(figure) if address == figure.svg else pdf_of(figure)
    return None
