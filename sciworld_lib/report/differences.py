"""Sentences on what differs between runs that the table compares: mended papers and mixed conditions."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.hiccups import patiently
from sciworld_lib.records.circumstances import EDITED
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.migration import UNRECORDED
from sciworld_lib.report.rows import Row, group
from sciworld_lib.scoring.scores import SPLITS
from sciworld_lib.tasks.sources.edits import GIVEN, SCORES, Edits, current_edits, parts_of
from sciworld_lib.text import count, some

_Value = TypeVar("_Value")
_MACHINES_SHOWN = 4
_WORDS = {
    **{name: f"the cap on {name.replace('_', ' ')}" for name in ("turns", "hours", "tokens", "fresh_tokens")},
    "requests": "the cap on requests",
    "usd": "the cap in dollars",
    UNRECORDED: "begun by an earlier release",
    EDITED: "edited by the last turn",
    "compute": "the compute text",
    "first_prompt": "the first prompt",
    "machine_note": "the note on the machine",
    "address": "the address of the model",
    "reflector_address": "the address of the reflector's model",
    "evaluator_time": "the evaluator's time limit",
    "test_network": "the evaluator's network",
    "experiment_models": "the experiments' choice of models",
    "given_files": "the paper's briefing and method",
    **{name: f"the {name}" for name in ("backend", "confinement", "network", "image", "memory")},
    "cpus": "the number of CPUs",
    "gpus": "the number of GPUs",
}


def read_edits(sweep: Sweep) -> dict[str, Edits]:
    """Reads each paper's edits. One that can't be read is skipped, since its runs' rows say so."""
    data = DataFolder(sweep.records_dir)
    found = {}
    for paper_id in sweep.papers:
        with suppress(OSError):
            found[paper_id] = patiently(partial(current_edits, data.paper(paper_id)))
    return found


def mended(rows: list[Row], edits: dict[str, Edits]) -> Iterator[str]:
    """Describes each edit of a paper. Papers whose runs were scored by different evaluators come first."""
    lines: list[tuple[bool, str]] = []
    for paper_id, runs in group(rows, lambda row: row.run.paper).items():
        own = edits.get(paper_id)
        if not own or not own.entries:
            continue
        scored = [row for row in runs if row.evaluators]
        before = [row.run.name for row in scored if own.outdated(row.evaluators)]
        after = [row.run.name for row in scored if not own.outdated(row.evaluators)]
        adopted = [row.run.name for row in scored if any(one.get("is_adopted") for one in row.rescores)]
        # An edit that was undone again has still let `--adopt` replace scores.
        if before or adopted or own.has_changed(*SPLITS):
            line = f"{paper_id}: its evaluator was mended {_edit(own, *SPLITS)}"
            line += _when_scored(paper_id, before, after)
            if adopted:
                line += f". `--adopt` has replaced the first scores of {some(adopted, 3)}"
            lines.append((not before, line))
        if own.has_changed(SCORES):
            edit = f"its published scores or their contract were edited {_edit(own, SCORES)}"
            lines.append((True, f"{paper_id}: {edit}, and every run is compared with the edited ones"))
        if own.has_changed(GIVEN):
            lines.append((True, f"{paper_id}: its briefing or method was edited {_edit(own, GIVEN)}"))
    return (line for _, line in sorted(lines))


def _edit(edits: Edits, *parts: str) -> str:
    """Says when these parts of the source last changed, and in which files."""
    files: set[str] = set()
    times = []
    for entry in edits.entries:
        own = [path for path in entry["files"] if set(parts).intersection(parts_of(path))]
        if own or not entry["files"]:
            files.update(own)
            times.append(entry["time"])
    when = time.strftime("on %Y-%m-%d", time.gmtime(max(times, default=edits.entries[-1]["time"])))
    return f"{when} ({some(sorted(files), 3)})" if files else when


def _when_scored(paper_id: str, before: list[str], after: list[str]) -> str:
    if not before:
        return ", and every run was scored after that" if after else ""
    later = f"{len(after)} after ({some(after, 3)})" if after else "none after"
    return (
        f". Scored before: {count(len(before), 'run')} ({some(before, 3)}), and {later}. "
        f"To score all alike, use `sw rescore --paper {paper_id} --adopt`"
    )


