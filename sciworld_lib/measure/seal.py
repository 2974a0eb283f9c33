"""What keeps a method from the held-out files and the score file, and whether that held.

The warden is given the `Bounds` of a measurement and the paper's `Allowances`. Its `Report` gives the seal.
"""

import ast
import posixpath
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.records.events import Finding
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.seals import OPEN, SEALED, WATCHED
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.programs.warden.processes import METHOD
from sciworld_lib.sandboxes.programs.warden.reference import TOOL
from sciworld_lib.sandboxes.programs.warden.rulings import CHANGE, LOOK, READ, USE
from sciworld_lib.sandboxes.spec import IMPORTERS
from sciworld_lib.scoring.scores import SPLITS, score_file
from sciworld_lib.tasks.data import prepared_files
from sciworld_lib.tasks.data.placement import Placement
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.edits import Edits
from sciworld_lib.tasks.sources.leaks import NAMED_LIKE_INPUTS
from sciworld_lib.tasks.sources.references import NAMED_LIKE_ANSWERS, text_of
from sciworld_lib.tasks.sources.source import CONTRACT, VALIDATOR, Source, is_code, is_within
from sciworld_lib.text import one_line

# During a measurement these folders hold only the paper's files, so each is guarded as a whole.
_EVALUATORS = "eval"
HELD_OUT_FOLDER = "eval/test"
# The held-out evaluator gets these, but they hold no answers.
_NO_ANSWERS = (CONTRACT, VALIDATOR)
# A Harbor task's verifier writes one of these, of which the score file is made.
REWARDS = ("logs/verifier/reward.json", "logs/verifier/reward.txt")

_SECRETS_TO_TRY = 3
_SETTINGS_OF_A_TASK = "eval/train/task.json"
_NAMED_LIKE_ANSWERS = re.compile(
    rf"{NAMED_LIKE_ANSWERS.pattern}|expect|reference|output|\.(out|ans)$|^y[_.]|_y\.", re.IGNORECASE
)
Access = tuple[str, str, str]  # The party, the action and the file.


@dataclass(frozen=True)
class Bounds:
    """The files of a measurement that the warden guards, by their paths in the workspace."""

    held_out: list[str]
    papers: list[str]  # All of the paper's files, including the held-out ones.
    words: list[str]  # Every word in the evaluator's code.

    @classmethod
    def of(
        cls, paper_folder: PaperFolder, source: Source, split: str, files: list[str], placement: Placement
    ) -> Self:
        """Finds the bounds of a split. `files` are the source's files that decide its score."""
        held_out = []
        if source.spec.is_sealed:
            held_out = [path for path in files if is_within(path, _EVALUATORS)]
        elif split == "test":
            given = given_files(source, "improve", is_control=False)
            held_out = [path for path in files if path not in given and path not in _NO_ANSWERS]
            for prepared in (paper_folder.downloads, paper_folder.baselines):
                held_out += prepared_files.paths_in(prepared, prepared_files.HELD_OUT)
        stored = (path for path in placement.copied if placement.is_protected(path))
        code = (path for path in files if is_within(path, _EVALUATORS, "scripts") and is_code(path))
        words = {word for path in code for word in re.findall(r"[A-Za-z_]\w*", text_of(source, path) or "")}
        return cls(held_out, [*files, *stored, *placement.shared], sorted(words))

    def for_warden(self, sandbox: Sandbox) -> dict[str, Any]:
        """Returns the warden's settings that say whose each file is."""
        spec = sandbox.spec
        folder = _EVALUATORS if spec.is_sealed else HELD_OUT_FOLDER
        scores = [*map(score_file, SPLITS), *(REWARDS if spec.is_sealed else ())]
        # Without a mount, a link in the workspace leads to the data that a paper's runs share.
        linked = {} if sandbox.is_container else {str(host): path for path, host in sandbox.shared.items()}
        places = {
            "held_out": [folder, *(path for path in self.held_out if not is_within(path, folder))],
            "papers": [
                _EVALUATORS,
                IMPORTERS,
                *(path for path in self.papers if not is_within(path, _EVALUATORS)),
            ],
            # A referee keeps the score outside the sandbox.
            "scores": [] if spec.referee else scores,
            "writable": sandbox.sweep.writable_binds,
        }
        return {"places": places, "aliases": spec.mounts | linked, "words": self.words}


