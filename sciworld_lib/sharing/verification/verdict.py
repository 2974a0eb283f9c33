"""The findings of a verification, and the verdict that they add up to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from sciworld_lib.errors import RunError, UserError
from sciworld_lib.text import one_line

VERIFIED = "verified"
CONTRADICTED = "contradicted"
INCOMPLETE = "incomplete"
# The status 2 is that of a command line that makes no sense.
EXIT_STATUSES = {VERIFIED: 0, CONTRADICTED: 1, INCOMPLETE: 3}
_MOST_SHOWN = 50
_CANNOT_SHOW = (
    "No verification can show that the agents wrote these methods, unaided and at this cost, or that no "
    "other run was made and left out. The records are the author's."
)


@dataclass(frozen=True)
class Finding:
    subject: str  # This is a run, a paper or a file.
    text: str


@dataclass
class Verdict:
    checked: list[str] = field(default_factory=list)
    contradicted: list[Finding] = field(default_factory=list)
    unchecked: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # A reviewer should know these, which decide nothing.
    measurable: int = 0
    drawn: list[str] = field(default_factory=list)
    seed: int | None = None  # This is set if only a sample was drawn.

    def contradict(self, subject: object, text: str) -> None:
        self.contradicted.append(Finding(str(subject), text))

    def leave_open(self, subject: object, text: str) -> None:
        self.unchecked.append(Finding(str(subject), text))

    def object_to(self, subject: object, text: str, excuse: str) -> None:
        """Contradicts, unless there is an innocent explanation, which leaves the matter open."""
        if excuse:
            self.leave_open(subject, f"{text}; {excuse}")
        else:
            self.contradict(subject, text)

    @contextmanager
    def trying(self, subject: object, what: str) -> Iterator[None]:
        """Leaves open what an error prevents. An export may hold anything, so any error may come."""
        try:
            yield
        except Exception as error:
            if getattr(error, "ending", "") == "interrupted":
                raise KeyboardInterrupt from None
            kind = "" if isinstance(error, RunError | UserError | OSError) else f"{type(error).__name__}: "
            self.leave_open(subject, f"{what}: {kind}{error}")

    def objects_to(self, subject: object) -> bool:
        return any(one.subject == str(subject) for one in (*self.contradicted, *self.unchecked))

    @property
    def findings(self) -> int:
        return len(self.contradicted) + len(self.unchecked)

    @property
    def word(self) -> str:
        if self.contradicted:
            return CONTRADICTED
        return INCOMPLETE if self.unchecked else VERIFIED

    @property
    def chance_of_missing_one(self) -> float:
        return 1 - len(self.drawn) / self.measurable if self.measurable else 0.0

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.word, **asdict(self), "chance_of_missing_one": self.chance_of_missing_one}

    def lines(self) -> Iterator[str]:
        sections = {
            "Checked": self.checked,
            "Taken on trust": self.notes,
            "Could not be checked": [f"{one.subject}: {one.text}" for one in self.unchecked],
            "Contradicted": [f"{one.subject}: {one.text}" for one in self.contradicted],
        }
        for title, items in sections.items():
            if items:
                yield f"{title}:"
                yield from (f"  {one_line(item)}" for item in items[:_MOST_SHOWN])
            if len(items) > _MOST_SHOWN:
                yield f"  ... and {len(items) - _MOST_SHOWN} more, which --json lists"
        yield from ("", _CANNOT_SHOW, "", f"Verdict: {self._headline()}")

    def _headline(self) -> str:
        if self.word == CONTRADICTED:
            return "CONTRADICTED. The export disagrees with itself, or with what was measured here."
        if self.word == INCOMPLETE:
            return "INCOMPLETE. Nothing was contradicted, but not everything could be checked."
        if self.seed is None:
            return "VERIFIED."
        return (
            f"VERIFIED IN A SAMPLE of {len(self.drawn)} of {self.measurable} runs (--seed {self.seed}), "
            f"which misses a single forged score with a chance of {self.chance_of_missing_one:.1%}. "
            "--all measures every run."
        )
