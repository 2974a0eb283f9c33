"""The dollar caps of the sweep and of each agent.

A block is every agent and mode of one paper and seed. It starts only if the caps cover the most that its
runs can cost, and that sum stays reserved until each is final. A follow-up's chain is funded likewise.
"""

from collections import defaultdict

from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import read_json
from sciworld_lib.files.hiccups import in_isolation
from sciworld_lib.gateway.prices import dollars
from sciworld_lib.records.journal import read_state
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.records.results import backed_result
from sciworld_lib.records.turns import Usage
from sciworld_lib.sweep.follow_ups import Chain, FollowUp, follow_ups
from sciworld_lib.sweep.judge_costs import JudgeCosts
from sciworld_lib.sweep.plan import Plan

Block = tuple[str, int]
Account = str | None  # This is an agent's label, or None for the whole sweep.
_ROUNDING = 1e-9


def block_of(run: Run) -> Block:
    return run.paper, run.seed


def spent_outside(sweep: Sweep, planned: set[Run]) -> dict[str, float]:
    """Returns what each agent has spent on follow-ups, and on runs that are archived or not in the config."""
    data = DataFolder(sweep.records_dir)
    unplanned = [data.record(run) for run in data.recorded_runs() if run not in planned]
    archived = list(data.archived_records())
    current = [record for paper_folder in data.papers() for record in paper_folder.every_record()]
    amounts = [_spending(record, sweep) for record in (*unplanned, *archived)]
    for follow_up in follow_ups():
        for record in (*current, *archived):
            amounts += _spending_after(record, follow_up, sweep)
    spent = defaultdict[str, float](float)
    for label, usage in amounts:
        spent[label] += dollars(sweep.agents[label], usage) if label in sweep.agents else usage.usd or 0.0
    return spent


def _spending(record: Record, sweep: Sweep) -> tuple[str, Usage]:
    """Returns a run's label and usage. A record that can't be read counts as having spent a run's cap."""
    label = ""

    def usage() -> Usage:
        result = backed_result(str(record.folder))
        return Usage(**result["usage"]) if result else read_state(record.journal).usage

    try:
        label = read_json(record.view("setup")).get("label") or ""
        return label, in_isolation(usage)
    except Exception:
        return label, Usage(usd=sweep.budget.usd or 0.0)


