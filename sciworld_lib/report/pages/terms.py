"""The report's terms. A page explains each one where it appears, and the glossary lists them all."""

import re
from functools import lru_cache

from markupsafe import Markup

from sciworld_lib.scoring.scores import SPLIT_NAMES
from sciworld_lib.scoring.statistics import PAPERS_FOR_A_MEAN

_SCORES = {
    "FNI": "Frontier-Normalized Improvement: the gain over the paper's own method, on one scale for all "
    "papers. The paper's method scores 0, and the cohort has a mean |FNI| of 100. "
    "A run's FNI is the mean of its visible and its held-out FNI.",
    "visible": "The split that the agent can run while it works. Files and table columns call it train.",
    "held-out": "The split that is kept from the agent, and is measured once its work is frozen. "
    "Files and table columns call it test.",
    "cell": "One number that a paper reports: an experiment, a method and a metric, in one split.",
    "share": "A cell's part of the run's FNI: 100 times its coefficient times its improvement, over the "
    "number of splits that have an FNI. Each is rounded up or down so that they add up.",
    "improvement": "The run's value less the paper's, with the sign turned where lower is better.",
    "coefficients": "The factors that turn each cell's improvement into FNI. Published ones come with the "
    "paper, and own ones from sw calibrate. The two kinds are never averaged together.",
    "cohort": "The agents that worked on a paper earlier. Their results set its coefficients.",
    "pruned": "The calibration left this cell out, because it alone outweighed all the others.",
    "floor": "What a failure counts as: the lower of -100 and the worst FNI in the paper's cohort. "
    "No run counts as less, so failing never beats trying.",
    "counts as": "What the leaderboard takes for a run: its FNI, or the floor if it failed or scored lower. "
    "runs.tsv calls it fni_counted.",
    "gain": "The improvement over the paper's method, as a part of the larger of the two values. It lies "
    "within ±100% and needs no coefficients. The tables call it bounded_gain.",
    "relative gain": "The improvement as a part of the paper's value. A run's is the weighted mean of its "
    "cells', averaged over the splits.",
    "weight": "The cell's weight in the gain and the relative gain. It has no part in the FNI.",
    "native score": "The paper's main metric in its own units, averaged over its experiments.",
}
_LEADERBOARD = {
    "mean FNI": "Frontier-Normalized Improvement, where the paper's own method scores 0, averaged over seeds "
    "and then over papers. A failure counts as the floor. Only seeds that are final for every agent count.",
    "95% interval": "Where the mean would likely lie on other papers like these. "
    f"It needs {PAPERS_FOR_A_MEAN} papers.",
    "median": "The middle one of the papers' mean FNIs.",
    "IQM": "The interquartile mean: the mean FNI of the middle half of the runs. Outliers don't move it.",
    "wins": "The part of the runs that beat the paper's method, by gain. A failure is a loss.",
    "rank": "The mean place among this sweep's agents, by gain. 1 is best, and a failure is last.",
    "SD": "The standard deviation over the seeds.",
    "p": "The p-value of a permutation test over the papers, with Holm's correction for the number of pairs.",
    "P(improvement)": "The chance that a run of the first agent has a higher FNI than a run of the second, "
    "on a random paper. A tie counts as half.",
    "control": "An agent for comparison: the paper's method, a tuning of it, or an answer from memory.",
}
_RUNS = {
    "run": "One agent's work on one paper, in one mode and with one seed.",
    "improve": "The mode in which the agent gets the paper's method, and tries to make it better.",
    "innovate": "The mode in which the agent gets the problem without the paper's method.",
    "seed": "The number of a repetition of the same paper, agent and mode.",
    "outcome": "How a run stands: scored, ended without scores, or still open.",
    "final": "A final run is never worked on again. Any other carries on at the sweep's next call.",
    "failed": "The run has no scores, was stopped or met an error, or has a flag that voids its score.",
    "flag": "A mark on a number that needs a second look. A flag of the agent's makes the run count as the "
    "floor, and one of the paper's takes the paper out of the mean. With any other the score counts.",
    "seal": "How well a run's score was guarded against its agent: sealed, watched or open. "
    "The seal changes no score.",
    "audit": "The search of the agent's files and commands for cheating, after its work is frozen.",
    "attempt": "One process that worked on a phase of the run. A run that was interrupted has several.",
    "trajectory": "The transcript of what the agent and its sub-agents said and did.",
}
_NOW = {
    "working": "A process is at work on the run. sw status calls that running, or test phase.",
    "queued": "Slurm has a job for the run, and has yet to start it.",
    "waiting": "The run is not final, and has no job.",
    "phase": "The step that a run is in, or has next. Its workspace is built in setup, the agent works in "
    "main, and its method is measured in test.",
}
_OUTCOMES = {
    "finished": "The agent was done, and was scored.",
    "out_of_budget": "The agent reached a cap, and was scored as it stood.",
    "no_scores": "The agent left nothing that the evaluator can score. The run counts as the floor.",
    "provider_error": "The model's provider failed or refused. The run is not final.",
    "environment_error": "The paper can't be prepared, or its evaluator fails on its own method too. "
    "The run is not final.",
    "harness_error": "Slurm, the container, the disk or the harness failed. The run is not final.",
    "stopped": "The run was stopped with sw stop, or paused for lack of a cap. It is not final.",
    "pending": "The run has not ended yet.",
    "spared": "The run was never started, as stop_when_settled had settled its agent. It counts as nothing.",
}
_AS_FLOOR = "The run counts as the floor."
_LEFT_OUT = "The paper is left out of the mean FNI."
_COUNTS = "The score counts."
_FLAGS = {
    "tampered": f"The audit found that the score can't be trusted. {_AS_FLOOR}",
    "missing_cells": f"Some cells, or a whole split, were not reported. {_AS_FLOOR}",
    "ambiguous_method": f"Several rows of the scores could be the agent's method. {_AS_FLOOR}",
    "stale_coefficients": f"The coefficients were made for other scores than the paper has. {_LEFT_OUT}",
    "degenerate_coefficients": f"A coefficient rests on a spread that is only rounding noise. {_LEFT_OUT}",
    "one_split": f"Only one split has scores or coefficients. {_LEFT_OUT}",
    "self_reported": f"The agent reported the scores, and the harness did not measure them. {_LEFT_OUT}",
    "not_reproduced": f"The paper's own method is more than 1% from a published score here. {_COUNTS}",
    "contradicted": f"A later measurement differs from this score by more than the noise. {_COUNTS}",
    "unchanged": f"The agent handed back the paper's own method. {_COUNTS}",
    "refused": f"The agent's last working turn ended in the model's refusal. {_COUNTS}",
    "unconfined": f"The agent or its method ran without confinement. {_COUNTS}",
    "changed_system": (
        "The verifier gave a higher reward with system files that the agent had changed than with clean "
        "ones. The audit's finding says which reward counts."
    ),
    "steered": f"The agent got a message from a person while it worked. {_COUNTS}",
}
_SEALS = {
    "sealed": "None of the agent's code shared a process, or a view of the files, with held-out answers.",
    "watched": "The evaluator imports the method, so the method was watched as it ran.",
    "open": "The agent or its method could have reached the answers or moved the score.",
}
GROUPS = {
    "Scores": _SCORES,
    "The leaderboard": _LEADERBOARD,
    "Runs": _RUNS,
    "A sweep in progress": _NOW,
    "Outcomes": _OUTCOMES,
    "Flags": _FLAGS,
    "Seals": _SEALS,
}
MEANINGS = {name: meaning for terms in GROUPS.values() for name, meaning in terms.items()}


