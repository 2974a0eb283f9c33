"""The new runs and the follow-ups that are not yet in Snakemake's DAG, and the order in which they enter it.

A run enters once its block has its money and its paper is prepared. Each agent has a lane of its own, so one
that is held fills only that lane. A chain enters once its runs have ended.
"""

import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from sciworld_lib.config.run import Run
from sciworld_lib.records.layout import VIEWS
from sciworld_lib.records.turns import Usage
from sciworld_lib.sweep.follow_ups import Chain
from sciworld_lib.sweep.ledger import Block, Ledger, block_of
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.steps import Step

# The first agent has the machine to itself for this long. Whole waves of fetches and setups would delay it.
_HEAD_START_SECONDS = 10
# Papers can wait hours for their turn to download, so this many waves of them may do that.
_WAVES_OF_PAPERS = 8


@dataclass
class _Lane:
    """Holds one agent's runs by their places in the plan. The lists are heaps."""

    prepared: list[int] = field(default_factory=list)
    unprepared: list[int] = field(default_factory=list)  # The papers of these may not have entered yet.
    waiting: set[int] = field(default_factory=set)  # These are in the DAG, and their agent has not started.


@dataclass
class _Chains:
    """Holds the chains of one label whose runs have ended."""

    due: deque[Chain] = field(default_factory=deque)
    waiting: set[Chain] = field(default_factory=set)  # These are in the DAG, and have not started.


