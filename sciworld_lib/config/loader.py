"""Makes a `Sweep` of a sweep file's values, or says all that is wrong with them."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sciworld_lib.config import agent_entries, model_server, validation
from sciworld_lib.config.binds import Bind, distinct
from sciworld_lib.config.ids import arxiv_id
from sciworld_lib.config.keys import NAME_IN_WORDS, NAME_PATTERN, absolute, as_list, from_file, keys_of
from sciworld_lib.config.mcp_files import URL_LOGIN, with_usual_servers
from sciworld_lib.config.paper import Paper, Query, in_workspace
from sciworld_lib.config.plugins import BACKEND_ABILITIES, SECTIONS, is_engine
from sciworld_lib.config.preset import with_preset
from sciworld_lib.config.secrecy import is_surely_random
from sciworld_lib.config.sweep import DEFAULT_BACKEND, DEFAULT_ORG, Sweep
from sciworld_lib.config.user_files import is_file_name, read_sheet, read_text
from sciworld_lib.errors import UserError
from sciworld_lib.files.folders import obstacle

MAX_RUNS = 200_000
_NEVER_SUBMITTED = re.compile(
    r"([/.*?[]|(eval|baseline|briefing|environment|notes|redteam|normalization)(/|$)).*"
    r"|(data|scripts|scoring)(/\*+(\.\w+)?)?|scripts/evaluate_(train|test)\.sh|scoring/(scores.*|reference\.json)"
)
_QUERY_KEYS = keys_of(Query).keys()
# Given a folder and `records_dir`'s copy of it, this returns each task in it with the task's own settings.
Tasks = Callable[[Path, Path], dict[Path, dict[str, Any]]]
# This returns the ids of the papers that a query finds.
Resolver = Callable[[Sweep, Query], list[str]]


def load_sweep(
    values: dict[str, Any],
    project: Path,
    origin: str = "the config",
    resolve: Resolver = lambda *_: [],
    tasks: Tasks | None = None,
) -> Sweep:
    """Checks a file's values and builds the sweep. Paths start at `project`, and `origin` names the file."""
    values = with_usual_servers(validation.converted(values), project)
    values, from_preset = with_preset(values, project)
    if from_preset:
        origin = f"{origin}, with the preset {values['preset']}"
    entries = _paper_entries(values.get("papers"), project)
    if entries and isinstance(values["papers"], str):
        values = _with_seeds_of_sheet(values, entries, origin)
    if entries is not None:
        values = values | {"papers": list(entries.values())}
    refuse(origin, validation.problems(values, list(entries or ())))
    assert entries is not None
    if tasks:
        entries = _with_tasks(entries, project, folders(values, project)[1], tasks)
    refuse(
        origin,
        [*_paper_problems(entries, project), *agent_entries.problems(values), *_budget_problems(values)],
    )
    backend = values.get("backend", DEFAULT_BACKEND)
    refuse(origin, list(agent_entries.option_problems("", values, BACKEND_ABILITIES, backend)))
    refuse(origin, list(_folder_problems(values, project)))
    writeup = SECTIONS["writeup"]
    refuse(origin, [*_submission_problems(entries), *writeup.problems(values)])

    sweep = replace(_without_papers(values, project, backend), from_preset=from_preset)
    refuse(origin, list(_section_problems(sweep)))
    if "writeup" in values:
        sweep = replace(sweep, writeup=writeup.read(values["writeup"], sweep))
    refuse(origin, list(model_server.problems(sweep.servers, sweep.members)))
    for entry in _with_queries_resolved(entries, sweep, origin, resolve):
        paper = _paper(values.get("resources", {}) | entry, project, backend)
        sweep.papers.setdefault(paper.id, paper)
    size = len(sweep.papers) * len(sweep.agents) * len(sweep.modes) * len(sweep.seeds)
    if size > MAX_RUNS:
        refuse(origin, [f"It makes {size:,} runs, and the limit is {MAX_RUNS:,}. Split the sweep."])
    return sweep


def _without_papers(values: dict[str, Any], project: Path, backend: str) -> Sweep:
    """Builds the sweep. Only the fields that depend on more than their own key are named here."""
    binds = distinct([Bind.parse(entry, project) for entry in values.get("bind_paths", ())])
    data_dir, records_dir = folders(values, project)
    prompts = values.get("prompts", {})
    return from_file(
        Sweep,
        values,
        project,
        project=project,
        data_dir=data_dir,
        records_dir=records_dir,
        results_dir=absolute(project, _folder(values, "results_dir")),
        papers={},
        agents={
            label: agent_entries.load_agent(label, values["agents"], project) for label in values["agents"]
        },
        image=image_name(backend, values.get("image"), project),
        base_image=image_name(backend, values.get("base_image"), project),
        options=agent_entries.options_of(BACKEND_ABILITIES[backend], values, project),
        usd=values.get("budget", {}).get("sweep", {}).get("usd"),
        prompts={name: _text(f"prompts.{name}", text, project) for name, text in prompts.items()},
        compute=_text("compute", values.get("compute", ""), project),
        org=values.get("org") or os.environ.get("SCIWORLD_ORG") or DEFAULT_ORG,
        bind_paths={bind.inside: bind.host for bind in binds},
        writable_binds=[bind.inside for bind in binds if bind.is_writable],
        writeup=None,
    )


