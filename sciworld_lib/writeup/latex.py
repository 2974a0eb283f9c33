"""Text and numbers as LaTeX that shows them and does nothing else."""

import re
import unicodedata

from sciworld_lib.report.manuscript import latex_text

# Latin-1's letters, which every TeX has, and some of its neighbours'.
_SAFE = re.compile(
    "[\xc0-\xd6\xd8-\xf6\xf8-\xff\u0141\u0142\u0106\u0107\u010c\u010d\u0160\u0161\u017d\u017e]"
)
_PLAIN = str.maketrans(
    {"\u2013": "-", "\u2014": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
)


def text(value: str) -> str:
    """A long name may break after an underscore or a slash."""
    parts = []
    for character in unicodedata.normalize("NFC", " ".join(value.split())).translate(_PLAIN):
        if character == " " or _SAFE.match(character):
            parts.append(character)
        else:
            base = unicodedata.normalize("NFKD", character)[0]
            parts.append(latex_text(base) + r"\allowbreak{}" * (character in "_/"))
    return "".join(parts)


def number(printed: str) -> str:
    return "\\mbox{" + printed.replace("%", r"\%").replace("-", r"$-$") + "}"
