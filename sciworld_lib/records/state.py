"""The state of a run, which is what the events of its journal add up to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from sciworld_lib.config.plugins import abilities_of
from sciworld_lib.records import events
from sciworld_lib.records.migration import OWN_DATA, migrated
from sciworld_lib.records.turns import COUNTED, Turn, Usage

# These are the outcomes of a run.
SCORED = ("finished", "out_of_budget")
FINAL = (*SCORED, "no_scores")
OUTCOMES = (*FINAL, "provider_error", "environment_error", "harness_error", "stopped", "pending")
# No record has this outcome. The tables give it to a run that a stopping rule will not start.
SPARED = "spared"

MOST_HOSTS = 50  # A run's journal names this many hosts that were reached, and as many that were refused.
# These are some of the causes for which an attempt ends.
JUDGE_FAILED = "judge"
OUT_OF_MEMORY = "out_of_memory"
HICCUP = "file_system"

EXECUTOR = "executor"
REFLECTOR = "reflector"
HANDED_OVER = 0  # In place of a move's number, this stands for the workspace as it was set up.


@dataclass
class Move:
    """One call in a search: of the executor, which leaves a candidate, or of the reflector, which plans."""

    number: int
    role: str
    start: int = HANDED_OVER  # It begins with the files of this candidate.
    node: str = ""  # In a tree, it runs this node's plan, or plans for this node.
    wanted: int = 0  # The reflector is asked for this many plans.
    worker: int = 0
    conversation: str | None = None
    # These are set once its agent is done.
    is_worked: bool = False
    summary: str = ""
    plans: list[events.Plan] = field(default_factory=list)
    failure: str = ""
    # These are set once it is scored.
    is_ended: bool = False
    score: float = 0.0
    gain: float | None = None
    values: list[float] = field(default_factory=list)  # These are the visible cells, in the source's order.
    seconds: float = 0.0  # Its measurement took this long.
    spent: float = 0.0  # This share of the budget was spent when it ended.
    used: events.Used | None = None  # With checkpoints, the run had used this much when it ended.

    @property
    def is_candidate(self) -> bool:
        return self.role == EXECUTOR and self.is_ended


def winner(moves: list[Move]) -> Move | None:
    """Returns the working candidate with the best own score, and of equals the first."""
    return max((move for move in moves if move.score > 0), key=lambda move: move.score, default=None)


@dataclass
class AttemptSummary:
    """One attempt, as the journal has it. `ending` is empty while it is alive, and if it was killed."""

    phase: str
    began: float
    time: float  # This is the time of the last thing that is known of it.
    host: str = ""
    job: str | None = None
    memory_mb: int | None = None
    ending: str = ""
    outcome: str = "pending"
    reason: str = ""
    cause: str = ""
    retry: bool = True
    not_before: float = 0.0
    only_reflects: bool = False
    confinement: str | None = None
    cpu: str | None = None
    cpu_seconds: float | None = None
    gpus: list[str] = field(default_factory=list)
    gpu_use: float | None = None
    gpu_memory_mb: int | None = None
    cli_version: str | None = None
    models: list[str] = field(default_factory=list)
    circumstances: dict[str, str] = field(default_factory=dict)


@dataclass
class State:
    """All that a journal says of its run. `apply` adds each event in turn."""

    format: int = 0  # This is the newest format that any attempt has written in.
    damage: str = ""  # It names the first line of the journal that makes no sense.
    setup: events.Setup | None = None
    attempts: list[AttemptSummary] = field(default_factory=list)
    turns: dict[int, Turn] = field(default_factory=dict)
    moves: dict[int, Move] = field(default_factory=dict)
    progress: list[events.Progress] = field(default_factory=list)  # These are the agent's own evaluations.
    latest_evaluation: events.Progress | events.MoveEnded | None = None
    conversation: str | None = None
    lost_conversations: int = 0
    messages: dict[str, str] = field(default_factory=dict)  # These are the texts of `sw tell`, by name.
    answered_at: float = 0.0
    main: events.MainEnded | None = None
    frozen: events.Frozen | None = None
    measured: dict[str, events.Measured] = field(default_factory=dict)
    # These are of measurements that the end of a job cut short.
    earlier_findings: list[events.Finding] = field(default_factory=list)
    tested: events.Tested | None = None
    imported: events.Imported | None = None
    audited: events.Audited | None = None
    checkpoints: events.CheckpointsBegan | None = None
    checkpoint_events: list[events.CheckpointEvent] = field(default_factory=list)  # See checkpoints.py.
    are_checkpoints_due: bool = False
    judge_requests: dict[int, events.JudgeRequest] = field(default_factory=dict)
    judgment: events.Judgment | None = None  # This is the last one up to the run's measurement.
    dismissal: str = ""  # This is the user's reason for overruling the audit.
    rescored: list[events.Rescored] = field(default_factory=list)
    moved_to: str = ""  # `sw rename` has put the workspace here, on a backend whose files name their place.
    is_unaware_of_move: bool = False  # Its agent has not answered since.
    # These are the hosts that its turns asked the proxy for.
    reached: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    has_reached_repository: bool = False

    def took(self, event: events.Event) -> bool:
        """Applies an event that was read from the disk, and returns whether it fits the earlier ones."""
        try:
            self.apply(event)
        except (LookupError, TypeError):
            return False
        return True

    def apply(self, event: events.Event) -> None:
        """Adds an event, which has been through the migration. The first of a kind of result stands."""
        match event["event"]:
            case "usage" if turn := self.turns.get(event["turn"]):
                self._count_usage(turn, event)
            case "attempt":
                self._begin_attempt(event)
            case "attempt_ended" | "conditions" if self.attempts:
                _update(self.attempts[-1], event)
            case "setup":
                self.setup = event
                self.moves = {}
                self.moved_to = ""
                self.is_unaware_of_move = False
            case "renamed" if self.setup:
                self._rename(self.setup, event)
            case "imported":
                self.imported = event
                for part in event["events"]:
                    self.apply(part)
            case "turn":
                self._begin_turn(event)
            case "conversation" if turn := self.turns.get(event["turn"]):
                turn.conversation = event["id"]
                self.thread(turn.move).conversation = event["id"]
            case "conversation_lost":
                turn = self.turns.get(event.get("turn", 0))
                self.thread(turn.move if turn else event.get("move", 0)).conversation = None
                self.lost_conversations += 1
            case "turn_ended" if turn := self.turns.get(event["turn"]):
                _update(turn, event)
                self.is_unaware_of_move &= not turn.answers
            case "progress":
                self.progress.append(event)
                self.latest_evaluation = event
            case "message":
                # The dict is replaced, since another worker may be going through the old one.
                self.messages = self.messages | {event["name"]: event["text"]}
            case "delivery" if turn := self.turns.get(event["turn"]):
                turn.note_delivery(event["state"], event["names"])
            case "hosts":
                self.reached += event["reached"]
                self.refused += event["refused"]
                self.has_reached_repository |= event["repository"]
            case "moves":
                for fields in event["moves"]:
                    _update(self.moves.setdefault(fields["number"], Move(0, "")), fields)
            case "move_worked" | "move_ended" if move := self.moves.get(event["move"]):
                _update(move, {**event, "is_worked": True, "is_ended": event["event"] == "move_ended"})
                if event["event"] == "move_ended" and event.get("values"):
                    self.latest_evaluation = event
            case "main_ended":
                self.main = self.main or event
            case "frozen":
                self.frozen = self.frozen or event
            case "measured":
                self.measured.setdefault(event["split"], event)
            case "judge_request":
                # The dict is replaced, since another worker may be going through the old one.
                self.judge_requests = self.judge_requests | {event["number"]: event}
            case "judged" if not self.measured:
                self.judgment = event["judgment"]
            case "cut_short":
                self.earlier_findings = [*self.earlier_findings, *event["findings"]]
            case "audited":
                self.audited = event
            case "checkpoints":
                self.checkpoints = event
                self.are_checkpoints_due = not event["refusal"]
            case "checkpoints_ended":
                self.are_checkpoints_due = False
            case (
                "checkpoint_kept"
                | "checkpoints_packed"
                | "checkpoint_tried"
                | "checkpoint_measured"
                | "checkpoint_ended"
            ):
                self.checkpoint_events.append(event)
            case "dismissed":
                self.dismissal = event["reason"]
            case "rescored":
                self._rescore(event)
            case "tested":
                self.tested = self.tested or event

    def _begin_attempt(self, event: events.AttemptBegan) -> None:
        self.format = max(self.format, event["format"])
        attempt = AttemptSummary(
            event["phase"], event["time"], event["time"], only_reflects=self.only_reflects
        )
        _update(attempt, event)
        self.attempts.append(attempt)

    def _begin_turn(self, event: events.TurnBegan) -> None:
        conversation = self.thread(event.get("move", 0)).conversation
        turn = Turn(event["turn"], event["phase"], event["purpose"], conversation)
        _update(turn, event)
        turn.confinement = self.attempts[-1].confinement if self.attempts else None
        turn.attempt = len(self.attempts) - 1
        # The dict is replaced, since another worker may be going through the old one.
        self.turns = self.turns | {turn.number: turn}

    def _count_usage(self, turn: Turn, event: events.UsageSoFar) -> None:
        usage = Usage(**event["usage"])
        # A reflector's answer says nothing of the executor's provider, if the executor has one.
        is_telling = not turn.cli or (
            self.setup and not abilities_of(self.setup["run"]["agent"]).is_model_cli
        )
        # A CLI without the gateway has answers, but no requests.
        is_answered = usage.requests > turn.usage.requests or (
            not usage.requests and event["answers"] > turn.answers
        )
        if is_answered and is_telling:
            self.answered_at = event["time"]
        turn.usage = usage
        turn.seconds = event["seconds"]
        turn.answers = event["answers"]
        turn.estimates = event["estimates"]
        if "request" in event:
            turn.priced_usd += event["request"].get("usage", {}).get("usd") or 0
        if self.attempts and event["time"]:
            # If the attempt is killed, this is all that is known of its end.
            self.attempts[-1].time = event["time"]

    def _rescore(self, event: events.Rescored) -> None:
        # A dismissal answers only the findings that its author could read.
        if any(finding["voids"] and finding not in self.findings for finding in event["findings"]):
            self.dismissal = ""
        self.rescored.append(event)
        if "adopted" in event and self.tested:
            self.tested = {**self.tested, **event["adopted"]["tested"]}
            for split, fields in event["adopted"]["measured"].items():
                again: events.Measured = {**self.measured[split], **fields, "scores": event["scores"][split]}
                self.measured[split] = cast(events.Measured, migrated(again))

    def _rename(self, setup: events.Setup, event: events.Renamed) -> None:
        """Relabels the run. `home` stays the path that the snapshot names, if there is one."""
        run = setup["run"].copy()
        # A stage of a write-up has its writer's label, which may be another.
        if run["label"] == event["old"]:
            run["label"] = event["new"]
        if "run_name" in run:
            run["run_name"] = event["new"] + run["run_name"].removeprefix(event["old"])
        self.setup = {**setup, "run": run}
        if event.get("home"):
            self.moved_to = event["home"]
            self.is_unaware_of_move = True
            self.setup.setdefault("first_home", event["was"])
            if not self.frozen:
                self.setup["home"] = event["home"]

    def thread(self, move: int) -> "Move | State":
        """Returns the holder of a move's conversation, which for move 0 is the run itself."""
        return self.moves.get(move, self)

    def scores(self, split: str) -> events.ScoreFile | None:
        return self.measured[split]["scores"] if split in self.measured else None

    @property
    def first_home(self) -> str | None:
        """A search's candidates name this path, if `sw rename` has since moved the workspace."""
        return self.setup.get("first_home") if self.setup else None

    @property
    def rows(self) -> events.Rows | None:
        """These rows were chosen as the method's when the visible split was measured."""
        return self.measured["train"]["choice"] if "train" in self.measured else None

    def turns_of(self, move: int) -> list[Turn]:
        return [turn for turn in self.turns.values() if turn.move == move]

    def is_complete(self, phase: str) -> bool:
        """Tells whether a phase is over. A later event proves it too, so no damage reopens a frozen run."""
        if phase == "setup":
            return bool(self.setup)
        if phase == "main":
            return bool(self.main or self.frozen or self.measured or self.tested)
        return bool(self.tested)

    @property
    def data(self) -> events.Data:
        return self.setup["data"] if self.setup else OWN_DATA

    @property
    def was_killed(self) -> bool:
        """The last attempt has no ending. Only one who holds the lease knows that it is not alive."""
        return bool(self.attempts and not self.attempts[-1].ending)

    @property
    def has_begun(self) -> bool:
        """The run has done work. Until then, as after a turn that was refused, its config can be mended."""
        return self.is_complete("main") or any(turn.did_work for turn in self.turns.values())

    @property
    def only_reflects(self) -> bool:
        """The reflection is all that is left of the test phase."""
        return bool(self.audited and not self.tested and not self.are_checkpoints_due)

    def last_turn(self, move: int = 0) -> Turn | None:
        return max(self.turns_of(move), key=lambda turn: turn.number, default=None)

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self.turns.values()), Usage())

    @property
    def judges_usage(self) -> Usage:
        return sum((Usage(**request["usage"]) for request in self.judge_requests.values()), Usage())

    @property
    def least_usd(self) -> float:
        """This much is known to be spent, also where a request without a price leaves the total unknown."""
        return sum(max(turn.usage.usd or 0, turn.priced_usd) for turn in self.turns.values())

    @property
    def seconds(self) -> float:
        """This time counts against the cap on hours."""
        return sum(t.seconds for t in self.turns.values()) + sum(m.seconds for m in self.moves.values())

    def answered_turns(self, move: int = 0) -> list[Turn]:
        """Lists the turns of the current conversation in which the model answered, and so read the prompt."""
        conversation = self.thread(move).conversation
        return [t for t in self.turns_of(move) if t.answers and t.conversation == conversation]

    @property
    def findings(self) -> list[events.Finding]:
        """The findings of its measurements and its audit, each once. Any that voids the score comes first."""
        sources = (*self.measured.values(), *self.rescored, self.audited)
        found = {tuple(one.items()): one for event in sources if event for one in event["findings"]}
        return sorted(found.values(), key=lambda finding: not finding["voids"])

    @property
    def told(self) -> set[str]:
        """The messages of `sw tell` that have been in a prompt or in a CLI's mailbox."""
        return {name for turn in self.turns.values() for name in (*turn.told, *turn.handed)}

    def counted_turns(self, *purposes: str) -> int:
        return sum(turn.ending in COUNTED and turn.purpose in purposes for turn in self.turns.values())


def _update(target: Turn | AttemptSummary | Move, event: Mapping[str, object]) -> None:
    """Sets each of the target's fields that the event has."""
    vars(target).update({key: event[key] for key in vars(target).keys() & event.keys()})