def _with_queries_resolved(
    entries: dict[str, Any], sweep: Sweep, origin: str, resolve: Resolver
) -> Iterator[dict[str, Any]]:
    """Yields an entry for each paper. One that is both found and named keeps its own settings."""
    named = {_paper_id(entry, sweep.project) for entry in entries.values() if not _is_query(entry)}
    for key, entry in entries.items():
        if not _is_query(entry):
            yield entry
            continue
        found = resolve(sweep, from_file(Query, entry, sweep.project))
        if not found:
            refuse(origin, [f"{key} matches no paper. Try its words with `sw list --search`."])
        yield from (entry | {"id": paper_id} for paper_id in found if paper_id not in named)


def refuse(origin: str, problems: list[str]) -> None:
    if problems:
        more = [f"... and {len(problems) - 20} more."] if len(problems) > 20 else []
        raise UserError("\n  ".join([f"Nothing was started. In {origin}:", *problems[:20], *more]))


def folders(values: dict[str, Any], project: Path) -> tuple[Path, Path]:
    """Returns `data_dir` and `records_dir`."""
    data_dir = _folder(values, "data_dir")
    return absolute(project, data_dir), absolute(project, str(values.get("records_dir", data_dir)))


def _folder(values: dict[str, Any], key: str) -> str:
    return str(values.get(key, keys_of(Sweep)[key].default))


def image_name(backend: str, given: str | None, project: Path) -> str | None:
    """Makes the path of an image's file absolute. A tag or an address stays as it is."""
    return given if not given or "://" in given or is_engine(backend) else str(absolute(project, given))


def _paper_entries(papers: Any, project: Path) -> dict[str, Any] | None:
    """Returns each paper in its long form, under the name that messages give it."""
    if isinstance(papers, str) and not arxiv_id(papers):
        if not (rows := read_sheet(absolute(project, papers))):
            raise UserError(f"{papers} has no paper below its header row. Add one.")
        return {f"{papers}:{line}": entry for line, entry in rows.items()}
    if not isinstance(papers, list):
        return None
    return {
        f"papers[{index}]": {"id": str(entry)} if isinstance(entry, str | float) else entry
        for index, entry in enumerate(papers)
    }


def _with_seeds_of_sheet(values: dict[str, Any], entries: dict[str, Any], origin: str) -> dict[str, Any]:
    """Moves a sheet's column `seeds` out of its entries, and into the sweep's values."""
    given = {key: entry.pop("seeds") for key, entry in entries.items() if "seeds" in entry}
    if not given:
        return values
    first, seeds = next(iter(given.items()))
    sample = values | {"papers": [entries[first]], "seeds": seeds}
    refuse(f"{origin}, with the seeds of {first}", validation.problems(sample, [first]))
    for key, other in given.items():
        if other != seeds:
            refuse(
                origin, [f"{key} has the seeds {other}, and {first} has {seeds}. Give every paper the same."]
            )
    if _listed(values.get("seeds", seeds)) != _listed(seeds):
        problem = (
            f"seeds is {values['seeds']}, and {first} has {seeds}. Remove the key, or the sheet's column."
        )
        refuse(origin, [problem])
    return values | {"seeds": seeds}


def _listed(seeds: Any) -> Any:
    return list(range(min(seeds, MAX_RUNS))) if type(seeds) is int else seeds


def _with_tasks(entries: dict[str, Any], project: Path, records_dir: Path, tasks: Tasks) -> dict[str, Any]:
    """Replaces each suite by those of its tasks that are not also named. An entry outranks a task's file."""
    named = {absolute(project, entry["path"]) for entry in entries.values() if "path" in entry}
    found = {}
    for key, entry in entries.items():
        if "path" not in entry:
            found[key] = entry
            continue
        folder = absolute(project, entry["path"])
        for task, own in tasks(folder, records_dir / "envs" / _paper_id(entry, project) / "source").items():
            if task == folder:
                found[key] = own | entry
            elif task not in named:
                plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", task.name)
                name = {"id": f"{entry['id']}-{plain}" if "id" in entry else plain}
                found[f"{task.name} in {key}"] = own | entry | name | {"path": str(task)}
    return found


def _is_query(entry: dict[str, Any]) -> bool:
    return bool(entry.keys() & _QUERY_KEYS)


def _paper_id(entry: dict[str, Any], project: Path) -> str:
    if "id" in entry:
        return arxiv_id(entry["id"]) or str(entry["id"])
    if "path" in entry:
        return absolute(project, entry["path"]).name
    return str(entry["git"]).rstrip("/").rpartition("/")[2].removesuffix(".git")


