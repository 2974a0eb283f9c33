"""A manuscript's concept figure. It is compiled by itself, so that its failure costs only the figure."""

import io
from contextlib import suppress
from dataclasses import dataclass

from sciworld_lib.extras.writeup import tikz
from sciworld_lib.extras.writeup.audit import Known, audit_words
from sciworld_lib.extras.writeup.typesetter import CompileError, Typesetter

EXHIBIT = "figure.concept"
SOURCE = "concept.tex"
FILE = "concept.pdf"
_SECONDS = 120
# These sizes are in points. A larger picture is scaled down to fit.
_WIDTH = 410
_HEIGHT = 280
_LEAST_SCALE = 0.3
# The page is cut to the picture, so nothing in it can cover the manuscript's text.
_HEAD = (
    r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,amsmath,amssymb,tikz}"
    rf"\usetikzlibrary{{{tikz.LIBRARIES}}}\newsavebox\drawing\begin{{document}}\small\sbox\drawing{{"
)
_TAIL = (
    r"}\pdfpagewidth=\dimexpr\wd\drawing+4pt\relax\pdfpageheight=\dimexpr\ht\drawing+\dp\drawing+4pt\relax"
    r"\hoffset=\dimexpr2pt-1in\relax\voffset=\hoffset\shipout\box\drawing\end{document}"
)


@dataclass(frozen=True)
class Concept:
    """A figure's PDF with the scale at which it fits, or else the `problem` for which it is left out."""

    pdf: bytes = b""
    scale: float = 1.0
    problem: str = ""

    @property
    def code(self) -> str:
        """Returns the exhibit. One that was left out keeps its number, since the text may refer to it."""
        picture = "The concept figure was left out."
        if self.pdf:
            picture = rf"\includegraphics[scale={self.scale:.3f}]{{{FILE}}}"
        mark = r"{\footnotesize\sffamily ILLUSTRATION, NOT A RESULT}"
        return (
            r"\par\medskip\noindent\begin{exhibit}"
            rf"\fbox{{\parbox{{0.96\linewidth}}{{\centering{mark}\par\medskip {picture}}}}}"
            r"\caption{An illustration of the idea, drawn by the agent. Nothing in it was measured.}"
            rf"\label{{{EXHIBIT}}}\end{{exhibit}}\par\medskip"
        )


def draw(text: str, known: Known, typesetter: Typesetter) -> Concept:
    import pypdf

    try:
        picture = tikz.audited(text, lambda label: audit_words(known, label))
        pdf = typesetter.compile(_HEAD + picture + _TAIL, {}, _SECONDS).pdf
    except tikz.Refusal as refusal:
        return Concept(problem=f"{SOURCE}:{refusal}")
    except CompileError as error:
        return Concept(problem=f"{SOURCE}: it does not compile: {error}")
    with suppress(pypdf.errors.PyPdfError, ZeroDivisionError):
        page = pypdf.PdfReader(io.BytesIO(pdf)).pages[0].mediabox
        scale = min(1.0, _WIDTH / page.width, _HEIGHT / page.height)
        if scale >= _LEAST_SCALE:
            return Concept(pdf, scale)
    return Concept(problem=f"{SOURCE}: it is too large for a page")
