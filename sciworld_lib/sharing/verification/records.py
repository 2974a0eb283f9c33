"""Checks that each run's record agrees with itself, with its snapshot, and with the sweep file."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.agents.definition.digests import file_digest
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.judge import ExperimentModel, experiments_agent
from sciworld_lib.config.run import Run
from sciworld_lib.files import guarded
from sciworld_lib.gateway.prices import dollars, priced
from sciworld_lib.records import journal
from sciworld_lib.records.events import EndedRequest
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.looks import Looks
from sciworld_lib.records.state import SCORED, State
from sciworld_lib.records.turns import Turn, Usage
from sciworld_lib.report.rows import Row
from sciworld_lib.runs.phases.measurements import choice_of, outcome
from sciworld_lib.sharing.belongings import places_of_program
from sciworld_lib.sharing.manifest import Contents, Manifest
from sciworld_lib.sharing.verification.excuses import other_release
from sciworld_lib.sharing.verification.stand_in import StandIn
from sciworld_lib.sharing.verification.verdict import Verdict
from sciworld_lib.sharing.verification.views import result_difference, score_difference
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import file_name, first_few

# A list price has tiers, and changes. A cost between these multiples of today's is believed.
_LIST_PRICES = (0.7, 3.0)
_Models = dict[str, ExperimentModel] | None


class Records:
    """Goes through the runs. `measurable` then has those that have both scores to check and a snapshot."""

    def __init__(
        self, stand_in: StandIn, contents: Contents, manifest: Manifest | None, verdict: Verdict
    ) -> None:
        self._stand_in = stand_in
        self._contents = contents
        self._manifest = manifest
        self._verdict = verdict
        self._snapshots: dict[str, Run] = {}
        self._programs: dict[tuple[str, str], str] = {}
        self._unmeasured: list[str] = []
        self.measurable: list[Run] = []
        # By paper, these are the pins of its source and of its coefficients with which runs began.
        self.pins: dict[str, set[tuple[str | None, str | None]]] = defaultdict(set)

    def check(self, rows: list[Row]) -> None:
        verdict = self._verdict
        before = verdict.findings
        spared = [row for row in rows if row.is_spared]
        rows = [row for row in rows if not row.is_spared]
        for row in rows:
            if not row.is_final:
                verdict.leave_open(row.run, self._why_not_final(row))
                continue
            with verdict.trying(row.run, "its record could not be checked"):
                self._check_run(row)
        for run in self._unplanned():
            verdict.leave_open(
                run, "the export has its record, but the sweep file and the tables leave it out"
            )
        self._check_programs()
        if self._unmeasured:
            verdict.notes.append(f"These runs ended with nothing to measure: {first_few(self._unmeasured)}.")
        self._check_looks(rows)
        if verdict.findings == before:
            but = f", but for {len(spared)} that the stopping rule spares on these scores" if spared else ""
            verdict.checked.append(
                f"All planned runs are final ({len(rows)}){but}. Their journals agree with their labels, "
                "their snapshots' hashes and their requests' costs."
            )

    def _check_looks(self, rows: list[Row]) -> None:
        """Names the final runs that a look went without, since only the author says that they had failed."""
        if not self._stand_in.sweep.stop_when_settled:
            return
        self._verdict.notes.append("Nothing can show that the stopping rule was set before any run.")
        passed_over = {run for look in Looks.of(self._stand_in.sweep).passed_over for run in look}
        for row in rows:
            if row.is_final and row.run in passed_over:
                self._verdict.leave_open(
                    row.run, "a look passed it over, as it is said to have been open then"
                )

    def _why_not_final(self, row: Row) -> str:
        if self._stand_in.data.record(row.run).journal.exists():
            return f"it is not final, so no table counts it ({row.outcome}: {row.reason})"
        return "it is planned and has no record, so it either never started or was taken out"

    def _unplanned(self) -> list[Run]:
        planned = set(self._stand_in.sweep.runs())
        recorded = DataFolder(self._stand_in.export / "data").recorded_runs()
        return [run for run in recorded if run not in planned]

    def _check_run(self, row: Row) -> None:
        run = row.run
        verdict = self._verdict
        record = self._stand_in.data.record(run)
        agent = self._stand_in.sweep.agents[run.agent]
        state = journal.read_state(record.journal)
        assert state.setup
        pinned = state.setup["run"]["pinned"]
        self.pins[run.paper].add((pinned["source"], pinned.get("coefficients")))
        self._programs |= dict.fromkeys(state.setup["files"].items(), run.agent)
        for problem in (*_mislabelled(run, agent, state), *_misjudged(record, state)):
            verdict.contradict(run, problem)
        self._check_views(run, record)
        check_costs(run, agent, record, state, verdict, self._stand_in.sweep.experiment_models)
        if row.dismissal:
            verdict.leave_open(
                run, f"its author overruled the audit ({row.dismissal}); judge that in audit.tsv"
            )
        if not state.measured:
            self._unmeasured.append(str(run))
        elif self._has_its_snapshot(run, record, state):
            self.measurable.append(run)

    def _check_views(self, run: Run, record: Record) -> None:
        """Compares the files that repeat the journal's scores with it. No table reads them, but people do."""
        scores = self._exported(record.view("test"))
        if scores and (problem := score_difference(scores, record)):
            self._verdict.contradict(run, problem)
        result = self._exported(record.view("evaluate"))
        if result and (problem := result_difference(result, record)):
            self._verdict.object_to(run, problem, other_release(self._manifest))

    def _exported(self, file: Path) -> dict[str, Any]:
        """Reads the export's own version of one of the stand-in's JSON files."""
        name = str(file.relative_to(self._stand_in.sweep.project))
        if name not in self._contents.files:
            return {}
        with guarded.open_file(self._stand_in.export, name) as content:
            return dict(json.load(content))

    def _has_its_snapshot(self, run: Run, record: Record, state: State) -> bool:
        digest = self._contents.files.get(str(record.snapshot.relative_to(self._stand_in.sweep.project)))
        if not digest:
            self._verdict.leave_open(run, "the export has no snapshot of it, so it can't be measured again")
            return False
        if not state.frozen or digest != state.frozen["sha256"]:
            self._verdict.contradict(run, "its snapshot is not the one that its journal has frozen")
            return False
        # A snapshot has its files' times to the nanosecond, so no two are the same. Only the runs of the
        # paper's own method may all come from the one workspace of its admission.
        first = self._snapshots.setdefault(digest, run)
        agents = self._stand_in.sweep.agents
        if first != run and not all(agents[one.agent].abilities.is_papers_method for one in (first, run)):
            self._verdict.contradict(run, f"its snapshot is that of {first}")
        return True

    def _check_programs(self) -> None:
        lacking = []
        for (name, digest), label in self._programs.items():
            places = (place for place in places_of_program(name, digest) if place in self._contents.files)
            held = {place: file_digest(self._stand_in.export / place) for place in places}
            # Two labels may have run two versions of one file, of which the export has only one.
            if unknown := [place for place, own in held.items() if (name, own) not in self._programs]:
                self._verdict.contradict(file_name(unknown[0]), f"it is not the version that {label} ran")
            elif digest not in held.values():
                lacking.append(file_name(name))
        if lacking:
            self._verdict.notes.append(f"The export lacks these files of its agents: {first_few(lacking)}.")


