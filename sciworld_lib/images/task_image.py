"""The image of a task that has a Dockerfile: what that builds, with the agents' own recipe on top."""

import hashlib
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.plugins import BACKEND_ABILITIES, is_engine
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import PaperError
from sciworld_lib.files.atomic import replacing
from sciworld_lib.images import dockerfile
from sciworld_lib.images.dockerfile import Dockerfile
from sciworld_lib.images.image import File, Image, Tag, ensure_image, header_for
from sciworld_lib.sandboxes.network import proxies
from sciworld_lib.sandboxes.spec import CONTEXT, VERIFIERS_CONTEXT, Spec
from sciworld_lib.text import one_line

_DEFINITION = """\
{stages}{header}Stage: task

%files
    {context} /.task
{copies}
%post
    for file in /.singularity.d/env/*.sh; do . "$file"; done
    # An unprivileged build has no second user for apt to switch to.
    if [ -d /etc/apt ]; then echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/sciworld; fi
    /bin/bash /.task/steps.sh
    rm -rf /.task {borrowed} /etc/apt/apt.conf.d/sciworld
"""


@dataclass(frozen=True)
class _OfTask(Image):
    """An image that is built from a task's Dockerfile. `start` replaces the Dockerfile's base."""

    context: Path = Path()
    recipe: str = ""
    start: str | None = None
    has_agents: bool = True  # A verifier's image needs none of their tools.

    @property
    def _digest(self) -> str:
        agents = replace(Image.at(self.runtime, self.folder, self.start), clis=self.clis)
        top = agents._digest if self.has_agents else f"verifier {self.start}"
        return hashlib.sha256((top + self.recipe).encode()).hexdigest()[:12]

    def _build_task(self, *argv: str) -> None:
        log = self.log.with_suffix(".task.log")
        if not self._run_builder(list(argv), log):
            last = " | ".join(log.read_text(errors="replace").strip().splitlines()[-2:])
            problem = f"Dockerfile could not be built: {one_line(last, 300)} (see {log})"
            if not self.has_agents:
                raise PaperError(f"the verifier's {problem}")
            raise PaperError(f"the task's {problem}; `image` names one to use in its place")


class _TaskFile(_OfTask, File):
    def build(self) -> None:
        steps = Dockerfile.read(self.context)
        header = header_for(self.start or f"docker://{steps.base}")
        kept = "".join(f'echo "export {name}=${{{name}@Q}}"\n' for name in steps.variables)
        script = steps.script("/.task/context", installs=True)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "task").mkdir()
            subprocess.run(["cp", "-a", self.context, f"{folder}/task/context"], check=True)
            Path(folder, "task/steps.sh").write_text(
                f"{script}{{ :\n{kept}}} >/.singularity.d/env/80-task.sh\n"
            )
            Path(folder, "task.def").write_text(_definition(header, f"{folder}/task", steps))
            self._build_task(f"{folder}/task.sif", f"{folder}/task.def")
            if self.has_agents:
                File.build(replace(self, base=f"{folder}/task.sif"))
                return
            with open(f"{folder}/task.sif", "rb") as built, replacing(Path(self.name)) as file:
                shutil.copyfileobj(built, file)


def _definition(header: str, context: str, steps: Dockerfile) -> str:
    """Returns the definition file. Each image that a COPY takes files from is an earlier stage in it."""
    stages = ""
    copies = ""
    for number, (image, path) in enumerate(steps.borrowed):
        stages += f"{header_for(f'docker://{image}')}Stage: other{number}\n\n"
        copies += f"\n%files from other{number}\n    {path} {dockerfile.borrowed_at(number, path)}\n"
    return _DEFINITION.format(
        stages=stages,
        header=header,
        context=shlex.quote(context),
        copies=copies,
        borrowed=dockerfile.BORROWED,
    )


class _TaskTag(_OfTask, Tag):
    def build(self) -> None:
        tag = f"sciworld-task:{self._digest}" if self.has_agents else self.name
        steps = Dockerfile.read(self.context)
        text = (self.context / dockerfile.NAME).read_text("utf-8")
        with tempfile.TemporaryDirectory() as folder:
            if self.start:
                lines = text.split("\n")
                for one in (one for one in steps.instructions if one.keyword == "FROM"):
                    first, *alias = one.text.split()
                    if first == steps.base or "$" in first:
                        lines[one.line - 1] = " ".join(["FROM", self.start.removeprefix("docker://"), *alias])
                text = "\n".join(lines)
            Path(folder, dockerfile.NAME).write_text(text, "utf-8")
            options = [f"--file={folder}/{dockerfile.NAME}", *(f"--build-arg={name}" for name in proxies())]
            self._build_task("--network=host", f"--tag={tag}", *options, str(self.context))
        if self.has_agents:
            Tag.build(replace(self, base=tag))


def is_own(sweep: Sweep, paper: Paper, has_recipe: bool) -> bool:
    """Tells whether the paper's image is built from its Dockerfile."""
    return has_recipe and BACKEND_ABILITIES[sweep.backend].has_image and not (paper.image or sweep.image)


def verifiers_image(sweep: Sweep, source: Path | None) -> Image | None:
    """Returns the image of a separate verifier that has a Dockerfile of its own."""
    if not source or not (recipe := Spec.of(source).verifier.get("recipe")):
        return None
    kind = _TaskTag if is_engine(sweep.backend) else _TaskFile
    return kind(
        sweep.backend,
        sweep.records_dir / "containers",
        context=source / VERIFIERS_CONTEXT,
        recipe=recipe,
        start=sweep.base_image,
        has_agents=False,
    )


def ensure_images(sweep: Sweep, paper: Paper, source: Path | None) -> None:
    """Builds the paper's image and its verifier's, unless they are there."""
    for image in filter(None, (image_for(sweep, paper, source), verifiers_image(sweep, source))):
        ensure_image(sweep, image)


def image_for(sweep: Sweep, paper: Paper, source: Path | None) -> Image:
    if paper.image:
        return Image.at(sweep.backend, sweep.records_dir, given=paper.image)
    recipe = Spec.of(source).recipe
    if not source or not is_own(sweep, paper, bool(recipe)):
        return Image.of(sweep)
    kind = _TaskTag if is_engine(sweep.backend) else _TaskFile
    return kind(
        sweep.backend,
        sweep.records_dir / "containers",
        clis=sweep.clis,
        context=source / CONTEXT,
        recipe=recipe,
        start=sweep.base_image,
    )
