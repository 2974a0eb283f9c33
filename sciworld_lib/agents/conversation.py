"""A run's conversation with its agent, carried on through failures that are not the agent's."""

import random
import re
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from sciworld_lib.agents import courier, mailbox
from sciworld_lib.agents.access import Credentials, agents_hosts, own_env, without_secrets
from sciworld_lib.agents.account import LEFT, caps_of
from sciworld_lib.agents.adapters import ADAPTERS, Adapter, TurnSetting, cli_programs, state_variables
from sciworld_lib.agents.custody import Custody
from sciworld_lib.agents.definition.digests import require_unchanged
from sciworld_lib.agents.doorbell import Doorbell
from sciworld_lib.agents.preamble import preamble
from sciworld_lib.agents.turn import RunningTurn
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.run import Run
from sciworld_lib.errors import HarnessError, Pause, ProviderError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.experiments import Experiments
from sciworld_lib.gateway.own_server import OwnServer
from sciworld_lib.gateway.providers import Ticket
from sciworld_lib.records import messages
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import ConversationLost, TurnBegan
from sciworld_lib.records.side_files import MemoryNote
from sciworld_lib.records.state import EXECUTOR, OUT_OF_MEMORY, Move
from sciworld_lib.records.turns import COUNTED, PASSING, REFUSALS, REJECTIONS, STEERED, UNCAPPED, Ending
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.hardware import oom_kills
from sciworld_lib.tasks.sources.allow_list import LOCKED
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import count

# After this many turns in a row that ended badly, or that the provider rejected, no other is tried.
MOST_BAD_TURNS = 4
_UNKNOWN_RESET = 1800
_MOST_DOUBLINGS = 64  # A wait that was doubled a thousand times would overflow a float.
_VERSION_SECONDS = 60


def cli_version(sandbox: Sandbox, program: str) -> str | None:
    """Asks the program for its version, since a resumed conversation names the version that began it."""
    env = next((adapter.version_env for adapter in ADAPTERS.values() if adapter.program == program), {})
    command = Command(
        [program, "--version"], env, scratch_variables=state_variables(), network=sandbox.is_always_online
    )
    deadline = time.monotonic() + _VERSION_SECONDS
    versions: list[str] = []
    with sandbox.start(command) as process:
        for line in process.lines():
            if line and not line.is_stderr:
                versions += re.findall(r"\d+\.\d+\S*", line.text)
            if time.monotonic() > deadline:
                break
    # A version of three numbers is preferred, since a shorter one may be that of the CLI's interpreter.
    return max(versions, key=lambda version: version.count(".") > 1, default=None)


