"""The backends, by their name in the config."""

from sciworld_lib.sandboxes.apptainer import Apptainer
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.docker import Docker
from sciworld_lib.sandboxes.venv import Venv

BACKENDS: dict[str, type[Sandbox]] = {
    "venv": Venv,
    "apptainer": Apptainer,
    "singularity": Apptainer,
    "docker": Docker,
    "podman": Docker,
}