def _paper_problems(entries: dict[str, Any], project: Path) -> Iterator[str]:
    seen: dict[str, str] = {}
    for key, entry in entries.items():
        if _is_query(entry):
            if extra := entry.keys() & {"id", "path", "git", "commit"}:
                yield f"{key} has both {min(extra)} and {min(entry.keys() & _QUERY_KEYS)}. Remove one."
            continue
        if not entry.keys() & {"id", "path", "git"}:
            yield f"{key} names no paper. Give it an id, a path or a git URL."
            continue
        paper_id = _paper_id(entry, project)
        if "path" in entry and (extra := entry.keys() & {"git", "commit"}):
            yield f"{key} has both path and {min(extra)}. A folder is pinned by its content: remove one."
        elif not entry.keys() & {"path", "git"} and not arxiv_id(paper_id):
            yield (
                f"{key} is {paper_id!r}, which is no arXiv id (such as 2502.13759). "
                "Write a folder as {path: FOLDER} and a repository as {id: NAME, git: URL}."
            )
        elif not re.search(NAME_PATTERN, paper_id):
            yield f"{key} would have the id {paper_id!r}. Set id to {NAME_IN_WORDS}."
        elif _holds_a_password(entry.get("git", "")):
            yield f"{key}.git holds a password, which would be stored. Use git's credential helper or SSH."
        elif seen.setdefault(paper_id.lower(), key) != key:
            yield f"{key} is {paper_id}, as {seen[paper_id.lower()]} is. Remove one, or give it another id."


def _holds_a_password(url: str) -> bool:
    """Tells whether a URL has a password, or a token in place of the user's name, as GitHub takes one."""
    if not (login := URL_LOGIN.match(url)):
        return False
    user, _, password = login[1].partition(":")
    return bool(password) or is_surely_random(user) or user.startswith("glpat-")


def _section_problems(sweep: Sweep) -> Iterator[str]:
    """Checks the optional keys that are built before they are checked."""
    if sweep.stop_when_settled and len(sweep.agents) < 2:
        yield "stop_when_settled needs two agents to compare. Add one, such as {cli: paper}."
    if sweep.channel:
        yield from sweep.channel.problems()
    if sweep.judge:
        yield from agent_entries.model_problems("judge", sweep.judge.agent)
        yield from sweep.judge.problems()
    for name, entry in (sweep.experiment_models or {}).items():
        # The entry's own name may be a pattern, so only a `model` that it gives is checked.
        agent = replace(entry.agent_for(name, name), model=entry.model)
        yield from agent_entries.model_problems(agent.label, agent)


def _budget_problems(values: dict[str, Any]) -> Iterator[str]:
    budget = values.get("budget", {})
    caps = {"budget.sweep": budget.get("sweep")}
    caps |= {f"agents.{label}.budget": entry.get("budget") for label, entry in values["agents"].items()}
    for key, cap in caps.items():
        if cap and "usd" not in budget.get("run", {}):
            yield (
                f"{key}.usd is {cap['usd']}, but budget.run.usd is missing. Set it: "
                "a run starts only if the most that it can cost is covered."
            )


def _folder_problems(values: dict[str, Any], project: Path) -> Iterator[str]:
    for key in ("data_dir", "records_dir", "results_dir"):
        if key == "records_dir" and key not in values:
            continue
        path = _folder(values, key)
        if "$" in path:
            yield f"{key} is {path!r}, and variables are not expanded there. Write the path out."
        elif problem := obstacle(absolute(project, path)):
            yield f"{key} is {path}, and {problem}. Mend that, or choose another folder."
    data_dir, records_dir = folders(values, project)
    if data_dir in records_dir.parents or records_dir in data_dir.parents:
        yield "One of data_dir and records_dir lies inside the other. Keep them apart."


def _paper(entry: dict[str, Any], project: Path, backend: str) -> Paper:
    image = image_name(backend, entry.get("image"), project)
    paper_id = _paper_id(entry, project)
    return from_file(Paper, entry, project, id=paper_id, image=image, is_memory_given="memory" in entry)


def _submission_problems(entries: dict[str, Any]) -> Iterator[str]:
    for key, entry in entries.items():
        for path in as_list(entry.get("submission", [])):
            if _NEVER_SUBMITTED.fullmatch(in_workspace(path)):
                yield (
                    f"{key}.submission names {path}, which is outside the workspace or belongs to the "
                    "evaluator. Name what the agent writes, such as scripts/predict.sh."
                )


def _text(key: str, value: str | dict[str, str], project: Path) -> str:
    if isinstance(value, dict):
        return read_text(absolute(project, value["file"])).strip()
    if is_file_name(value):
        raise UserError(
            f"{key} is {value!r}, which would be sent as it is. For a file, write {{file: {value}}}."
        )
    return value.strip()
