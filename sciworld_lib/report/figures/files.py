"""Keeps the figures in `results_dir` up to date."""

import re
import zlib
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sciworld_lib.config.run import MODES
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import write_bytes
from sciworld_lib.report.figures.catalogue import KINDS, figures_of
from sciworld_lib.report.figures.figure import FOLDER, Figure
from sciworld_lib.report.figures.painter import DrawingError, Painter
from sciworld_lib.report.leaderboard import Leaderboard
from sciworld_lib.report.memo import Memo
from sciworld_lib.text import count, one_line, say

if TYPE_CHECKING:
    from pandas import DataFrame

# Any other file in the folder is the user's.
_OURS = re.compile(rf"({'|'.join(KINDS)})-({'|'.join(MODES)})-(published|own|none)\.(pdf|svg)")


def write_figures(
    sweep: Sweep, board: Leaderboard, progress: "DataFrame | None" = None, budgets: "DataFrame | None" = None
) -> list[Figure]:
    """Draws the figures whose data has changed, and returns all. A failure is reported, and stops nothing."""
    figures = possible_figures(sweep, board, progress, budgets)
    memo = Memo(sweep.results_dir, "figures")
    current = [figure for figure in figures if _is_current(sweep.results_dir, figure, memo)]
    # Outdated files go first, so that neither a failure nor a kill leaves one beside newer tables.
    _remove_all_but(sweep.results_dir, current)
    with closing(Painter()) as painter:
        figures = [one if one in current else _drawn(sweep.results_dir, one, painter) for one in figures]
    memo.now = {one.name: _stamp(sweep.results_dir, one) for one in figures if not one.problem}
    memo.save()
    for problem, times in Counter(one.problem for one in figures if one.problem).items():
        say(f"{count(times, 'figure')} could not be drawn ({problem}). `sw report` tries again.")
    return figures


def possible_figures(
    sweep: Sweep, board: Leaderboard, progress: "DataFrame | None" = None, budgets: "DataFrame | None" = None
) -> list[Figure]:
    """Lists the figures. If that fails, it says why and lists none, so that the report is still made."""
    try:
        return figures_of(sweep, board, progress, budgets)
    except Exception as error:
        say(f"The figures could not be worked out: {type(error).__name__}: {one_line(str(error))}")
        return []


def _stamp(results_dir: Path, figure: Figure) -> str:
    """Ties the figure's data to its very files, so that a memo that is behind them vouches for nothing."""
    checksums = [zlib.crc32((results_dir / name).read_bytes()) for name in (figure.pdf, figure.svg)]
    return f"{figure.digest} {checksums}"


def _is_current(results_dir: Path, figure: Figure, memo: Memo) -> bool:
    try:
        return memo.before.get(figure.name) == _stamp(results_dir, figure)
    except OSError:
        return False


def _remove_all_but(results_dir: Path, figures: list[Figure]) -> None:
    kept = {figure.name for figure in figures}
    for path in (results_dir / FOLDER).glob("*"):
        if _OURS.fullmatch(path.name) and path.stem not in kept:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                say(f"{path} is out of date, and can't be removed: {error.strerror}.")


def _drawn(results_dir: Path, figure: Figure, painter: Painter) -> Figure:
    try:
        pdf, svg = painter.draw(figure.plot, ("pdf", "svg"))
        write_bytes(results_dir / figure.pdf, pdf)
        write_bytes(results_dir / figure.svg, svg)
    except DrawingError as error:
        return replace(figure, problem=str(error))
    except OSError as error:
        return replace(figure, problem=f"{results_dir / FOLDER} can't be written to: {error.strerror}")
    return figure
