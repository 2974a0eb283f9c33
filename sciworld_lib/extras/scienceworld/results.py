"""The records of the benchmark's episodes, their folder, and the result that they add up to."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from sciworld_lib.errors import UserError
from sciworld_lib.extras.scienceworld.tasks import NUMBERS, TASKS, Case
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.gateway.chat import cost_in_words
from sciworld_lib.records.lease import Busy, Lease
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.terminal import print_table
from sciworld_lib.report.tsv import as_frame, write_tsv
from sciworld_lib.text import count, one_line, shown

ROOT = Path("results", "scienceworld")
SETTINGS = "settings.json"
_FORMAT = 1
_SPENT = "spent.json"
_TAGS = ("TIMEOUT", "WRONG_ANSWER", "ADAPTER_ERROR", "HARNESS_ERROR")


@dataclass(frozen=True)
class Settings:
    """Holds all that can change a score. Episodes with different settings never share a folder."""

    model: str
    base_url: str
    split: str
    steps: int
    simplifications: str
    max_tokens: int
    temperature: float | None


@dataclass
class Played:
    """An episode's record. After an error, or at a cap, it has no `raw_score`."""

    task: str
    variation: int
    raw_score: int | None = None
    failure: str | None = None
    ending: str = ""  # Episode's, or the kind of error
    error: str | None = None
    steps: int = 0
    moves: int = 0
    seconds: float = 0.0
    empty_replies: int = 0
    cut_off_replies: int = 0
    served_by: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    opening: str = ""
    transcript: list[dict[str, Any]] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return Case(self.task, self.variation)

    @property
    def score(self) -> float | None:
        return None if self.raw_score is None else max(0, self.raw_score) / 100


def default_folder(model: str) -> Path:
    return ROOT / re.sub(r"[^\w.-]+", "-", model)[:200]


def _episode_file(folder: Path, case: Case) -> Path:
    return folder / "episodes" / f"{case}.json"


def read_episode(folder: Path, case: Case) -> Played | None:
    """Reads an episode without its transcript, as those of a split would fill hundreds of megabytes."""
    stored = read_json(_episode_file(folder, case))
    try:
        played = Played(**{one.name: stored[one.name] for one in fields(Played)})
        return replace(played, usage=Usage(**stored["usage"]), transcript=[])
    except (KeyError, TypeError):
        return None


class Store:
    """Keeps the output. An episode's file is written whole or not at all, so a resume needs no more."""

    def __init__(self, folder: Path, settings: Settings, prompt: str) -> None:
        self.folder = folder
        self.settings = asdict(settings) | {
            "format": _FORMAT,
            "simulator": version("scienceworld"),
            "prompt": hashlib.sha256(prompt.encode()).hexdigest()[:12],
        }

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(Lease(self.folder / ".lease"))
            except Busy as holder:
                raise UserError(
                    f"{self.folder} is in use by {holder}. Wait for it, or choose another --output."
                ) from None
            self._claim()
            yield

    def load(self, case: Case) -> Played | None:
        return read_episode(self.folder, case)

    def save(self, played: Played) -> None:
        """Stores an episode with the usage of its earlier tries added, since those were paid for too."""
        if earlier := self.load(played.case):
            played = replace(played, usage=played.usage + earlier.usage)
        write_json(_episode_file(self.folder, played.case), asdict(played))

    def load_spent(self) -> dict[str, Any]:
        """Reads what was spent. In a folder of an earlier release, only the episodes say that."""
        if stored := read_json(self.folder / _SPENT):
            return stored
        episodes = map(read_json, self.folder.glob("episodes/*/*.json"))
        return {"usage": asdict(sum((Usage(**one.get("usage", {})) for one in episodes), Usage()))}

    def save_spent(self, spent: dict[str, Any]) -> None:
        write_json(self.folder / _SPENT, spent)

    def save_result(self, result: dict[str, Any]) -> None:
        for name in ("tasks", "episodes"):
            table = as_frame(list(result[name][0]), (row.values() for row in result[name]))
            write_tsv(self.folder / f"{name}.tsv", table)
        write_json(self.folder / "result.json", result)

    def _claim(self) -> None:
        """Marks the folder with these settings, or refuses one that has scores of other settings.

        Until an episode has a score there is nothing to mix with, so a mistyped URL costs no folder.
        """
        path = self.folder / SETTINGS
        if (stored := read_json(path)) == self.settings:
            return
        if "simulator" not in stored and any(not p.name.startswith(".") for p in self.folder.iterdir()):
            raise UserError(
                f"{self.folder} holds files, but no settings.json of this benchmark. Choose another --output."
            )
        episodes = list(self.folder.glob("episodes/*/*.json"))
        if any(read_json(episode).get("raw_score") is not None for episode in episodes):
            differences = "; ".join(
                f"{name} was {json.dumps(stored.get(name))} and is now {json.dumps(self.settings.get(name))}"
                for name in stored | self.settings
                if stored.get(name) != self.settings.get(name)
            )
            raise UserError(
                f"{self.folder} holds episodes with other settings: {differences}. "
                "Use the same settings, or choose another --output."
            )
        for episode in episodes:
            episode.unlink()
        if stored.get("model") != self.settings["model"]:
            (self.folder / _SPENT).unlink(missing_ok=True)
        write_json(path, self.settings)


