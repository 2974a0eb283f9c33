"""What a user should know of `checkpoints` before the sweep is paid for."""

from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.config.budget import Checkpoints
from sciworld_lib.config.plugins import has_known_usage
from sciworld_lib.errors import UserError
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.measure.checkpoints.shelf import refusal
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.text import count, some


def checkpoint_notices(plan: Plan, settings: Checkpoints) -> Iterator[str]:
    points = settings.points
    if not points:
        yield "`checkpoints` names no point, so no checkpoint is kept."
        return
    yield (
        f"With checkpoints, a run has up to {count(len(points), 'more measurement')} of each split, in more "
        "jobs if need be. While it works, they take a copy of its workspace and of the changes to that, at "
        f"most {settings.max_size:,} MB. The disk's forecast has only what final runs keep of them."
    )
    for point in points:
        if (cap := getattr(plan.sweep.budget, point.kind)) and point.amount > cap:
            yield f"The point {point.amount:,.10g} is above budget.run.{point.kind}, so runs end before it."
    yield from _uncounted(plan, settings)
    yield from _refused(plan)


def _uncounted(plan: Plan, settings: Checkpoints) -> Iterator[str]:
    agents = plan.sweep.agents.values()
    unmetered = [one.label for one in agents if not has_known_usage(one.cli, one.model)]
    unpriced = [one.label for one in agents if one.has_model and not (has_price(one) or one.is_free)]
    if settings.usd and (unmetered or unpriced):
        yield f"The dollars of {some(unmetered + unpriced)} are not counted, so those points have no score."
    if settings.tokens and unmetered:
        yield f"The tokens of {some(unmetered)} are not counted, so those points have no score."


def _refused(plan: Plan) -> Iterator[str]:
    are_searches = [bool(agent.strategy) for agent in plan.sweep.agents.values()]
    refused: dict[str, list[str]] = {}
    for name in sorted(plan.sweep.papers):
        spec = plan.specs.get(name) or _spec_of(plan.sweep.papers[name].path)
        if reason := refusal(spec, is_search=all(are_searches)):
            only = " but in searches" if any(are_searches) and not refusal(spec, is_search=True) else ""
            refused.setdefault(f"{only}: {reason}", []).append(name)
    for why, names in refused.items():
        yield f"The runs of {some(names, len(names))} have no checkpoints{why}."


def _spec_of(path: str | None) -> Spec:
    """Returns the spec of a task that is not imported yet. Another notice tells of one that is refused."""
    try:
        task = format_of(Path(path)) if path else None
        return task.spec() if task else Spec()
    except UserError:
        return Spec()
