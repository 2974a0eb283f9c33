"""Audits the TikZ of a concept figure. What reaches TeX is only what was let through here.

TikZ is a programming language, in which an option can run code, compute a number or read a file. So a figure
may use only the words below, and the only text in it is that of labels, which are audited as a manuscript is.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

LIBRARIES = "arrows.meta,positioning,shapes.geometric,calc,fit"
COMMANDS = ("node", "draw", "path", "fill", "filldraw", "coordinate")
WORDS = ("at", "to", "node", "coordinate", "rectangle", "circle", "ellipse", "cycle", "controls", "and")
_PLACES = ("above", "below", "left", "right", "above left", "above right", "below left", "below right")
SWITCHES = (
    *(
        "draw",
        "fill",
        "rectangle",
        "circle",
        "ellipse",
        "diamond",
        "rounded corners",
        "sloped",
        "auto",
        "swap",
    ),
    *("very thin", "thin", "semithick", "thick", "very thick", "ultra thick", "dashed", "dotted", "solid"),
    *("midway", "near start", "near end", "bend left", "bend right", "text centered", *_PLACES),
)
KEYS = (
    *(
        "draw",
        "fill",
        "text",
        "color",
        "opacity",
        "line width",
        "rounded corners",
        "shorten >",
        "shorten <",
        ">",
    ),
    *("minimum width", "minimum height", "minimum size", "text width", "inner sep", "outer sep", "aspect"),
    *("align", "anchor", "node distance", "xshift", "yshift", "scale", "rotate", "radius", "pos"),
    *("bend left", "bend right", "in", "out", "looseness", *_PLACES),
)
_LONGEST = 20_000
_COLOURS = (
    "black|white|gray|darkgray|lightgray|red|green|blue|cyan|magenta|yellow|orange|purple|teal|violet|brown"
)
_COLOUR = re.compile(rf"({_COLOURS})(!\d+(!({_COLOURS}))?)*")
_TIP = r"(?:[<>|]|[Ss]tealth|[Ll]atex|\{(?:Stealth|Latex)\})?"
_ARROW = re.compile(f"{_TIP}-{_TIP}")
# Without brackets or a backslash, a value can call no function and no command.
_VALUE = re.compile(r"[\w .!+-]+", re.ASCII)
_POINT = r"\([\w .,:|+-]+\)"
_SPECIAL_VALUES = {
    "font": re.compile(
        r"(\\(tiny|scriptsize|footnotesize|small|large|bfseries|itshape|sffamily|ttfamily) ?)+"
    ),
    "fit": re.compile(rf"({_POINT} ?)+", re.ASCII),
}
_STYLE = re.compile(r"([A-Za-z][A-Za-z ]*)/\.style ?= ?\{(.*)\}")
_OPTION = re.compile(r"(?:[^,{}]|\{(?:[^{}]|\{[^{}]*\})*\})+")
_FRAME = re.compile(r"\s*\\begin\{tikzpicture\}(.*)\\end\{tikzpicture\}\s*", re.DOTALL)
_TOKEN = re.compile(
    rf"(?P<space>\s+)|\[(?P<options>[^][]*)\]|(?P<point>{_POINT}|\(\$(?:{_POINT}|[\d .!*+-])+\$\))"
    r"|(?P<word>\\?[A-Za-z]+)|(?P<sign>--|-\||\|-|\.\.|\+\+?|;)|(?P<label>\{)|.",
    re.ASCII,
)
_COMMENT = re.compile(r"(\\.)|%.*")
# These print a result or a counter, or bring in something else than words.
_NOT_IN_A_LABEL = re.compile(
    r"\\(?:result|setting|exhibit|input|include|begin|end|label|cite|[a-z]*ref|[a-z]*section|paragraph|title"
    r"|footnote|item)[pt]?(?![A-Za-z])"
)
# A digit may be an index, a power or part of a name. Labels side by side could spell a number with any other.
_FREE_DIGIT = re.compile(r"(?<![\w^-])(?<![_^]\{)\d(?!D\b)|(?<![A-Za-z])-\d")


class Refusal(Exception):
    """The figure uses something that it may not. The message begins with the line."""


def audited(text: str, audit_label: Callable[[str], tuple[str, list[str]]]) -> str:
    """Returns the picture's code, or raises Refusal. `audit_label` gives a label's code and objections."""
    if len(text) > _LONGEST:
        raise Refusal(f"1: it is longer than {_LONGEST:,} characters")
    text = _COMMENT.sub(lambda found: found[1] or "", "\n".join(text.splitlines()))
    if not (frame := _FRAME.fullmatch(text)):
        raise Refusal("1: it must be one tikzpicture, with nothing before or after it")
    picture = _Picture(text[: frame.end(1)], frame.start(1), audit_label)
    return rf"\begin{{tikzpicture}}{picture.code()}\end{{tikzpicture}}"


@dataclass
class _Picture:
    text: str
    position: int
    audit_label: Callable[[str], tuple[str, list[str]]]
    _styles: set[str] = field(default_factory=set)
    _previous: str = ""  # This is the last token but for spaces.
    _awaits_label: bool = False  # Anywhere else, TikZ would run what stands in braces.

    def code(self) -> str:
        parts = []
        while token := _TOKEN.match(self.text, self.position):
            self.position = token.end()
            parts.append(self._token(token))
        return "".join(parts)

    def _refusal(self, what: str) -> Refusal:
        line = self.text.count("\n", 0, self.position) + 1
        return Refusal(f"{line}: {what}")

    def _token(self, token: re.Match[str]) -> str:
        code = token[0]
        if token["space"]:
            return " "
        previous = self._previous
        self._previous = code
        if previous == "at" and not token["point"]:
            raise self._refusal("at needs a coordinate")
        if token["options"] is not None:
            # Only the picture's own options define a style for all of it.
            return f"[{self._options(token['options'], may_define=not previous)}]"
        if token["point"]:
            return code
        if self._awaits_label and token["label"]:
            self._awaits_label = False
            return f"{{{self._label()}}}"
        if self._awaits_label and code != "at":
            raise self._refusal(f"a node needs its label in braces before {code}")
        if not (token["sign"] or code in WORDS or code in [f"\\{name}" for name in COMMANDS]):
            raise self._refusal(f"{code} is not allowed here")
        self._awaits_label |= code in ("node", r"\node")
        return code

    def _options(self, text: str, *, may_define: bool) -> str:
        options = [option.strip() for option in _OPTION.findall(" ".join(text.split()))]
        return ",".join(self._option(option, may_define) for option in options if option)

    def _option(self, option: str, may_define: bool) -> str:
        if may_define and (style := _STYLE.fullmatch(option)):
            body = self._options(style[2], may_define=False)
            self._styles.add(style[1])
            return f"{style[1]}/.style={{{body}}}"
        if option in (*SWITCHES, *self._styles) or _COLOUR.fullmatch(option) or _ARROW.fullmatch(option):
            return option
        name, _, value = map(str.strip, option.partition("="))
        form = _VALUE if name in KEYS else _SPECIAL_VALUES.get(name)
        if not form or not form.fullmatch(value):
            raise self._refusal(f"the option {option} is not allowed")
        return f"{name}={{{value}}}"

    def _label(self) -> str:
        text = " ".join(self._up_to_closing_brace().split())
        if found := _NOT_IN_A_LABEL.search(text):
            raise self._refusal(f"a label may not use {found[0]}")
        if _FREE_DIGIT.search(text):
            raise self._refusal("a label holds a number, and an illustration shows no result")
        code, objections = self.audit_label(text)
        if objections:
            raise self._refusal(objections[0])
        return code

    def _up_to_closing_brace(self) -> str:
        start = self.position
        depth = 1
        for mark in re.compile(r"\\.|[{}]", re.DOTALL).finditer(self.text, start):
            depth += {"{": 1, "}": -1}.get(mark[0], 0)
            if not depth:
                self.position = mark.end()
                return self.text[start : mark.start()]
        raise self._refusal("a label's brace is not closed")
