"""Audits a manuscript, and fills in its references. What reaches TeX is only what was let through here."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sciworld_lib.extras.writeup import bibliography, latex
from sciworld_lib.report.latex.escapes import character

MAIN = "paper.tex"
REFERENCES = "references.bib"
SECTIONS = ("Introduction", "Method", "Results", "Limitations", "Conclusion")
LONGEST = 200_000  # This counts the characters of all its files.
NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_CITING = ("cite", "citep", "citet")
_REFERRING = ("ref", "eqref", "autoref")
_WITH_NAME = (
    "result",
    "setting",
    "exhibit",
    "input",
    "include",
    "label",
    "begin",
    "end",
    *_CITING,
    *_REFERRING,
)
_OF_THE_FRAME = ("maketitle", "bibliography", "bibliographystyle", "documentclass", "usepackage", "author")
_WORD = r"[A-Za-z]+(?:(?:\\_|[-.])?[A-Za-z0-9]+)*"
_TOKEN = re.compile(
    rf"\\(?P<call>{'|'.join(_WITH_NAME)})\s*\{{(?P<name>[^{{}}]{{0,300}})\}}|\\(?P<command>[A-Za-z]+)"
    rf"|\\(?P<symbol>.?)|(?P<dollars>\$\$?)|(?P<number>\.?\d+(?:\.\d+|,\d{{3}})*(?!D\b))"
    rf"|(?P<word>[123]D\b|{_WORD})|(?P<other>\^\^|.)"
)
_SPELT = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen"
    "|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand"
)
_IN_WORDS = re.compile(
    rf"\b(?:(?:{_SPELT})[ ~-]*(?:percent|per cent|\\%|fold\b(?![ -]cross)"
    r"|(?:times|points?) (?:as|more|less|(?!over|under|after|per|other)[a-z]+er)\b)"
    rf"|by (?:{_SPELT}) points?|twice as|half as"
    r"|(?:doubl|tripl|halv)(?:es|ed) the|orders? of magnitude)",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[\s~$}]*(?:\\[,;:! ])*\s*(?:\\%|\\times(?!\s*[\w\\(])|percent|per cent|times\b|x\b)")
_INVISIBLE = re.compile(r"[{}.]|\\(math|text)[a-z]*|\\(emph|boldsymbol|operatorname)")
_FORMULA = re.compile(r"\$|\\[][()]")
_USE = r"write \result{ID} for a result, \setting{N} for a constant of the method, or a count in words"


class Line(NamedTuple):
    place: str  # FILE:LINE
    code: str


@dataclass(frozen=True)
class Known:
    """Holds what a manuscript may refer to. `results` and `exhibits` hold their LaTeX."""

    results: dict[str, str]
    exhibits: dict[str, str]
    corpus: str  # This is the method's code and the task's briefing.
    opening: str  # This stands before the abstract.


@dataclass
class Audit:
    """Goes through a manuscript. `read` gives a file of the manuscript's folder, or raises OSError."""

    known: Known
    read: Callable[[str], str]
    lines: list[Line] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    used: dict[str, None] = field(default_factory=dict)  # These are the results that it states, in order.
    placed: set[str] = field(default_factory=set)
    cited: dict[str, str] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)
    _labels: set[str] = field(default_factory=set)
    _references: list[tuple[str, str]] = field(default_factory=list)
    _place: str = MAIN
    _is_math: bool = False
    _follows_number: bool = False
    _depth: int = 0
    _takes_tabs: int = 0  # This counts the open environments in which & parts columns.

    def run(self) -> "Audit":
        try:
            self.files[REFERENCES] = self.read(REFERENCES)[:LONGEST]
            self._entries = bibliography.read_entries(self.files[REFERENCES])
        except FileNotFoundError:
            pass
        except OSError as error:
            self._object(str(error))
        self._settings = {float(number) for number in NUMBER.findall(self.known.corpus)}
        self._take(MAIN)
        if MAIN in self.files:
            self.objections += self._of_the_whole()
        return self

    def _object(self, what: str) -> str:
        """Notes an objection, and returns the empty code that stands in for what was refused."""
        self.objections.append(f"{self._place}: {what}")
        return ""

    def _take(self, file: str) -> None:
        try:
            text = self.read(file)
        except OSError as error:
            self._object(f"{file} was not written" if isinstance(error, FileNotFoundError) else str(error))
            return
        if sum(map(len, self.files.values())) + len(text) > LONGEST or len(self.files) > 30:
            self._object(f"the manuscript is longer than {LONGEST:,} characters, or has too many files")
            return
        self.files[file] = text
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
            self._take_line(f"{file}:{number}", line)

    def _take_line(self, place: str, line: str) -> None:
        self._place = place
        code = ""
        self._follows_number &= self._is_math
        # A formula doesn't outlast its paragraph.
        if not line.strip() and self._is_math:
            self._object("a formula is not closed before this empty line")
            self._is_math = False
        for token in _TOKEN.finditer(line):
            if token["other"] == "%":
                is_comment = (
                    not token.start() or line[token.start() - 1].isspace() or token.end() == len(line)
                )
                code += "%" if is_comment else self._object(r"% begins a comment; write \% for the sign")
                line = line[: token.start()]
                break
            if token["call"] in ("input", "include"):
                self.lines.append(Line(place, f"{code}%"))
                self._input(token["name"].strip())
                self._place = place
                code = "{}"
            else:
                code += self._token(token, line)
        if spelt := _IN_WORDS.search(line):
            self._object(f"'{spelt[0]}' is a result in words; {_USE}")
        self.lines.append(Line(place, code))

    def _input(self, name: str) -> None:
        file = posixpath.normpath(name if name.endswith(".tex") else f"{name}.tex")
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", file):
            self._object(rf"\input of {name}, which is outside the manuscript's folder")
        elif file in self.files:
            self._object(f"{file} is included twice")
        else:
            self._take(file)

    def _token(self, token: re.Match[str], line: str) -> str:
        """Returns the token's LaTeX, or objects to it and returns nothing."""
        code = token[0]
        before = line[: token.start()]
        after = line[token.end() :]
        if self._runs_into_number(token, before):
            return self._object(f"{code} runs into the number before it")
        if token["call"] == "result" and re.search(r"(?<![-\w}])[-+\u2212]\$?$", before[-3:]):
            return self._object(f"{code} has its own sign")
        if token["call"]:
            return self._call(token["call"], token["name"].strip(), after)
        if token["command"]:
            return self._command(token["command"])
        if token["symbol"] is not None:
            return self._symbol(token["symbol"])
        if token["other"]:
            return self._character(code)
        if token["dollars"]:
            self._is_math = not self._is_math
        elif token["number"] and not self._is_in_formula(code, before, after):
            return self._object(f"{code} is a typed-in number; {_USE}")
        elif token["word"] and re.search(r"\d", code) and not self._is_name(code):
            return self._object(f"{code} holds a typed-in number, and is no name of this task; {_USE}")
        return code

    def _runs_into_number(self, token: re.Match[str], before: str) -> bool:
        """Says whether this is a number that would be printed right after another, and so read as one."""
        code = token[0]
        is_invisible = token["dollars"] or token["symbol"] in list(",;:!") or _INVISIBLE.fullmatch(code)
        opens_denominator = code == "{" and re.search(r"(frac|binom)\{[^{}]*\}$", before[-30:])
        leaves_no_gap = (is_invisible and not opens_denominator) or (code == " " and self._is_math)
        is_number = bool(token["number"]) or token["call"] in ("result", "setting")
        follows_number = self._follows_number
        self._follows_number = is_number or (follows_number and bool(leaves_no_gap))
        return is_number and follows_number

    def _symbol(self, symbol: str) -> str:
        if symbol in list("()[]"):
            self._is_math = symbol in "(["
        code = f"\\{symbol}"
        return code if (symbol or " ") in latex.SYMBOLS else self._object(f"{code} is not allowed")

    def _character(self, code: str) -> str:
        if code.isspace():
            return " "
        if code == "^^" or code.isnumeric() or not code.isprintable():
            return self._object(f"{code!a} is not allowed")
        if not code.isascii():
            return character(code) or self._object(f"{code} can't be typeset; write it as a command")
        if code == "#" or (code in "_^" and not self._is_math) or (code == "&" and not self._takes_tabs):
            return self._object(f"{code} is special to LaTeX; write \\{code}, or put it in a formula")
        if code == "}" and not self._depth:
            return self._object("a } closes nothing")
        self._depth += {"{": 1, "}": -1}.get(code, 0)
        return code

    def _is_in_formula(self, digits: str, before: str, after: str) -> bool:
        """Says whether the digits are an index, a power, or a small constant among symbols."""
        if not self._is_math or len(digits) > 1 or _UNIT.match(after):
            return False
        starts = _FORMULA.split(before[-200:])
        ends = _FORMULA.split(after[:200])
        rest = re.sub(r"\\(approx|sim|[lg]eq?|pm|math..|text..)\b", "", f"{starts[-1]} {ends[0]}")
        is_alone = starts[1:] and ends[1:] and not any(one.isalnum() for one in rest)
        return bool(re.search(r"[A-Za-z)|\]}]([_^]\d)?[_^]\{?-?$", before[-20:])) or (
            digits in "012" and not is_alone
        )

    def _is_name(self, word: str) -> bool:
        """Says whether the task has this name, such as ResNet-50. In a formula, n-1 passes too."""
        if re.fullmatch("[123]D", word) or (self._is_math and re.fullmatch("[A-Za-z]+-[012][A-Za-z]*", word)):
            return True
        name = re.escape(word.replace("\\_", "_"))
        return bool(re.search(rf"(?<![A-Za-z0-9]){name}(?![A-Za-z0-9])", self.known.corpus, re.IGNORECASE))

    def _command(self, name: str) -> str:
        if name in _OF_THE_FRAME:
            return self._object(
                rf"leave out \{name}: the harness writes the preamble, the title and the references"
            )
        if name in _WITH_NAME:
            return self._object(rf"\{name} needs its argument in braces, on the same line and with no option")
        return f"\\{name}" if name in latex.COMMANDS else self._object(rf"\{name} is not allowed")

    def _call(self, command: str, name: str, after: str) -> str:
        if command == "result":
            return self._result(name, after)
        if command == "setting":
            return self._setting(name, after)
        if command == "exhibit":
            return self._exhibit(name)
        if command in _CITING:
            return self._cite([key.strip() for key in name.split(",")])
        if command in ("begin", "end"):
            return self._environment(command, name)
        if not re.fullmatch(bibliography.KEY, name):
            return self._object(f"{name} is no label")
        if command == "label":
            if name in self._labels or name in self.known.exhibits:
                return self._object(f"the label {name} is taken")
            self._labels.add(name)
        else:
            self._references.append((self._place, name))
        return rf"\{'ref' if command == 'autoref' else command}{{{name}}}"

    def _result(self, name: str, after: str) -> str:
        if name not in self.known.results:
            return self._object(rf"\result{{{name}}} is not in the registry")
        self.used[name] = None
        code = self.known.results[name]
        if re.match(r"\s*(\\[,; ])?\s*\\%", after):
            why = "has one" if code.endswith(r"\%}") else "is no percentage"
            return self._object(rf"no \% after \result{{{name}}}, which {why}")
        return code

    def _setting(self, value: str, after: str) -> str:
        is_known = NUMBER.fullmatch(value.removeprefix("-")) and abs(float(value)) in self._settings
        if not is_known or _UNIT.match(after):
            return self._object(
                rf"\setting{{{value}}} must be a constant from the method's code or the task, with no unit"
            )
        return rf"\texttt{{{value}}}"

    def _exhibit(self, name: str) -> str:
        if name not in self.known.exhibits or name in self.placed:
            return self._object(rf"\exhibit{{{name}}} is not in the registry, or stands twice")
        self.placed.add(name)
        return self.known.exhibits[name]

    def _cite(self, keys: list[str]) -> str:
        for key in keys:
            if key not in self._entries:
                return self._object(f"the citation {key} has no entry with a title in {REFERENCES}")
            self.cited[key] = latex.text(self._entries[key])
        return rf"\cite{{{','.join(keys)}}}"

    def _environment(self, command: str, name: str) -> str:
        if name in latex.MATH_ENVIRONMENTS:
            self._is_math = command == "begin"
        elif name not in latex.ENVIRONMENTS | latex.WITHIN_MATH:
            return self._object(f"the environment {name} is not allowed")
        if name == "tabular" or name in latex.MATH_ENVIRONMENTS | latex.WITHIN_MATH:
            self._takes_tabs += 1 if command == "begin" else -1
        opening = self.known.opening if (command, name) == ("begin", "abstract") else ""
        return rf"{opening}\{command}{{{name}}}"

    def _of_the_whole(self) -> Iterator[str]:
        for place, name in self._references:
            if name not in self._labels and name not in self.known.exhibits:
                yield f"{place}: the reference {name} has no label"
        code = "\n".join(line.code for line in self.lines)
        if self._depth or self._is_math:
            yield f"{MAIN}: a brace or a formula is not closed"
        if not re.search(r"(?s)\\title\s*\{.*\\begin\{abstract\}", code):
            yield rf"{MAIN}: it must begin with \title{{...}} and an abstract"
        headings = " ".join(re.findall(r"\\section\*?\s*\{([^}]*)", code)).lower()
        for name in SECTIONS:
            if name.lower().rstrip("s") not in headings:
                yield f"{MAIN}: the section {name} is missing"
        if not self.used:
            yield rf"{MAIN}: it states no result; use \result{{ID}}"


def audit_words(known: Known, text: str) -> tuple[str, list[str]]:
    """Audits one line that stands apart from a manuscript, and returns its code and the objections to it."""
    audit = Audit(known, lambda _: "")
    audit._take_line("", text)
    objections = [objection.removeprefix(": ") for objection in audit.objections]
    if audit._depth or audit._is_math:
        objections.append("a brace or a formula is not closed")
    return audit.lines[-1].code, objections
