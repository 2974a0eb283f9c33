"""The agents' image: where it is, and building it once."""

import hashlib
import io
import shutil
import uuid
from contextlib import redirect_stdout
from pathlib import Path

from sciworld_lib.config.model import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import write_text
from sciworld_lib.text import one_line

RECIPE = Path(__file__).with_name("agent.def")


def image_path(sweep: Sweep) -> Path:
    """A built image is named after its recipe, so a new recipe never replaces one that runs are using."""
    if sweep.image:
        return Path(sweep.image)
    digest = hashlib.sha256(RECIPE.read_bytes() + (sweep.base_image or "").encode()).hexdigest()
    return sweep.data_dir / "containers" / f"agent-{digest[:12]}.sif"


def build_image(sweep: Sweep) -> None:
    image = image_path(sweep)
    if image.exists():
        return
    if not shutil.which("singularity"):
        raise HarnessError("building the image needs the command singularity, which Apptainer also installs")
    from spython.main import Client

    image.parent.mkdir(parents=True, exist_ok=True)
    # spython takes any file at the target for a success, so the target is always a new name.
    partial = image.with_name(f".{image.name}.tmp-{uuid.uuid4().hex[:8]}")
    try:
        with redirect_stdout(io.StringIO()) as output:
            Client.build(
                str(RECIPE.resolve()), str(partial), sudo=False, options=_arguments(sweep.base_image)
            )
        log = image.with_suffix(".log")
        write_text(log, output.getvalue())
        if not partial.exists() or "attributes" not in Client.inspect(str(partial), quiet=True):
            last = "".join(output.getvalue().strip().splitlines()[-1:])
            raise HarnessError(f"the image could not be built: {one_line(last, 300)} (see {log})")
        partial.replace(image)
    finally:
        partial.unlink(missing_ok=True)
    if not (alias := image.with_name("agent.sif")).exists() or alias.is_symlink():
        alias.unlink(missing_ok=True)
        alias.symlink_to(image.name)


def _arguments(base: str | None) -> list[str]:
    if not base:
        return []
    bootstrap, _, name = base.partition("://") if "://" in base else ("localimage", "", base)
    return ["--build-arg", f"BOOTSTRAP={bootstrap}", "--build-arg", f"BASE={name}"]
