"""Finds the stored scores of a paper's baselines that new measurements contradict.

They move no FNI, but a run's score files hold them, and a reader may quote them.
"""

from sciworld_lib.agents.conversation import Conversation
from sciworld_lib.records.events import ScoreFile
from sciworld_lib.runs.admission.verdict import TOLERANCE
from sciworld_lib.runs.repeats import Place, Values, measure_frozen, score_files
from sciworld_lib.scoring import noise
from sciworld_lib.scoring.noise import Repeats
from sciworld_lib.scoring.scores import parse_scores
from sciworld_lib.sharing.verification.excuses import is_timed


def contradicted_baselines(
    conversation: Conversation, again: dict[str, ScoreFile | None]
) -> dict[Place, Repeats]:
    """Returns the cells that get their published value here every time, and are stored with another."""
    anchor = conversation.source.anchor()
    stored = _values({split: conversation.attempt.state.scores(split) for split in again})
    doubtful: dict[Place, Repeats] = {}
    for place, value in _values(again).items():
        split, cell = place
        published = anchor.scores.get(split, {}).get(cell)
        is_a_baselines = published is not None and anchor.contract.is_baseline(cell.experiment, cell.method)
        if not is_a_baselines or place not in stored or is_timed(place):
            continue
        repeats = Repeats(stored[place], [value])
        if noise.is_same(anchor.scores[split][cell], value) and repeats.distance > TOLERANCE:
            doubtful[place] = repeats
    for _ in range(noise.FEWEST_REPEATS - 1):
        if not doubtful:
            break
        values = _values(score_files(measure_frozen(conversation)))
        for place, repeats in list(doubtful.items()):
            if place in values and noise.is_same(repeats.values[0], values[place]):
                repeats.values.append(values[place])
            else:
                del doubtful[place]
    return doubtful


def _values(files: dict[str, ScoreFile | None]) -> Values:
    scores = {split: parse_scores(document or {}) for split, document in files.items()}
    return {(split, cell): value for split in scores for cell, value in scores[split].items()}
