"""A verifier's several rewards. Harbor keeps them apart, and a run's one score is their mean."""

from contextlib import suppress
from typing import Any

from sciworld_lib.scoring.scores import number

# What a run reports has each reward under its name, after this word.
_REWARD = "reward: "
_KEY = "_rewards"


def with_mean_reward(document: dict[str, Any], anchors: dict[str, Any]) -> dict[str, Any]:
    """Completes a score file that has rewards by name. `anchors` is that of the task's own solution.

    As in Harbor, a reward that the verifier leaves out is 0.
    """
    if not isinstance(given := document.get(_KEY), dict):
        return document
    rewards = {name: number(given.get(name)) or 0 for name in anchors.get(_KEY, {}) | given}
    if len(rewards) < 2:
        return document
    mean = sum(value / len(rewards) for value in rewards.values())
    return document | {
        "experiments": {"task": {"results": {"solution": {"reward": mean}}}},
        "_task": {_REWARD + name: str(value) for name, value in rewards.items()},
    }


def mean_rewards(reports: list[dict[str, str]]) -> dict[str, float]:
    """Returns each reward's mean over what some runs have reported, which is what Harbor prints."""
    means: dict[str, float] = {}
    for name, text in sorted(pair for report in reports for pair in report.items()):
        if name.startswith(_REWARD):
            with suppress(ValueError):
                means[name] = means.get(name, 0) + float(text) / len(reports)
    return means
