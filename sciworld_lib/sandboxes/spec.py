"""What a paper needs of its sandbox beyond a workspace: an imported task's `Spec`, and its own `Software`."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from sciworld_lib.errors import PaperError
from sciworld_lib.files.atomic import read_json, write_json

FILE = ".sciworld-task.json"
# In the source: the context of the task's own image, with its Dockerfile.
CONTEXT = "image"
VERIFIERS_CONTEXT = "verifier-image"


# An evaluator that is about to import the method names its own program in this file of the workspace.
IMPORTERS = ".local/sciworld/importers"
_NAMES_THE_METHOD = re.compile(r"\bmethod\b")


@dataclass(frozen=True)
class Spec:
    """The needs of an imported task, from a file in its source.

    The defaults are those of a paper that has no such file.
    """

    format: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # keys of a paper's entry in the sweep file
    is_sealed: bool = False  # no agent sees the evaluator, and `method/` is a starter in either mode
    given: list[str] = field(default_factory=list)  # further folders that the agent gets of a sealed task
    judged: dict[str, Any] = field(default_factory=dict)  # the `name` of its assessor, and what that needs
    is_scored_by_judge: bool = False  # it has no other evaluator
    has_experiments: bool = False  # the agent's own programs may ask models through the gateway
    off_limits: list[str] = field(default_factory=list)  # paths that a method has no business naming
    floor: float | None = None  # the score of a failure, which the paper's method must beat
    env: dict[str, str] = field(default_factory=dict)
    # By their path in the container: folders of the workspace, and read-only ones of the source.
    mounts: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    recipe: str = ""  # the hash of CONTEXT, if an image can be built from it
    folders: list[str] = field(default_factory=list)  # further ones that the Dockerfile may fill
    anchored_in: str = ""  # the image in which its own method was measured
    drift: float = 0.0  # between two measurements of that, relatively
    referee: dict[str, Any] = field(default_factory=dict)
    hides_scores: bool = False  # the agent has no turn after its work has been measured
    search_refusal: str = ""  # why no strategy can work on it, and the mend
    search_note: str = ""  # what only an agent with a strategy is told
    has_public_answers: bool = False  # others have published its held-out answers, as on the model hub
    has_writable_system: bool = False  # its agent, its solution and its verifier are root in the container
    service: dict[str, Any] = field(default_factory=dict)  # what runs beside each of those
    verifier: dict[str, Any] = field(default_factory=dict)  # how to run it in a container of its own, if so
    answerer: str = ""  # the program that answers the held-out evaluator from a sandbox of its own
    notes: list[str] = field(default_factory=list)  # what a sweep passes over, for `sw plan` to name

    def with_writable_system(self) -> Self:
        """Returns the spec with a writable system, which takes the place of the mounts of `folders`."""
        mounts = {inside: path for inside, path in self.mounts.items() if inside not in self.folders}
        return replace(self, has_writable_system=True, mounts=mounts, folders=[])

    def is_at_floor(self, values: Iterable[float]) -> bool:
        return self.floor is not None and all(value <= self.floor for value in values)

    @classmethod
    def of(cls, source: Path | None) -> Self:
        spec = cls(**read_json(source / FILE)) if source else cls()
        for path in map(PurePosixPath, (*spec.mounts.values(), *spec.fixed.values())):
            if path.is_absolute() or ".." in path.parts:
                raise PaperError(f"the paper's {FILE} would mount {path}, which is outside it", retry=False)
        return spec

    def store(self, source: Path) -> None:
        write_json(source / FILE, asdict(self))


@dataclass(frozen=True)
class Software:
    """A paper's own image, Python and packages.

    Where a field is empty, the backend's own image or Python serves, and there are no packages.
    """

    image: str | None = None
    python: Path | None = None  # The folder of a Python that was installed for the paper.
    packages: Path | None = None  # The virtual environment that its setup.sh filled.
    local_paths: list[str] = field(default_factory=list)  # Folders of the workspace that it installed.
    variables: dict[str, str] = field(default_factory=dict)  # The values are shell code.
    # Evaluators always get the packages. Other commands get them only along with the paper's method.
    is_shown: bool = False
    is_being_built: bool = False

    def exports(self, taken: dict[str, str], *, has_method: bool, has_network: bool) -> str:
        """Returns shell code that sets the paper's variables, but for those that are `taken`."""
        lines = []
        for name, value in self.variables.items():
            is_telling = not has_method and _NAMES_THE_METHOD.search(value)
            would_cut_off = has_network and name.endswith("_OFFLINE")
            if not (name in taken or is_telling or would_cut_off):
                lines.append(f"export {name}={value}")
        return "; ".join(lines)