def mixtures(rows: list[Row]) -> Iterator[str]:
    """Yields a line for each setting, model or machine that differs among the final runs."""
    final = [row for row in rows if row.is_final]
    yield from _settings(final)
    edited = (row for row in final if EDITED in row.circumstances)
    for name, runs in group(edited, lambda row: row.circumstances[EDITED][-1]).items():
        yield f"{name} had been edited by the last turn of {some([str(row.run) for row in runs], 3)}"
    yield from _machines(final)


def words_for(name: str) -> str:
    """Returns what a reader calls one of a run's circumstances."""
    if name.startswith("prompts."):
        return f"the {name.removeprefix('prompts.')} prompt"
    return _WORDS.get(name, name)


def in_order(values: list[str]) -> str:
    return ", then ".join(values)


def _settings(rows: list[Row]) -> Iterator[str]:
    """Describes the settings that differ within a paper and mode, which is where runs are compared."""
    # By name, and then by who had which value, these are the papers on which that was so.
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    older: set[str] = set()
    for (paper_id, _), runs in sorted(group(rows, lambda row: (row.run.paper, row.run.mode)).items()):
        kinds = _distinct([row.circumstances for row in runs])
        if len(kinds) == 1:
            continue
        for name in dict.fromkeys(name for kind in kinds for name in kind):
            if name != EDITED and len(_distinct([kind[name] for kind in kinds if name in kind])) > 1:
                found[name][_who_had_which(name, runs)].add(paper_id)
        if any("prompts.system" in kind for kind in kinds):
            older.update(row.run.agent for row in runs if UNRECORDED in row.circumstances)
    all_papers = {row.run.paper for row in rows}
    for name, cases in found.items():
        (commonest, papers), *others = sorted(cases.items(), key=lambda case: -len(case[1]))
        line = f"{words_for(name)} was {commonest}"
        if papers != all_papers:
            line += f" (on {some(sorted(papers), 3)})"
        if others:
            elsewhere = sorted({paper_id for _, papers in others for paper_id in papers})
            line += f", and differed otherwise on {some(elsewhere, 3)}"
        yield line
    if older:
        yield f"runs of {some(sorted(older))} are from a release that did not record their prompts and caps"


def _distinct(values: list[_Value]) -> list[_Value]:
    """Drops repeats from values that can't be hashed. It is quick because few of them differ."""
    found: list[_Value] = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


def _who_had_which(name: str, runs: list[Row]) -> str:
    having = [row for row in runs if name in row.circumstances]
    seeds = Counter(row.run.agent for row in having)
    parts = []
    for value, rows in group(having, lambda row: in_order(row.circumstances[name])).items():
        agents = []
        for agent, own in group(rows, lambda row: row.run.agent).items():
            numbers = [str(row.run.seed) for row in own]
            word = "seed" if len(own) == 1 else "seeds"
            agents.append(agent if len(own) == seeds[agent] else f"{agent} ({word} {some(numbers, 3)})")
        parts.append(f"{value} for {some(agents)}")
    return ", but ".join([parts[0], some(parts[1:], 5)])


def _machines(rows: list[Row]) -> Iterator[str]:
    """Describes the software that differs within an agent, and the hardware that differs within a paper."""
    by_agent = group(rows, lambda row: row.run.agent)
    by_paper = group(rows, lambda row: row.run.paper)
    for groups, condition, words in (
        (by_agent, "served_model", "was answered by"),
        (by_agent, "cli_version", "ran in CLI versions"),
        (by_paper, "gpu", "ran on"),
        (by_paper, "cpu", "ran on"),
    ):
        lines = []
        for name, runs in sorted(groups.items()):
            found = Counter(value for row in runs for value in getattr(row.conditions, condition))
            if len(found) > 1:
                listed = ", ".join(f"{value} ({count(times, 'run')})" for value, times in found.most_common())
                lines.append(f"{name} {words} {listed}")
        yield from lines[:_MACHINES_SHOWN]
        if len(lines) > _MACHINES_SHOWN:
            yield f"... and {len(lines) - _MACHINES_SHOWN} more: see {condition} in runs.tsv"
