"""Decides, for each step that Snakemake could start, whether it starts now, later or not in this call.

The journal counts failures, not Snakemake, which would retry a step for ever.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sciworld_lib.cluster import slurm
from sciworld_lib.cluster.local_shares import Sharing
from sciworld_lib.cluster.queue import Queue
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.cluster.servers.fleet import Fleet
from sciworld_lib.config.run import Run
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.files.hiccups import hiccup_in
from sciworld_lib.records.damage import Damaged, explained, trouble_in
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sweep import preparations, storage
from sciworld_lib.sweep.follow_up_gate import FollowUpGate
from sciworld_lib.sweep.intake import Intake
from sciworld_lib.sweep.ledger import Ledger
from sciworld_lib.sweep.notices import Notifier
from sciworld_lib.sweep.paper_gate import PaperGate
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.providers import Providers
from sciworld_lib.sweep.retries import Kills, Retries, Tries
from sciworld_lib.sweep.serving import Serving
from sciworld_lib.sweep.steps import Decision, Step, Troubles
from sciworld_lib.text import one_line

AGENT_PHASES = ("main", "test")
# Each agent has at most this many workspaces waiting. More would only fill a quota.
_SET_UP_AHEAD = 8


@dataclass
class _Round:
    """Holds what one round has found so far about the steps of runs and their preparations."""

    load: Counter[str]  # This counts each agent's jobs.
    preparing: set[Step]  # These preparations run, or are about to.
    shortage: str | None  # This says which disk is short of room.
    decisions: dict[Step, Decision] = field(default_factory=dict)
    ahead: Counter[str] = field(default_factory=Counter)  # This counts each agent's waiting workspaces.
    behind_preparation: set[Step] = field(default_factory=set)  # These can free no money in this round.
    funded: set[Step] = field(default_factory=set)


class Gate:
    """Decides on the steps of one call. It began at `since`, if that was under an earlier controller.

    With a `wave_size`, the new runs and the chains wait in a backlog, which its `intake` gives out.
    """

    def __init__(
        self,
        plan: Plan,
        resources: Resources,
        on_slurm: bool,
        since: float,
        say: Callable[[str], None],
        fleets: dict[str, Fleet] | None = None,
        wave_size: int = 0,
    ) -> None:
        self._plan = plan
        self._sweep = sweep = plan.sweep
        self._data = DataFolder(sweep.records_dir)
        self._resources = resources
        self._say = say
        self.notifier = Notifier(sweep)
        self.troubles = Troubles(sweep.recovery)
        self._ledger = Ledger(plan)
        self._providers = Providers(say, self.notifier.send)
        self._queue = Queue(sweep, on_slurm, say)
        self._sharing = None if on_slurm else Sharing(sweep, resources, say)
        kills = Kills(sweep, resources, on_slurm)
        self._retries = Retries(plan, since, kills, self._ledger, self._queue, self._providers.observe, say)
        self.notes = self._retries.notes
        self.serving = Serving(
            plan, fleets or {}, self._retries, self._ledger, self._queue, self.troubles, self.notifier.send
        )
        self.stops = self._retries.stops
        self._papers = PaperGate(plan, self._retries, self._ledger, self._queue, self.troubles)
        self.follow_ups = FollowUpGate(plan, self._retries, self._ledger, self._queue, self.troubles)
        self.settling = None
        if sweep.stop_when_settled and not sweep.only_admits:
            # This brings numpy, which no other sweep's first agent should wait for.
            from sciworld_lib.sweep.settling import Settling

            self.settling = Settling(plan, self._papers.open_runs, self._retries, self._ledger, self.troubles)
        self.intake = None
        if wave_size:
            self.intake = Intake(
                wave_size, self._retries, self.serving, self.settling, self._refusal, self._decline_for_cap
            )
        self._backlog = self.intake.backlog if self.intake else None
        for run in sweep.runs():
            if reason := plan.damaged.get(run) or plan.left_out.get(run.paper):
                self.notes[run] = ("harness_error", reason)

    def launched(self, step: Step) -> None:
        self._retries.launched(step)
        if self._backlog:
            self._backlog.launched(step)
        if self._queue.takes(step):
            self._queue.submitted()
        if self._sharing:
            self._sharing.launched(step)

    def refused(self, step: Step, why: str) -> None:
        """Takes note that Slurm gave a launched step no job."""
        tries = self._retries.tries.get(step, Tries(0))
        if slurm.is_passing(why):
            tries.is_excused = True
            self._queue.back_off(why)
        elif step.run and self._resources.only_reflects(step.rule, step.run):
            tries.is_excused = True
            self._resources.keep_gpus.add(step.run)
            self._say(
                f"Slurm refused a reflection without a GPU ({one_line(why, 200)}). Set site.jobs.reflect."
            )
        else:
            tries.refusal = one_line(f"Slurm refused its job: {why}")
            self._say(f"{step.name}: {tries.refusal}")

    def decide(self, ready: list[Step], running: list[Step]) -> dict[Step, Decision]:
        """Returns the decisions in the order in which the steps should start. A step without one is held."""
        self.troubles.begin_round()
        try:
            decisions = self._decide(ready, running)
            given_up = {step: error for step in ready if (error := self.troubles.lasting(step))}
            if given_up:
                # While the sweep's own files fail too, the fault is the disk's, and everything waits.
                require_room(self._data.sweep)
        except Exception as failure:
            if not hiccup_in(failure):
                raise
            self.troubles.forget()
            self._say(f"The disk is failing ({hiccup_in(failure)}). No job starts until it is back.")
            return {}
        decisions = {step: decision for step, decision in decisions.items() if step not in self.troubles}
        return decisions | {step: self._give_up(step, error) for step, error in given_up.items()}

    def _give_up(self, step: Step, error: Exception) -> Decision:
        if step.run:
            reason = explained(self._data.record(step.run), error)
            runs = [step.run]
        else:
            reason = trouble_in(self._data.paper(step.paper_id).folder, error)
            runs = [] if step.subject else self._papers.open_runs[step.paper_id]
        self._say(f"{step.name} is left for the next call: {reason}.")
        for run in runs:
            self.notes[run] = ("harness_error", reason)
        return Decision.DECLINE

    def _decide(self, offered: list[Step], running: list[Step]) -> dict[Step, Decision]:
        kept_back = self.settling.sift(offered, running) if self.settling else {}
        offered = [step for step in offered if step not in kept_back]
        own = [step for step in offered if not step.subject]
        busy = [step for step in running if not step.subject]
        self._read_records(own, busy)
        ready = [step for step in own if step not in self.troubles]
        # A troubled step may yet free money or finish a preparation, as one that is running may.
        busy += [step for step in own if step in self.troubles]
        jobs = [step for step in running if self._queue.takes(step)]
        self._queue.read(step.label for step in jobs)
        decisions = self._papers.for_fetches_and_images(ready)
        room = self._queue.room(len(jobs))
        decisions |= self._for_runs(ready, busy)
        has_more = bool(busy or (self._backlog and self._backlog.has_runs))
        are_runs_done = not has_more and all(decisions.get(step) == Decision.DECLINE for step in ready)
        # Follow-ups come last, so that the runs have the first call on the queue and on the machine.
        decisions |= self.follow_ups.decide(offered, running, are_runs_done)
        self.serving.decide(offered, running, decisions, room)
        self._hold_what_has_no_room(decisions, running, self._queue.room(len(jobs), self.serving.places))
        decisions |= kept_back
        if self._backlog:
            self._papers.hold_later_fetches(decisions, running)
        for step, decision in decisions.items():
            if decision == Decision.DECLINE and step.run and step.rule == "main":
                self._drop_unused_workspace(step.run)
        return decisions

    def _read_records(self, ready: list[Step], running: list[Step]) -> None:
        """Counts the tries that have failed, and looks for a provider's first answer to a running step."""
        for step in ready:
            if step not in self.troubles and not self._is_fresh(step):
                with self.troubles.around(step):
                    self._retries.count_try(step)
        for step in running:
            if step.run and not self._providers.is_proven(self._sweep.agents[step.run.agent]):
                # The job itself will say what is wrong with its record.
                with suppress(Exception):
                    self._retries.state(step.run)

    def _hold_what_has_no_room(
        self, decisions: dict[Step, Decision], running: list[Step], room: float
    ) -> None:
        """Holds the steps beyond the `room` in Slurm's queue, or beyond this machine's GPUs and memory."""
        jobs = [step for step in decisions if decisions[step] == Decision.START and self._queue.takes(step)]
        held = [step for number, step in enumerate(jobs, 1) if number > room]
        if self._sharing:
            held += self._sharing.without_room(decisions, running)
        decisions.update(dict.fromkeys(held, Decision.HOLD))

    def _drop_unused_workspace(self, run: Run) -> None:
        """Removes the workspace of a declined run that has had no turn. The main phase builds it again.

        One wrong setting would otherwise leave a workspace behind for every run.
        """
        with suppress(OSError, Damaged):
            state = self._retries.state(run)
            if not state.turns and not state.has_begun:
                guarded.remove(self._data.record(run).workspace)

    def _for_runs(self, ready: list[Step], busy: list[Step]) -> dict[Step, Decision]:
        """Decides on the phases and the preparations, as far as the money reaches."""
        at_work = [step for step in busy if step not in self.troubles]
        now = _Round(
            load=Counter(step.run.agent for step in at_work if step.run and step.rule in AGENT_PHASES),
            preparing={step for step in busy if step.rule in preparations.RULES},
            shortage=storage.shortage(self._sweep),
        )
        candidates = self._sift(ready, busy, now)
        if self._backlog:
            # Money that has just come free goes to the next block, whether or not that is in the DAG.
            self._backlog.fund_in_order()
        now.ahead.update(
            run.agent for step, run in candidates if step.rule == "main" and self._ledger.is_funded(run)
        )
        now.ahead.update(step.run.agent for step in busy if step.run and step.rule == "setup")
        is_fetching = any(step.rule == "fetch" for step in ready + busy)
        unfunded = []
        for step, run in candidates:
            if is_fetching and not self._ledger.is_funded(run):
                # Blocks get the money in the order of the plan, not of the fetches.
                continue
            if shortfall := self._ledger.fund(run):
                unfunded.append((step, run, shortfall))
                continue
            now.funded.add(step)
            if step not in now.decisions and step not in now.preparing:
                with self.troubles.around(step):
                    if decision := self._for_funded(step, run, now):
                        now.decisions[step] = decision
        if not busy and not self._may_free_money(ready, now):
            for step, run, shortfall in unfunded:
                now.decisions[step] = self._decline_unfunded(step, run, shortfall)
        return now.decisions

    def _sift(self, ready: list[Step], busy: list[Step], now: _Round) -> list[tuple[Step, Run]]:
        """Makes the decisions that follow from the records, and returns the other steps in the plan's order.

        A preparation is returned once for each of its paper's runs.
        """
        candidates = []
        awaited = {step.paper_id: step for step in ready + busy if step.rule in preparations.RULES}
        for paper_id, step in awaited.items():
            with self.troubles.around(step):
                if step not in now.preparing and (decision := self._papers.for_preparation(step)):
                    now.decisions[step] = decision
                else:
                    candidates += [(step, run) for run in self._papers.open_runs[paper_id]]
        for step in ready:
            if not (run := step.run):
                continue
            with self.troubles.around(step):
                if self._is_fresh(step):
                    candidates.append((step, run))
                elif decision := self._retries.by_record(step, run):
                    now.decisions[step] = decision
                    if decision == Decision.HOLD and self._retries.is_taken(step, run):
                        now.load[run.agent] += 1
                elif run.paper in awaited and self._must_wait(run, awaited[run.paper]):
                    now.decisions[step] = Decision.HOLD
                    now.behind_preparation.add(step)
                else:
                    candidates.append((step, run))
        return sorted(candidates, key=lambda pair: self._plan.places.get(pair[1], -1))

    def _for_funded(self, step: Step, run: Run, now: _Round) -> Decision | None:
        """Decides on a step whose run has its money. None leaves it for a later round."""
        is_preparation = step.rule in preparations.RULES
        is_new = is_preparation or step.rule == "setup"
        if is_new and now.ahead[run.agent] >= _SET_UP_AHEAD:
            return None
        if self._is_fresh(step) and (decision := self._retries.by_record(step, run)):
            # While Slurm doesn't answer every run is held, and reading all their records would be in vain.
            if decision == Decision.HOLD and not self._queue.is_known:
                now.ahead[run.agent] += 1
            return decision
        if is_preparation and self._papers.are_all_runs_stopped(step):
            return Decision.DECLINE
        if now.shortage and (is_new or step.rule == "main"):
            self._say(f"No run starts while {now.shortage}. `sw clean` can make room.")
            if is_new:
                now.ahead[run.agent] += 1
            return Decision.HOLD
        if is_preparation:
            if not self._papers.has_room(step, now.preparing):
                return None
            now.preparing.add(step)
            return Decision.START
        decision = self._by_provider(step, run, now.load)
        if step.rule == "setup" and decision == Decision.START:
            now.ahead[run.agent] += 1
        return decision

    def _may_free_money(self, ready: list[Step], now: _Round) -> bool:
        """Says whether any step may yet run in this call, and so leave some of its reserve."""
        if self._backlog and self._backlog.has_funded_runs:
            return True
        if any(not step.run and step.rule not in preparations.RULES for step in ready):
            return True
        steps = {*now.funded, *now.decisions} - now.behind_preparation
        return any(now.decisions.get(step) != Decision.DECLINE for step in steps)

    def _decline_unfunded(self, step: Step, run: Run, shortfall: str) -> Decision:
        with suppress(OSError):
            if self.stops.hold(step, self._data.record(run).stop):
                return Decision.DECLINE
        return self._decline_for_cap(run, shortfall)

    def _decline_for_cap(self, run: Run, shortfall: str) -> Decision:
        self.notifier.send("a budget is spent", f"{run} can't start: {shortfall}.")
        return self._retries.decline(run, "pending", shortfall)

    def _must_wait(self, run: Run, preparation: Step) -> bool:
        """Says whether a run that has begun needs the preparation. An admission gives it only baselines."""
        return preparation.rule != "admit" or bool(self._retries.state(run).data.get("has_baselines"))

    def _is_fresh(self, step: Step) -> bool:
        """Says whether this is the setup of a new run whose record has not been read yet.

        Thousands can be ready at once, so their records are not read before their turn has come.
        """
        is_untried = step.rule == "setup" and step not in self._retries.tries
        return is_untried and step.run is not None and self._plan.is_new(step.run)

    def _by_provider(self, step: Step, run: Run, load: Counter[str]) -> Decision:
        agent = self._sweep.agents[run.agent]
        if step.rule in ("setup", "main") and (refusal := self._refusal(run)):
            return self._retries.decline(run, "pending", refusal)
        if step.rule not in AGENT_PHASES:
            return Decision.START
        # Measuring needs no model, so only max_parallel holds it back.
        slots = self._providers.slots(agent) if step.rule == "main" else agent.max_parallel or math.inf
        if load[run.agent] >= slots or (step.rule == "main" and self._providers.is_limited(agent)):
            return Decision.HOLD
        # A job whose size can't be read would otherwise wait for room for ever.
        self._resources.of(step.rule, run)
        load[run.agent] += 1
        return Decision.START

    def _refusal(self, run: Run) -> str | None:
        """Says why the run's agent is not started, after what other runs have met in this call."""
        if refusal := self._providers.refusal(self._sweep.agents[run.agent]):
            return f"not started, as the provider refused other runs ({refusal})"
        failure = self._providers.judges_failure()
        if failure and (spec := self._plan.specs.get(run.paper)) and spec.judged:
            return f"not started, as other runs' judge failed ({failure})"
        return None
