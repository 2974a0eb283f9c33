"""The pins that a run is tied to once it has begun, and the ways in which a config differs from them."""

import hashlib
import json
import math
from collections.abc import Iterator

from sciworld_lib.agents.definition.digests import Files, changed_files, described, digest_of
from sciworld_lib.config.paper import PACKAGES
from sciworld_lib.config.pins import REFLECTOR, setting_pins, without_logins, without_projects
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.measure.judging.assessors import judge_changes
from sciworld_lib.records.events import Definition, Pinned, Setup
from sciworld_lib.records.layout import PaperFolder, Record
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.backends import BACKENDS, share_packages


def setup_inputs(sweep: Sweep, run: Run, record: Record, source: str | None) -> str:
    """Hashes all that goes into a workspace and its prompts. Stored runs hold this hash, so keep its form."""
    paper = sweep.papers[run.paper]
    inputs = (sweep.pinned_agent(run.agent), source, sweep.backend, str(record.workspace), sweep.prompts)
    told = (sweep.compute, sweep.budget.hours, paper.cpus, paper.gpus, paper.memory_mb, paper.test_network)
    data = ("download" in sweep.site.jobs, *([] if paper.share_data else ["own"]))
    # The default counts as `true` here, which it once was, so that a single run's hash stays as it is.
    hosts = None if paper.hosts == (PACKAGES,) else paper.hosts
    limits = [] if hosts is None and not paper.agent_seconds else [hosts, paper.agent_seconds]
    # A single run is never set up again, since the user may have added to its workspace.
    prepared = []
    if not sweep.is_single_run:
        prepared = [paper.pins, paper.hosts, _last_changes(record.paper), definition(sweep, run.agent)]
    if sweep.judge:
        prepared.append((sweep.judge.model, str(sweep.judge.temperature)))
    return hashlib.sha256(repr((inputs, told, *data, *limits, *prepared)).encode()).hexdigest()


def _last_changes(paper_folder: PaperFolder) -> list[int]:
    """Returns the times at which the paper's software, data, baselines and admission were last made."""
    paths = (paper_folder.software, paper_folder.downloads, paper_folder.baselines, paper_folder.check)
    return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]


def needs_setup(state: State, inputs: str) -> bool:
    """Tells whether the run is to be set up. Until its first turn, that is so whenever the config changes."""
    return not state.setup or (not state.has_begun and state.setup["inputs"] != inputs)


def definition(sweep: Sweep, label: str) -> Definition:
    """Pins the agent's other settings and its files. The `setup` event has the digest of each file."""
    return {
        "project": str(sweep.project),
        "settings": setting_pins(sweep, label, [sweep.project]),
        "files": digest_of(sweep.agent_files.get(label, {})),
    }


def agent_changes(sweep: Sweep, label: str, pinned: Pinned) -> Iterator[str]:
    """Says how the keys of the config's agent differ from those with which a run began."""
    then = pinned["agent"]
    now = sweep.pinned_agent(label)
    projects = {str(sweep.project)}
    if defined := pinned.get("definition"):
        # A path may still be the one of the place from which the project was moved or copied.
        projects.add(defined["project"])
        then = then | defined["settings"]
        now |= setting_pins(sweep, label, projects)
    for key in now | then:
        before = then.get(key)
        value = now.get(key)
        texts = {without_projects(json.dumps(one, sort_keys=True), projects) for one in (before, value)}
        if before == value or len(texts) == 1:
            continue
        name = f"agents.{label}.{key}"
        if not key.removeprefix(f"{REFLECTOR}.").startswith("env."):
            yield without_logins(f"{name} was {before!r} and is now {value!r}")
        elif before is None:
            yield f"{name} is new"
        else:
            yield f"{name} is gone" if value is None else f"{name} has another value"


def has_same_files(sweep: Sweep, label: str, pinned: Pinned) -> bool:
    """Tells whether the digest of all files is the same, or is unknown on either side."""
    if "definition" not in pinned or label not in sweep.agent_files:
        return True
    return pinned["definition"]["files"] == digest_of(sweep.agent_files[label])


def file_changes(sweep: Sweep, label: str, files: Files, written_until: float) -> Iterator[str]:
    for name in changed_files(sweep, files, sweep.agent_files[label], written_until):
        yield f"the file {described(sweep, name, files)}"


def key_changes(sweep: Sweep, paper_id: str, pinned: Pinned) -> Iterator[str]:
    keys = sweep.papers[paper_id].pins
    # The control, and a run that is older than these keys, are not tied to them.
    pinned_keys = pinned.get("paper", keys)
    for key in sorted({*pinned_keys, *keys}):
        if pinned_keys.get(key) != keys.get(key):
            yield f"the {key} of {paper_id} was {pinned_keys.get(key)!r} and is now {keys.get(key)!r}"


def paper_changes(sweep: Sweep, paper_id: str, pinned: Pinned, source: str | None) -> Iterator[str]:
    yield from key_changes(sweep, paper_id, pinned)
    yield from judge_changes(sweep.judge, pinned.get("judge"))
    if source and pinned["source"] and pinned["source"] != source:
        yield f"the source of {paper_id} was {pinned['source'][:12]} and is now {source[:12]}"


def changes(sweep: Sweep, run: Run, setup: Setup, source: str | None) -> Iterator[str]:
    """Names all that a job's config changes about a run that has begun."""
    pinned = setup["run"]["pinned"]
    yield from agent_changes(sweep, run.agent, pinned)
    if not has_same_files(sweep, run.agent, pinned):
        yield from file_changes(sweep, run.agent, setup["files"], math.inf)
    yield from paper_changes(sweep, run.paper, pinned, source)


def obstacles(sweep: Sweep, record: Record, state: State) -> Iterator[str]:
    """Names the changes that matter only while the run has work left."""
    assert state.setup
    backend = state.setup["run"]["backend"]
    home = state.moved_to or state.setup["home"]
    if not share_packages(backend, sweep.backend):
        yield f"backend was {backend} and is now {sweep.backend}"
    elif not BACKENDS[backend].remaps_paths and home != str(record.workspace):
        yield f"its files name {home}, so with the {backend} backend it can't move to {record.workspace}"