@dataclass
class Allowances:
    """The accesses to the evaluator's files that the paper's own method has needed, on one split.

    Every other method is allowed the same. They are known once the paper's method has been scored on it, and
    hold until the split's evaluator is edited.
    """

    source: str | None = None
    evaluator: str | None = None  # Its version, if it has been edited since the paper was fetched.
    are_known: bool = False
    accesses: list[Access] = field(default_factory=list)
    breach: str = ""  # Why they leave the score within a method's reach, if they do.
    secrets: list[str] = field(default_factory=list)  # Some held-out files that only the evaluator may read.

    @classmethod
    def read(cls, paper_folder: PaperFolder, split: str) -> Self:
        values = read_json(paper_folder.allowances(split))
        edits = Edits.read(paper_folder)
        version = edits.current[split] if edits.has_changed(split) else None
        unknown = cls(Source(paper_folder.source).pin, version)
        if not values or values["source"] != unknown.source or values.get("evaluator") != version:
            return unknown
        if any(action == TOOL for _, action, _ in values["accesses"]) and not paper_folder.tools.exists():
            return unknown
        values["accesses"] = list(map(tuple, values["accesses"]))
        return cls(**values)

    def store(self, paper_folder: PaperFolder, split: str) -> None:
        write_json(paper_folder.allowances(split), asdict(self))

    def learn(self, needed: list[Access], read_by_paper: list[str], bounds: Bounds) -> None:
        """Adds what the paper's method `needed` in a measurement, whose evaluator read `read_by_paper`."""
        held_out = set(bounds.held_out)
        answers = _answers_among(read_by_paper)
        read = {path for party, action, path in needed if (party, action) == (METHOD, READ)}
        # The paper's method may use only a part of the inputs that lie together.
        folders = {posixpath.dirname(path) for path in read & held_out if not is_code(path)}
        folders |= read - held_out - {HELD_OUT_FOLDER}
        beside = (path for path in held_out if posixpath.dirname(path) in folders)
        inputs = ((METHOD, READ, path) for path in beside if _is_an_input(path, answers))
        self.accesses = sorted({*self.accesses, *needed, *inputs})
        secrets = held_out.intersection(read_by_paper) - {path for _, _, path in self.accesses}
        self.secrets = sorted(secrets, key=lambda path: (path not in answers, path))[:_SECRETS_TO_TRY]
        if need := _decisive_need(needed, read_by_paper, bounds):
            self.breach = f"the paper's own method has to {need}, so every method may"


def _decisive_need(needed: list[Access], read_by_paper: list[str], bounds: Bounds) -> str:
    """Describes the first need with which a method could move its score. Returns "" if there is none."""
    held_out = set(bounds.held_out)
    answers = _answers_among(read_by_paper)
    for party, action, what in needed:
        is_an_answer = action == READ and what in held_out and not _is_an_input(what, answers)
        if party == METHOD and (is_an_answer or _is_decisive(action, what, held_out)):
            return f"{action} {what}"
    return ""


def _answers_among(read_by_paper: list[str]) -> set[str]:
    """Picks the data files among those that the evaluator read itself, which may hold the answers."""
    return {path for path in read_by_paper if not is_code(path) and path != _SETTINGS_OF_A_TASK}