def summarise(records: Mapping[Case, Played | None]) -> dict[str, Any]:
    """Adds the episodes up. A figure that is unknown is None, and never 0."""
    played = [record for record in records.values() if record]
    tasks = [
        {"task": task, "number": NUMBERS[task], **_figures(own), **_failures(own)}
        for task in TASKS
        if (own := [record for case, record in records.items() if case.task == task])
    ]
    usage = asdict(sum((record.usage for record in played), Usage()))
    result = _figures(list(records.values())) | {
        "task_mean": _mean([task["score"] for task in tasks if task["score"] is not None]),
        "failure_counts": _failures(list(records.values())),
        "usage": usage,
        "served_by": sorted({name for record in played for name in record.served_by}),
    }
    episodes = [_row(record or Played(*case, ending="pending")) for case, record in records.items()]
    return result | {"warnings": _warnings(result, played), "tasks": tasks, "episodes": episodes}


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None


def _figures(records: list[Played | None]) -> dict[str, Any]:
    scores = [record.score for record in records if record and record.score is not None]
    errored = sum(record.score is None and bool(record.failure) for record in records if record)
    return {
        "score": _mean(scores),
        "pass_rate": _mean([float(score == 1) for score in scores]),
        "n_episodes": len(records),
        "n_scored": len(scores),
        "n_errored": errored,
        "n_pending": len(records) - len(scores) - errored,
    }


def _failures(records: list[Played | None]) -> dict[str, int]:
    return {tag: sum(record.failure == tag for record in records if record) for tag in _TAGS}


def _row(record: Played) -> dict[str, Any]:
    return {
        "task": record.task,
        "variation": record.variation,
        "score": record.score,
        "raw_score": record.raw_score,
        "passed": None if record.score is None else record.score == 1,
        "failure": record.failure,
        "ending": record.ending,
        "steps": record.steps,
        "moves": record.moves,
        "tokens": record.usage.tokens,
        "seconds": record.seconds,
        "error": record.error,
        "cost_usd": record.usage.usd,
    }


def _warnings(result: dict[str, Any], played: list[Played]) -> list[str]:
    warnings = []
    if 0 < result["n_scored"] < result["n_episodes"]:
        warnings.append(f"The score covers only {result['n_scored']} of {result['n_episodes']} episodes.")
    if overflows := sum(record.ending == "context_full" for record in played):
        warnings.append(
            f"{count(overflows, 'episode')} outgrew the model's context. "
            "Long episodes tend to be failures, so a score without them is likely too high."
        )
    if cut_off := sum(record.cut_off_replies for record in played):
        warnings.append(f"Replies cut off by --max-tokens: {cut_off}. A model that reasons needs more.")
    if empty := sum(record.empty_replies for record in played):
        warnings.append(f"Replies with no command, played as `look around`: {empty}.")
    if len(result["served_by"]) > 1:
        warnings.append(f"More than one model answered: {', '.join(result['served_by'])}.")
    return warnings


def print_result(result: dict[str, Any]) -> None:
    rows = [
        (
            task["number"],
            task["task"],
            f"{task['n_scored']}/{task['n_episodes']}",
            shown(task["score"], ".3f"),
            shown(task["pass_rate"], ".0%"),
        )
        for task in result["tasks"]
    ]
    if result["score"] is None:
        print("No score: no episode was played to its end.")
    else:
        print_table(("", "task", "scored", "score", "passed"), rows, 2)
        print(
            f"\nScore {result['score']:.3f} over {count(result['n_scored'], 'episode')} "
            f"({result['task_mean']:.3f} with tasks weighted equally), pass rate {result['pass_rate']:.1%}"
        )
    failures = ", ".join(f"{tag} {number}" for tag, number in result["failure_counts"].items() if number)
    print(f"Failures: {failures or 'none'}")
    usage = result["usage"]
    print(
        f"Tokens: {usage['input'] + usage['cache_write']:,} in, {usage['cache_read']:,} from the cache, "
        f"{usage['output']:,} out, in {count(usage['requests'], 'request')}"
    )
    print(f"Cost of all calls for this output: {cost_in_words(result['spent'])}")
    for line in (*result["warnings"], f"Result and transcripts: {result['output']}"):
        print(one_line(line))
