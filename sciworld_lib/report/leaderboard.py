"""The FNI table: one line for each agent, mode and origin of coefficients (docs/results.md)."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import AGENT_FLAGS, PAPER_FLAGS, mean_of_known

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Line:
    agent: str
    mode: str
    coefficients: str
    fni: float | None
    fni_all: float | None
    papers: int
    runs: int
    runs_planned: int
    win_rate: float | None
    cost_usd: float | None
    relative_gain: float | None


def group(rows: Iterable[Row], key: Callable[[Row], _Key]) -> dict[_Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def left_out(rows: list[Row]) -> dict[tuple[str, str], str]:
    """Each paper and mode that `fni` can't use, and why."""
    reasons = {}
    for key, paper in group(rows, lambda row: (row.run.paper, row.run.mode)).items():
        unfinished = {row.run.agent for row in paper} - {row.run.agent for row in paper if row.is_final}
        if flags := [flag for flag in PAPER_FLAGS if any(flag in row.flags for row in paper)]:
            reasons[key] = ", ".join(flags)
        elif unfinished:
            reasons[key] = f"no final run of {', '.join(sorted(unfinished))}"
    return reasons


def leaderboard(rows: list[Row]) -> list[Line]:
    excluded = left_out(rows)
    floors = {
        key: min([0.0, *(row.fni for row in paper if row.fni is not None)])
        for key, paper in group(rows, lambda row: (row.run.paper, row.run.mode)).items()
    }

    def fair_fni(row: Row) -> float | None:
        if row.coefficients == "none":
            return None
        return floors[row.run.paper, row.run.mode] if _has_failed(row) or row.fni is None else row.fni

    lines = []
    for (agent, mode, origin), own in group(
        rows, lambda r: (r.run.agent, r.run.mode, r.coefficients)
    ).items():
        final = [row for row in own if row.is_final]
        fair = [row for row in final if (row.run.paper, mode) not in excluded]
        costs = [row.usage.usd for row in own if row.usage]
        lines.append(
            Line(
                agent,
                mode,
                origin,
                fni=_mean_over_papers(fair, fair_fni),
                fni_all=_mean_over_papers(final, lambda row: row.fni if row.is_scored else None),
                papers=len({row.run.paper for row in fair}),
                runs=len(final),
                runs_planned=len(own),
                win_rate=_mean_over_papers(fair, _win),
                cost_usd=sum(filter(None, costs)) if costs and None not in costs else None,
                relative_gain=_mean_over_papers(final, lambda r: r.relative_gain if r.is_scored else None),
            )
        )
    return sorted(
        lines, key=lambda line: (line.mode, line.coefficients, line.fni is None, -(line.fni or 0), line.agent)
    )


def _has_failed(row: Row) -> bool:
    return not row.is_scored or any(flag in AGENT_FLAGS for flag in row.flags)


def _win(row: Row) -> float:
    return float(not _has_failed(row) and (row.relative_gain or 0) > 0)


def _mean_over_papers(rows: list[Row], value: Callable[[Row], float | None]) -> float | None:
    papers = group(rows, lambda row: row.run.paper).values()
    return mean_of_known([mean_of_known([value(row) for row in seeds]) for seeds in papers])
