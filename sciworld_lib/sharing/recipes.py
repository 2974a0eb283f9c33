"""Writes what another lab needs to build a sweep's image."""

import shutil
import subprocess
from pathlib import Path

from sciworld_lib.config.plugins import BACKEND_ABILITIES, is_engine
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.files.atomic import write_bytes, write_text
from sciworld_lib.images.image import DOCKERFILE, RECIPE, Image
from sciworld_lib.sandboxes import runtime
from sciworld_lib.text import say


def write_recipes(sweep: Sweep, folder: Path) -> None:
    """Writes the recipe of the sweep's own image, and of each given one that holds its own.

    What a paper adds to the image is in that paper's source.
    """
    if not BACKEND_ABILITIES[sweep.backend].has_image:
        return
    write_text(folder / RECIPE.name, Image.of(sweep).recipe_text())
    if is_engine(sweep.backend):
        write_bytes(folder / DOCKERFILE.name, DOCKERFILE.read_bytes())
    for image in filter(None, {sweep.image, *(paper.image for paper in sweep.papers.values())}):
        if text := _recipe_in(sweep.backend, image):
            write_bytes(folder / "given" / f"{Path(image).stem}.def", text)
        else:
            say(f"The export has no recipe for the image {image}, so tell its readers how to get that.")


def _recipe_in(program: str, image: str) -> bytes:
    if is_engine(program) or not shutil.which(program) or not Path(image).exists():
        return b""
    command = [program, "inspect", "--deffile", image]
    done = subprocess.run(command, env=runtime.client_env(), stdin=subprocess.DEVNULL, capture_output=True)
    return b"" if done.returncode else done.stdout.strip()
