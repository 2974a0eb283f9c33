"""The files that restate the journal: the outputs of setup, main and test, and `sw`'s stats.json."""

from collections import Counter
from typing import Any

from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State, Turn


def write_view(record: Record, phase: str, state: State) -> None:
    assert state.setup
    view: dict[str, Any]
    if phase == "setup":
        for name, text in state.setup["prompts"].items():
            write_text(record.folder / f"prompt_{name}.md", text + "\n")
        paths = {"workspace": str(record.workspace), "source": str(record.paper.source)}
        view = state.setup["run"] | paths
    elif phase == "main":
        ended = state.main or {}
        view = {"done": True, "outcome": ended.get("outcome"), "reason": ended.get("reason", "")}
    else:
        view = state.measured.get("test", {}).get("scores") or {}
    write_json(record.view(phase), view)


def write_stats(record: Record, cli: str, state: State) -> None:
    turns = [_turn_stats(cli, turn) for turn in state.turns.values()]
    sums = ("input_tokens", "output_tokens", "num_turns", "duration_s")
    total = {key: sum(turn[key] for turn in turns) for key in sums} | {
        "cost_usd": state.usage.usd,
        "tool_uses": sum((Counter(turn["tool_uses"]) for turn in turns), Counter()),
    }
    write_json(record.stats, {"scaffold": cli, "turns": turns, "cumulative_stats": total})


def _turn_stats(cli: str, turn: Turn) -> dict[str, Any]:
    return {
        "phase": turn.phase,
        "agent": turn.cli or cli,
        "session_id": turn.conversation,
        "input_tokens": turn.usage.tokens - turn.usage.output,
        "output_tokens": turn.usage.output,
        "num_turns": turn.usage.requests,
        "duration_s": turn.seconds,
        "cost_usd": turn.usage.usd,
        "tool_uses": turn.tool_uses,
        "errors": [turn.reason] if turn.reason else [],
        "turn": turn.number,
    }
