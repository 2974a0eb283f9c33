"""Runs a paper's data steps once, with its whole source, and sorts what they make by who may see it."""

import shutil
from collections import defaultdict
from dataclasses import replace

from sciworld_lib.config.model import Sweep
from sciworld_lib.environments import downloads, stores
from sciworld_lib.environments.closures import live_text
from sciworld_lib.environments.source import DOWNLOAD, SETUP, is_within
from sciworld_lib.environments.workspace import given_files
from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.openings import watching
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.log import shown_as_it_grows
from sciworld_lib.runs.bench import Bench, at_the_bench
from sciworld_lib.tasks import gaps, software
from sciworld_lib.tasks.audience import Audience
from sciworld_lib.tasks.data_steps import DataStep, data_steps
from sciworld_lib.text import one_line

_STEP = "scripts/.data-step.sh"
# What a step changes elsewhere in the source, such as a note or a score file, is of no use to a run.
_KEPT_IF_CHANGED = ("data", "eval", "baseline", "method")


def download(sweep: Sweep, place: PaperFolder, paper: str) -> list[str]:
    """Returns a sentence for each step that was passed over."""
    if not downloads.are_missing(place, sweep.papers[paper]):
        return []
    with at_the_bench(sweep, paper, place.preparation_record, "download") as bench:
        if downloads.are_missing(place, sweep.papers[paper]):
            with shown_as_it_grows(place.preparation_record.evaluator_log, paper):
                _Making(bench).fill()
    return downloads.passed_over(place)


class _Making:
    def __init__(self, bench: Bench) -> None:
        own = software.installed(bench.sandbox.sweep, bench.place, bench.sandbox.paper.id)
        bench.sandbox = replace(
            bench.sandbox,
            paper=replace(bench.sandbox.paper, gpus=0),
            software=own and replace(own, is_shown=True),
        )
        self._bench, self._workspace = bench, bench.sandbox.workspace
        self._steps = data_steps(bench.source, bench.sandbox.paper)
        self._tracked: stores.Listing = {}
        self._raw: set[str] = set()
        self._regenerated: set[str] = set()
        self._passed_over: list[str] = []

    def fill(self) -> None:
        bench, workspace = self._bench, self._workspace
        store = stores.Store(bench.place, bench.place.downloads, workspace)
        bench.lay_out_whole_source()
        if bench.sandbox.software:
            bench.silence(SETUP)
        self._tracked = stores.listing(workspace)
        files = software.folder_of(bench.sandbox.sweep, bench.place, bench.sandbox.paper.id) / software.FILES
        if files.exists():
            shutil.copytree(files, workspace, symlinks=True, dirs_exist_ok=True)
        of_setup = set(stores.made_since(self._tracked, workspace))
        for step in self._steps:
            self._run(step)
        # A token that a step was given must not reach every run, and every export.
        bench.sandbox.mask.folder(workspace, frozenset({"/.venv"}))
        for part, paths in self._by_part(of_setup).items():
            store.keep(part, paths)
        gone = self._tracked.keys() - stores.listing(workspace).keys()
        store.seal(
            bench.sandbox.home,
            inputs=downloads.inputs(bench.place, bench.sandbox.paper),
            removed=sorted(
                path for path in gone if is_within(path, "data") and self._tracked[path] != stores.FOLDER
            ),
            passed_over=self._passed_over,
        )

    def _run(self, step: DataStep) -> None:
        bench, workspace = self._bench, self._workspace
        script = (
            step.script
            if bench.sandbox.is_container
            else step.script.replace("/home/user", bench.sandbox.home)
        )
        guarded.write(workspace, _STEP, f"{script}\n".encode())
        before = stores.listing(workspace)
        with watching({".": workspace}) as openings:
            ended = bench.run(step.name, "bash", _STEP)
        guarded.clear(workspace, _STEP)
        made = {path for path in stores.made_since(before, workspace) if not (workspace / path).is_dir()}
        failure = "" if ended.status == 0 else f"{step.name} {one_line(str(ended), 200)}"
        if failure and not step.is_guessed:
            raise PaperError(self._explained(failure))

        earlier = before.keys() - self._tracked.keys()
        read = openings.paths if openings.is_whole else {*before, *made}
        writes_held_out = any(is_within(path, "eval/test") for path in made)
        if failure or writes_held_out or any(is_within(path, "eval/test") for path in read):
            self._raw |= read & (earlier | made if writes_held_out else earlier)
        # The published scores were measured on the source's own files, so those stay.
        if step.is_guessed and (rewritten := made & self._tracked.keys()):
            self._regenerated |= rewritten
            self._raw |= made
        if failure:
            # It may only serve to make again what the source has. Half-made data is never safe.
            for path in made - before.keys():
                guarded.clear(workspace, path)
            self._passed_over.append(f"{failure}, and was undone; `prepare` names the right commands")

    def _explained(self, failure: str) -> str:
        mend = "Mend it, or give it its token (`passthrough_env`) or a network (`site.jobs.download`)"
        lacking = gaps.described(self._bench.source)
        note = f"Note that {lacking}. " if lacking else ""
        return f"its data was not made, as {failure}. {note}{mend} ({self._bench.see_log})"

    def _by_part(self, of_setup: set[str]) -> dict[str, list[str]]:
        source, workspace = self._bench.source, self._workspace
        called = [step.script for step in self._steps]
        called += [live_text(source, DOWNLOAD)] if source.has(DOWNLOAD) else []
        audience, given = Audience(source, "\n".join(called)), given_files(source, "improve", is_paper=False)
        made = [path for path in stores.made_since(self._tracked, workspace) if path not in self._regenerated]
        clones = {path.partition("/.git/")[0] for path in made if "/.git/" in path}
        parts = defaultdict(list)
        for path in made:
            is_tracked = path in self._tracked
            if is_within(path, "scoring") or (is_tracked and not is_within(path, *_KEPT_IF_CHANGED)):
                continue
            if is_tracked and path not in given:
                parts[stores.HELD_OUT].append(path)
                continue
            is_raw = path in self._raw
            parts[audience.part_of(path, is_raw=is_raw, is_of_setup=path in of_setup, clones=clones)].append(
                path
            )
        return parts
