"""The settings that give a sweep each backend of the test bed."""

import fcntl
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path

import pytest

from sciworld_lib.images.image import Image

BASE_TAG = "sciworld-base:test"
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# For what differs between a venv and a container, but not between one container runtime and another.
one_container = pytest.mark.parametrize(
    "backend", ["venv", pytest.param("apptainer", marks=pytest.mark.testbed)], indirect=True
)
# For what differs in an engine too, but not between Docker and Podman, whose commands are made by one class.
one_engine = pytest.mark.parametrize(
    "backend",
    ["venv", *(pytest.param(name, marks=pytest.mark.testbed) for name in ("apptainer", "docker"))],
    indirect=True,
)


def base_image(backend):
    return BASE_TAG if backend in ("docker", "podman") else os.environ["SCIWORLD_TEST_BASE_IMAGE"]


def _import_from_apptainer(engine, tag):
    """The Dockerfile only runs Apptainer's recipe, so this gives the same files in a fraction of the time."""
    source = backend_config("apptainer")["image"]
    pack = ["apptainer", "exec", "--containall", "--no-mount", "bind-paths", source]
    pack += ["tar", "--create", "--one-file-system", "--directory=/", "."]
    unpack = [engine, "import", "--change", f"ENV PATH={_USUAL_PATH}", "-", tag]
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{shlex.join(pack)} | {shlex.join(unpack)}"], check=True)


@cache
def backend_config(backend):
    """The first test to need an image has it made. Apptainer's is built as the product builds it."""
    if backend == "venv":
        return {"backend": backend}
    testbed = Path(os.environ["SCIWORLD_TESTBED"])
    image = Image.at(backend, testbed, base_image(backend))
    with (testbed / f"{backend.replace('singularity', 'apptainer')}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists() and backend in ("docker", "podman"):
            _import_from_apptainer(backend, image.name)
        elif not image.exists():
            image.build()
    return {"backend": backend, "image": image.name}
