"""Runs a paper's data steps once, with its whole source, and sorts what they make by who may see it."""

import re
import shutil
from dataclasses import dataclass, replace

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.openings import watching
from sciworld_lib.measure.evaluators import Exit
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.log import shown_as_it_grows
from sciworld_lib.runs.preparation.bench import Bench, at_the_bench
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads, prepared_files
from sciworld_lib.tasks.data.downloads import DataCommand, data_commands
from sciworld_lib.tasks.data.visibility import Visibility
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.references import NAMED_LIKE_HELD_OUT, live_text
from sciworld_lib.tasks.sources.repository import describe_gaps
from sciworld_lib.tasks.sources.source import DOWNLOAD, SETUP, is_within
from sciworld_lib.text import one_line

_STEP = "scripts/.data-step.sh"
# This finds a test of whether a file of the held-out evaluator is there, as against one of its data.
_ASKS_FOR_HELD_OUT = re.compile(r"""\s-[defrsx]\s+\S*eval/(test|\$\{?\w+\}?)(["']?\s|/[\w-]+\.\w+)""")
# What a step changes elsewhere in the source, such as a note or a score file, is of no use to a run.
_KEPT_IF_CHANGED = ("data", "eval", "baseline", "method")


@dataclass(frozen=True)
class _Call:
    """The files that one data step has read and made, besides the source's own."""

    read: set[str]
    made: set[str]
    read_held_out: bool


