"""Text as LaTeX that only shows it, and how wide it then is."""

import re
import textwrap
import unicodedata
from functools import lru_cache

from sciworld_lib.text import one_line

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# Latin-1's letters, which every TeX has, and some of its neighbours'.
_SAFE = re.compile(
    "[\xc0-\xd6\xd8-\xf6\xf8-\xff\u0141\u0142\u0106\u0107\u010c\u010d\u0160\u0161\u017d\u017e]"
)
_PUNCTUATION = {"\u2013": "--", "\u2014": "---", "\u2018": "`", "\u2019": "'", "\u201c": "``", "\u201d": "''"}
_MATH_SIGNS = {
    "\u2212": "-",
    "\xd7": r"\times",
    "\xb1": r"\pm",
    "\xb7": r"\cdot",
    "\u2026": r"\ldots",
    "\u2190": r"\leftarrow",
    "\u2192": r"\rightarrow",
    "\u2208": r"\in",
    "\u221e": r"\infty",
    "\u2248": r"\approx",
    "\u2260": r"\neq",
    "\u2264": r"\leq",
    "\u2265": r"\geq",
}
_GREEK = re.compile(
    r"GREEK (?:SMALL LETTER (?!OMICRON)(\w+)"
    r"|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)
# LaTeX's default font encoding lacks these letters of Latin-1.
_NOT_IN_OT1 = "\xd0\xde\xf0\xfe"
# In Computer Modern, no character is wider than this many em. Any other has at most 0.56.
_WIDTHS = {
    **dict.fromkeys("aceogsvxyz", 0.53),
    **dict.fromkeys(".,:;'[]il", 0.28),
    **dict.fromkeys(" -()fjrt", 0.4),
    **dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZmw+%#&<>=@\u2212\xb1", 0.84),
    **dict.fromkeys("MW", 1.03),
    **dict.fromkeys("0123456789/", 0.5),
}


def character(one: str) -> str | None:
    """Returns the LaTeX of one beyond ASCII, or None where there is none that means the same."""
    if _SAFE.match(one) or one in _PUNCTUATION:
        return _PUNCTUATION.get(one, one)
    if "\u0391" <= one <= "\u03c9" and (greek := _GREEK.fullmatch(unicodedata.name(one, ""))):
        name = (greek[1].lower() if greek[1] else greek[2].title()).replace("amda", "ambda")
        return rf"\ensuremath{{\{name}}}"
    return rf"\ensuremath{{{_MATH_SIGNS[one]}}}" if one in _MATH_SIGNS else None


def latex_text(text: str) -> str:
    """Escapes the text. A character beyond ASCII becomes `?`, since plain pdfLaTeX fails on most."""
    return "".join(_LATEX.get(c, c) for c in one_line(text).encode("ascii", "replace").decode())


def prose(text: str, room: float) -> str:
    """Escapes text for a plain `article`. A word that is wider than `room`, in em, may break."""
    words = unicodedata.normalize("NFC", one_line(text, limit=len(text))).split()
    return " ".join(r"\allowbreak{}".join(map(_escaped, _pieces(_spelled(word), room))) for word in words)


@lru_cache(maxsize=2**12)
def width_of(text: str) -> float:
    """Returns a width in em that the text does not exceed."""
    return sum(_WIDTHS.get(one, 0.56 if one.isascii() else 1.0) for one in _spelled(text))


def _spelled(text: str) -> str:
    """Writes each character that LaTeX lacks as its code, so that two names never look alike."""
    return "".join(
        one if one.isascii() or (character(one) and one not in _NOT_IN_OT1) else f"(U+{ord(one):04X})"
        for one in text
    )


def _pieces(word: str, room: float) -> list[str]:
    """Splits a word that is too wide after its punctuation, and elsewhere only if that is not enough."""
    if width_of(word) <= room:
        return [word]
    parts = filter(None, re.split(r"(?<=[-_./)])", word))
    return [
        piece for part in parts for piece in ([part] if width_of(part) <= room else textwrap.wrap(part, 4))
    ]


def _escaped(word: str) -> str:
    code = "".join(_LATEX.get(one, one) if one.isascii() else str(character(one)) for one in word)
    # TeX would join these to the character before them, as it makes a dash of two hyphens.
    return re.sub(r"(?<=-)-|(?<=[`!?])`|(?<=')'", r"{}\g<0>", code) if word.isascii() else code


def signed(value: float) -> str:
    """Gives a score in few characters, with a real minus sign."""
    text = f"{value:+z.1f}" if abs(value) < 1e4 else re.sub(r"e\+0?", "e", f"{value:+.1e}")
    return text.replace("-", "\u2212")
