"""The part of a served page that says what the runs are doing now."""

from collections import Counter
from dataclasses import replace

from sciworld_lib.config.run import Run
from sciworld_lib.report.pages.templating import STYLE, templates_in
from sciworld_lib.sweep.inspection.survey import Sighting, Survey
from sciworld_lib.sweep.live import FINAL, QUEUED, WAITING, WORKING

# The first page lists this many runs of each activity, in this order.
_MOST_LISTED = {WORKING: 500, QUEUED: 100, WAITING: 50}
_TEMPLATES = templates_in(STYLE.parent)


def of_sweep(survey: Survey, spared: set[Run]) -> str:
    survey = replace(survey, runs={run: one for run, one in survey.runs.items() if run not in spared})
    counts = Counter(sighting.live.activity for sighting in survey.runs.values())
    listed = [one for activity in _MOST_LISTED for one in _first_of(survey, activity)]
    return _TEMPLATES.get_template("now_sweep.html").render(
        survey=survey,
        counts={activity: counts[activity] for activity in (*_MOST_LISTED, FINAL)},
        listed=listed,
        unlisted=len(survey.runs) - counts[FINAL] - len(listed),
    )


def of_run(survey: Survey, run: Run) -> str:
    return _TEMPLATES.get_template("now_run.html").render(survey=survey, one=survey.runs[run])


def _first_of(survey: Survey, activity: str) -> list[Sighting]:
    """Lists the runs of one activity. Those that an error or a stop has left open come first."""
    found = [one for one in survey.runs.values() if one.live.activity == activity]
    if activity == WAITING:
        found.sort(key=lambda one: one.row.outcome == "pending")
    return found[: _MOST_LISTED[activity]]