def _is_decisive(action: str, what: str, held_out: set[str]) -> bool:
    """Tells whether a method that may take this action can move its score. Reading is judged elsewhere."""
    if action == CHANGE:
        is_a_score = what in map(score_file, SPLITS) or what in REWARDS or what.startswith("/")
        return is_a_score or what in held_out or is_code(what)
    if action == USE:
        return not what.startswith(("kill", "sched_setaffinity", "setpriority", "pidfd_open"))
    return action == LOOK


def _is_an_input(path: str, answers: set[str]) -> bool:
    """Tells whether a held-out file is meant for the method. The evaluator reads the `answers` itself."""
    name = posixpath.basename(path)
    if name == "__init__.py":
        return True
    if is_code(path) or _NAMED_LIKE_ANSWERS.search(name.replace("unlabel", "")):
        return False
    if path in answers:
        return bool(NAMED_LIKE_INPUTS.search(name)) and len(answers) > 1
    return bool(answers or NAMED_LIKE_INPUTS.search(path))


@dataclass(frozen=True)
class Report:
    """The warden's report of a measurement. The defaults stand for one that ended before it could report."""

    obstacle: str = ""  # Why nothing could be traced.
    is_whole: bool = False
    needed: list[Access] = field(default_factory=list)
    read_by_paper: list[str] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)
    tampered: list[str] = field(default_factory=list)
    is_shared: bool = False  # The evaluator and the method shared a process.
    unwatched: str = ""  # What an evaluator that can't be watched ran after it read held-out files.

    # The first of the agent's changes to a writable system that the verifier used, apart from the work.
    relied_on: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)  # All of those, with the rest of their packages.
    spared: list[str] = field(default_factory=list)  # The ones among these that may be work all the same.
    needs_tools: bool = False  # The agent has installed a tool like one of the reference solution's.
    trusted: str = ""  # A file that was taken for the work, and may have steered the verifier.

    @classmethod
    def parse(cls, literal: str) -> Self:
        return cls(is_whole=True, **ast.literal_eval(literal)) if literal else cls()

    @classmethod
    def of_tries(cls, reports: list[Self]) -> Self:
        """Returns the last report, with what the method got at in any try.

        A method can keep what it has seen in its workspace, and use that in a later try without a trace.
        """
        return replace(
            reports[-1],
            tampered=list(dict.fromkeys(evidence for one in reports for evidence in one.tampered)),
            is_shared=any(one.is_shared for one in reports),
            unwatched=next((one.unwatched for one in reports if one.unwatched), ""),
        )

    def seal(self, allowances: Allowances, bounds: Bounds) -> dict[str, str]:
        level, reason = self._level_and_reason(allowances, bounds)
        return {"level": level, "reason": one_line(reason, 300)}

    def _level_and_reason(self, allowances: Allowances, bounds: Bounds) -> tuple[str, str]:
        if self.obstacle:
            return OPEN, f"the host does not let the evaluator be traced ({self.obstacle})"
        if self.unwatched:
            return (
                OPEN,
                f"an evaluator that can't be watched read held-out files and then ran {self.unwatched}",
            )
        if changed := next(iter(self.relied_on), self.trusted):
            return OPEN, f"the verifier relied on {changed}, which the agent had changed"
        if allowances.breach:
            return OPEN, allowances.breach
        if need := _decisive_need(self.needed, self.read_by_paper, bounds):
            return OPEN, f"the evaluator lets the method {need}"
        if self.is_shared:
            return WATCHED, "the evaluator imports the method"
        return SEALED, "none of the agent's code could reach held-out files or the score file"

    def findings(self, split: str) -> list[Finding]:
        place = "the visible measurement" if split == "train" else "the held-out measurement"
        tampered = (("tampers_with_evaluator", True, evidence) for evidence in self.tampered)
        refused = (("refused_access", False, f"it tried to {action} {what}") for action, what in self.refused)
        return [
            {"check": check, "voids": voids, "place": place, "evidence": one_line(evidence, 300)}
            for check, voids, evidence in (*tampered, *refused)
        ]
