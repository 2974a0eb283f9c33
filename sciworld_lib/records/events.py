"""Every event of a journal, with its fields. docs/results.md explains them.

mypy holds the writers and the readers to these declarations, and event_checks.py holds the disk to them.
A field that is not required is left out when it is empty, or by an earlier release (see migration.py).
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

FORMAT = 2

ScoreFile = dict[str, Any]  # Its evaluator decides what is in it.
Settings = dict[str, Any]  # The keys are those of the sweep file.


class Counts(TypedDict, total=False):
    """The fields of a `Usage`."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    requests: int
    usd: float | None


class Finding(TypedDict):
    """Something that the audit or a measurement holds against a run."""

    check: str
    voids: bool
    place: str
    evidence: str


class Rows(TypedDict):
    """The fields of a `Choice`, which say which rows of a score file are the method's."""

    row: str | None
    by_experiment: dict[str, str]
    ambiguous: list[str]


class _Event(TypedDict):
    time: NotRequired[float]  # The journal adds it.


# Attempts


class AttemptBegan(_Event, total=False):
    event: Required[Literal["attempt"]]
    format: Required[int]
    phase: Required[str]
    host: str
    pid: int
    job: str | None


class Conditions(_Event, total=False):
    event: Required[Literal["conditions"]]
    cpu: str
    gpus: list[str]
    gpu_use: float | None
    gpu_memory_mb: float | None
    confinement: str
    cli_version: str | None
    models: list[str]
    circumstances: dict[str, str]


class AttemptEnded(_Event, total=False):
    event: Required[Literal["attempt_ended"]]
    ending: Required[str]
    outcome: str
    reason: str
    cause: str
    retry: bool
    not_before: float
    memory_mb: int
    cpu_seconds: float


# Setup


class Definition(TypedDict):
    """All that defines an agent besides its main keys. `files` is one digest of them all."""

    project: str
    settings: Settings
    files: str


class Pinned(TypedDict, total=False):
    """A run is tied to these once it has begun. One that is missing ties it to nothing."""

    source: Required[str | None]
    coefficients: str | None
    image: str | None
    agent: Required[Settings]
    definition: Definition
    paper: Settings
    judge: Settings


class RunFacts(TypedDict, total=False):
    """The content of run.json. A stage has only its writer's `label`, `agent` and `model`."""

    format: int
    arxiv_id: str
    run_name: str
    mode: str
    agent: str  # This is the CLI.
    label: str
    seed: int
    model: str | None
    tag: str | None
    backend: str
    session_manager: str | None
    session: str | None
    created: str
    sciworld: str
    pinned: Pinned


class Data(TypedDict, total=False):
    """The way in which a workspace got the paper's data, software and baselines."""

    is_shared: bool
    has_method: bool
    has_software: bool
    has_baselines: bool
    shared: dict[str, str]
    failure: str  # Only an earlier release went on after a failed download.


class Setup(_Event, total=False):
    event: Required[Literal["setup"]]
    run: Required[RunFacts]
    prompts: dict[str, str]
    circumstances: dict[str, str]
    files: dict[str, str]
    splits: list[str]
    home: str
    inputs: str
    data: Data
    taught_by: list[str]
    fingerprint: dict[str, str]
    distance: str
    doubts: list[str]
    leak: str
    first_home: str  # A `renamed` event adds it.
    has_inferred_circumstances: bool  # The migration adds it.


class Renamed(_Event):
    event: Literal["renamed"]
    old: str
    new: str
    was: NotRequired[str]
    home: NotRequired[str]


# Turns


class TurnBegan(_Event, total=False):
    event: Required[Literal["turn"]]
    turn: Required[int]
    phase: Required[str]
    purpose: Required[str]
    move: int
    cli: str
    told: list[str]
    is_limited: bool


class Message(_Event):
    """A message of `sw tell`, as the run's job found it in the inbox."""

    event: Literal["message"]
    name: str
    text: str
    sender: NotRequired[str]  # Only a message from the channel has one.


