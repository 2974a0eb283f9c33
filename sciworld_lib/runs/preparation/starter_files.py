"""Gives an imported task's source the files that its Dockerfiles make."""

import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

from sciworld_lib.errors import PaperError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_text
from sciworld_lib.images.dockerfile import Dockerfile
from sciworld_lib.images.image import ensure_image
from sciworld_lib.images.task_image import is_own, verifiers_image
from sciworld_lib.measure.evaluators import run_script
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.programs.system import LAYERS, STARTER
from sciworld_lib.sandboxes.spec import CONTEXT, Software, Spec

_OTHERS = "root"  # In a source and a workspace, this folder stands for the container's /.
_OF_THE_IMAGE = ("PATH", "HOME", "LD_LIBRARY_PATH", "DEBIAN_FRONTEND")
# Its arguments are pairs of a folder and where to copy it, or `-` if it is only to be looked into.
_TAKE = """
while [ $# -gt 0 ]; do
    if [ -n "$(ls -A "$1" 2>/dev/null)" ]; then
        mkdir -p "filled$1"
        [ "$2" = - ] || cp -RP --preserve=mode "$1/." "$2" || exit
    fi
    shift 2
done
"""


def take_starter_files(attempt: Attempt, sandbox: Sandbox) -> None:
    """Gives the source the files that its Dockerfile makes, from its image or by replaying its steps."""
    source = attempt.record.paper.source
    workspace = sandbox.workspace
    if not (source / CONTEXT).is_dir():
        return
    # This starts from the mounts that the importer gave, whatever an earlier try added.
    spec = sandbox.spec
    own = {inside: path for inside, path in spec.mounts.items() if inside not in spec.folders}
    others = {inside: f"{_OTHERS}{inside}" for inside in spec.folders}
    guarded.remove(workspace)
    for path in (*own.values(), *others.values()):
        (workspace / path).mkdir(parents=True)
    pairs = [word for pair in (own | dict.fromkeys(others, "-")).items() for word in pair]
    _run(attempt, sandbox, Spec(), "copying the task's files from its image", _TAKE, *pairs)
    filled = {inside for inside in others if (workspace / f"filled{inside}").exists()}
    fixed = {}
    env = spec.env
    is_built_from_it = is_own(sandbox.sweep, sandbox.paper, bool(spec.recipe))
    if not is_built_from_it and not any((workspace / "method").iterdir()):
        replayed_in = Spec(mounts=own | others, has_writable_system=spec.has_writable_system)
        env = _replay(attempt, sandbox, replayed_in) | env
        fixed = {inside: path for inside, path in others.items() if _has_files(workspace, path)}
        filled = set(fixed)
        if spec.has_writable_system:
            fixed[STARTER] = f"{_OTHERS}/layers"
            guarded.make_folder(workspace, LAYERS).rename(guarded.clear(workspace, fixed[STARTER]))
    # What the image has of the evaluator and the solution is covered while those are not mounted.
    hidden = (inside for inside, path in own.items() if path.startswith(("eval/", "scripts/")))
    fixed |= {inside: f"{_OTHERS}/.empty" for inside in hidden if (workspace / f"filled{inside}").exists()}
    for path in ("method", _OTHERS):
        guarded.remove(source / path)
    for path in (*own.values(), *fixed.values()):
        _keep(workspace, path, source)
    for path in fixed.values():
        guarded.make_folder(source, path)
    empty = {inside: path for inside, path in others.items() if inside not in filled}
    replace(spec, mounts=own | empty, fixed=fixed, env=env).store(source)


def take_verifiers_files(attempt: Attempt, sandbox: Sandbox) -> None:
    """Builds a separate verifier's own image, whose /tests then take the place of those in the source."""
    source = attempt.record.paper.source
    if not (image := verifiers_image(sandbox.sweep, source)):
        return
    ensure_image(sandbox.sweep, image)
    tests = sandbox.spec.mounts["/tests"]
    guarded.remove(sandbox.workspace)
    (sandbox.workspace / tests).mkdir(parents=True)
    in_image = replace(sandbox, software=Software(image=image.name))
    _run(attempt, in_image, Spec(), "copying the verifier's files from its image", _TAKE, "/tests", tests)
    if not guarded.is_real(sandbox.workspace, f"{tests}/test.sh"):
        raise PaperError("the verifier's image has no /tests/test.sh; end its Dockerfile with COPY . /tests/")
    guarded.remove(source / tests)
    _keep(sandbox.workspace, tests, source)


def _replay(attempt: Attempt, sandbox: Sandbox, spec: Spec) -> dict[str, str]:
    """Runs the Dockerfile's commands in the given image, and returns the variables that it sets."""
    context = attempt.record.paper.source / CONTEXT
    steps = Dockerfile.read(context)
    names = [name for name in steps.variables if name not in _OF_THE_IMAGE]
    shutil.copytree(context, sandbox.workspace / CONTEXT, symlinks=True)
    # Its folders are there already, as mounts.
    guarded.write(sandbox.workspace, "bin/mkdir", b'#!/bin/sh\nexec /bin/mkdir -p "$@"\n', 0o755)
    script = (
        f"exec 3>variables\nPATH=$HOME/bin:$PATH\n{steps.script(f'{sandbox.home}/{CONTEXT}', installs=False)}"
    )
    write_text(
        sandbox.workspace / "steps.sh", script + "".join(f"printf '%s\\0' \"${n}\" >&3\n" for n in names)
    )
    _run(attempt, sandbox, spec, "replaying the task's Dockerfile in the given image", ". ./steps.sh")
    values = os.fsdecode(guarded.read_bytes(sandbox.workspace, "variables")).split("\0")
    return dict(zip(names, values, strict=False))


def _run(attempt: Attempt, sandbox: Sandbox, spec: Spec, name: str, script: str, *arguments: str) -> None:
    command = Command(["bash", "-c", script, "stock", *arguments], replays=spec.has_writable_system)
    # In a verifier's image, this spares the command the agents' CLIs.
    command = replace(command, prepares=sandbox.software is not None)
    if (ended := run_script(attempt, replace(sandbox, other_spec=spec), name, command)).status != 0:
        raise PaperError(f"{name} {ended}")


def _has_files(workspace: Path, path: str) -> bool:
    entries = guarded.walk(guarded.make_folder(workspace, path))
    return any(not stat.S_ISDIR(facts.st_mode) for _, facts in entries)


def _keep(workspace: Path, path: str, source: Path) -> None:
    """Moves a folder's files to the source, except those it has: a task's own tests replace its image's."""
    folder = guarded.make_folder(workspace, path)
    for name, facts in guarded.walk(folder):
        is_file_or_link = stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
        if stat.S_ISDIR(facts.st_mode):
            guarded.make_folder(source, f"{path}/{name}")
        elif is_file_or_link and not os.path.lexists(source / path / name):
            shutil.move(folder / name, guarded.clear(source, f"{path}/{name}"))