def _mislabelled(run: Run, agent: Agent, state: State) -> Iterator[str]:
    assert state.setup
    facts = state.setup["run"]
    own = Run(facts["arxiv_id"], facts["label"], facts["mode"], facts["seed"])
    if own != run:
        yield f"its journal is that of {own}"
    ran = facts["pinned"]["agent"]
    for key, value in (("cli", agent.cli), ("model", agent.model)):
        if ran.get(key) != value:
            yield f"its {key} was {ran.get(key)}, and the sweep file says {value}"


def _misjudged(record: Record, state: State) -> Iterator[str]:
    """Compares the run's outcome with its stored measurements."""
    assert state.setup and state.tested
    if not state.measured:
        return
    anchor = Source(record.paper.source).anchor(tuple(state.setup["splits"]))
    due = outcome(state, anchor, choice_of(state), "", {})[0]
    if (due in SCORED) != (state.tested["outcome"] in SCORED):
        yield f"its outcome is {state.tested['outcome']}, and its own measurements give {due}"


def check_costs(
    run: Run, agent: Agent, record: Record, state: State, verdict: Verdict, experiment_models: _Models = None
) -> None:
    requests: dict[int, list[EndedRequest]] = defaultdict(list)
    for event in journal.events(record.journal):
        if event["event"] == "usage" and "usage" in event.get("request", {}):
            requests[event["turn"]].append(event["request"])
    stored = 0.0
    worth = 0.0
    for number, turn in state.turns.items():
        if problem := _wrong_sum(turn, requests[number]):
            verdict.contradict(run, f"its turn {number} {problem}")
            return
        member = agent.reflector if turn.cli else agent
        if turn.usage.usd is None:
            continue
        if due := _price_of(member, turn, requests[number], experiment_models):
            stored += turn.usage.usd
            worth += due
    askers = [_asker(agent, one, experiment_models) for own in requests.values() for one in own]
    least, most = (0.99, 1.01) if all(one.price for one in (*agent.members, *askers)) else _LIST_PRICES
    if not least * worth <= stored <= most * worth:
        found = f"it cost ${stored:.4g}, and its tokens are worth ${worth:.4g}"
        verdict.leave_open(run, f"{found}, which only a change of price would explain")


def _wrong_sum(turn: Turn, requests: list[EndedRequest]) -> str:
    """A turn's total may have more than its listed requests: estimates, and those that a kill cut off."""
    total = sum((Usage(**request["usage"]) for request in requests), Usage())
    amounts = {"tokens": (turn.usage.tokens, total.tokens), "dollars": (turn.usage.usd, total.usd)}
    for unit, (stored, summed) in amounts.items():
        if not requests or stored is None or summed is None or math.isclose(stored, summed, rel_tol=1e-6):
            continue
        if stored < summed or (turn.ending and not turn.estimates):
            return f"is stored with {stored:.6g} {unit}, and its requests add up to {summed:.6g}"
    return ""


def _asker(agent: Agent, request: EndedRequest, models: _Models) -> Agent:
    """Returns the agent at whose price a request counts. An experiment's has that of its own model."""
    if "priced_as" not in request:
        return agent
    return experiments_agent(models, request["priced_as"], request.get("model", ""))


def _price_of(agent: Agent, turn: Turn, requests: list[EndedRequest], models: _Models) -> float | None:
    """Prices the turn's tokens anew, by the sweep file's price or else by today's list."""
    if not agent.has_model:
        return None
    if not requests or (agent.price and not any("priced_as" in one for one in requests)):
        return dollars(agent, replace(turn.usage, usd=None))
    each = [
        priced(_asker(agent, one, models), Usage(**one["usage"]), (one.get("served_by"), one.get("model")))
        for one in requests
    ]
    total = sum(each, Usage()).usd
    return total and total + (turn.usage.usd or 0) - turn.priced_usd
