"""Builds a workspace with the paper's files and data, and puts those back before a measurement."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.clones import clone
from sciworld_lib.records.events import Data
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.state import State
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.programs.system import LAYERS
from sciworld_lib.scoring.scores import Contract, objects, score_file, unwrap
from sciworld_lib.tasks import software
from sciworld_lib.tasks.data import downloads, prepared_files
from sciworld_lib.tasks.data.placement import (
    IDLE_VALIDATOR,
    Placement,
    WorkspaceOptions,
    is_among,
    large_paths,
)
from sciworld_lib.tasks.home_paths import rewrite_home
from sciworld_lib.tasks.sources.allow_list import (
    calls_validator,
    deciding_files,
    given_files,
    has_method,
    reads_contract,
    wanted_files,
    without_hidden,
)
from sciworld_lib.tasks.sources.repository import git
from sciworld_lib.tasks.sources.source import (
    CONTRACT,
    ENTRY_SCRIPTS,
    VALIDATOR,
    Source,
    evaluator,
    is_within,
)

PROBLEM = "READMEs/problem.md"

_IGNORED = (
    ".claude/ .claude.json .codex/ .gemini/ .kimi/ .cache/ .local/ .config/ .npm/ .venv/ .profile "
    "__pycache__/ *.pyc trajectory/ agent.log jobs/ tmp/ *.log .DS_Store data/downloads"
)
# A login shell reads this after /etc/profile, which may have set the site's PATH and proxy.
_PROFILE = """\
export PATH="${SCIWORLD_PATH:-$PATH}"
if [ -n "${SCIWORLD_PROXY:-}" ]; then
    export http_proxy="$SCIWORLD_PROXY" https_proxy="$SCIWORLD_PROXY" no_proxy=localhost,127.0.0.1
    export HTTP_PROXY="$http_proxy" HTTPS_PROXY="$https_proxy" NO_PROXY="$no_proxy"
    unset all_proxy ALL_PROXY
fi
"""
_FRESH = {
    "status.json": '{"done": false}\n',
    "idea.md": "<!-- One paragraph: the idea behind your method. -->\n",
    "reflection.md": "<!-- After the held-out evaluation: a paragraph or two on how it went. -->\n",
    ".gitignore": _IGNORED.replace(" ", "\n") + "\n",
    ".profile": _PROFILE,
}
_TRAIN_REFERENCE = "READMEs/train_reference.json"
# The harness writes these into a workspace. They don't come from the paper's source.
HARNESS_FILES = frozenset({*_FRESH, _TRAIN_REFERENCE, CONTRACT})
_ONLY_COPIES = Placement()


def build_workspace(
    source: Source,
    workspace: Path,
    mode: str,
    *,
    rewrite: bool,
    is_control: bool,
    placement: Placement = _ONLY_COPIES,
) -> list[str]:
    """Builds a workspace in place of what is there. Returns the links that were left out.

    `rewrite` turns /home/user into the workspace's path. `is_control` adds what the paper's method needs.
    """
    wanted = wanted_files(source, mode, is_control)
    files = without_hidden(source, wanted, mode, is_control)
    spec = source.spec
    guarded.remove(workspace)
    for folder in ("method", "scoring", "READMEs"):
        (workspace / folder).mkdir(parents=True)
    for name, text in _FRESH.items():
        (workspace / name).write_text(text)
    if spec.has_writable_system:
        (workspace / ".gitignore").write_text(f"{_FRESH['.gitignore']}/{LAYERS}/\n")
    if mode == "improve" and not spec.is_sealed and (reference := _train_reference(source)):
        (workspace / _TRAIN_REFERENCE).write_text(json.dumps(reference, indent=2) + "\n")
    _give_bare_contract(source, workspace)
    _give_idle_validator(source, workspace)
    copied = {to: path for to, path in files.items() if not is_among(to, placement.shared)}
    if spec.is_sealed and (source.root / "method").is_dir():
        # The starter files are as the task's image had them, with links, empty folders and .git.
        shutil.copytree(
            source.root / "method",
            workspace / "method",
            symlinks=True,
            copy_function=lambda original, copy: clone(Path(original), Path(copy)),
            dirs_exist_ok=True,
        )
        copied = {to: path for to, path in copied.items() if not is_within(to, "method")}
    copy_files(source, copied, workspace, rewrite)
    placement.lay_out(workspace)
    sizes = {to: (source.root / path).stat().st_size for to, path in files.items()} | placement.sizes
    own_repository = {"method"} if os.path.lexists(workspace / "method/.git") else set()
    _commit(workspace, {*large_paths(sizes), *placement.shared, *own_repository})
    return sorted(wanted[to] for to in wanted.keys() - files.keys())


def is_emptied(workspace: Path) -> bool:
    """Tells whether three files that every workspace has are all gone. A purge may leave the folders."""
    return all(guarded.is_missing(workspace / name) for name in (PROBLEM, evaluator("train"), ".git/HEAD"))


def gone(workspace: Path, what: str = "is gone") -> HarnessError:
    reason = f"the workspace {workspace} {what}; put it back, or pay for the run again with `sw redo`"
    return HarnessError(reason, retry=False)


def put_back(
    source: Source,
    workspace: Path,
    *,
    rewrite: bool,
    placement: Placement,
    files: list[str],
) -> None:
    """Replaces the evaluators and their data by these `files` of the source, and by the placement's."""
    for path in ("eval", *ENTRY_SCRIPTS, evaluator("test"), CONTRACT, VALIDATOR):
        guarded.clear(workspace, path)
    copy_files(
        source, {path: path for path in files if not is_among(path, placement.shared)}, workspace, rewrite
    )
    if CONTRACT not in files:
        _give_bare_contract(source, workspace)
    if VALIDATOR not in files:
        _give_idle_validator(source, workspace)
    placement.lay_out(workspace, keeps_edits=True)


