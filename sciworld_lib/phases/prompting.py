"""A run's prompts. The built-in ones are templates; a user's own are sent as they are."""

from pathlib import Path

import jinja2

from sciworld_lib.config.model import Agent, Paper, Sweep
from sciworld_lib.records.moves import EXECUTOR, REFLECTOR
from sciworld_lib.sandboxes.backends import BACKENDS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("prompts")), undefined=jinja2.StrictUndefined
)


def built_in_prompt(name: str) -> str:
    """As a start for a user's own."""
    return _TEMPLATES.get_template(f"{name}.md").render(paper=Paper("")).strip()


def render_prompts(sweep: Sweep, paper: Paper, mode: str, agent: Agent, lessons: list[str]) -> dict[str, str]:
    facts = {
        "paper": paper,
        "compute": sweep.compute,
        "hours": sweep.budget.hours,
        "is_container": BACKENDS[sweep.backend].is_container,
    }

    def text(name: str) -> str:
        """An empty text drops the preamble, and for any other prompt means the built-in one."""
        if sweep.prompts.get(name) or (name == "system" and name in sweep.prompts):
            return sweep.prompts[name]
        return _TEMPLATES.get_template(f"{name}.md").render(facts).strip()

    parts = list(map(text, ("system", mode, "environment")))
    parts += [_TEMPLATES.get_template("memory.md").render(lessons=lessons).strip()] if lessons else []
    others = ("continue", "reflect", "test", *((EXECUTOR, REFLECTOR) if agent.strategy else ()))
    return {"main": "\n\n".join(filter(None, parts))} | {name: text(name) for name in others}
