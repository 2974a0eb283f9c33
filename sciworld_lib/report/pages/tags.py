"""How a run's outcome and flags are shown, alike on every page."""

from functools import lru_cache

from markupsafe import Markup

from sciworld_lib.records.seals import OPEN, SEALED
from sciworld_lib.records.state import OUTCOMES, SCORED, SPARED
from sciworld_lib.report.pages.terms import MEANINGS, term, with_split_names
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import AGENT_FLAGS

_UNTROUBLED = ("pending", SPARED)
_TONES = {
    **dict.fromkeys((*OUTCOMES, *AGENT_FLAGS), "bad"),
    **dict.fromkeys((*SCORED, SPARED, "pending", "watched", "queued", "waiting"), "plain"),
    SEALED: "good",
    "working": "good",
    OPEN: "warn",
}


@lru_cache(maxsize=256)
def tag(word: str, *, is_repeated: bool = False) -> Markup:
    """Shows an outcome, an activity, a flag or a seal, in a colour that says how much it matters."""
    return term(word, look=f"tag {_TONES.get(word, 'warn')}", is_repeated=is_repeated)


def is_failure(row: Row) -> bool:
    return row.has_failed and row.outcome not in _UNTROUBLED


def troubles(row: Row) -> list[str]:
    """Lists the outcome of a run that ended without scores, and its flags."""
    return row.flags if row.is_scored or row.outcome in _UNTROUBLED else [row.outcome, *row.flags]


def why(row: Row) -> str:
    """Gives the run's reason, or else says what its flags mean."""
    return with_split_names(row.reason) or " ".join(MEANINGS.get(flag, "") for flag in row.flags)
