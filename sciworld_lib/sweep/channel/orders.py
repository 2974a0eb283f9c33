"""Reads a command as it is typed on a phone, and finds the run that it names."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

from sciworld_lib.config.credentials import INVISIBLE
from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.text import some

_VERBS = {
    **{verb: verb for verb in ("help", "status", "log", "tell", "stop", "resume", "figure", "table")},
    "logs": "log",
    "tail": "log",
    "figures": "figure",
    "plot": "figure",
}
# Quotes, and the marks of bold and code, may stand around a word.
_MARKS = "\"'`*\u2018\u2019\u201a\u201c\u201d\u201e\xab\xbb"
_AROUND = rf"[\s{_MARKS}]*"
_ORDER = re.compile(
    rf"{_AROUND}(?:(?:sweep\s*)?#?(?P<number>\d{{4}})[\s:,.{_MARKS}]+)?[/!]?(?P<verb>[a-z]+)\b[:,.!?{_MARKS}]*"
    r"(?P<rest>\s.*)?",
    re.IGNORECASE | re.DOTALL,
)
_ADDRESSED = re.compile(rf"{_AROUND}(?:sweep\s*)?#?(\d{{4}})(?![\w.])", re.IGNORECASE)
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u201e", '\'\'"""')
_QUOTED = re.compile(r'"([^"]*)"')
_SEED = re.compile(r"s\d+")


@dataclass(frozen=True)
class Order:
    """A command. `number` names the sweep that is meant, and `verb` is empty if it is not known."""

    number: str | None
    verb: str
    rest: str = ""

    @property
    def changes_runs(self) -> bool:
        return self.verb in ("tell", "stop", "resume")

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Returns None for a message that is not meant for any sweep."""
        text = INVISIBLE.sub("", re.sub("[\xa0\u202f]", " ", text))
        found = _ORDER.fullmatch(text)
        if found and (verb := _VERBS.get(found["verb"].lower())):
            return cls(found["number"], verb, (found["rest"] or "").strip())
        addressed = _ADDRESSED.match(text)
        return cls(addressed[1], "") if addressed else None


def pieces(name: str) -> list[str]:
    """Splits a name at all that is no letter or digit, so that capitals and kinds of dash don't matter."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def is_named(name: str, words: str) -> bool:
    """Tells whether each word is one or several whole pieces of the name. So `s1` does not name `s10`."""
    whole = f" {' '.join(pieces(name))} "
    wanted = [" ".join(own) for word in words.split() if (own := pieces(word))]
    return bool(wanted) and all(f" {word} " in whole for word in wanted)


def runs_named(words: str, runs: list[Run]) -> list[Run]:
    """Returns the runs that the words could mean. A whole name means its run, even if another holds it."""
    wanted = pieces(words)
    exact = [run for run in runs if wanted in (pieces(str(run)), pieces(run.name))]
    return exact or [run for run in runs if is_named(str(run), words)]


def one_run(words: str, runs: list[Run]) -> Run:
    """Returns the only run that the words name, or raises UserError."""
    if not pieces(words):
        raise UserError("Name a run. `status` lists them.")
    found = runs_named(words, runs)
    if not found:
        raise UserError(f"No run is named {words}. `status` lists them.")
    if len(found) > 1:
        raise UserError(f"{words} could be {len(found)} runs: {some(list(map(str, found)))}. Name just one.")
    return found[0]


def run_and_message(rest: str, runs: list[Run]) -> tuple[Run, str]:
    """Splits what follows `tell` into a run and a message. The run is one word, or all before a colon."""
    head, colon, text = rest.partition(":")
    words = head.split()
    # In "tell opus note this: ...", the colon belongs to the message.
    if not colon or not all(_may_be_of_a_name(word, runs) for word in words):
        head = next(iter(rest.split()), "")
        text = rest.lstrip().removeprefix(head)
    text = text.translate(_STRAIGHT).strip()
    quoted = _QUOTED.fullmatch(text)
    return one_run(head, runs), quoted[1] if quoted else text


def _may_be_of_a_name(word: str, runs: list[Run]) -> bool:
    return bool(_SEED.fullmatch("".join(pieces(word)))) or any(is_named(str(run), word) for run in runs)
