"""What is amiss with a sweep's judge and its experiments' models, found before the first job."""

from collections.abc import Iterator

from sciworld_lib.agents.access import Credentials, judges_upstream, named_variables
from sciworld_lib.config.credentials import pasting_problem, variables
from sciworld_lib.config.judge import about_the_judge
from sciworld_lib.gateway.experiments import Experiments
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.gateway.providers import every_key
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.text import some


def config_problems(plan: Plan) -> Iterator[str]:
    sweep = plan.sweep
    judge = sweep.judge
    scored = [name for name, spec in plan.specs.items() if spec.is_scored_by_judge]
    if scored and not judge and not sweep.only_admits:
        yield f"A model scores {some(scored, 1)}, but `judge` is missing. Set it, as in {{model: gpt-4.1}}."
    if judge and not judge.guides_search and (labels := _searching(plan)):
        yield (
            f"The search of {some(labels, 3)} would optimise against the judge that gives its final score. "
            "Remove its strategy, or set judge.guides_search and have the tables say so."
        )
    if judge and _is_judge_needed(plan) and sweep.usd and not has_price(judge.agent):
        yield f"budget.sweep.usd is set, but the price of {judge.model} is unknown. Set judge.price."
    # Another notice tells of the tasks that are refused.
    refused = plan.anchoring - plan.specs.keys()
    for label, agent in sweep.agents.items():
        papers = {run.paper for run in plan.open if run.agent == label} if agent.only_answers else set()
        if others := sorted(papers.difference(scored, refused)):
            yield f"{label} only answers a question, and {some(others, 1)} needs a method. Split the sweep."
        if agent.only_answers and agent.strategy:
            yield f"agents.{label}.strategy is set, but cli {agent.cli} answers only once. Remove it."
        if agent.runs_for_free and (sweep.usd or agent.usd) and _has_paid_experiments(plan):
            yield (
                f"{label} has no price, so no dollars are set aside for its experiments' requests. "
                f"Give agents.{label}.price a rate above 0, or set `experiment_models: {{}}`."
            )
    if _has_paid_experiments(plan):
        yield from _unbounded_experiments(plan)
    if _has_experiments(plan) and not sweep.only_admits:
        yield from _experiments_without_gateway(plan)


def _unbounded_experiments(plan: Plan) -> Iterator[str]:
    """Finds the agents whose experiments nothing but time would end.

    An agent's own requests come one after another, but a program can send thousands at once.
    """
    budget = plan.sweep.budget
    # A run with no cap on time pauses at a sum of dollars.
    if not budget.hours or budget.usd or budget.tokens or budget.fresh_tokens or budget.requests:
        return
    for label in _experimenting(plan):
        if any(member.has_model and not member.only_answers for member in plan.sweep.agents[label].members):
            yield (
                f"Only time would limit what the experiments of {label} spend. "
                "Set budget.run.usd, or budget.run.tokens."
            )


def machine_problems(plan: Plan) -> Iterator[str]:
    sweep = plan.sweep
    if _has_experiments(plan):
        yield from Experiments.of(sweep).problems()
    known = variables(sweep.project)
    if not _is_judge_needed(plan) or not (upstream := judges_upstream(sweep, known)):
        return
    if problem := pasting_problem(sweep.project, list(upstream.variables)) or upstream.problem():
        yield about_the_judge(problem)
    given = set(sweep.passthrough_env)
    given.update(name for agent in sweep.members if agent.is_unmetered for name in named_variables(agent))
    given.update(
        name for agent in sweep.members for server in agent.mcp.values() for name in server.variables
    )
    for name in sorted(given & known.keys()):
        if known[name].strip() in upstream.secrets:
            yield (
                f"{name} holds the judge's key, and the sweep file gives it to agents. Take it out there, or "
                "name a key of the judge's own in judge.api_key_env."
            )


def _experiments_without_gateway(plan: Plan) -> Iterator[str]:
    """Finds the agents that have no gateway, where their experiments should or could ask a model."""
    sweep = plan.sweep
    experiments = Experiments.of(sweep)
    may_ask = bool(experiments.keys if sweep.experiment_models is None else sweep.experiment_models)
    for label in _experimenting(plan):
        members = [one for one in sweep.agents[label].members if not (one.has_model or one.is_control)]
        for member in members:
            mend = "Give it a `model`" if member.abilities.is_metered("any") else "Leave it out"
            problem = f"{member.label} has no gateway, so no cap could hold its experiments' requests."
            given = Credentials.find(sweep, member).passed_through | member.env
            keys = sorted(
                name for name in given if name in every_key() or given[name].strip() in experiments.keys
            )
            if keys:
                yield f"{problem} {mend}, or don't hand it {keys[0]}."
            elif may_ask:
                yield f"{problem} {mend}, or allow them no model with `experiment_models: {{}}`."


def warnings(plan: Plan) -> Iterator[str]:
    sweep = plan.sweep
    if sweep.judge and sweep.judge.guides_search and (labels := _searching(plan)):
        yield f"The search of {some(labels, 3)} optimises against the judge that gives its final score."
    if sweep.only_admits or not _has_experiments(plan):
        return
    experiments = Experiments.of(sweep)
    if sweep.experiment_models is None and not experiments.keys:
        yield "Experiments can ask no hosted model, as no provider's key is set."
    elif sweep.experiment_models is None:
        allowed = experiments.in_words
        yield f"Experiments may ask {allowed}, inside each run's caps. Set `experiment_models` to choose."


def _experimenting(plan: Plan) -> list[str]:
    """Lists the agents that have an open run on a task with experiments."""
    papers = {name for name, spec in plan.specs.items() if spec.has_experiments}
    return sorted({run.agent for run in plan.open if run.paper in papers})


def _searching(plan: Plan) -> list[str]:
    """Lists the agents that have a strategy, and an open run that the judge scores."""
    scored = {name for name, spec in plan.specs.items() if spec.is_scored_by_judge}
    labels = {run.agent for run in plan.open if run.paper in scored} if scored else set()
    return sorted(label for label in labels if plan.sweep.agents[label].strategy)


def _is_judge_needed(plan: Plan) -> bool:
    return any(spec.judged for spec in plan.specs.values())


def _has_experiments(plan: Plan) -> bool:
    return any(spec.has_experiments for spec in plan.specs.values())


def _has_paid_experiments(plan: Plan) -> bool:
    models = plan.sweep.experiment_models
    is_paid = models is None or any(not one.price or any(one.price.values()) for one in models.values())
    return is_paid and _has_experiments(plan)
