"""A run's prompts. The built-in ones are templates; a user's own are sent as they are."""

from pathlib import Path

import jinja2

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.paper import Paper
from sciworld_lib.gateway.caps import described
from sciworld_lib.gateway.experiments import Experiments
from sciworld_lib.records.state import EXECUTOR, REFLECTOR
from sciworld_lib.sandboxes.base import Sandbox

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("prompts")), undefined=jinja2.StrictUndefined
)


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def built_in_prompt(name: str) -> str:
    """Renders a built-in prompt without a paper, as a start for a user's own."""
    return _TEMPLATES.get_template(f"{name}.md").render(paper=Paper(""), has_public_answers=False).strip()


def render_prompts(sandbox: Sandbox, mode: str, agent: Agent, lessons: list[str]) -> dict[str, str]:
    sweep = sandbox.sweep
    is_sealed = sandbox.spec.is_sealed
    caps = described(sweep.budget_on(sandbox.paper.id))
    facts = {
        "paper": sandbox.paper,
        "compute": sweep.compute,
        "caps": [words for name, words in caps.items() if agent.is_paid or name == "hours"],
        "is_container": sandbox.is_container,
        "is_sealed": is_sealed,
        "has_public_answers": sandbox.spec.has_public_answers,
        "has_writable_system": sandbox.spec.has_writable_system,
        "artifacts": [artifact["source"] for artifact in sandbox.spec.verifier.get("artifacts", ())],
    }
    if is_sealed and sandbox.source:
        pages = {name: sandbox.source / f"briefing/{name}.md" for name in ("problem", "evaluation")}
        facts |= {name: page.read_text("utf-8").strip() for name, page in pages.items()}

    def text(name: str) -> str:
        """Returns the user's prompt or the built-in one. Only the system prompt may be set to nothing."""
        if sweep.prompts.get(name) or (name == "system" and name in sweep.prompts):
            return sweep.prompts[name]
        return _TEMPLATES.get_template(f"{name}.md").render(facts).strip()

    # A mode's prompt sends the agent to an evaluator, which a sealed task doesn't show.
    parts = list(map(text, ("system", "sealed" if is_sealed else mode, "environment")))
    if sandbox.spec.has_experiments:
        allowed = Experiments.of(sweep).in_words if agent.has_model else "no hosted model"
        parts.append(
            f"Your experiments may ask {allowed}. If the task names another, use one of these, and say so."
        )
    if agent.strategy:
        parts.append(sandbox.spec.search_note)
    if lessons:
        parts.append(_TEMPLATES.get_template("memory.md").render(lessons=lessons).strip())
    others = ["continue", "reflect", "test"]
    if agent.strategy:
        others += [EXECUTOR, REFLECTOR]
    return {"main": "\n\n".join(filter(None, parts))} | {name: text(name) for name in others}
