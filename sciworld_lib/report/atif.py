"""A run's trajectory in Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Iterator
from typing import Any

from sciworld_lib.agents.transcript import turn_entries
from sciworld_lib.config.agent import Agent
from sciworld_lib.records.circumstances import Conditions
from sciworld_lib.records.layout import Record
from sciworld_lib.records.results import tallies
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Entry
from sciworld_lib.report.rows import Row

VERSION = "ATIF-v1.6"


def run_facts(row: Row) -> dict[str, Any]:
    """Returns what a trajectory's `extra` says of its run, under the names of the columns of runs.tsv."""
    scores = ("fni", "fni_train", "fni_test", "fni_counted", "relative_gain", "bounded_gain")
    facts = {name: getattr(row, name) for name in ("outcome", "reason", "flags", "seal", *scores)}
    return row.run._asdict() | facts | row.native._asdict() | {"cost_usd": row.usage and row.usage.usd}


def atif_text(row: Row, agent: Agent, record: Record, state: State) -> Iterator[str]:
    """Yields the JSON document in pieces, so that no trajectory has to fit in memory."""
    usage = state.usage
    count = 0
    head = {
        "schema_version": VERSION,
        "session_id": state.conversation or str(row.run),
        "agent": {
            "name": agent.cli,
            "version": ", ".join(Conditions.of(state).cli_version) or "unknown",
            "model_name": agent.model,
        },
        "extra": run_facts(row) | {"pinned": state.setup and state.setup["run"]["pinned"]},
    }
    yield json.dumps(head).removesuffix("}") + ', "steps": ['
    for number, turn in state.turns.items():
        for step in _joined(turn_entries(record, number, turn.cli or agent.cli), f"{number}-"):
            count += 1
            extra = {"turn": number, "phase": turn.phase}
            if turn.move:
                extra |= {"move": turn.move, "role": turn.purpose}
            separator = ",\n" if count > 1 else "\n"
            yield separator + json.dumps({"step_id": count} | step | {"extra": extra})
    tokens = {
        "total_prompt_tokens": usage.tokens - usage.output,
        "total_completion_tokens": usage.output,
        "total_cached_tokens": usage.cache_read,
    }
    requests = {"requests": usage.requests, "estimated_requests": tallies(state)["estimates"]}
    totals = {
        **(dict.fromkeys(tokens) if agent.is_unmetered else tokens),
        "total_cost_usd": usage.usd,
        "total_steps": count,
        "extra": dict.fromkeys(requests) if agent.is_unmetered else requests,
    }
    yield f'\n], "final_metrics": {json.dumps(totals)}}}\n'


def _joined(steps: Iterator[Entry], prefix: str) -> Iterator[dict[str, Any]]:
    """Joins what the model said, its calls and their results into one step of ATIF.

    The ids of calls repeat between turns, so each gets the turn's `prefix`.
    """
    joined: dict[str, Any] = {}
    for step in steps:
        if step.kind == "prompt":
            if joined:
                yield joined
            joined = {}
            yield {"source": "user", "message": step.text}
            continue
        if step.kind != "result" and "observation" in joined:
            yield joined
            joined = {}
        joined = joined or {"source": "agent", "message": ""}
        if step.kind == "call":
            made = {"tool_call_id": prefix + step.id, "function_name": step.name, "arguments": step.arguments}
            joined.setdefault("tool_calls", []).append(made)
        elif step.kind == "result":
            # A result may name only a call of its own step, and a slow command's comes later.
            is_own = any(made["tool_call_id"] == prefix + step.id for made in joined.get("tool_calls", ()))
            result = {"source_call_id": prefix + step.id if is_own else None, "content": step.text}
            joined.setdefault("observation", {"results": []})["results"].append(result)
        else:
            key = "message" if step.kind == "text" else "reasoning_content"
            joined[key] = "\n\n".join(filter(None, [joined.get(key), step.text]))
    if joined:
        yield joined
