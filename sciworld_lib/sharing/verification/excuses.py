"""The innocent explanations of a difference. One that applies leaves it open, and so never verifies it."""

import re
import sys
from dataclasses import dataclass

from sciworld_lib import __version__
from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Measurement
from sciworld_lib.records.circumstances import evaluators_of
from sciworld_lib.runs.repeats import PapersMethod, Place
from sciworld_lib.scoring.noise import Repeats, is_same
from sciworld_lib.sharing.manifest import Manifest
from sciworld_lib.sharing.verification.stand_in import StandIn
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.sources.edits import current_edits

_PACKAGES = re.compile(r"\.venv/lib/python(3\.\d+)/site-packages/(?!pip-)[^/]+\.dist-info")
_LACKS_SOFTWARE = re.compile(r"command not found|No module named|cannot open shared object")
_TIMED = re.compile(
    r"latency|speed|throughput|duration|elapsed|timing|(times?|(?<![a-z])(sec(ond)?s?|s|ms|fps))(?![a-z])",
    re.IGNORECASE,
)


def other_release(manifest: Manifest | None) -> str:
    if not manifest:
        return "an earlier release made it"
    return (
        "" if manifest.release == __version__ else f"the release {manifest.release} made it, so install that"
    )


def steady_places(conversation: Conversation, own_method: PapersMethod) -> set[Place]:
    """Returns the cells that depend on no machine, as the paper's own method gets their published values."""
    cells = own_method.repeats(conversation, 1).items()
    return {place for place, own in cells if own.stored and _is_exact(own) and not is_timed(place)}


def _is_exact(repeats: Repeats) -> bool:
    return all(is_same(repeats.stored, value) for value in repeats.values)


def is_timed(place: Place) -> bool:
    return bool(_TIMED.search(place[1].metric))


@dataclass(frozen=True)
class Excuses:
    """Finds why one run need not get its stored scores here. A method returns "" if nothing does."""

    stand_in: StandIn
    manifest: Manifest | None
    conversation: Conversation  # Its workspace has the run's frozen method.
    own_method: PapersMethod

    def for_anything(self) -> str:
        attempt = self.conversation.attempt
        if current_edits(attempt.record.paper).outdated(evaluators_of(attempt.state)):
            return "its evaluator was mended after it was scored"
        if python := self._other_python():
            return f"its packages are for Python {python}, so verify it with that"
        if self._has_other_data():
            return "the paper's data or baselines, as they were made here, are not the author's"
        return ""

    def for_a_failure(self, split: str, again: Measurement) -> str:
        if excuse := self._for_the_split(split):
            return excuse
        if again.exit.status is None:
            return "this machine may be slower"
        if not self.own_method.measured[0]:
            return "the paper's own method gets none here either"
        if _LACKS_SOFTWARE.search(f"{again.reason} {again.exit}"):
            return "the author's machine may have had that software"
        return _not_granted(self.stand_in.withheld(self.conversation.run.paper))

    def for_another_value(self, place: Place, repeats: Repeats) -> str:
        split, cell = place
        if excuse := self._for_the_split(split):
            return excuse
        papers = self.own_method.repeats(self.conversation, 1).get(place)
        if is_timed(place) and (repeats.spread or not papers or not _is_exact(papers)):
            return "it is a timing, which depends on the machine and its load"
        # Many evaluators give their worst value to a method that lacks something, and no lack raises a score.
        is_higher = repeats.mean > repeats.stored
        if is_higher == self.conversation.source.anchor().contract.higher_is_better(cell):
            return ""
        return _not_granted(self.stand_in.grantable(self.conversation.run.paper))

    def _for_the_split(self, split: str) -> str:
        if self.conversation.attempt.state.measured[split]["self_reported"]:
            return "its agent reported that itself, as the table says"
        return self.for_anything()

    def _other_python(self) -> str:
        """Returns the version for which the agent installed packages, if another runs them here."""
        sandbox = self.conversation.sandbox
        if sandbox.is_container or (sandbox.software and sandbox.software.python):
            return ""
        here = f"{sys.version_info.major}.{sys.version_info.minor}"
        packages = (_PACKAGES.fullmatch(path) for path, _ in guarded.walk(sandbox.workspace))
        return next((found[1] for found in packages if found and found[1] != here), "")

    def _has_other_data(self) -> bool:
        """A date in a file changes the digest too, so the paper's own scores must have moved as well."""
        here = prepared_files.digest_of(self.conversation.attempt.record.paper)
        if self.manifest and self.manifest.prepared.get(self.conversation.run.paper) == here:
            return False
        cells = self.own_method.repeats(self.conversation, 1).items()
        return bool(here) and not all(_is_exact(own) for place, own in cells if not is_timed(place))


def _not_granted(withheld: list[str]) -> str:
    return f"the sweep had {', '.join(withheld)}, which was not granted here" if withheld else ""
