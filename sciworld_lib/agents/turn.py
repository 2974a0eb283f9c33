"""One invocation of a CLI: recorded as it goes, and ended when the gateway, a signal or silence says so."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sciworld_lib.agents import witness
from sciworld_lib.agents.account import Account
from sciworld_lib.agents.adapters import Adapter
from sciworld_lib.agents.courier import Courier
from sciworld_lib.agents.custody import Custody
from sciworld_lib.agents.evaluations import EvaluationWatch, copier_for
from sciworld_lib.agents.transcript import MAX_TRAJECTORY, keep_seen
from sciworld_lib.config.agent import Agent
from sciworld_lib.errors import HarnessError, Pause
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_text
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.rules import Rules
from sciworld_lib.gateway.upstream import Upstream
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.results import write_stats
from sciworld_lib.records.state import MOST_HOSTS
from sciworld_lib.records.turns import BAD, REFUSALS, STEERED, UNCAPPED, UNMETERED, Ending
from sciworld_lib.sandboxes.base import Command
from sciworld_lib.sandboxes.network import with_way_out
from sciworld_lib.sandboxes.process import Line, Process, Stopwatch
from sciworld_lib.text import one_line

if TYPE_CHECKING:
    from sciworld_lib.gateway.server import Gateway

_SAVE_EVERY = 60.0
_BUSY_SHARE = 0.05
_NEVER_ANSWERED = "the model has never answered"
_ONLY_WITH_TOOLS = "only a request that offers it tools counts"


def rules_for(agent: Agent, adapter: type[Adapter]) -> Rules:
    """Returns the gateway's rules on which models the agent's CLI may ask."""
    helpers = list(adapter.helper_models(agent))
    for name, model in agent.env.items():
        # A CLI takes the models of its helpers and sub-agents from variables such as these.
        if name.endswith("_MODEL") and model:
            helpers += [model, *adapter.own_models(replace(agent, model=model))]
    return Rules(agent, adapter.own_models(agent), tuple(helpers), adapter.stand_ins(agent))


class RunningTurn:
    """Follows one start of a CLI, journals what it does and uses, and decides how it has ended."""

    def __init__(self, attempt: Attempt, adapter: Adapter, custody: Custody) -> None:
        self._custody = custody
        self._attempt = attempt
        self._adapter = adapter
        self._setting = adapter.setting
        self._recovery = self._setting.sandbox.sweep.recovery
        self._account = Account(attempt, self._setting)
        self.monitor = self._account.monitor
        self._given_back = 0.0  # This much of the monitor's lost seconds is off the account.
        self._gateway: Gateway | None = None
        self._copier = copier_for(attempt, self._setting)
        self._stopwatch = Stopwatch()
        self._clock = 0.0
        self._active_at = 0.0
        self._progress = 0
        self._cpu = 0.0
        self._cut_short: Ending | None = None
        self._pause: Pause | None = None
        has_workers = any(move.worker for move in attempt.state.moves.values())
        self._speaker = f"move {self._setting.move}" if has_workers and self._setting.move else ""
        # A program has no conversation that could go on after a message, and gets it at its next start.
        takes_messages = self._setting.agent.is_cli and self._setting.phase == "main"
        self._courier = Courier(attempt, adapter) if takes_messages else None

    def connect(self, gateway: "Gateway", upstream: Upstream) -> None:
        """Has the gateway pass the agent's requests on, and count them."""
        from sciworld_lib.gateway.exchange import Circuit

        rules = rules_for(self._setting.agent, type(self._adapter))
        parts = (self._account.caps, self._account.meter, self.monitor, self._recovery)

        def holds(request: Request) -> bool:
            return bool(self._courier and self._courier.holds(request, is_own=rules.is_own(request)))

        gateway.open(Circuit(upstream, rules, *parts, self._note, self._keep, holds=holds))
        self._gateway = gateway

    def run(self, command: Command, purpose: str) -> Ending:
        """Runs and journals the turn. If a Pause cut it short, that is raised afterwards."""
        attempt = self._attempt
        number = self._setting.number
        self._account.save()
        attempt.log.note(f"Turn {number} ({purpose})")
        write_text(attempt.record.turn_prompt(number), command.stdin)
        # Workers are threads, and a first start fills caches that are not made for them, as in sysconfig.
        with attempt.lock:
            process = self._setting.sandbox.start(command)
        with EvaluationWatch(attempt, self._setting, self._account.save_time, self._copier):
            self._follow(process)
        if self._gateway:
            self._gateway.close()
        if self._courier:
            self._courier.close()
        self._note_news(process)
        ending = self._unless_never_answered(self._ending(process))
        if ending.kind == UNMETERED and self._adapter.tool_uses:
            self._account.is_cost_unknown = True
        self._account.save()
        attempt.append(
            {
                "event": "turn_ended",
                "turn": number,
                "ending": ending.kind,
                "reason": one_line(ending.reason),
                "tool_uses": self._adapter.tool_uses,
            }
        )
        attempt.log.note(f"Turn {number}: {ending.kind}. {ending.reason}".rstrip())
        with attempt.lock:
            write_stats(attempt.record, self._account.caps.agent.cli, attempt.state)
        self._raise_for(ending, process)
        return ending

    def _follow(self, process: Process) -> None:
        path = self._attempt.record.trajectory(self._setting.number)
        with patiently(lambda: path.open("ab", buffering=0)) as trajectory, process:
            for line in process.lines():
                if line and self._read(line) and trajectory.tell() < MAX_TRAJECTORY:
                    patiently(partial(trajectory.write, f"{self._adapter.joined}{line.text}\n".encode()))
                    if trajectory.tell() >= MAX_TRAJECTORY:
                        self._attempt.log.note("The turn's trajectory is full. Further events are left out.")
                self._note_conversation()
                if not line:
                    self._count_time()
                    self._note_news(process)
                    self._watch(process)
        self._count_time()

    def _raise_for(self, ending: Ending, process: Process) -> None:
        if self._gateway and self._gateway.fault:
            raise self._gateway.fault
        if ending.kind == "workspace_gone":
            raise self._custody.failure()
        if ending.kind == "never_started":
            raise HarnessError(f"{self._setting.agent.cli} could not be started: {ending.reason}")
        process.attendants.check()
        if self._pause and ending.kind != "finished":
            raise self._pause
        if ending.kind == UNCAPPED:
            raise Pause("stopped", ending.reason, cause=UNCAPPED)

    def _read(self, line: Line) -> bool:
        """Hands a line to the adapter and the log. Returns whether it belongs in the trajectory."""
        event = None
        if not line.is_stderr and line.text.startswith("{"):
            with suppress(guarded.Refused):
                event = guarded.parse_object(line.text.encode(), "the event")
        if event is None:
            self._adapter.read_text(line.text)
            self._attempt.log.write(line.text, self._speaker)
            return False
        if text := self._adapter.read(event):
            self._attempt.log.write(text, self._speaker)
        if self._courier and not self._gateway:
            self._courier.notice(self._adapter.entries(event))
        return text is not None

    def _note(self, text: str) -> None:
        self._attempt.log.note(one_line(self._setting.sandbox.mask.text(text), 1000))

    def _keep(self, request: Request) -> None:
        keep = partial(keep_seen, self._attempt.record, self._setting.number, mask=self._setting.sandbox.mask)
        results = request.results()
        if self._courier and (told := self._courier.answered(request)):
            keep([*results, *told], after=self._courier.brought_at)
            results = []
        keep([*results, *request.answer.entries()])

    def _count_time(self) -> None:
        now = self._stopwatch.read()
        account = self._account
        if not self.monitor.is_waiting:
            account.seconds += now - self._clock
        lost = self.monitor.lost_seconds
        account.seconds = max(account.seconds - (lost - self._given_back), 0)
        self._clock = now
        self._given_back = lost
        if time.monotonic() - account.saved_at > _SAVE_EVERY:
            account.save()

    def _note_conversation(self) -> None:
        found = self._adapter.conversation
        known = self._attempt.state.thread(self._setting.move).conversation
        if found and found != known:
            if known:
                reason = "the CLI began another conversation"
                self._attempt.append(
                    {"event": "conversation_lost", "turn": self._setting.number, "reason": reason}
                )
            self._attempt.append({"event": "conversation", "turn": self._setting.number, "id": found})

    def _note_news(self, process: Process) -> None:
        self._note_hosts(process)
        self._note_models()
        self._note_own_reports()

    def _note_models(self) -> None:
        known = set(self._attempt.state.attempts[-1].models)
        if self._setting.agent is self._account.caps.agent and not self.monitor.models <= known:
            self._attempt.append({"event": "conditions", "models": sorted(known | self.monitor.models)})

    def _note_own_reports(self) -> None:
        """Journals what only the CLI's events can tell: its version, and answers that no gateway counts."""
        state = self._attempt.state
        version = self._adapter.reported_version
        if version and self._setting.agent is self._account.caps.agent and not state.attempts[-1].cli_version:
            self._attempt.append({"event": "conditions", "cli_version": version})
        if self._account.answers:
            return
        if witness.shows_an_answer(self._adapter, self.monitor, has_worked_before=bool(state.answered_at)):
            self.monitor.answers_with_tools = 1
            self._account.save()

    def _note_hosts(self, process: Process) -> None:
        """Journals the hosts that were reached or refused as they come, so that a kill loses none."""
        if not (proxy := process.attendants.proxy):
            return
        state = self._attempt.state

        def new(seen: list[str], known: list[str]) -> list[str]:
            hosts = dict.fromkeys(map(self._setting.sandbox.mask.text, seen))
            return [host for host in hosts if host not in known][: MOST_HOSTS - len(known)]

        with self._attempt.lock:
            reached = new(proxy.reached, state.reached)
            refused = new(proxy.refused, state.refused)
            repository = proxy.has_reached_repository and not state.has_reached_repository
            if reached or refused or repository:
                self._attempt.append(
                    {"event": "hosts", "reached": reached, "refused": refused, "repository": repository}
                )
        if refused:
            self._attempt.log.note(f"The paper's `network` refused {one_line(', '.join(refused))}.")

    def _watch(self, process: Process) -> None:
        if self._cut_short or self._pause:
            return
        self._pause = self._attempt.pause()
        if self._courier:
            self._courier.look()
        self._cut_short = self._reason_to_end(process)
        if self._cut_short or self._pause:
            self.monitor.end_turn(self._cut_short or Ending("interrupted", str(self._pause)))
            process.terminate()

    def _reason_to_end(self, process: Process) -> Ending | None:
        """Says why the turn must end now. Where nothing more may be written, it kills the CLI at once."""
        if self._custody.is_taken():
            process.kill()
            return Ending("workspace_gone")
        referee = process.attendants.referee
        if referee and referee.failure:
            return Ending("interrupted", referee.failure)
        if out_of_time := self._out_of_time():
            if out_of_time.kind != UNCAPPED:
                process.kill()
            return out_of_time
        if ending := self.monitor.ending or witness.bypass(self._adapter, self.monitor):
            return ending
        if self._courier and self._courier.must_interrupt and not self.monitor.under_way:
            return Ending(STEERED, "a message is waiting")
        return self._idleness() if self._is_idle(process) else None

    def _out_of_time(self) -> Ending | None:
        """Returns the ending if the time is up. The gateway sees to the other caps."""
        with self._attempt.lock:
            state = self._attempt.state
            before = state.seconds - state.turns[self._setting.number].seconds
        return self._account.caps.reached_by_time(before + self._account.seconds)

    def _is_idle(self, process: Process) -> bool:
        """Tells whether the turn has stalled. CPU time counts as progress, since experiments are silent."""
        quiet = self._clock - self._active_at
        progress = self._adapter.progress + self.monitor.progress
        if progress == self._progress:
            if quiet < self._recovery.idle:
                return False
            before = self._cpu
            self._cpu = self._setting.sandbox.cpu_seconds(process)
            if self.monitor.under_way or abs(self._cpu - before) < _BUSY_SHARE * quiet:
                return True
        self._progress = progress
        self._active_at = self._clock
        return False

    def _idleness(self) -> Ending:
        idle = self._recovery.idle
        if not self.monitor.under_way:
            return Ending("idle", f"no progress for {idle:g} seconds")
        self._account.seconds = max(self._account.seconds - idle, 0)
        return Ending("outage", f"the provider sent nothing for {idle:g} seconds")

    def _ending(self, process: Process) -> Ending:
        """Weighs what the CLI says of its ending against what the harness and the gateway have seen."""
        if not self._custody.take_back():
            return Ending("workspace_gone")
        own = self._adapter.ending(process)
        if bypass := witness.bypass(self._adapter, self.monitor, own):
            return bypass
        failure = self.monitor.last_failure
        is_finished = own is not None and own.kind == "finished"
        if not self._cut_short and not self._pause and not is_finished:
            # A signal to the whole job can reach the CLI a moment before it reaches this process.
            time.sleep(0.2)
            self._pause = self._attempt.pause()
        cut_short = self._cut_short or (None if self._pause else self.monitor.ending)
        # A program that traps the signal exits with 0, finished or not. A CLI says which.
        is_believed = not (cut_short or self._pause) or (self._setting.agent.is_cli and not failure)
        if own and is_finished and is_believed and (not cut_short or cut_short.kind not in BAD):
            # A program may print the provider's error and exit with 0.
            if failure and (failure.kind in (*BAD, *REFUSALS) or not self._account.answers):
                return failure
            return own
        if cut_short:
            return cut_short
        if self._pause:
            return Ending(self._pause.ending, str(self._pause))
        if process.killed_by:
            return Ending("killed", f"the agent was ended by {process.killed_by}")
        if process.never_started:
            return Ending("never_started", with_way_out(process.last_words))
        return failure or own or self._crash(process)

    def _crash(self, process: Process) -> Ending:
        crash = f"exit status {process.status}: {process.last_words}".removesuffix(": ")
        mend = self._setting.sandbox.mask.text(process.attendants.mend(self._setting.sandbox.paper.hosts))
        return Ending("crashed", f"{mend}; {crash}" if mend else crash)

    def _unless_never_answered(self, ending: Ending) -> Ending:
        """Makes the ending the provider's failure, and gives the time back, if no model has ever answered."""
        agent = self._setting.agent
        turns = self._attempt.state.turns
        own = (turn for turn in turns.values() if turn.cli == turns[self._setting.number].cli)
        has_answered = any(turn.answers for turn in own)
        if has_answered or ending.kind in BAD or not (agent.is_cli or self.monitor.has_asked):
            return ending
        self._account.seconds = 0
        could_be_final = ["finished", "out_of_budget", UNCAPPED]
        if not agent.is_cli:
            could_be_final += ["crashed", "idle"]
        if ending.kind not in could_be_final:
            return ending
        hint = _ONLY_WITH_TOOLS if agent.is_cli else ""
        cause = self.monitor.last_failure or Ending("outage", ending.reason or hint)
        return replace(cause, reason="; ".join(filter(None, [_NEVER_ANSWERED, cause.reason])))
