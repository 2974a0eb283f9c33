"""The `writeup` key of a sweep file. Jobs import this module, so the checks import their helpers late."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from sciworld_lib.config.agent import Agent, LabelOrAgent
from sciworld_lib.config.budget import Budget
from sciworld_lib.config.keys import Kind, from_file, key, to_file, whole
from sciworld_lib.config.plugins import CLIS
from sciworld_lib.config.sweep import STAGES, Sweep

_Stages = Annotated[
    list[str],
    Kind(
        "a list of different stages, such as [ablations, paper]",
        written=lambda: list[Annotated[str, Kind(written=lambda: Literal[STAGES])]],
        read=lambda given, _: [stage for stage in STAGES if stage in given],
        minItems=1,
        uniqueItems=True,
    ),
]
_Few = Annotated[int, whole(minimum=1, maximum=20)]


@dataclass(frozen=True)
class Writeup:
    """Says what follows a run."""

    expected: ClassVar = (
        "what follows a run, such as {stages: [ablations, analysis, paper, review, revision]}"
    )

    stages: _Stages = key("The stages to do. `review` needs `paper`, and `revision` needs `review`.")
    runs: Literal["all", "best"] = key(
        "With `best`, only each paper's run with the highest relative gain on the visible split is written "
        "up, once all its runs are final.",
        "all",
    )
    agent: Annotated[Agent | None, LabelOrAgent] = key(
        "The writer. The tuner's runs need one, and the `paper` control is not written up.",
        None,
        usual="the run's own",
    )
    budget: Budget = key(
        "The caps of one run's stages together, and `turns` for each.", Budget(), usual="a run's"
    )
    variants: _Few = key("The most ablations.", 3)
    replications: _Few = key("How often each ablation is measured.", 3)
    analyses: _Few = key("The most analyses.", 3)
    reviews: _Few = key("The number of reviews.", 3)
    repairs: Annotated[int, whole(minimum=0, maximum=20)] = key(
        "How often the writer is sent back with the harness's objections.", 3
    )

    @classmethod
    def read(cls, given: dict[str, Any], sweep: Sweep) -> Self:
        """Builds it from a valid entry. Without `stages`, as for `sw writeup`, it has them all."""
        from sciworld_lib.config.agent_entries import helper

        writeup = from_file(cls, {"stages": STAGES} | given, sweep.project)
        if "budget" not in given:
            writeup = replace(writeup, budget=replace(sweep.budget, turns=Budget.turns))
        writer = given.get("agent")
        if isinstance(writer, str):
            return replace(writeup, agent=sweep.agents[writer])
        return replace(writeup, agent=writer and helper("writeup.agent", writer, sweep.project))

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        agent = stored["agent"] and Agent.restore(stored["agent"])
        return replace(cls(**stored), agent=agent, budget=Budget(**stored["budget"]))

    def values(self, sweep: Sweep) -> dict[str, Any]:
        """Undoes `read`."""
        from sciworld_lib.config.file_values import agent_values

        values = to_file(self)
        if self.agent:
            is_named = self.agent.label in sweep.agents
            values["agent"] = self.agent.label if is_named else agent_values(self.agent, sweep.project)
        return values

    @staticmethod
    def problems(values: dict[str, Any]) -> Iterator[str]:
        """Yields what is wrong with the write-ups of a sweep file that fits the schema."""
        if (given := values.get("writeup")) is None:
            return
        for stage, need in (("review", "paper"), ("revision", "review")):
            if stage in given["stages"] and need not in given["stages"]:
                yield f"writeup.stages has {stage}, which needs {need}. Add that."
        entries = values["agents"]
        clis = [CLIS[entry["cli"]] for entry in entries.values()]
        if "agent" in given:
            yield from _writer_problems(given["agent"], entries)
            if all(cli.is_papers_method for cli in clis):
                yield "writeup is set, but there is no run for it. The paper control is not written up."
        elif all(cli.is_control for cli in clis):
            yield "writeup is set, but there is no run for it. A control can't write, so set writeup.agent."
        budget = values.get("budget", {})
        has_cap = budget.get("sweep") or any("budget" in entry for entry in entries.values())
        if has_cap and "usd" not in given.get("budget", budget.get("run", {})):
            yield "writeup.budget.usd is missing. Set it, so that the caps can cover a write-up."


def _writer_problems(writer: str | dict[str, Any], entries: dict[str, Any]) -> Iterator[str]:
    from sciworld_lib.config.agent_entries import helper_problems
    from sciworld_lib.config.validation import nearest

    entry = entries.get(writer) if isinstance(writer, str) else writer
    if entry is None:
        yield f"writeup.agent is {writer!r}, which is no agent's label.{nearest(writer, entries)}"
    elif CLIS[entry["cli"]].is_control:
        yield f"writeup.agent has cli {entry['cli']}, which can't write. Name another."
    elif isinstance(writer, dict):
        yield from helper_problems("writeup.agent", writer)