def _train_reference(source: Source) -> dict[str, Any]:
    """Returns the paper's visible scores without the baselines, in the shape of its score file."""
    document = source.document(score_file("train"))
    contract = Contract(source.document(CONTRACT))
    experiments = unwrap(document, "experiments")
    kept = {}
    for name, experiment in objects(experiments):
        results = unwrap(experiment, "results")
        rows = {method: row for method, row in objects(results) if not contract.is_baseline(name, method)}
        if rows:
            kept[name] = rows if results is experiment else {"results": rows}
    return {"experiments": kept} if kept and experiments is not document else kept


def _give_bare_contract(source: Source, workspace: Path) -> None:
    """Writes a reference.json for a visible evaluator that reads one.

    It has no method's numbers, and does not name the paper's method.
    """
    if not reads_contract(source):
        return
    document = source.document(CONTRACT)
    bare = {}
    for name, experiment in objects(document.get("experiments")):
        rows = (row for row, _ in objects(experiment.get("results")))
        baselines = {row: {"type": "baseline"} for row in rows if Contract(document).is_baseline(name, row)}
        kept = {key: experiment[key] for key in ("weight", "primary_metric", "metrics") if key in experiment}
        bare[name] = kept | {"results": baselines}
    guarded.write(workspace, CONTRACT, f"{json.dumps({'experiments': bare}, indent=2)}\n".encode())


def _give_idle_validator(source: Source, workspace: Path) -> None:
    """Writes a validate.py that does nothing, for scripts that would fail without one.

    The real one needs the whole contract, which has the paper's method and its numbers.
    """
    if calls_validator(source):
        guarded.write(workspace, VALIDATOR, IDLE_VALIDATOR.encode(), 0o755)


def copy_files(source: Source, files: dict[str, str], workspace: Path, rewrite: bool) -> None:
    for to, path in files.items():
        clone(source.root / path, guarded.clear(workspace, to))
    if rewrite:
        rewrite_home(workspace, list(files), str(workspace))


def _commit(workspace: Path, left_out: set[str]) -> None:
    # The user's own settings could sign, filter or template the commit.
    plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git(workspace, "init", "--quiet", "--template=", env=plain)
    (workspace / ".git/HEAD").write_text("ref: refs/heads/main\n")
    with (workspace / ".git/config").open("a") as config:
        config.write("[user]\n\tname = Sciworld Agent\n\temail = agent@sciworld.local\n")
    patterns = (re.sub(r"[][*?\\ ]", r"\\\g<0>", path).replace("\n", "?") for path in sorted(left_out))
    guarded.write(workspace, ".git/info/exclude", os.fsencode("".join(f"/{line}\n" for line in patterns)))
    git(workspace, "add", "--all", env=plain)
    git(workspace, "commit", "--quiet", "--message", "The workspace as it was handed over", env=plain)


def new_options(
    sweep: Sweep, paper_folder: PaperFolder, paper_id: str, mode: str, *, is_control: bool
) -> WorkspaceOptions:
    """Returns the options that a workspace gets if it is set up now."""
    return WorkspaceOptions(
        is_shared=sweep.papers[paper_id].share_data and not sweep.is_single_run,
        has_method=has_method(Source(paper_folder.source), mode, is_control),
        has_software=software.installed(sweep, paper_folder, paper_id) is not None,
        has_baselines=bool(prepared_files.stamp(paper_folder, paper_folder.baselines)),
    )


