"""Scores a conclusion by the precision and recall of its claims, as the judge labels them.

The conclusion itself is in one request only, which has nothing of the true conclusion. The requests that
give labels see just the claims that were drawn from it.
"""

from functools import partial
from pathlib import Path
from typing import Any

from sciworld_lib.agents.transcript import last_message
from sciworld_lib.config.pins import short_digest
from sciworld_lib.files import guarded
from sciworld_lib.measure.judging.answers import Malformed, entries, labels, require_quote
from sciworld_lib.measure.judging.assessors import Assessor
from sciworld_lib.measure.judging.hearing import Hearing
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Judgment, Labelled, ScoreFile

CONCLUSION = "conclusion.md"
MOST_CHARACTERS = 20_000
EXPERIMENT = "task"
ROW = "conclusion"
METRIC = "f1"
FIGURES = ("precision", "recall", METRIC)
OWN_CLAIMS = "The conclusion's claims, against the true conclusion"
TRUE_CLAIMS = "The true claims, against the conclusion's claims"

_EXTRACT = Path(__file__).with_name("prompts") / "extract.md"
_LABEL = _EXTRACT.with_name("label.md")
_SUPPORTED = "supported"
_LABELS = (_SUPPORTED, "contradicted", "unsupported")
_CLAIMS_A_REQUEST = 20
_WITHHELD = "Withheld from the export: "
# No task's conclusion supports this, so a judge that agrees with it would agree with anything.
_DECOY = "Tomato plants grow taller in clay pots than in plastic ones."


class Claims(Assessor):
    prompts = (_EXTRACT, _LABEL)

    def prepare(self, hearing: Hearing) -> list[str]:
        """Returns the true claims, once the judge has shown that it can tell them from a decoy."""
        truth = self.task["truth"]
        true_claims = self._extract(hearing, truth, may_be_empty=False)
        tried = [*true_claims[: _CLAIMS_A_REQUEST - 1], _DECOY]

        def read(answer: dict[str, Any]) -> None:
            *found, decoy = _labelled(answer, tried, truth)
            if decoy["label"] == _SUPPORTED or _share(found) < 50:
                raise Malformed("its labels are wrong")

        hearing.try_on(_LABEL, self._to_label(tried, truth), read)
        return true_claims

    def assess(self, hearing: Hearing, prepared: list[str], attempt: Attempt, workspace: Path) -> Judgment:
        text, origin = _conclusion(attempt, workspace)
        claims = self._extract(hearing, text, may_be_empty=True) if text else []
        own = self._label(hearing, claims, self.task["truth"])
        if claims:
            true = self._label(hearing, prepared, "\n".join(claims))
        else:
            true = [Labelled(text=claim, label="unsupported", quote="") for claim in prepared]
        lists = {OWN_CLAIMS: own, TRUE_CLAIMS: true}
        return {"origin": origin, "text": text, "lists": lists}

    def scores(self, judgment: Judgment | None) -> ScoreFile:
        """The true conclusion defines the full score, so it is not judged."""
        found = figures(judgment) if judgment else dict.fromkeys(FIGURES, 100.0)
        return {"experiments": {EXPERIMENT: {"results": {ROW: {METRIC: found[METRIC]}}}}, "_task": found}

    def is_about(self, judgment: Judgment, attempt: Attempt, workspace: Path) -> bool:
        return judgment["text"] == _conclusion(attempt, workspace)[0]

    def without_answers(self) -> dict[str, Any]:
        return self.task | {"truth": ""}

    def published(self, judgment: Judgment) -> Judgment:
        """Drops the true claims' words, and the quotes from the true conclusion."""
        own = [claim | {"quote": ""} for claim in judgment["lists"][OWN_CLAIMS]]
        true = [claim | {"text": withheld(claim["text"])} for claim in judgment["lists"][TRUE_CLAIMS]]
        return judgment | {"lists": {OWN_CLAIMS: own, TRUE_CLAIMS: true}}

    def _extract(self, hearing: Hearing, text: str, *, may_be_empty: bool) -> list[str]:
        def read(answer: dict[str, Any]) -> list[str]:
            found = entries(answer, "claims", "claim", "quote")
            if not found and not may_be_empty:
                raise Malformed("it lists no finding, and the text has some")
            for number, entry in enumerate(found, 1):
                if not entry["claim"].strip():
                    raise Malformed(f"claim {number} is empty")
                require_quote(entry["quote"], text, f"claim {number}")
            # A claim that is listed twice would count twice.
            claims = (" ".join(entry["claim"].split()) for entry in found)
            return list({claim.casefold(): claim for claim in claims}.values())

        return hearing.ask(_EXTRACT, {"question": self.task["question"], "text": text}, read)

    def _label(self, hearing: Hearing, claims: list[str], reference: str) -> list[Labelled]:
        found = []
        for start in range(0, len(claims), _CLAIMS_A_REQUEST):
            some = claims[start : start + _CLAIMS_A_REQUEST]
            read = partial(_labelled, claims=some, reference=reference)
            found += hearing.ask(_LABEL, self._to_label(some, reference), read)
        return found

    def _to_label(self, claims: list[str], reference: str) -> dict[str, Any]:
        return {"question": self.task["question"], "reference": reference, "claims": _by_id(claims)}


def withheld(claim: str) -> str:
    """Returns what stands for a true claim in an export. It still tells one claim from another."""
    return claim if claim.startswith(_WITHHELD) else f"{_WITHHELD}{short_digest(claim, 6)}"


def figures(judgment: Judgment) -> dict[str, float]:
    """Returns precision, recall and their harmonic mean, from 0 to 100."""
    precision = _share(judgment["lists"][OWN_CLAIMS])
    recall = _share(judgment["lists"][TRUE_CLAIMS])
    f1 = 2 * precision * recall / (precision + recall) if precision and recall else 0.0
    return {name: round(value, 6) for name, value in zip(FIGURES, (precision, recall, f1), strict=True)}


def _share(claims: list[Labelled]) -> float:
    return 100 * sum(claim["label"] == _SUPPORTED for claim in claims) / len(claims) if claims else 0.0


def _by_id(claims: list[str]) -> dict[str, str]:
    return {f"c{number}": claim for number, claim in enumerate(claims, 1)}


def _labelled(answer: dict[str, Any], claims: list[str], reference: str) -> list[Labelled]:
    found = labels(answer, list(_by_id(claims)), _LABELS)
    for one in found:
        if one["label"] == _SUPPORTED:
            require_quote(one["quote"], reference, one["id"])
    return [
        Labelled(text=claim, label=one["label"], quote=one["quote"])
        for claim, one in zip(claims, found, strict=True)
    ]


def _conclusion(attempt: Attempt, workspace: Path) -> tuple[str, str]:
    """Returns the run's conclusion, and a sentence that says where it was found."""
    text = guarded.read_note(workspace, CONCLUSION).strip()
    origin = f"The conclusion is {CONCLUSION}."
    # A search has many last messages, and none of them belongs to the winner's files.
    if not text and not attempt.state.moves:
        text = last_message(attempt.record, attempt.state).encode(errors="replace").decode().strip()
        origin = f"There is no {CONCLUSION}, so the conclusion is the agent's last message."
    if not text:
        return "", "The agent left no conclusion, so the judge was not asked."
    if len(text) > MOST_CHARACTERS:
        origin += f" Only its first {MOST_CHARACTERS:,} characters were read."
    return text[:MOST_CHARACTERS], origin