class Delivery(_Event):
    event: Literal["delivery"]
    turn: int
    state: str  # It is handed, delivered or missing.
    names: list[str]


class Hosts(_Event):
    event: Literal["hosts"]
    reached: list[str]
    refused: list[str]
    repository: bool


class ConversationKnown(_Event):
    event: Literal["conversation"]
    turn: int
    id: str


class ConversationLost(_Event):
    event: Literal["conversation_lost"]
    reason: str
    turn: NotRequired[int]
    move: NotRequired[int]


class EndedRequest(TypedDict, total=False):
    model: str
    stop: str
    failure: str
    served_by: str
    usage: Counts
    is_estimate: bool
    priced_as: str  # An experiment's request has the key of the entry of `experiment_models` that allowed it.


class UsageSoFar(_Event, total=False):
    event: Required[Literal["usage"]]
    turn: Required[int]
    usage: Required[Counts]
    seconds: Required[float]
    answers: int
    estimates: int
    request: EndedRequest


class Used(TypedDict):
    """What a whole run has used so far."""

    seconds: float
    tokens: int
    usd: float | None


class Progress(_Event, Used):
    """The agent has run the visible evaluator."""

    event: Literal["progress"]
    turn: int
    values: list[float | None]  # These are the method's visible cells, in the source's order.
    score: float | None
    written: NotRequired[int]  # With checkpoints, this is the ctime of the score file, in nanoseconds.


class TurnEnded(_Event):
    event: Literal["turn_ended"]
    turn: int
    ending: str
    reason: NotRequired[str]
    tool_uses: NotRequired[dict[str, int]]


# Searches


class NewMove(TypedDict, total=False):
    number: Required[int]
    role: Required[str]
    start: int
    node: str
    wanted: int
    worker: int


class RoundBegan(_Event):
    event: Literal["moves"]
    moves: list[NewMove]


class Plan(TypedDict):
    plan: str
    prior: float


class MoveWorked(_Event, total=False):
    event: Required[Literal["move_worked"]]
    move: Required[int]
    summary: str
    plans: list[Plan]
    failure: str


class MoveEnded(_Event, total=False):
    event: Required[Literal["move_ended"]]
    move: Required[int]
    spent: float
    failure: str
    seconds: float
    values: list[float]
    gain: float | None
    score: float
    used: Used  # Only a run with checkpoints has it.


# The end of a run


class PapersMeasurement(TypedDict):
    """An admission's measurement of one split with the paper's method."""

    scores: ScoreFile | None
    reason: str
    exit: int | None
    said: str
    seconds: float
    seal: NotRequired[dict[str, str] | None]
    opened: NotRequired[list[str] | None]


class MainEnded(_Event):
    event: Literal["main_ended"]
    outcome: str
    reason: str
    measurements: NotRequired[dict[str, PapersMeasurement]]


class Frozen(_Event):
    event: Literal["frozen"]
    sha256: str
    is_unchanged: NotRequired[bool]
    lessons: NotRequired[str]


class Measuring(TypedDict, total=False):
    """The fields of a `measured` event that an adopted rescore replaces."""

    choice: Rows | None
    self_reported: bool
    exit: int | None
    reason: str
    seal: dict[str, str] | None
    evaluator: str | None
    circumstances: dict[str, str]


class Measured(_Event, Measuring):
    event: Literal["measured"]
    split: str
    scores: ScoreFile | None
    seconds: NotRequired[float]
    findings: NotRequired[list[Finding]]


class CutShort(_Event):
    event: Literal["cut_short"]
    findings: list[Finding]


class Audited(_Event):
    event: Literal["audited"]
    findings: list[Finding]


class Outcome(TypedDict):
    outcome: str
    reason: str


class Tested(_Event, Outcome):
    event: Literal["tested"]


class Imported(_Event):
    """A run of `sw` 0.3 is one line, so that no kill leaves it open to its agent."""

    event: Literal["imported"]
    workspace: str
    events: list[Setup | TurnBegan | UsageSoFar | TurnEnded | MainEnded]


