"""The figures of a sweep: what each shows, and its files. `drawing` makes the pictures."""

from sciworld_lib.report.figures.catalogue import figures_of
from sciworld_lib.report.figures.figure import Figure
from sciworld_lib.report.figures.files import possible_figures, write_figures
from sciworld_lib.report.figures.looks import looks_of
from sciworld_lib.report.figures.painter import DrawingError, pdf_of, png_of, svg_of

__all__ = [
    "DrawingError",
    "Figure",
    "figures_of",
    "looks_of",
    "pdf_of",
    "png_of",
    "possible_figures",
    "svg_of",
    "write_figures",
]
