"""What a run's page shows of the agent's changes, its progress and its usage."""

import tarfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.diffs import changed_files
from sciworld_lib.records.changed_files import ChangedFiles
from sciworld_lib.records.events import Event
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.pages.charts import Axis
from sciworld_lib.report.progress import AGENT, Point, Yardstick, points_of
from sciworld_lib.tasks.sources.source import Source

_MOST_SHOWN = 200
_MINUTES_BELOW = 2  # A run of fewer hours is shown in minutes.


def read_changes(record: Record, state: State) -> ChangedFiles | None:
    """Returns None if the run has no diff. One that the first release cut short is made again."""
    try:
        stored = guarded.read_bytes(record.folder, record.method_diff.name)
    except (FileNotFoundError, guarded.Refused):
        return None
    found = ChangedFiles.parse(stored.decode(errors="replace"))
    source = Source(record.paper.source) if found.may_lack_files else None
    if source and source.exists and state.setup:
        is_control = abilities_of(state.setup["run"]["agent"]).is_papers_method
        # An export may have no snapshots.
        with suppress(FileNotFoundError, tarfile.TarError), tarfile.open(record.snapshot, "r:") as snapshot:
            return changed_files(Changes.of_run(snapshot, source, state, is_control=is_control))
    return found


@dataclass(frozen=True)
class ProgressView:
    """The agent's own visible scores over time.

    `points` are spread evenly over all `total`. `dots` has their times and scores for the chart.
    """

    total: int
    points: list[Point]
    dots: list[tuple[float, float]]
    across: str
    up: str
    x: Axis
    y: Axis

    @classmethod
    def of(cls, record: Record, mode: str) -> Self | None:
        try:
            yardstick = Yardstick.read(record.paper, mode)
        except PaperError:
            return None
        every = [point for point in points_of(record, yardstick) if point.measured_by == AGENT]
        if not every:
            return None
        points = _spread(every)
        has_fni = any(point.fni_train is not None for point in points)
        is_short = points[-1].hours < _MINUTES_BELOW
        dots = [
            (point.hours * 60 if is_short else point.hours, score)
            for point in points
            if (score := point.fni_train if has_fni else _percent(point.bounded_gain)) is not None
        ]
        return cls(
            total=len(every),
            points=points,
            dots=dots,
            across="Minutes" if is_short else "Hours",
            up="Visible FNI" if has_fni else "Visible gain in %",
            x=Axis.over([time for time, _ in dots], 62, 500),
            y=Axis.over([score for _, score in dots], 176, 14),
        )


def _spread(points: list[Point]) -> list[Point]:
    if len(points) <= _MOST_SHOWN:
        return points
    return [points[number * (len(points) - 1) // (_MOST_SHOWN - 1)] for number in range(_MOST_SHOWN)]


def _percent(part: float | None) -> float | None:
    return None if part is None else 100 * part


@dataclass
class ModelUsage:
    """A model's part of a run's usage. `model` is None for the usage that the journal ties to no request."""

    model: str | None
    usage: Usage = field(default_factory=Usage)
    estimates: int = 0


def usage_by_model(events: Iterable[Event], total: Usage, estimates: int) -> list[ModelUsage]:
    """Splits the run's `total` and `estimates` by the model that answered, with the most tokens first."""
    parts: dict[str, ModelUsage] = {}
    for event in events:
        request = event.get("request", {}) if event["event"] == "usage" else {}
        if "usage" in request:
            model = request.get("served_by") or request.get("model", "")
            part = parts.setdefault(model, ModelUsage(model))
            part.usage += Usage(**request["usage"])
            part.estimates += bool(request.get("is_estimate"))
    found = sorted(parts.values(), key=lambda part: -part.usage.tokens)
    rest = _without(total, sum((part.usage for part in found), Usage()))
    # This is left by a request that was under way at a kill, and by a release that had no gateway.
    if rest.tokens:
        found.append(ModelUsage(None, rest, estimates - sum(part.estimates for part in found)))
    return found


def _without(total: Usage, part: Usage) -> Usage:
    return Usage(
        total.input - part.input,
        total.output - part.output,
        total.cache_read - part.cache_read,
        total.cache_write - part.cache_write,
        total.requests - part.requests,
        None if total.usd is None or part.usd is None else total.usd - part.usd,
    )