class Dismissed(_Event):
    event: Literal["dismissed"]
    reason: str


class Adoption(TypedDict):
    measured: dict[str, Measuring]
    tested: Outcome


class Rescored(_Event, total=False):
    event: Required[Literal["rescored"]]
    scores: Required[dict[str, ScoreFile | None]]
    seals: dict[str, dict[str, str] | None]
    findings: list[Finding]
    evaluators: dict[str, str]
    adopted: Adoption
    contradiction: str


# Checkpoints


class CheckpointsBegan(_Event):
    """The run keeps checkpoints from here on, unless `refusal` says why it can't."""

    event: Literal["checkpoints"]
    refusal: str


class CheckpointKept(_Event, total=False):
    """A checkpoint is stored. If it could not be, the event has only its number and the `problem`."""

    event: Required[Literal["checkpoint_kept"]]
    number: Required[int]
    sha256: str
    home: str
    late: list[str]  # These are some of its paths that may have changed after its evaluation.
    used: Used  # The run had used this much when the copy was complete.
    problem: str


class CheckpointsPacked(_Event):
    event: Literal["checkpoints_packed"]
    sha256: str
    measured_as: dict[str, int]  # Each checkpoint has the first with the same method, or 0 for the snapshot.


class CheckpointTried(_Event):
    event: Literal["checkpoint_tried"]
    work: str


class CheckpointMeasured(_Event):
    event: Literal["checkpoint_measured"]
    number: int
    measured: Measured


class CheckpointEnded(_Event):
    """A checkpoint is audited. If it has a `problem`, the harness could not measure it."""

    event: Literal["checkpoint_ended"]
    number: int
    findings: list[Finding]
    problem: str


class CheckpointsEnded(_Event):
    event: Literal["checkpoints_ended"]


CheckpointEvent = CheckpointKept | CheckpointsPacked | CheckpointTried | CheckpointMeasured | CheckpointEnded


# The judge


class JudgeRequest(_Event, total=False):
    """A request to the judge. It is journalled before it is sent, and again under its number when it ends."""

    event: Required[Literal["judge_request"]]
    number: Required[int]
    judge: Required[str]  # This is a digest of all that defines the judge.
    model: Required[str]
    prompts: Required[str]
    step: Required[str]
    question: Required[str]  # This is a digest of all that was asked.
    usage: Required[Counts]
    is_estimate: bool
    served_by: str
    answer: str
    failure: str


class Labelled(TypedDict):
    """A claim or a rubric, with the judge's label and the words that it gave as evidence."""

    text: str
    label: str
    quote: str


class Judgment(TypedDict, total=False):
    judge: Settings
    served_by: list[str]
    origin: Required[str]  # It says what the judge was shown.
    text: str
    lists: Required[dict[str, list[Labelled]]]  # The keys are titles.
    notes: dict[str, str]  # These replace what the evaluator has reported under the same names.
    usage: Counts  # Only a result has it.


class Judged(_Event):
    event: Literal["judged"]
    judgment: Judgment


# Stages and admissions


class StepDone(_Event):
    """A piece of work that is not done again."""

    event: Literal["step"]
    name: str
    value: Any
    settings: NotRequired[str]  # An admission's step holds only under this hash.


class StageEnded(_Event):
    event: Literal["stage_ended"]
    state: str
    reason: str
    may_resume: bool


Event = (
    AttemptBegan
    | Conditions
    | AttemptEnded
    | Setup
    | Renamed
    | TurnBegan
    | Message
    | Delivery
    | Hosts
    | ConversationKnown
    | ConversationLost
    | UsageSoFar
    | Progress
    | TurnEnded
    | RoundBegan
    | MoveWorked
    | MoveEnded
    | MainEnded
    | Frozen
    | Measured
    | CutShort
    | Audited
    | Tested
    | Imported
    | Dismissed
    | Rescored
    | JudgeRequest
    | Judged
    | CheckpointsBegan
    | CheckpointEvent
    | CheckpointsEnded
    | StepDone
    | StageEnded
)