def download(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> list[str]:
    """Makes the paper's data if it is missing, and returns what the user should know."""
    if not downloads.are_missing(paper_folder, sweep.papers[paper_id]):
        return []
    with at_the_bench(sweep, paper_id, paper_folder.preparation_record, "download") as bench:
        if downloads.are_missing(paper_folder, sweep.papers[paper_id]):
            with shown_as_it_grows(paper_folder.preparation_record.evaluator_log, paper_id):
                _DataMaker(bench).fill()
    return downloads.notes(paper_folder)


class _DataMaker:
    def __init__(self, bench: Bench) -> None:
        own = software.installed(bench.sandbox.sweep, bench.paper_folder, bench.sandbox.paper.id)
        bench.sandbox = replace(
            bench.sandbox,
            paper=replace(bench.sandbox.paper, gpus=0),
            software=own and replace(own, is_shown=True),
        )
        self._bench = bench
        self._workspace = bench.sandbox.workspace
        self._source = bench.source
        self._steps = data_commands(bench.source, bench.sandbox.paper)
        self._download_code = live_text(self._source, DOWNLOAD) if self._source.has(DOWNLOAD) else ""
        self._tracked: prepared_files.Listing = {}
        self._calls: list[_Call] = []
        self._suspects: set[str] = set()
        self._regenerated: set[str] = set()
        self._passed_over: list[str] = []

    def fill(self) -> None:
        bench = self._bench
        workspace = self._workspace
        store = prepared_files.Writer(bench.paper_folder, bench.paper_folder.downloads, workspace)
        bench.lay_out_whole_source()
        if bench.sandbox.software:
            bench.silence(SETUP)
        self._tracked = prepared_files.listing(workspace)
        build = software.folder_of(bench.sandbox.sweep, bench.paper_folder, bench.sandbox.paper.id)
        if (build / software.FILES).exists():
            shutil.copytree(build / software.FILES, workspace, symlinks=True, dirs_exist_ok=True)
        of_setup = set(prepared_files.made_since(self._tracked, workspace))
        for step in self._steps:
            if step.name == DOWNLOAD and _ASKS_FOR_HELD_OUT.search(self._download_code):
                self._run_without_and_with_held_out(step)
            else:
                self._run(step)
        # A token that a step was given must not reach every run, and every export.
        bench.sandbox.mask.folder(workspace, frozenset({"/.venv"}))
        for path, part in self._parts(of_setup).items():
            store.keep(part, [path])
        store.seal(
            bench.sandbox.home,
            inputs=downloads.inputs(bench.paper_folder, bench.sandbox.paper),
            removed=self._removed(),
            passed_over=self._passed_over,
        )

    def _removed(self) -> list[str]:
        """Lists the files of the source's data/ that the steps have removed."""
        gone = self._tracked.keys() - prepared_files.listing(self._workspace).keys()
        files = (path for path in gone if self._tracked[path] != prepared_files.FOLDER)
        return sorted(path for path in files if is_within(path, "data"))

    def _run_without_and_with_held_out(self, step: DataCommand) -> None:
        """Runs a step twice. What it makes only if it finds the held-out evaluator is meant for that."""
        workspace = self._workspace
        held_out = workspace / "eval/test"
        aside = workspace / ".git/held-out"
        guarded.make_folder(workspace, "eval/test").rename(aside)
        before = prepared_files.listing(workspace)
        has_worked = self._start(step).status == 0
        if not has_worked:
            for path in set(prepared_files.made_since(before, workspace)) - before.keys():
                guarded.clear(workspace, path)
        guarded.remove(held_out)
        aside.rename(held_out)
        blind = prepared_files.listing(workspace)
        self._run(step)
        if has_worked:
            self._suspects |= self._calls[-1].made - blind.keys()

    def _start(self, step: DataCommand) -> Exit:
        sandbox = self._bench.sandbox
        guarded.write(self._workspace, _STEP, f"{step.script.replace('/home/user', sandbox.home)}\n".encode())
        ended = self._bench.run(step.name, "bash", _STEP)
        guarded.clear(self._workspace, _STEP)
        return ended

    def _run(self, step: DataCommand) -> None:
        workspace = self._workspace
        before = prepared_files.listing(workspace)
        with watching({".": workspace}) as openings:
            ended = self._start(step)
        failure = "" if ended.status == 0 else f"{step.name} {one_line(str(ended), 200)}"
        if failure and not step.is_guessed:
            raise PaperError(self._explained(failure))

        made = {
            path for path in prepared_files.made_since(before, workspace) if not (workspace / path).is_dir()
        }
        read = openings.paths if openings.is_whole else {*before, *made}
        # A step that failed may have left unsplit the files that it read, so they count as held out.
        read_held_out = bool(failure) or any(is_within(path, "eval/test") for path in read)
        self._calls.append(_Call(read - self._tracked.keys(), made, read_held_out))
        # The published scores were measured on the source's own files, so those stay.
        if step.is_guessed and (rewritten := made & self._tracked.keys()):
            self._regenerated |= rewritten
            self._suspects |= made
        if failure:
            # It may only serve to make again what the source has. Half-made data is never safe.
            for path in made - before.keys():
                guarded.clear(workspace, path)
            self._passed_over.append(f"{failure}, and was undone; `prepare` names the right commands")

    def _explained(self, failure: str) -> str:
        mend = "Mend it, or give it its token (`passthrough_env`) or a network (`site.jobs.download`)"
        lacking = describe_gaps(self._source)
        note = f"Note that {lacking}. " if lacking else ""
        return f"its data was not made, as {failure}. {note}{mend} ({self._bench.see_log})"

    def _parts(self, of_setup: set[str]) -> dict[str, str]:
        """Chooses the part of the store for each file that is kept."""
        visibility = Visibility(
            self._source, "\n".join([self._download_code, *(step.script for step in self._steps)])
        )
        given = given_files(self._source, "improve", is_control=False)
        made = list(filter(self._is_kept, prepared_files.made_since(self._tracked, self._workspace)))
        clones = {path.partition("/.git/")[0] for path in made if "/.git/" in path}

        def part_of(path: str) -> str:
            if path in self._tracked and path not in given:
                return prepared_files.HELD_OUT
            is_suspect = path in self._suspects
            return visibility.part_of(
                path, is_suspect=is_suspect, is_of_setup=path in of_setup, clones=clones
            )

        # What a held-out file was made from holds it too, so the last step is looked at first.
        for call in reversed(self._calls):
            made_held_out = any(part_of(path) == prepared_files.HELD_OUT for path in call.made)
            if made_held_out or call.read_held_out:
                self._suspects |= call.read if made_held_out else call.read - call.made
                self._suspects |= set(filter(NAMED_LIKE_HELD_OUT.search, call.made))
        parts = {path: part_of(path) for path in made}
        if prepared_files.HELD_OUT not in parts.values():
            return parts
        # A clone's history still has every file that was moved out of it, scrubbed or held out.
        return {path: part for path, part in parts.items() if ".git" not in path.split("/")}

    def _is_kept(self, path: str) -> bool:
        if path in self._regenerated or is_within(path, "scoring"):
            return False
        return path not in self._tracked or is_within(path, *_KEPT_IF_CHANGED)
