"""Repeats the measurement of a frozen method, and of the paper's own, to tell noise from a contradiction."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.files import guarded
from sciworld_lib.measure.evaluators import Measurement, leave_scores, measure
from sciworld_lib.measure.snapshot import restore
from sciworld_lib.records.events import ScoreFile
from sciworld_lib.runs.phases.measurements import choice_of
from sciworld_lib.scoring import noise
from sciworld_lib.scoring.noise import Repeats
from sciworld_lib.scoring.scores import SPLIT_NAMES, Anchor, Cell, Choice, parse_scores
from sciworld_lib.search.control import measure_method, with_the_papers_method
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.sources.source import read_coefficients
from sciworld_lib.tasks.workspace import options_of
from sciworld_lib.text import count, say

Place = tuple[str, Cell]  # This is a split, and one of the paper's cells in it.
Values = dict[Place, float]


class Agreement(NamedTuple):
    """How stored scores stand to new ones. `level` is one of `noise.LEVELS`, for the worst cell."""

    level: str = noise.SAME
    words: str = ""
    contradicted: tuple[tuple[Place, Repeats], ...] = ()  # These are all the cells at that level.


def restore_frozen(conversation: Conversation) -> None:
    state = conversation.attempt.state
    sandbox = conversation.sandbox
    assert state.setup and state.frozen
    restore(conversation.attempt.record.snapshot, state.frozen["sha256"], sandbox.workspace)
    if state.setup["home"] != sandbox.home:
        move_home(sandbox.workspace, {state.setup["home"]})


def measure_frozen(conversation: Conversation) -> dict[str, Measurement]:
    """Measures a fresh copy of the snapshot on each split that the run was measured on."""
    attempt = conversation.attempt
    sandbox = conversation.sandbox
    restore_frozen(conversation)
    env = conversation.credentials.passed_through
    found: dict[str, Measurement] = {}
    for split in attempt.state.measured:
        found[split] = measure_method(attempt, sandbox, split, options_of(attempt.state), env)
        leave_scores(sandbox, score_files(found))
    return found


def score_files(measurements: dict[str, Measurement]) -> dict[str, ScoreFile | None]:
    return {split: one.scores for split, one in measurements.items()}


def values_of(anchor: Anchor, files: dict[str, ScoreFile | None], choice: Choice) -> Values:
    """Returns the method's value for each of the paper's cells that it has reported."""
    values: Values = {}
    for split, document in files.items():
        scores = parse_scores(document or {})
        reported = (cell for cell in anchor.scored(split) if choice.cell(cell) in scores)
        values |= {(split, cell): scores[choice.cell(cell)] for cell in reported}
    return values


def counted_places(conversation: Conversation) -> set[Place]:
    """Returns the cells that move a gain or an FNI. Others, such as a run time, may differ freely."""
    anchor = conversation.source.anchor()
    places = {(split, cell) for split in anchor.scores for cell in anchor.scored(split)}
    weighted = {(split, cell) for split, cell in places if anchor.contract.weight(cell)}
    files = read_coefficients(conversation.attempt.record.paper.coefficients, conversation.run.mode)
    for split, file in files.items():
        weighted |= {(split, cell) for cell, entry in file.cells.items() if entry.get("coefficient")}
    return weighted & places or places


@dataclass
class PapersMethod:
    """The measurements of one paper's own method on this machine, which all of its runs share."""

    measured: list[Values] = field(default_factory=list)

    def repeats(self, conversation: Conversation, times: int) -> dict[Place, Repeats]:
        """Measures it until there are that many, and sets each cell beside its published score."""
        anchor = conversation.source.measurable_anchor()
        if len(self.measured) < times:
            self._measure(conversation, anchor, times)
        found = {}
        for split in anchor.scores:
            for cell, published in anchor.scored(split).items():
                if values := [one[split, cell] for one in self.measured if (split, cell) in one]:
                    found[split, cell] = Repeats(published, values)
        return found

    def _measure(self, conversation: Conversation, anchor: Anchor, times: int) -> None:
        attempt = conversation.attempt
        # The published scores were not measured on a search's validation set.
        sandbox = replace(conversation.sandbox, workspace=attempt.record.papers_workspace, is_searching=False)
        try:
            sandbox, options = with_the_papers_method(
                attempt, sandbox, conversation.credentials.passed_through
            )
            while len(self.measured) < times:
                found = {
                    split: measure(attempt, sandbox, split, options, is_papers_method=True)
                    for split in anchor.scores
                }
                self.measured.append(values_of(anchor, score_files(found), Choice()))
        finally:
            guarded.remove(sandbox.workspace)


def agreement(
    conversation: Conversation,
    again: dict[str, ScoreFile | None],
    paper: PapersMethod,
    also: Collection[Place] = (),
) -> Agreement:
    """Compares the run's scores that count, and the cells in `also`, with those of the splits in `again`.

    Scores that are the same cost nothing more. Otherwise it measures until the noise is known.
    """
    state = conversation.attempt.state
    anchor = conversation.source.anchor()
    choice = choice_of(state)
    stored = values_of(anchor, {split: state.scores(split) for split in again}, choice)
    first = values_of(anchor, again, choice)
    places = sorted({*counted_places(conversation), *also} & stored.keys() & first.keys())
    cells = {place: Repeats(stored[place], [first[place]]) for place in places}
    if all(noise.is_same(stored[place], first[place]) for place in places):
        return Agreement()
    say(f"The scores of {conversation.run} differ. Measuring its noise, and the paper's ...")
    papers = paper.repeats(conversation, noise.FEWEST_REPEATS)
    findings: dict[Place, str | None] = {}
    for _ in range(noise.MOST_REPEATS - 1):
        values = values_of(anchor, score_files(measure_frozen(conversation)), choice)
        for place in cells.keys() & values.keys():
            cells[place].values.append(values[place])
        findings = {place: own.finding(papers.get(place), len(cells)) for place, own in cells.items()}
        if noise.CONTRADICTED in findings.values() or None not in findings.values():
            break
    levels = {place: finding or noise.UNDECIDED for place, finding in findings.items()}
    worst = max(places, key=lambda place: (noise.LEVELS.index(levels[place]), cells[place].distance))
    contradicted = tuple((place, cells[place]) for place in places if levels[place] == noise.CONTRADICTED)
    return Agreement(levels[worst], in_words(worst, cells[worst]), contradicted)


def in_words(place: Place, repeats: Repeats) -> str:
    split, cell = place
    again = f"{repeats.mean:.6g}" + (f" +/- {repeats.spread:.2g}" if repeats.spread else "")
    return (
        f"{cell.metric} in {cell.experiment} on the {SPLIT_NAMES[split]} split is stored as "
        f"{repeats.stored:.6g}, and is {again} in {count(len(repeats.values), 'new measurement')}"
    )
