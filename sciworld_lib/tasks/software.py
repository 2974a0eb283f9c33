"""What is known of a paper's software: whether it has any to build, and what the build left."""

import hashlib
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import read_json, write_json
from sciworld_lib.images.image import Image
from sciworld_lib.images.task_image import image_for
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.spec import Software
from sciworld_lib.tasks.sources.source import SETUP, Source

DEFINITIONS = ("environment/container.def", "environment/container.final.def")
REQUIREMENTS = ("requirements.txt", "environment/requirements.txt")
# A build's folder holds these two.
PACKAGES = "packages"  # The virtual environment.
FILES = "files"  # All else that setup.sh made in its workspace.
_STAMP = "software.json"


@dataclass(frozen=True)
class Build:
    """The stamp of a finished build. `image` and `python` are names in the data folder's `containers`."""

    image: str | None = None
    python: str | None = None
    has_packages: bool = False
    local_paths: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # How it differs from what the paper asks for.
    failure: str = ""  # Only a paper that needs no admission goes on after one.

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        values = read_json(folder / _STAMP)
        return cls(**values) if values else None

    def store(self, folder: Path) -> None:
        write_json(folder / _STAMP, asdict(self))


def has_recipe(source: Source) -> bool:
    """Tells whether the paper has software to build. An imported task brings its own in another way."""
    return any(map(source.has, (SETUP, *DEFINITIONS, *REQUIREMENTS))) and not source.spec.format


def folder_of(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> Path:
    """Returns the build's folder, which is named after all that the build depends on, but not the CLIs."""
    source = Source(paper_folder.source)
    recipe = [source.text(path) for path in (SETUP, *DEFINITIONS, *REQUIREMENTS)]
    if BACKENDS[sweep.backend].is_container:
        given = sweep.papers[paper_id].image or sweep.image
        machine = [sweep.backend, given and Path(given).name, sweep.base_image]
    else:
        machine = [sys.base_prefix, str(paper_folder.software)]
    inputs = (source.pin, source.origin.get("gaps") or [], recipe, machine)
    return paper_folder.software / hashlib.sha256(ascii(inputs).encode()).hexdigest()[:12]


def is_missing(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> bool:
    """Tells whether the software must be built: it never was, the build failed, or a purge took a part."""
    if not has_recipe(Source(paper_folder.source)):
        return False
    folder = folder_of(sweep, paper_folder, paper_id)
    if not (build := Build.read(folder)) or build.failure:
        return True
    software = _software(sweep, folder, build)
    signs = [
        software.python and software.python / "bin/python3",
        software.packages and software.packages / "pyvenv.cfg",
    ]
    try:
        is_image_gone = (
            software.image and not Image.at(sweep.backend, sweep.records_dir, given=software.image).exists()
        )
    except HarnessError:
        # An engine that gives no answer is reported where it is needed.
        is_image_gone = False
    return bool(is_image_gone) or not all(path.exists() for path in signs if path)


def failure_of(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> str:
    build = Build.read(folder_of(sweep, paper_folder, paper_id)) if paper_folder.software.exists() else None
    return build.failure if build else ""


def installed(sweep: Sweep, paper_folder: PaperFolder, paper_id: str) -> Software | None:
    """Returns the paper's software, or None if the evaluators have to use the workspace's own packages."""
    source = Source(paper_folder.source)
    if source.spec.format:
        return None
    if not has_recipe(source):
        return Software()
    folder = folder_of(sweep, paper_folder, paper_id)
    if not (build := Build.read(folder)):
        raise gone(paper_folder)
    return None if build.failure else _software(sweep, folder, build)


def gone(paper_folder: PaperFolder) -> HarnessError:
    reason = f"the paper's software is not in {paper_folder.software}; the sweep's next call builds it again"
    return HarnessError(reason, retry=False)


def _software(sweep: Sweep, folder: Path, build: Build) -> Software:
    images = Image.at(sweep.backend, sweep.records_dir)
    return Software(
        image=build.image and images.named(build.image),
        python=images.folder / build.python if build.python else None,
        packages=folder / PACKAGES if build.has_packages else None,
        local_paths=build.local_paths,
        variables=build.variables,
    )


def anchor_software(sweep: Sweep, paper: Paper, source: Source) -> str:
    """Names the image, or else the backend, in which the paper's anchor would be measured today."""
    has_image = BACKENDS[sweep.backend].has_image
    return image_for(sweep, paper, source.root).short_name if has_image else sweep.backend


def is_anchor_of_other_software(sweep: Sweep, paper: Paper, source: Source) -> bool:
    before = source.spec.anchored_in
    return bool(before) and before != anchor_software(sweep, paper, source)
