"""Files of lessons that one sweep hands to another, and the share of them that a run is given."""

import json
import random
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sciworld_lib.config.agent import Agent, Memory
from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import HarnessError, UserError
from sciworld_lib.files.atomic import write_if_changed
from sciworld_lib.files.deferral import change
from sciworld_lib.records.layout import DataFolder

FORMAT = 1
_MAX_GIVEN = 20_000  # A run gets at most this many characters of lessons.


@dataclass(frozen=True)
class Notes:
    """One run's lessons. `papers` has the id and pin of its paper, and of the lessons that it was given."""

    run: str
    papers: list[str]
    lessons: list[str]


def dumps(notes: list[Notes]) -> str:
    return json.dumps({"format": FORMAT, "runs": list(map(asdict, notes))}, indent=1) + "\n"


def with_memories(sweep: Sweep) -> Sweep:
    """Returns the sweep with each agent's memory pinned, and copied to where jobs read it."""
    return replace(sweep, agents={label: _pinned(sweep, agent) for label, agent in sweep.agents.items()})


def given(sweep: Sweep, run: Run, source: str | None) -> tuple[list[str], list[str]]:
    """Draws the run's lessons, and lists their papers. None goes back to a paper that it may come from."""
    memory = sweep.agents[run.agent].memory
    if not memory:
        return [], []
    try:
        everything = _read(DataFolder(sweep.records_dir).memories / f"{memory.digest}.json")
    except UserError as error:
        raise HarnessError(f"the copy of {memory.path} can't be used: {error}", retry=False) from None
    own = {run.paper.lower(), source}
    foreign = [notes for notes in everything if own.isdisjoint(map(str.lower, notes.papers))]
    lessons = list({lesson: notes for notes in foreign for lesson in notes.lessons}.items())
    random.Random(f"{run.paper}/{run.seed}").shuffle(lessons)
    picked = {}
    room = _MAX_GIVEN
    for lesson, notes in lessons:
        if len(lesson) <= room:
            picked[lesson] = notes
            room -= len(lesson)
    return list(picked), sorted({paper for notes in picked.values() for paper in notes.papers})


def _pinned(sweep: Sweep, agent: Agent) -> Agent:
    if not agent.memory:
        return agent
    try:
        text = dumps(_read(Path(agent.memory.path)))
    except UserError as error:
        raise UserError(f"Nothing was started. agents.{agent.label}.memory: {error}") from None
    digest = short_digest(text)
    change(lambda: write_if_changed(DataFolder(sweep.records_dir).memories / f"{digest}.json", text))
    return replace(agent, memory=Memory(agent.memory.path, digest))


def _read(path: Path) -> list[Notes]:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is not valid JSON ({error}). `sw memory collect` writes such files."
        ) from None
    match document:
        case {"format": int(version)} if version > FORMAT:
            raise UserError(f"A newer release of Sciworld Sweep wrote {path}. Upgrade.")
        case {"format": int(), "runs": list(runs)}:
            return [_notes(entry, f"runs[{index}] of {path}") for index, entry in enumerate(runs)]
    raise UserError(
        f"{path} needs the format {FORMAT} and a list of runs. `sw memory collect` writes such files."
    )


def _notes(entry: object, place: str) -> Notes:
    match entry:
        case {"run": str(run), "papers": list(papers), "lessons": list(lessons)} if papers and all(
            isinstance(text, str) for text in (*papers, *lessons)
        ):
            return Notes(run, [paper.strip() for paper in papers], lessons)
    raise UserError(f"{place} needs run, and lists of text for papers and lessons. Mend or remove it.")
