"""The `writeup` key of a sweep file that fits the schema."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sciworld_lib.config import agents
from sciworld_lib.config.model import CONTROLS, STAGES, Agent, Budget, Writeup
from sciworld_lib.config.validation import nearest

_COUNTS = ("variants", "replications", "analyses", "reviews", "repairs")


def problems(values: dict[str, Any]) -> Iterator[str]:
    if (given := values.get("writeup")) is None:
        return
    entries, stages, writer = values["agents"], given.get("stages", STAGES), given.get("agent")
    for stage, need in (("review", "paper"), ("revision", "review")):
        if stage in stages and need not in stages:
            yield f"writeup.stages has {stage}, which needs {need}. Add that."
    if isinstance(writer, str) and writer not in entries:
        yield f"writeup.agent is {writer!r}, which is no agent's label.{nearest(writer, entries)}"
    elif writer and (cli := (entries[writer] if isinstance(writer, str) else writer)["cli"]) in CONTROLS:
        yield f"writeup.agent has cli {cli}, which can't write. Name another."
    elif isinstance(writer, dict):
        yield from agents.helper_problems("writeup.agent", writer)
    if all(entry["cli"] in (("paper",) if writer else CONTROLS) for entry in entries.values()):
        fix = (
            "The paper control is not written up" if writer else "A control can't write, so set writeup.agent"
        )
        yield f"writeup is set, but there is no run for it. {fix}."
    budget = values.get("budget", {})
    has_cap = budget.get("sweep") or any("budget" in entry for entry in entries.values())
    if has_cap and "usd" not in given.get("budget", budget.get("run", {})):
        yield "writeup.budget.usd is missing. Set it, so that the caps can cover a write-up."


def load_writeup(given: dict[str, Any], loaded: dict[str, Agent], budget: Budget, project: Path) -> Writeup:
    """`budget` is a run's."""
    writer = given.get("agent")
    return Writeup(
        stages=[stage for stage in STAGES if stage in given.get("stages", STAGES)],
        runs=given.get("runs", "all"),
        agent=loaded[writer]
        if isinstance(writer, str)
        else writer and agents.helper("writeup.agent", writer, project),
        budget=Budget(**given["budget"])
        if "budget" in given
        else Budget(**asdict(budget) | {"turns": Budget.turns}),
        **{key: int(given[key]) for key in _COUNTS if key in given},
    )
