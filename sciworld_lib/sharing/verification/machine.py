"""Readies this machine to measure an export's papers, so that the export's code runs only confined."""

import os
import re
import shutil
from dataclasses import replace

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.plugins import is_engine
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.images.image import Image, ensure_image
from sciworld_lib.images.task_image import ensure_images, verifiers_image
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.records.state import State
from sciworld_lib.runs.admission.admission import admit
from sciworld_lib.runs.preparation.on_demand import prepare
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.network import NETWORK
from sciworld_lib.sandboxes.programs.system import STARTER
from sciworld_lib.sandboxes.spec import CONTEXT, VERIFIERS_CONTEXT
from sciworld_lib.sharing.verification.stand_in import PAPERS_METHOD, Permissions
from sciworld_lib.tasks.sources.source import REPRODUCE, Source

# The harness or a runtime's client acts on these variables outside the sandbox.
_ACTS_ON_THE_HOST = re.compile(r"(LD|BASH|SCIWORLD|GCONV|GLIBC)_\w*|ENV|LOCPATH|TMPDIR|SHELLOPTS|PS4")
_SEARCHED_ON_THE_HOST = ("PATH", "LD_LIBRARY_PATH")
_VARIABLE = re.compile(r"[A-Za-z_]\w*")
_OF_THE_IMAGE = (
    "/bin",
    "/lib",
    "/etc",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
    "/usr/local/lib",
    "/opt/conda",
)
# A runtime reads a mount as a list with commas and colons between its parts.
_MOUNTED = re.compile(r'[^,:"\n]*')


def measuring_sweep(sweep: Sweep, permissions: Permissions) -> Sweep:
    """Returns the sweep with its image, and with agents that have no model and get no trust."""
    backend = BACKENDS[sweep.backend]
    if refusal := backend.refusal(sweep):
        raise HarnessError(refusal.partition(". Use ")[0] + "; choose a container with --backend")
    # Only with a control among its agents does a sweep admit its papers.
    agents = {label: Agent(label, "command") for label in sweep.agents} | {"": PAPERS_METHOD}
    sweep = replace(sweep, agents=agents)
    if not backend.has_image:
        return sweep
    if not shutil.which(sweep.backend):
        raise HarnessError(
            f"the sweep ran in {sweep.backend}, which is not on PATH; name another with --backend"
        )
    if permissions.may_build:
        return sweep
    # A build is not confined. So only our own recipe is built, and no paper gets an image of its own.
    ensure_image(sweep)
    return replace(sweep, image=Image.of(sweep).name)


def ready_paper(sweep: Sweep, paper_folder: PaperFolder, state: State, permissions: Permissions) -> None:
    """Makes the paper's image, software, data and baselines, as far as the run of `state` needs them."""
    paper_id = paper_folder.folder.name
    source = Source(paper_folder.source)
    _disarm(sweep, source)
    if permissions.may_build:
        ensure_images(sweep, sweep.papers[paper_id], source.root)
    elif context := _unbuilt_context(sweep, source, permissions):
        recipe = f"data/envs/{paper_id}/source/{context}/Dockerfile"
        raise HarnessError(f"it needs its own image; read {recipe}, and give --build if you trust that")
    prepare(sweep, paper_folder, paper_id)
    # Only an admission finds the baselines that an evaluator needs, and the script that runs the method.
    if state.data["has_baselines"] or source.has(REPRODUCE):
        admit(sweep, paper_folder, paper_id)


def _unbuilt_context(sweep: Sweep, source: Source, permissions: Permissions) -> str | None:
    """Returns the folder of a Dockerfile whose image the task needs, and that is not here."""
    if source.spec.recipe and BACKENDS[sweep.backend].has_image and not permissions.image:
        return CONTEXT
    image = verifiers_image(sweep, source.root)
    return VERIFIERS_CONTEXT if image and not image.exists() else None


def _is_of_the_image(inside: str) -> bool:
    path = os.path.normpath(f"/{inside.lstrip('/')}")
    return path != STARTER and any(
        path.startswith(place) or place.startswith(path)
        for place in (*_OF_THE_IMAGE, "/proc", "/sciworld", "/.")
    )


def _disarm(sweep: Sweep, source: Source) -> None:
    """Refuses the mounts, and drops the variables, with which a source could reach the host."""
    spec = source.spec
    is_container = BACKENDS[sweep.backend].is_container
    mounted = [*spec.mounts, *spec.mounts.values(), *spec.fixed, *spec.fixed.values()]
    if is_container:
        mounted += (os.path.dirname(path).replace(":", "") for path, _ in guarded.walk(source.root))
    if path := next((path for path in mounted if not _MOUNTED.fullmatch(path)), None):
        raise HarnessError(f"its path {path!r} could pass for several mounts")

    # The program that makes a system writable starts with more rights than any command keeps.
    if spec.has_writable_system and (
        path := next(filter(_is_of_the_image, (*spec.mounts, *spec.fixed)), None)
    ):
        raise HarnessError(f"its mount at {path} could replace a program of the harness's")

    def is_harmless(name: str) -> bool:
        # A container has its own folders on these paths, and its runtime is not started with them.
        if name in _SEARCHED_ON_THE_HOST:
            return is_container and not (name.startswith("LD_") and is_engine(sweep.backend))
        return (
            bool(_VARIABLE.fullmatch(name)) and name not in NETWORK and not _ACTS_ON_THE_HOST.fullmatch(name)
        )

    env = {name: value for name, value in spec.env.items() if is_harmless(name)}
    verifier = spec.verifier and spec.verifier | {
        "env": {name: value for name, value in spec.verifier["env"].items() if is_harmless(name)}
    }
    if env != spec.env or verifier != spec.verifier:
        replace(spec, env=env, verifier=verifier).store(source.root)
