"""A verifier in a container of its own, which gets only the task's artifacts of the agent's work."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.images.task_image import verifiers_image
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.programs.system import ARTIFACTS
from sciworld_lib.sandboxes.spec import Software
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import build_workspace


@contextmanager
def verifiers_sandbox(sandbox: Sandbox, run: Callable[[str, Command], Any]) -> Iterator[Sandbox]:
    """Yields the sandbox in which the work in `sandbox` is measured. `run` runs a script in `sandbox`."""
    if not sandbox.spec.verifier:
        yield sandbox
        return
    assert sandbox.source
    folder = sandbox.workspace.with_name(f".verifier{sandbox.workspace.name}")
    try:
        build_workspace(Source(sandbox.source), folder, "improve", rewrite=False, is_control=False)
        guarded.clear(sandbox.workspace, ARTIFACTS)
        name = "collecting the task's artifacts"
        ended = run(name, Command(["true"], network=False, collects=True))
        if ended.status != 0:
            raise HarnessError(f"{name} {ended}")
        with (
            guarded.open_file(sandbox.workspace, ARTIFACTS) as packed,
            (folder / ARTIFACTS).open("wb") as copy,
        ):
            shutil.copyfileobj(packed, copy)
        guarded.clear(sandbox.workspace, ARTIFACTS)
        yield in_verifiers_image(replace(sandbox, workspace=folder))
    finally:
        guarded.remove(folder)


def in_verifiers_image(sandbox: Sandbox) -> Sandbox:
    """Returns the sandbox with the verifier's own image, if it has one, and without the starter files."""
    spec = replace(sandbox.spec, env=sandbox.spec.verifier["env"])
    if not (image := verifiers_image(sandbox.sweep, sandbox.source)):
        return replace(sandbox, other_spec=replace(spec, env=sandbox.spec.env | spec.env))
    mounts = {inside: path for inside, path in spec.mounts.items() if path != "method"}
    spec = replace(spec, mounts=mounts, fixed={}, service=spec.verifier["service"])
    return replace(sandbox, other_spec=spec, software=Software(image=image.name))
