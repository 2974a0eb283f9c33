"""What a run may still use, and what a turn has used so far."""

import json
import time
from contextlib import suppress
from dataclasses import replace

from sciworld_lib.agents.adapters import TurnSetting
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files import guarded
from sciworld_lib.gateway.caps import Caps
from sciworld_lib.gateway.meter import Meter
from sciworld_lib.gateway.monitor import Monitor
from sciworld_lib.gateway.prices import dollars
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import EndedRequest, UsageSoFar
from sciworld_lib.records.layout import DRAFTS
from sciworld_lib.records.turns import Usage
from sciworld_lib.sandboxes.base import Sandbox

LEFT = "budget.json"  # It is in the CLI's state, and tells the agent what is left.


def caps_of(attempt: Attempt, sandbox: Sandbox, label: str) -> Caps:
    """Makes the run's caps. `label` names the run's own agent, even in a reflector's turn."""
    sweep = sandbox.sweep

    def spent() -> tuple[Usage, float]:
        with attempt.lock:
            state = attempt.state
            usd = max(dollars(sweep.agents[label], state.usage), state.least_usd)
            return replace(state.usage, usd=usd), state.seconds

    budget = sweep.budget_on(sandbox.paper.id)
    return Caps(budget, sweep.agents[label], spent, attempt.reserved, _way_out(attempt, sweep))


def _way_out(attempt: Attempt, sweep: Sweep) -> str:
    """Says how the user sets a cap, with {} for the cap's name."""
    if sweep.is_single_run:
        return "give it one with `sw config set {} AMOUNT`"
    if attempt.record.budget_advice:
        return attempt.record.budget_advice
    if sweep.records_dir.name == DRAFTS:
        return "set budget.run.{}, or give `sw draft` --usd AMOUNT"
    return Caps.way_out


class Account:
    """A turn's seconds and usage, as the journal has them.

    The gateway's thread saves it after each request, and the turn's thread as time passes.
    """

    def __init__(self, attempt: Attempt, setting: TurnSetting) -> None:
        self._attempt = attempt
        self._setting = setting
        self.caps = caps_of(attempt, setting.sandbox, setting.run.agent)
        self.meter = Meter(setting.agent, self._save_reading)
        self.monitor = Monitor()
        self.seconds = 0.0
        # What an agent spends without the gateway is unknown.
        self.is_cost_unknown = not setting.agent.has_model and not setting.agent.abilities.is_control
        self.saved_at = time.monotonic()

    @property
    def answers(self) -> int:
        """Counts the answers that the agent could work with. A CLI's titles and summaries are none."""
        return self.monitor.answers_with_tools if self._setting.agent.is_cli else self.monitor.answers

    def save(self, request: EndedRequest | None = None) -> None:
        """Journals the account, with the facts of a request that has just ended."""
        with self._attempt.lock:
            self._journal(request, is_synced=True)
            self.saved_at = time.monotonic()
            if not self._setting.agent.abilities.is_control:
                self._show_what_is_left()

    def save_time(self) -> None:
        """Journals the seconds so far. It does not wait for the disk, and the agent sees nothing of it."""
        self._journal(None, is_synced=False)

    def _save_reading(self, ended: EndedRequest | None) -> None:
        if ended is None:
            # The agent is waiting for a request that is under way, so this must not wait for the disk.
            self._journal(None, is_synced=False)
        else:
            self.save(ended)

    def _journal(self, request: EndedRequest | None, *, is_synced: bool) -> None:
        agent = self._setting.agent
        with self._attempt.lock:
            usage, estimates = self.meter.reading
            if self.is_cost_unknown:
                usage = replace(usage, usd=None)
            event = UsageSoFar(
                event="usage", turn=self._setting.number, usage=usage.counts(), seconds=round(self.seconds, 3)
            )
            if agent.has_model or agent.is_cli:
                event["answers"] = self.answers
            if estimates:
                event["estimates"] = estimates
            if request:
                event["request"] = request
            self._attempt.append(event, is_synced=is_synced)

    def _show_what_is_left(self) -> None:
        state = self._attempt.state
        taken = len(state.moves) if self._setting.move else state.counted_turns("work", "send_back") + 1
        left = self.caps.left()
        if not self._setting.sandbox.sweep.is_single_run:
            left["turns"] = max(self.caps.budget.turns - taken, 0)
        # The folder is the agent's, and it may have put anything in the file's way.
        with suppress(OSError, guarded.Refused):
            guarded.write(self._setting.sandbox.cli_state_folder, LEFT, json.dumps(left).encode() + b"\n")
