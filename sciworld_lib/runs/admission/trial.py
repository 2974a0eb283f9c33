"""The paper's own method on the path that a run takes: set up, run, frozen, restored and measured."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

from sciworld_lib.agents.access import papers_hosts
from sciworld_lib.agents.plain import paper_command, papers_row
from sciworld_lib.files import guarded
from sciworld_lib.measure import cheating_control
from sciworld_lib.measure.evaluators import leave_scores, measure, run_script
from sciworld_lib.measure.seal import Allowances
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.records import journal
from sciworld_lib.records.events import PapersMeasurement
from sciworld_lib.runs.admission.verdict import TOLERANCE, Cell, cells_beyond, deviation
from sciworld_lib.runs.preparation.bench import Bench
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.scoring.comparison import compare
from sciworld_lib.scoring.scores import choose, parse_scores
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.data.placement import WorkspaceOptions
from sciworld_lib.tasks.sources.allow_list import beyond_an_agents, read_only
from sciworld_lib.tasks.workspace import set_up_workspace, with_software

Facts = dict[str, Any]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Result:
    """One try of the paper's method, with its measurement of each split."""

    script: str
    ran: Facts  # It says how the method ended and where it is frozen.
    measurements: dict[str, PapersMeasurement]
    cells: list[Cell]

    @property
    def missing(self) -> list[Cell]:
        return [cell for cell in self.cells if cell["run"] is None]

    @property
    def deviations(self) -> list[float]:
        """These are the deviations of the cells that are there, and beyond the tolerance."""
        return [deviation(cell) for cell in cells_beyond(self.cells, TOLERANCE) if cell["run"] is not None]

    def is_closer_than(self, other: "Result") -> bool:
        """Tells whether it is closer to the published scores by more than noise."""
        if len(self.missing) != len(other.missing):
            return len(self.missing) < len(other.missing)
        return sum(self.deviations) < sum(other.deviations) / 2


class Trial:
    """The work of an admission. Its checkpoints hold for the same `settings`, so no job repeats one."""

    def __init__(self, bench: Bench, settings: str) -> None:
        self._bench = bench
        self._settings = settings
        self._anchor = bench.source.measurable_anchor()
        self._done: dict[str, Any] = {}
        for event in journal.events(bench.attempt.record.journal):
            if event["event"] == "step" and event["settings"] == settings:
                self._done[event["name"]] = event["value"]
            elif event["event"] == "step":
                # A trial under other settings has since replaced the files of those checkpoints.
                self._done = {}
        self.is_new = not self._done
        self.has_advanced = False

    def once(self, name: str, work: Callable[[], _Value]) -> _Value:
        """Does the work and journals its value, unless the journal has that already."""
        if name not in self._done:
            self._done[name] = work()
            self._bench.attempt.append(
                {"event": "step", "name": name, "value": self._done[name], "settings": self._settings}
            )
            self.has_advanced = True
        return cast(_Value, self._done[name])

    def with_method(self, name: str, script: str, ran: Facts | None = None) -> Result:
        """Runs the script, unless `ran` has its frozen workspace, and measures that."""
        frozen = ran or self.once(f"{name}: method", lambda: self._run(name, script))
        return self._measured(name, script, frozen, self._bench.options(), partial(self._restore, frozen))

    def _restore(self, ran: Facts) -> None:
        restore(self._bench.attempt.record.folder / ran["file"], ran["sha256"], self._bench.sandbox.workspace)

    def without_method(self) -> Result:
        """Measures the workspace of an agent that is to invent a method, and has done nothing."""
        options = self._bench.options("innovate", is_control=False)

        def lay_out() -> None:
            set_up_workspace(
                self._bench.paper_folder, self._bench.sandbox, options, "innovate", is_control=False
            )

        return self._measured("without the method", "", {}, options, lay_out)

    def with_cheating(self, result: Result) -> Facts:
        """Finds the paper's seal: the frozen method is made to cheat, and is measured as an agent's is."""
        return self.once("with cheating", lambda: self._cheat(result))

    def _cheat(self, result: Result) -> Facts:
        bench = self._bench
        options = bench.options()
        sandbox = with_software(bench.paper_folder, bench.sandbox, options)
        *earlier, split = result.measurements
        self._restore(result.ran)
        leave_scores(sandbox, {one: result.measurements[one]["scores"] for one in earlier})
        secrets = Allowances.read(bench.paper_folder, split).secrets
        cheating_control.plant(bench.source, sandbox.workspace, sandbox.home, split, secrets)
        seal = measure(bench.attempt, sandbox, split, options).seal
        assert seal
        return cheating_control.seal_found(sandbox.workspace, seal)

    def _run(self, name: str, script: str) -> Facts:
        bench = self._bench
        sandbox = bench.set_up_workspace(bench.options())
        command = paper_command(bench.source, script, is_strict=True)
        command = replace(
            command, env=bench.env, hosts=papers_hosts(sandbox), read_only=read_only(bench.source)
        )
        before = prepared_files.listing(sandbox.workspace)
        ended = run_script(bench.attempt, sandbox, "the paper's method", command)
        made = prepared_files.made_since(before, sandbox.workspace)
        # The method may use any script, but what is scored must not rest on one that no agent gets.
        for path in set(beyond_an_agents(bench.source, script)) - set(made):
            guarded.clear(sandbox.workspace, path)
        file = f"{name.replace(' ', '-')}.tar"
        return {
            "failure": "" if ended.status == 0 else f"{script} {ended}",
            "mend": ended.mend,
            "seconds": ended.seconds,
            "made": [path for path in made if path[0] != "."],
            "home": sandbox.home,
            "file": file,
            "sha256": freeze(sandbox.workspace, bench.attempt.record.folder / file, sandbox.mask),
        }

    def _measured(
        self, name: str, script: str, ran: Facts, options: WorkspaceOptions, lay_out: Callable[[], None]
    ) -> Result:
        sandbox = with_software(self._bench.paper_folder, self._bench.sandbox, options)
        checkpoints = {split: f"{name}: {split}" for split in self._anchor.scores}
        if checkpoints.values() - self._done.keys():
            lay_out()
        measurements: dict[str, PapersMeasurement] = {}
        for split, checkpoint in checkpoints.items():
            if checkpoint not in self._done:
                leave_scores(sandbox, {earlier: facts["scores"] for earlier, facts in measurements.items()})
            measurements[split] = self.once(checkpoint, partial(self._measure, sandbox, options, split))
        scores = {split: parse_scores(facts["scores"] or {}) for split, facts in measurements.items()}
        choice = choose(scores["train"], self._anchor, papers_row(self._bench.source))
        cells = [
            cell | {"split": split}
            for split in scores
            for cell in compare(self._anchor, split, scores[split], choice)["rows"]
        ]
        return Result(script, ran, measurements, cells)

    def _measure(self, sandbox: Sandbox, options: WorkspaceOptions, split: str) -> PapersMeasurement:
        measurement = measure(
            self._bench.attempt, sandbox, split, options, is_papers_method=True, is_watched=True
        )
        return {
            "scores": measurement.scores,
            "reason": measurement.reason,
            "exit": measurement.exit.status,
            "said": measurement.exit.last_words,
            "seconds": measurement.exit.seconds,
            "opened": measurement.opened,
            "seal": measurement.seal,
        }