@dataclass
class Conversation:
    attempt: Attempt
    run: Run
    agent: Agent
    sandbox: Sandbox
    credentials: Credentials
    # In a search, each move has a conversation of its own.
    move: Move | None = None
    assignment: str = ""
    _failures: int = 0  # These came in a row, with no answer from the model between them.
    _kills: int = 0
    _crashes: int = 0  # These came since the last turn that counted.
    _failing_since: float = 0.0
    _obstacle: str = ""  # This says how the agent's files keep its CLI from starting, once that is shown.
    _oom_kills: int = field(default_factory=oom_kills)

    @property
    def source(self) -> Source:
        return Source(self.attempt.record.paper.source, self.sandbox.paper.submission)

    @property
    def _owner(self) -> Agent:
        """Returns the run's own agent, even in a reflector's conversation."""
        return self.sandbox.sweep.agents[self.run.agent]

    @property
    def _move_number(self) -> int:
        return self.move.number if self.move else 0

    @cached_property
    def _server(self) -> OwnServer | None:
        """Returns this conversation's way to its replica, if the sweep serves the agent's model."""
        if not isinstance(upstream := self.credentials.upstream, OwnServer):
            return None
        return upstream.for_conversation(self.attempt.record, self.move.worker if self.move else 0)

    @cached_property
    def _experiments(self) -> Experiments | None:
        """Returns the models that the agent's own programs may ask, if its task has such experiments."""
        may_ask = self.sandbox.spec.has_experiments and self.agent.has_model and not self.agent.only_answers
        return Experiments.of(self.sandbox.sweep) if may_ask else None

    def spent_cap(self) -> str | None:
        reached = caps_of(self.attempt, self.sandbox, self.run.agent).reached()
        return reached.reason if reached and reached.kind != UNCAPPED else None

    def lasting_trouble(self) -> str | None:
        """Says why the work must be taken as it stands, if its turns end badly, get killed or can't start."""
        if cause := self._obstacle or self.lasting_kills():
            return cause
        turns = reversed(self.attempt.state.turns_of(self._move_number))
        telling = (turn for turn in turns if turn.ending in COUNTED or turn.has_overflowed)
        bad = list(takewhile(lambda turn: turn.is_bad, telling))
        if len(bad) >= MOST_BAD_TURNS:
            return f"{len(bad)} turns in a row ended badly; {bad[0].reason}"
        return None

    def lasting_kills(self) -> str | None:
        """Says so if the agent's work has it killed again and again. One that never began is excused."""
        state = self.attempt.state
        recovery = self.sandbox.sweep.recovery
        if self._owner.abilities.is_papers_method or (self._owner.is_cli and not state.answered_at):
            return None
        limit = self.sandbox.paper.memory_limit
        jobs = MemoryNote.read(self.attempt.record).exhaustions("main", limit)
        if jobs >= recovery.failures:
            return f"{count(jobs, 'job')} of the agent ran out of memory with {limit:,} MB"
        turns = reversed(state.turns_of(self._move_number))
        killed = list(takewhile(lambda turn: turn.ending == "killed", turns))
        if len(killed) >= recovery.interruptions:
            return f"{killed[0].reason}, {len(killed)} times in a row"
        return None

    def is_agents_crash(self, ending: str) -> bool:
        """Tells whether the ending is a crash that counts against the agent. A CLI's crash never does."""
        return ending in ("crashed", "idle") and not self.agent.is_cli

    def has_unread(self) -> bool:
        """Says whether a message of `sw tell` needs another turn."""
        state = self.attempt.state
        return bool(self._to_tell() or state.messages.keys() - messages.delivered(state))

    def _to_tell(self) -> list[str]:
        """Lists the messages for the next prompt: those that are new, or were lost with a conversation."""
        courier.collect(self.attempt, self.sandbox.mask)
        state = self.attempt.state
        if not self.agent.is_cli:
            finished = [turn for turn in state.turns_of(self._move_number) if turn.ending == "finished"]
            read = {name for turn in finished for name in turn.told}
            return [name for name in state.messages if name not in read]
        given = messages.in_conversation(state, self._move_number)
        # The next request shows whether a message in doubt is there. Until then the later ones wait.
        if self.credentials.upstream and not all(given.values()):
            return []
        return [name for name in state.messages if not given.get(name)]

    def take_turn(self, phase: str, purpose: str, prompt: str, read_only: tuple[str, ...]) -> Ending:
        """Runs one turn, with whatever the agent must be told before `prompt`."""
        attempt = self.attempt
        attempt.check()
        require_room(attempt.record.folder)
        if phase in ("main", "test"):
            require_unchanged(self.sandbox.sweep, self.run.agent)
        reached = caps_of(attempt, self.sandbox, self.run.agent).reached()
        if reached and reached.kind == UNCAPPED:
            raise Pause("stopped", reached.reason, cause=UNCAPPED)
        if self._server:
            self._server.wait(attempt.sleep, attempt.log.note)
        custody = Custody(attempt, self.sandbox, read_only, phase=phase, is_move=bool(self.move))
        folder = self.sandbox.cli_state_folder
        # The folders of a search's workers lie in one, which the first of them makes.
        with attempt.lock:
            guarded.make_folder(attempt.record.cli_state, str(folder.relative_to(attempt.record.cli_state)))
        with ExitStack() as opened:
            gateway = None
            if upstream := self._server or self.credentials.upstream:
                if problem := upstream.problem():
                    raise ProviderError(problem.rstrip("."), cause="auth", retry=False)
                from sciworld_lib.gateway.server import Gateway

                gateway = opened.enter_context(Gateway(self._experiments))
            adapter, command = self._begin(phase, purpose, prompt, gateway.ticket if gateway else None)
            turn = RunningTurn(attempt, adapter, custody)
            if gateway and upstream:
                command = replace(command, env=command.env | gateway.experiments_variables)
                turn.connect(gateway, upstream)
            ending = turn.run(replace(command, read_only=read_only, gateway=gateway), purpose)
        # A program begins anew after each failure, so its answers are no progress.
        if (self.agent.is_cli and turn.monitor.answers_with_tools) or ending.kind in COUNTED:
            self._failures = 0
        if ending.kind in COUNTED:
            self._crashes = 0
        # A refusal repeats for as long as its cause is in the conversation.
        if self.agent.is_cli and ending.kind in ("conversation_lost", "refused", *REJECTIONS):
            self.forget(ending.reason)
        return ending

    def _begin(self, phase: str, purpose: str, prompt: str, ticket: Ticket | None) -> tuple[Adapter, Command]:
        """Makes the turn's adapter and its command, with the whole prompt, and journals the turn."""
        attempt = self.attempt
        is_own = self.agent is self._owner
        told = self._to_tell() if phase == "main" else []
        # A kill can leave a message there.
        mailbox.take_back(self.sandbox)
        with attempt.lock:
            program = self.agent.abilities.program
            if is_own and program and not attempt.state.attempts[-1].cli_version:
                attempt.append({"event": "conditions", "cli_version": cli_version(self.sandbox, program)})
            adapter = ADAPTERS[self.agent.cli](self._setting(phase, ticket))
            parts = [*preamble(attempt.state, adapter.setting, self.assignment), prompt]
            parts.append(courier.worded(attempt, told))
            command = self._command(adapter, "\n\n".join(filter(None, parts)).strip() + "\n")
            event = TurnBegan(event="turn", turn=adapter.setting.number, phase=phase, purpose=purpose)
            if self._move_number:
                event["move"] = self._move_number
            if not is_own:
                event["cli"] = self.agent.cli
            if told:
                event["told"] = told
            if command.hosts is not None:
                event["is_limited"] = True
            attempt.append(event)
        return adapter, command

    def recover_from(self, ending: Ending) -> None:
        """Deals with an ending that is not the agent's doing. Returns when a turn may start, or raises."""
        if ending.kind == STEERED:
            return
        recovery = self.sandbox.sweep.recovery
        require_room(self.attempt.record.folder)
        reason = f"{ending.kind.replace('_', ' ')}: {ending.reason}"
        if ending.kind == "outage" and self._server and self._server.was_lost(self.attempt.sleep):
            return
        if ending.kind in REFUSALS:
            raise ProviderError(reason, cause=ending.kind, retry=False)
        if ending.kind in REJECTIONS:
            self._require_few_rejections(reason)
            return
        if ending.kind == "crashed":
            self._crashes += 1
        if self._crashes >= recovery.interruptions:
            raise HarnessError(f"{self.agent.cli} crashed {self._crashes} times ({reason})", retry=False)
        if ending.kind == "killed":
            self._count_kill(ending)
        else:
            self._count_failure(ending, reason)

    def _count_failure(self, ending: Ending, reason: str) -> None:
        """Prepares the next turn after a crash, silence or a provider's trouble, or raises after too many."""
        recovery = self.sandbox.sweep.recovery
        if not self._failures:
            self._failing_since = time.time()
        self._failures += 1
        keeps_crashing = ending.kind == "crashed" and self._failures >= recovery.failures
        if (keeps_crashing or ending.kind == "idle") and self._is_stopped_by_its_files():
            self._obstacle = f"the agent's files keep {self.agent.cli} from starting ({reason})"
        elif ending.kind in (*PASSING, "idle", "usage_limit"):
            self._wait_for_provider(ending, reason)
        elif self._failures >= recovery.failures:
            raise HarnessError(f"{self.agent.cli} failed {self._failures} times in a row ({reason})")
        elif ending.kind == "crashed" and self._failures > 1:
            # A kill, or the agent itself, can leave the CLI's own files unreadable.
            if self.attempt.state.thread(self._move_number).conversation:
                self.forget(f"resuming it failed twice: {ending.reason}")
            guarded.remove(self.sandbox.cli_state_folder)

    def _count_kill(self, ending: Ending) -> None:
        """Raises if the job lacks memory, or if the kills go on and are not shown to be the agent's doing."""
        if self.attempt.has_allocation and oom_kills() > self._oom_kills:
            raise HarnessError("the agent was killed for lack of memory", cause=OUT_OF_MEMORY)
        self._kills += 1
        if self._kills >= self.sandbox.sweep.recovery.interruptions and not self.lasting_kills():
            raise HarnessError(f"{ending.reason}, {self._kills} times; it may lack memory", retry=False)

    def _wait_for_provider(self, ending: Ending, reason: str) -> None:
        """Sleeps longer after each failure. For a long wait it raises a Pause, which gives the job back."""
        recovery = self.sandbox.sweep.recovery
        if self._failures >= recovery.provider_failures:
            raise ProviderError(reason, cause=ending.kind)
        doublings = min(self._failures - 1, _MOST_DOUBLINGS)
        wait = min(recovery.first_wait * 2**doublings, recovery.longest_wait)
        wait *= random.uniform(0.5, 1)
        if ending.kind == "usage_limit" or ending.resets_at:
            reset = ending.resets_at or time.time() + _UNKNOWN_RESET
            if reset - time.time() > recovery.longest_wait:
                until = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(reset))
                limit = "a usage limit" if ending.kind == "usage_limit" else reason.rstrip(".")
                raise Pause("waiting", f"{limit}, until {until}", not_before=reset, cause=ending.kind)
            wait += max(reset - time.time(), 0)
        elif self.attempt.has_allocation and time.time() + wait - self._failing_since > recovery.longest_wait:
            raise Pause("waiting", reason, not_before=time.time() + recovery.longest_wait, cause=ending.kind)
        self.attempt.log.note(f"Trying again in {wait:.0f} seconds.")
        self.attempt.sleep(wait)

    def _is_stopped_by_its_files(self) -> bool:
        """Tells whether a CLI that has worked before starts in an empty workspace, but not in its own."""
        state = self.attempt.state
        last = state.last_turn(self._move_number)
        if not self.credentials.upstream or not state.answered_at or not last or last.usage.requests:
            return False
        folder = Path(tempfile.mkdtemp(prefix="sciworld-"))
        try:
            own = replace(self.sandbox, cli_state_folder=guarded.make_folder(folder, "own"))
            empty = replace(own, workspace=guarded.make_folder(folder, "workspace"), shared={})
            empty = replace(empty, cli_state_folder=guarded.make_folder(folder, "fresh"))
            # In this order, a trouble of the machine's that has just passed is not blamed on the agent.
            return self._starts_in(empty) and not self._starts_in(own)
        finally:
            guarded.remove(folder)

    def _starts_in(self, sandbox: Sandbox) -> bool:
        with Doorbell() as bell:
            setting = replace(self._setting("main", bell.ticket), sandbox=sandbox, conversation=None)
            command = self._command(ADAPTERS[self.agent.cli](setting), "Say nothing.\n")
            return bell.is_rung_by(sandbox, replace(command, read_only=LOCKED), self.attempt.check)

    def _require_few_rejections(self, reason: str) -> None:
        """Raises if the server rejects one new conversation after another, as it would for any agent."""
        turns = reversed(self.attempt.state.turns_of(self._move_number))
        since_counted = takewhile(lambda turn: turn.ending not in COUNTED, turns)
        rejected = [turn for turn in since_counted if turn.ending in REJECTIONS and not turn.has_overflowed]
        if len(rejected) >= MOST_BAD_TURNS:
            reason = f"{len(rejected)} conversations in a row got {reason.rstrip('.')}"
            if rejected[0].ending == "context_full":
                reason += ". Give the server a larger window, or the agent a `context_window`"
            raise ProviderError(reason, cause="rejected", retry=False)

    def forget(self, reason: str) -> None:
        """Makes the next turn begin a new conversation."""
        event = ConversationLost(event="conversation_lost", reason=reason)
        if self.move:
            event["move"] = self._move_number
        self.attempt.append(event)

    def _setting(self, phase: str, ticket: Ticket | None) -> TurnSetting:
        state = self.attempt.state
        sandbox = self.sandbox
        upstream = self.credentials.upstream
        if ticket and upstream:
            # Whoever can read the log must not be able to use the token while the turn lasts.
            secrets = dict.fromkeys([*sandbox.mask.secrets, *upstream.secrets, ticket.token])
            sandbox = replace(sandbox, mask=Mask(secrets))
        return TurnSetting(
            self.agent,
            self.run,
            sandbox,
            self.source,
            self.credentials.for_tools,
            phase,
            max(state.turns, default=0) + 1,
            state.thread(self._move_number).conversation,
            ticket,
            bool(upstream and upstream.is_login),
            self.move.role if self.move else EXECUTOR,
            self._move_number,
        )

    def _command(self, adapter: Adapter, prompt: str) -> Command:
        command = adapter.command()
        setting = adapter.setting
        facts = {"PHASE": setting.phase, "MODE": self.run.mode, "SEED": self.run.seed, "TURN": setting.number}
        if self.move:
            facts |= {"ROLE": self.move.role, "MOVE": self.move.number}
            if self.move.wanted:
                facts["PLANS"] = self.move.wanted
        facts["BUDGET"] = f"{self.sandbox.cli_state}/{LEFT}"
        passed_through = self.credentials.passed_through
        if self._experiments:
            # With such a key, an experiment could pass the gateway by.
            passed_through = without_secrets(passed_through, self._experiments.keys)
        env = passed_through | command.env | own_env(self.agent, self.credentials)
        env |= {f"SCIWORLD_{name}": str(value) for name, value in facts.items()}
        env = adapter.final_env(env)
        hosts = agents_hosts(self.sandbox, self.agent, self.credentials)
        programs = (*command.programs, *self._programs())
        return replace(command, env=env, stdin=prompt, with_cli_state=True, hosts=hosts, programs=programs)

    def _programs(self) -> tuple[str, ...]:
        """Lists the programs that the agent may start: its MCP servers, and for a `command` agent any CLI."""
        servers = [server.command[0] for server in self.agent.mcp.values() if server.command]
        clis = cli_programs() if self.agent.abilities.is_users_program else ()
        return (*servers, *clis)