def options_of(state: State) -> WorkspaceOptions:
    """Returns the options that the run was set up with."""
    data = state.data
    return WorkspaceOptions(
        data["is_shared"], data["has_method"], data["has_software"], data["has_baselines"]
    )


def with_software(paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions) -> Sandbox:
    """Returns the sandbox with the paper's software, or without it if the options say so."""
    if not options.has_software:
        return replace(sandbox, software=None)
    if not (own := software.installed(sandbox.sweep, paper_folder, sandbox.paper.id)):
        raise software.gone(paper_folder)
    return replace(sandbox, software=replace(own, is_shown=options.has_method))


def as_set_up(paper_folder: PaperFolder, sandbox: Sandbox, state: State) -> Sandbox:
    """Returns the sandbox with the shared data and the software that the run's setup gave it."""
    shared = {path: paper_folder.folder / host for path, host in state.data["shared"].items()}
    return with_software(paper_folder, replace(sandbox, shared=shared), options_of(state))


def set_up_workspace(
    paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions, mode: str, *, is_control: bool
) -> tuple[Sandbox, list[str]]:
    """Builds the workspace. Returns the sandbox that has its data, and the links that were left out."""
    source = Source(paper_folder.source, sandbox.paper.submission)
    files = list(given_files(source, mode, is_control=is_control))
    parts = [prepared_files.VISIBLE]
    if options.has_method:
        parts += [prepared_files.OF_THE_METHOD, prepared_files.OF_THE_SOFTWARE]
    require_prepared_files(paper_folder, sandbox, options)
    placement = Placement.of(paper_folder, sandbox, options, files, parts)
    left_out = build_workspace(
        source,
        sandbox.workspace,
        mode,
        rewrite=not sandbox.is_container,
        is_control=is_control,
        placement=placement,
    )
    return with_software(paper_folder, replace(sandbox, shared=placement.shared), options), left_out


def reset_for_measurement(
    paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions, split: str
) -> tuple[Sandbox, list[str], Placement]:
    """Restores all that decides the split's score. The visible split gets nothing held out.

    Returns the sandbox with the split's data, the source's files that were put back, and the placement.
    """
    source = Source(paper_folder.source, sandbox.paper.submission)
    files, placement = _measured_with(paper_folder, sandbox, options, split)
    put_back(source, sandbox.workspace, rewrite=not sandbox.is_container, placement=placement, files=files)
    return replace(sandbox, shared=placement.shared), files, placement


def as_measured(paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions) -> Sandbox:
    """Returns the sandbox with the shared data that the held-out measurement had."""
    if not options.is_shared:
        return sandbox
    return replace(sandbox, shared=_measured_with(paper_folder, sandbox, options, "test")[1].shared)


def data_for_journal(paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions) -> Data:
    """Returns the options and the shared paths. Those count from the paper's folder, so it can move."""
    shared = {path: str(host.relative_to(paper_folder.folder)) for path, host in sandbox.shared.items()}
    return cast(Data, options._asdict() | {"shared": shared})


def require_prepared_files(paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions) -> None:
    """Raises if the paper's data or its baselines are gone.

    Without them an evaluator gives worst values, which would pass for a score.
    """
    has_data = prepared_files.stamp(paper_folder, paper_folder.downloads)
    if not has_data and downloads.are_wanted(paper_folder, sandbox.paper):
        raise prepared_files.gone(paper_folder.downloads)
    if options.has_baselines and not prepared_files.stamp(paper_folder, paper_folder.baselines):
        raise prepared_files.gone(paper_folder.baselines)


def _measured_with(
    paper_folder: PaperFolder, sandbox: Sandbox, options: WorkspaceOptions, split: str
) -> tuple[list[str], Placement]:
    """Returns the source's files, and the placement of the data, with which a split is measured."""
    source = Source(paper_folder.source, sandbox.paper.submission)
    files = deciding_files(source)
    parts = [prepared_files.VISIBLE, prepared_files.OF_THE_SOFTWARE]
    if options.has_method:
        parts.append(prepared_files.OF_THE_METHOD)
    # A sealed task has no other evaluator.
    if split == "test" or source.spec.is_sealed:
        parts.append(prepared_files.HELD_OUT)
    else:
        given = given_files(source, "innovate", is_control=False)
        files = [path for path in files if given.get(path) == path]
    require_prepared_files(paper_folder, sandbox, options)
    return files, Placement.of(paper_folder, sandbox, options, files, parts)
