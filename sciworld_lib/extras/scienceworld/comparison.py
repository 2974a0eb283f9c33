"""The table across models. It compares only models that played the same game, on episodes that all scored."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from sciworld_lib.errors import UserError
from sciworld_lib.extras.scienceworld import tasks
from sciworld_lib.extras.scienceworld.results import ROOT, SETTINGS, Played, read_episode, summarise
from sciworld_lib.extras.scienceworld.tasks import Case
from sciworld_lib.files.atomic import read_json
from sciworld_lib.report.terminal import print_table
from sciworld_lib.text import count, one_line, shown

# Models share a table only if these settings are equal.
_OF_THE_GAME = ("split", "steps", "simplifications", "simulator", "prompt")
# These settings may rightly differ between models, and are then named under the table.
_OF_THE_MODEL = ("max_tokens", "temperature")


@dataclass(frozen=True)
class _Output:
    """The folder of one model."""

    folder: Path
    settings: dict[str, Any]
    episodes: dict[Case, Played]

    @property
    def scores(self) -> dict[Case, float]:
        return {case: one.score for case, one in self.episodes.items() if one.score is not None}


def compare(folders: Sequence[Path], patterns: Sequence[str], limit: int | None) -> list[dict[str, Any]]:
    """Returns a table for each game that was played. `patterns` and `limit` narrow the episodes."""
    games = defaultdict(list)
    for folder in _outputs_in(folders or [ROOT]):
        settings = read_json(folder / SETTINGS)
        if not settings.keys() >= {"model", *_OF_THE_GAME, *_OF_THE_MODEL}:
            raise UserError(f"{folder / SETTINGS} is damaged, or is not of this benchmark.")
        cases = tasks.choose(patterns, settings["split"], limit)
        episodes = {case: played for case in cases if (played := read_episode(folder, case))}
        games[tuple(settings[name] for name in _OF_THE_GAME)].append(_Output(folder, settings, episodes))
    return [_table(outputs) for outputs in games.values()]


def _outputs_in(folders: Sequence[Path]) -> list[Path]:
    """Returns each folder that is an output, or else the outputs in it."""
    found: dict[Path, Path] = {}
    for folder in folders:
        files = list(folder.glob(SETTINGS)) or sorted(folder.glob(f"*/{SETTINGS}"))
        if not files:
            raise UserError(f"{folder} holds no output of `sw scienceworld`. Name the folders to compare.")
        found |= {file.parent.resolve(): file.parent for file in files}
    return list(found.values())


def _table(outputs: list[_Output]) -> dict[str, Any]:
    scored = [one for one in outputs if one.scores]
    shared = sorted(set.intersection(*(set(one.scores) for one in scored))) if scored else []
    notes = [f"{one.folder} has no scored episode, and is left out." for one in outputs if not one.scores]
    rows = []
    if shared:
        scored.sort(key=lambda one: -fmean(map(one.scores.__getitem__, shared)))
        rows = [_row(one, scored[0], shared) for one in scored]
        notes += _notes(scored, shared)
    elif scored:
        notes.append("No episode has a score from every model. Play the same ones, or name fewer folders.")
    game = {name: outputs[0].settings[name] for name in _OF_THE_GAME}
    return {"game": game, "n_episodes": len(shared), "models": rows, "warnings": notes}


def _row(output: _Output, best: _Output, shared: list[Case]) -> dict[str, Any]:
    figures = summarise({case: output.episodes[case] for case in shared})
    scores = output.scores
    best_scores = best.scores
    gaps = [scores[case] - best_scores[case] for case in shared]
    return {
        "model": output.settings["model"],
        "output": str(output.folder),
        "score": figures["score"],
        "score_se": _standard_error([scores[case] for case in shared]),
        "task_mean": figures["task_mean"],
        "pass_rate": figures["pass_rate"],
        "gap": fmean(gaps),
        "gap_se": _standard_error(gaps),
        "cost_usd": figures["usage"]["usd"],
        "n_scored": len(scores),
        "tasks": {task["task"]: task["score"] for task in figures["tasks"]},
        "warnings": figures["warnings"],
    }


def _standard_error(values: list[float]) -> float | None:
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def _notes(outputs: list[_Output], shared: list[Case]) -> list[str]:
    notes = []
    for name in _OF_THE_MODEL:
        if len({one.settings[name] for one in outputs}) > 1:
            listed = ", ".join(f"{_setting(one.settings[name])} in {one.folder.name}" for one in outputs)
            notes.append(f"{name} differs: {listed}.")
    for one in outputs:
        if more := len(one.scores) - len(shared):
            notes.append(f"{one.folder.name}: {count(more, 'scored episode')} that another model lacks.")
        if errors := sum(bool(played.failure) for played in one.episodes.values() if played.score is None):
            notes.append(
                f"{one.folder.name}: {count(errors, 'episode')} ended in an error, which no model counts. "
                "If those are the long ones, every score here is too high."
            )
    return notes


def _setting(value: object) -> str:
    return "the provider's" if value is None else str(value)


def print_tables(tables: list[dict[str, Any]]) -> None:
    if len(tables) > 1:
        print(f"These models played {len(tables)} different games, whose scores can't be compared.\n")
    for table in tables:
        game = ", ".join(f"{name} {value or 'none'}" for name, value in table["game"].items())
        print(one_line(f"{count(table['n_episodes'], 'shared episode')} ({game})"))
        rows = table["models"]
        if rows:
            header = ("model", "output", "score", "to the best", "task mean", "passed", "dollars")
            print_table(header, map(_cells, rows), 2)
        own = (f"{Path(row['output']).name}: {line}" for row in rows for line in row["warnings"])
        for line in (*table["warnings"], *own):
            print(one_line(line))
        print()


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    return (
        row["model"],
        Path(row["output"]).name,
        f"{row['score']:.3f} ± {shown(row['score_se'], '.3f')}",
        f"{row['gap']:+.3f} ± {shown(row['gap_se'], '.3f')}",
        f"{row['task_mean']:.3f}",
        f"{row['pass_rate']:.1%}",
        shown(row["cost_usd"], ",.2f"),
    )
