"""A figure's page: its size, its type, and the heading, legend and note around its axes."""

import io
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from sciworld_lib.report.drawing.plots import Look, Plot

# Lengths are in points. The widths are those of a column in two-column papers, and of `article`'s text.
COLUMN = 234
WIDE = 342
TYPE = 8
SMALL_TYPE = 7
GREY = "#555555"
_DPI = 216
PIXELS = _DPI / 72  # A point has this many pixels.
_MARGIN = 3
_LEGEND_KEY = 32  # An entry of a legend is this much wider than its text.
_MOST_IN_A_COLUMN = 4
_LONGEST_IN_A_COLUMN = 80
_STYLE: dict[Any, Any] = {
    "font.size": TYPE,
    "axes.titlesize": SMALL_TYPE,
    "figure.labelsize": TYPE,
    "xtick.labelsize": SMALL_TYPE,
    "ytick.labelsize": SMALL_TYPE,
    "legend.fontsize": SMALL_TYPE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 5.5,
    "lines.markeredgewidth": 0.4,
    "text.parse_math": False,
    # Without hinting, text is as wide in a PDF as where it is measured.
    "text.hinting": "no_hinting",
    # Publishers refuse Type 3 fonts, which are matplotlib's default.
    "pdf.fonttype": 42,
    "svg.hashsalt": "sciworld",
}
_WITHOUT_A_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


class Page:
    """`height` is that of the axes with their labels. The page grows by what stands around them."""

    def __init__(self, plot: Plot, width: float, height: float) -> None:
        matplotlib.rcParams.update(_STYLE)
        self.figure = Figure(figsize=(width / 72, height / 72), dpi=_DPI)
        FigureCanvasAgg(self.figure)
        self._plot = plot
        self._width = width
        self._height = height
        self._shared_names: list[Text] = []

    def name_shared_axes(self, across: str, up: str) -> None:
        self._shared_names = [self.figure.supxlabel(across), self.figure.supylabel(up)]

    def lay_out(self, keys: Sequence[Line2D] = ()) -> None:
        """Adds the heading, a legend of `keys` and the note. After that, the axes stay where they are."""
        heading = self._text(self._plot.heading, TYPE, color="black", verticalalignment="top")
        note = self._text(self._plot.note, SMALL_TYPE, color=GREY, verticalalignment="bottom")
        legend = self._legend(keys) if keys else None
        note_top = _height_of(note) + 3 * _MARGIN
        bottom = note_top + (_height_of(legend) + _MARGIN if legend else 0)
        total = bottom + self._height + _height_of(heading) + 2 * _MARGIN
        self.figure.set_figheight(total / 72)
        heading.set_y(1 - _MARGIN / total)
        note.set_y(_MARGIN / total)
        if legend:
            legend.set_bbox_to_anchor((0.5, note_top / total))
        ConstrainedLayoutEngine(rect=(0, bottom / total, 1, self._height / total)).execute(self.figure)
        if self._shared_names:
            # The layout makes room for these within its rectangle, but puts them at the page's edge.
            self._shared_names[0].set_y((bottom + _MARGIN) / total)
            self._shared_names[1].set_y((bottom + self._height / 2) / total)

    def saved_as(self, form: str) -> bytes:
        content = io.BytesIO()
        self.figure.savefig(content, format=form, metadata=_WITHOUT_A_DATE.get(form))
        return content.getvalue()

    def _text(self, text: str, size: float, **style: Any) -> Text:
        lines = wrapped(text, self._width - 2 * _MARGIN, size)
        return self.figure.text(_MARGIN / self._width, 0, lines, fontsize=size, **style)

    def _legend(self, keys: Sequence[Line2D]) -> Legend:
        room = self._width - 2 * _MARGIN
        names = [wrapped(str(key.get_label()), room - _LEGEND_KEY) for key in keys]
        columns = max(int(room // (max(map(width_of, names)) + _LEGEND_KEY)), 1)
        spacing: dict[str, Any] = {"handlelength": 2.8, "handletextpad": 0.5, "columnspacing": 1}
        spacing |= {"borderpad": 0, "borderaxespad": 0}
        return self.figure.legend(keys, names, loc="lower center", ncols=columns, frameon=False, **spacing)


def width_for(looks: Sequence[Look]) -> int:
    """A few agents with short names fit a column."""
    is_short = all(width_of(look.name) <= _LONGEST_IN_A_COLUMN for look in looks)
    return COLUMN if is_short and len(looks) <= _MOST_IN_A_COLUMN else WIDE


@cache
def width_of(text: str, size: float = SMALL_TYPE) -> float:
    font = FontProperties(size=size)
    lines = spelled(text).split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)


def spelled(text: str) -> str:
    """Writes each character that the font lacks as its code."""
    glyph_of = get_font(findfont(FontProperties())).get_char_index
    return "".join(one if one.isascii() or glyph_of(ord(one)) else f"(U+{ord(one):04X})" for one in text)


def wrapped(text: str, width: float, size: float = SMALL_TYPE) -> str:
    """Breaks a text into lines that fit."""
    text = spelled(text)
    lines = text
    length = len(text)
    while (widest := width_of(lines, size)) > width and length > 1:
        length = max(int(length * width / widest), 1)
        lines = textwrap.fill(text, length)
    return lines


def _height_of(artist: Text | Legend) -> float:
    return artist.get_window_extent().height / PIXELS