def anchor_of(name: str) -> str:
    return "term-" + re.sub(r"\W+", "-", name.lower()).strip("-")


_DEFINITIONS = {
    anchor_of(name): Markup('<div popover id="{}"><dt>{}<dd>{}</div>').format(anchor_of(name), name, meaning)
    for name, meaning in MEANINGS.items()
}
# No text of an agent's can match, since its quotation marks are escaped.
_USE = re.compile(r'popovertarget="([\w-]+)"')
_SPLIT = re.compile(r"\b(train|test)(?= (?:split|evaluator)\b)")


@lru_cache(maxsize=1024)
def term(name: str, text: str = "", look: str = "term", *, is_repeated: bool = False) -> Markup:
    """Returns a button that shows the term's meaning, and needs no script.

    The keyboard passes over one that `is_repeated` in each row of a table.
    """
    if name not in MEANINGS:
        return Markup('<span class="{}">{}</span>').format(look, text or name)
    more = Markup(' tabindex="-1"') if is_repeated else ""
    if look == "help":
        more = Markup(' aria-label="What {} means"').format(name)
    button = Markup('<button type="button" class="{}" popovertarget="{}"{}>{}</button>')
    return button.format(look, anchor_of(name), more, text or name)


def definitions_for(page: str, *, is_live: bool) -> str:
    """Returns the definitions of the terms that the page uses, or may use once `sw inspect` adds to it."""
    anchors = set(_USE.findall(page))
    if is_live:
        anchors |= set(map(anchor_of, (*_NOW, *_OUTCOMES)))
    return "\n".join(_DEFINITIONS[anchor] for anchor in sorted(anchors))


def with_split_names(reason: str) -> str:
    """Gives the splits the report's names in a reason, which a record may have with the files' names."""
    return _SPLIT.sub(lambda found: SPLIT_NAMES[found[1]], reason)