def _spending_after(record: Record, follow_up: FollowUp, sweep: Sweep) -> list[tuple[str, Usage]]:
    """Returns the label and usage of each step. A chain that can't be read counts as having spent its cap."""
    try:
        states = in_isolation(lambda: [read_state(own.journal) for own in follow_up.every_record(record)])
        return [(state.setup["run"].get("label", "") if state.setup else "", state.usage) for state in states]
    except Exception:
        return [("", Usage(usd=follow_up.cap(sweep) or 0.0))]


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self._sweep = sweep = plan.sweep
        caps = {label: agent.usd for label, agent in sweep.agents.items()} | {None: sweep.usd}
        self._caps: dict[Account, float] = {account: cap for account, cap in caps.items() if cap}
        self._committed = defaultdict[Account, float](float)  # This is spent or reserved.
        self._overshoot = defaultdict[Account, float](float)  # Runs have spent this beyond their own cap.
        self._charged = defaultdict[Run | Chain, float](float)  # This is each one's part of `_committed`.
        self._waiting = defaultdict[Block, list[Run]](list)
        self._begun: set[Block] = set()
        self._judge = JudgeCosts(plan)
        self._for_the_judge: set[Run] = set()  # The rest of the judge's cap is reserved for these.
        if self._caps:
            self._open(plan)

    @property
    def has_caps(self) -> bool:
        return bool(self._caps)

    def is_funded(self, run: Run) -> bool:
        return block_of(run) not in self._waiting

    def fund(self, run: Run) -> str | None:
        """Reserves what the run's block needs, or says which cap is in the way."""
        if self.is_funded(run):
            return None
        block = block_of(run)
        cap = self._sweep.budget.usd or 0.0
        needs = {other: max(cap - self._charged[other], 0) for other in self._waiting[block]}
        judging = sum(map(self._judge.left_for, needs))
        for account in self._caps:
            need = sum(amount for other, amount in needs.items() if account in (None, other.agent))
            if account is None:
                need += judging
            # A block that was covered when it began is not held up by other runs' last requests.
            leeway = self._overshoot[account] if block in self._begun else 0
            shortfall = self._shortfall(account, need, "the runs of this paper and seed", leeway)
            if need and shortfall:
                return shortfall
        for other, amount in needs.items():
            self._charge(other, other.agent, self._charged[other] + amount)
        self._committed[None] += judging
        self._for_the_judge.update(needs)
        del self._waiting[block]
        return None

    def settle(self, run: Run, usage: Usage) -> None:
        """Frees what the run did not use, since it will spend no more."""
        if self._caps:
            self._charge(run, run.agent, dollars(self._sweep.agents[run.agent], usage))
        if run in self._for_the_judge:
            self._for_the_judge.remove(run)
            self._committed[None] -= self._judge.left_for(run)

    def spare(self, run: Run, usage: Usage) -> None:
        """Frees the money of a run that will never start, and funds its block without it."""
        self.settle(run, usage)
        block = block_of(run)
        if run in self._waiting.get(block, ()):
            self._waiting[block].remove(run)

    def fund_chain(self, chain: Chain, *, afresh: bool = False) -> str | None:
        """Reserves the rest of the chain's cap, or `afresh` all of it, or says which cap is in the way."""
        if not self._caps or not chain.run or not chain.agent.has_model or chain.agent.is_free:
            return None
        spent = chain.spent(chain.run)
        need = max((chain.follow_up.cap(chain.sweep) or 0) - (0 if afresh else spent), 0)
        for account in (chain.agent.label, None):
            if shortfall := self._shortfall(account, need, f"the {chain.follow_up.noun}"):
                return shortfall
        # What it has spent so far was committed when the ledger was opened.
        self._charged[chain] = spent
        self._charge(chain, chain.agent.label, spent + need)
        return None

    def settle_chain(self, chain: Chain) -> None:
        if chain.run and chain in self._charged:
            self._charge(chain, chain.agent.label, chain.spent(chain.run))

    def _shortfall(self, account: Account, need: float, what: str, leeway: float = 0) -> str | None:
        if account not in self._caps:
            return None
        left = self._caps[account] - self._committed[account] + leeway
        if need <= left + _ROUNDING:
            return None
        key = "budget.sweep.usd" if account is None else f"agents.{account}.budget.usd"
        return (
            f"{key} (${self._caps[account]:g}) has ${max(left, 0):.2f} unreserved, and {what} "
            f"can cost ${need:.2f}; raise it to go on"
        )

    def _open(self, plan: Plan) -> None:
        """Commits what has been spent, and funds the blocks that have begun."""
        for run, usage in plan.final.items():
            self._enter(run, Usage(**usage), has_begun=True, is_tested=True)
        for run, state in plan.open.items():
            self._enter(run, state.usage, has_begun=state.has_begun, is_tested=bool(state.tested))
        # What these have spent is unknown, so each counts as having spent all that it may.
        for run in (*plan.damaged, *plan.unread):
            if self._sweep.agents[run.agent].costs_dollars:
                self._charge(run, run.agent, self._sweep.budget.usd or 0.0)
        for label, spent in spent_outside(self._sweep, {*plan.final, *plan.open, *plan.damaged}).items():
            self._commit(label, spent)
        self._committed[None] += self._judge.spent()
        for block, runs in list(self._waiting.items()):
            if block in self._begun:
                self.fund(runs[0])

    def _enter(self, run: Run, usage: Usage, *, has_begun: bool, is_tested: bool) -> None:
        self.settle(run, usage)
        for account in (None, run.agent):
            self._overshoot[account] += max(self._charged[run] - (self._sweep.budget.usd or 0.0), 0)
        if not self._sweep.agents[run.agent].is_paid:
            return
        if has_begun:
            self._begun.add(block_of(run))
        if not is_tested and self._sweep.agents[run.agent].costs_dollars:
            self._waiting[block_of(run)].append(run)

    def _charge(self, spender: Run | Chain, label: str, amount: float) -> None:
        self._commit(label, amount - self._charged[spender])
        self._charged[spender] = amount

    def _commit(self, label: str, amount: float) -> None:
        for account in (None, label):
            self._committed[account] += amount