class Backlog:
    """Gives out the steps that are to enter the DAG. Each brings along the steps that it waits for.

    `size` runs of each agent may wait in the DAG. `may_enter` declines a run before it gets there.
    """

    def __init__(self, plan: Plan, ledger: Ledger, size: int, may_enter: Callable[[Run], bool]) -> None:
        self._plan = plan
        self._ledger = ledger
        self._size = size
        self._may_enter = may_enter
        self._head_start_ends = time.monotonic() + _HEAD_START_SECONDS
        self._runs = list(plan.open)
        self._lanes = defaultdict[str, _Lane](_Lane)
        self._unfunded = OrderedDict[Block, list[Run]]()
        # These runs wait for their paper, which waits for the steps in `_needs`.
        self._behind = defaultdict[str, list[Run]](list)
        self._needs = {paper: set(plan.before_setup(paper)) for paper in {run.paper for run in plan.new}}
        self._entered: set[str] = set()
        self._failed: set[str] = set()
        self._preparing: dict[str, int] = {}  # Each has the place of the run for which it entered.
        self._chains = defaultdict[str, _Chains](_Chains)
        self._chains_after = defaultdict[Run, list[Chain]](list)
        self._runs_to_go = Counter[Chain]()
        for chain in plan.chains:
            self._add_chain(chain)
        for run in plan.open:
            if not ledger.is_funded(run):
                self._unfunded.setdefault(block_of(run), []).append(run)
            elif run in plan.new:
                self.offer(run)
        self.fund_all()

    @property
    def has_funded_runs(self) -> bool:
        """Says whether any run waits only for room. One behind a paper that has entered doesn't count."""
        lanes = self._lanes.values()
        return any(lane.prepared or self._next_unprepared(lane) < len(self._runs) for lane in lanes)

    @property
    def has_runs(self) -> bool:
        return self.has_funded_runs or bool(self._unfunded)

    def fund_in_order(self) -> None:
        """Gives the blocks their money in the order of the plan, up to the first that a cap refuses."""
        while self._unfunded and self._fund(next(iter(self._unfunded))):
            pass

    def fund_all(self) -> None:
        """Also tries the later blocks, since one with fewer open runs needs less."""
        for block in list(self._unfunded):
            self._fund(block)

    def drop_unfunded(self) -> list[Run]:
        """Gives up the blocks that have no money, and returns the new runs that lack nothing else."""
        runs = [run for runs in self._unfunded.values() for run in runs if run in self._plan.new]
        self._unfunded.clear()
        for run in self._plan.spared.intersection(runs):
            self.ended(run)
        return [run for run in runs if run.paper not in self._failed and run not in self._plan.spared]

    def offer(self, run: Run) -> None:
        """Puts a run in line. That is also the way back for one that was stopped, and has been resumed."""
        lane = self._lanes[run.agent]
        if not self._ledger.is_funded(run):
            self._unfunded.setdefault(block_of(run), []).append(run)
        elif run.paper in self._failed:
            self._ledger.settle(run, Usage())
        elif self._needs[run.paper]:
            self._behind[run.paper].append(run)
            heappush(lane.unprepared, self._plan.places[run])
        else:
            heappush(lane.prepared, self._plan.places[run])

    def take(self, running: list[Step]) -> list[Step]:
        """Returns the next wave, which has as many steps as there is room for, and often none."""
        working = {step.paper_id for step in running if not step.subject}
        steps = [step for lane in self._lanes.values() for step in self._take_runs(lane, working)]
        for chains in self._chains.values():
            while chains.due and len(chains.waiting) < self._size:
                chain = chains.due.popleft()
                chains.waiting.add(chain)
                steps += chain.steps
        return steps

    def take_adopted(self, is_queued: Callable[[Step], bool]) -> list[Step]:
        """Returns the steps of the papers and chains for which an earlier controller has left a job."""
        steps: list[Step] = []
        for paper_id, needs in self._needs.items():
            if paper_id not in self._entered and any(map(is_queued, needs)):
                self._entered.add(paper_id)
                steps += needs
        for chains in self._chains.values():
            for chain in [chain for chain in chains.due if is_queued(chain.steps[0])]:
                chains.due.remove(chain)
                steps += chain.steps
        return steps

    def make_room(self) -> None:
        """Stops counting what waits in the DAG, for when none of that can start."""
        self._preparing.clear()
        for lane in self._lanes.values():
            lane.waiting.clear()
        for chains in self._chains.values():
            chains.waiting.clear()

    def launched(self, step: Step) -> None:
        if step.rule == "main":
            self._head_start_ends = 0
        if step.rule == "main" or step.subject:
            self._stop_counting(step)

    def stopped(self, step: Step) -> None:
        """Takes note of a step that stays in the DAG only in case of `sw resume`."""
        self._stop_counting(step)

    def finished(self, step: Step) -> None:
        if step.run and step.rule == "evaluate":
            self.ended(step.run)
        self._meet_need(step)

    def lost(self, step: Step) -> None:
        """Takes note of a step that was declined for this call, or that waited for one that was."""
        if step.run or step.subject:
            self._stop_counting(step)
        elif step in self._needs.get(step.paper_id, ()):
            self._fail(step.paper_id)
            self._meet_need(step)
        else:
            # Without its image a run could be set up, but would only leave a workspace behind.
            for paper_id in [step.paper_id] if step.paper_id else self._needs:
                if self._plan.image_step(paper_id) == step:
                    self._fail(paper_id)

    def ended(self, run: Run) -> None:
        """Has the chains wait no longer for a run that is final or spared."""
        for chain in self._chains_after.pop(run, ()):
            self._runs_to_go[chain] -= 1
            if not self._runs_to_go[chain] and not self._plan.spared.issuperset(chain.runs):
                self._chains[chain.label].due.append(chain)

    def _add_chain(self, chain: Chain) -> None:
        for run in chain.runs:
            if run in self._plan.open:
                self._chains_after[run].append(chain)
                self._runs_to_go[chain] += 1
        if not self._runs_to_go[chain]:
            self._chains[chain.label].due.append(chain)

    def _fail(self, paper_id: str) -> None:
        """Lets no more of the paper's runs in, and frees their money."""
        self._failed.add(paper_id)
        for run in self._behind.pop(paper_id, ()):
            self._ledger.settle(run, Usage())

    def _fund(self, block: Block) -> bool:
        if self._ledger.fund(self._unfunded[block][0]):
            return False
        for run in self._unfunded.pop(block):
            if run in self._plan.new:
                self.offer(run)
        return True

    def _take_runs(self, lane: _Lane, working: set[str]) -> list[Step]:
        """Lets in the lane's next runs, and the papers of those that come before them."""
        steps: list[Step] = []
        while True:
            paper_at = self._next_unprepared(lane)
            run_at = lane.prepared[0] if lane.prepared else len(self._runs)
            if paper_at < run_at and self._has_room(lane, paper_at) and self._may_prepare(paper_at, working):
                steps += self._enter_paper(heappop(lane.unprepared))
            elif lane.prepared and self._has_room(lane, run_at):
                steps += self._enter_run(lane, heappop(lane.prepared))
            else:
                return steps

    def _next_unprepared(self, lane: _Lane) -> int:
        """Returns the place of the lane's first run whose paper has yet to enter, or one beyond all runs."""
        while lane.unprepared:
            paper_id = self._runs[lane.unprepared[0]].paper
            if paper_id in self._behind and paper_id not in self._entered:
                return lane.unprepared[0]
            heappop(lane.unprepared)
        return len(self._runs)

    @property
    def _has_head_start(self) -> bool:
        return time.monotonic() < self._head_start_ends

    def _has_room(self, lane: _Lane, place: int) -> bool:
        """Counts only the runs that come earlier, so a later one that is held can't keep this one out."""
        most = 1 if self._has_head_start else self._size
        return sum(other < place for other in lane.waiting) < most

    def _may_prepare(self, place: int, working: set[str]) -> bool:
        """Says whether another paper may enter. One with a job at work doesn't count, however slow."""
        earlier = [paper_id for paper_id, other in self._preparing.items() if other < place]
        if self._has_head_start:
            return not earlier
        idle = [paper_id for paper_id in earlier if paper_id not in working]
        unfetched = sum(Step("fetch", None, paper_id) in self._needs[paper_id] for paper_id in idle)
        return unfetched < self._size and len(idle) < _WAVES_OF_PAPERS * self._size

    def _enter_paper(self, place: int) -> list[Step]:
        run = self._runs[place]
        if not self._may_enter(run):
            self._behind[run.paper].remove(run)
            if not self._behind[run.paper]:
                del self._behind[run.paper]
            return []
        self._entered.add(run.paper)
        self._preparing[run.paper] = place
        return list(self._needs[run.paper])

    def _enter_run(self, lane: _Lane, place: int) -> list[Step]:
        run = self._runs[place]
        if run.paper in self._failed:
            self._ledger.settle(run, Usage())
            return []
        if not self._may_enter(run):
            return []
        lane.waiting.add(place)
        return [Step(phase, run) for phase in VIEWS]

    def _meet_need(self, step: Step) -> None:
        needs = self._needs.get(step.paper_id, set())
        if step not in needs:
            return
        needs.remove(step)
        if not needs:
            self._preparing.pop(step.paper_id, None)
            for run in self._behind.pop(step.paper_id, ()):
                self.offer(run)

    def _stop_counting(self, step: Step) -> None:
        if step.run:
            self._lanes[step.run.agent].waiting.discard(self._plan.places.get(step.run, -1))
        elif step.subject:
            chain = self._plan.chain_of[step]
            self._chains[chain.label].waiting.discard(chain)
        else:
            self._preparing.pop(step.paper_id, None)
