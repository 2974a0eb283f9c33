"""The agents' image: a file for Apptainer, a tag for Docker and Podman."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import textwrap
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from sciworld_lib.config.plugins import (
    BACKEND_ABILITIES,
    CLIS,
    default_clis,
    is_engine,
    model_clis,
    rank_of,
)
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.records.log import shown_as_it_grows
from sciworld_lib.sandboxes import engine, runtime
from sciworld_lib.sandboxes.network import certificates, proxies
from sciworld_lib.text import one_line, say

RECIPE = Path(__file__).with_name("agent.def")
DOCKERFILE = Path(__file__).with_name("agent.Dockerfile")
INSTALLERS = Path(__file__).with_name("installers.sh")
# The part of RECIPE that installs the default CLIs lies between these.
_CLIS_BEGIN = "    # The platform packages hold"
_CLIS_END = "    $apt clean"
_ALWAYS_DEFINED = 6  # A recipe has a function for each CLI up to this rank, whether it calls that or not.
# The header of RECIPE, which takes its base from the build's arguments.
_HEADER = re.compile(r"(?s)Bootstrap: .*?BASE=(\S+)\n")

# The image keeps this list itself, since an engine shares it with sweeps that never saw it being built.
_MISSING = "/etc/sciworld-missing-packages"
# Each package is tried by itself, since a stand-in base may not have them all.
_MORE_PACKAGES = """\
    known=
    : >{missing}
    for package in {names}; do
        if $apt install --simulate "$package" >/dev/null; then
            known="$known $package"
        else
            echo "$package" >>{missing}
        fi
    done
    $apt install --no-install-recommends $known

"""


def recipe(clis: tuple[str, ...], packages: tuple[str, ...] = ()) -> str:
    text = RECIPE.read_text("utf-8")
    start = text.index(_CLIS_BEGIN)
    end = text.index(_CLIS_END)
    own = text[start:end] if clis == default_clis() else _installation(clis)
    more = _MORE_PACKAGES.format(names=" ".join(packages), missing=_MISSING) if packages else ""
    return text[:start] + own + more + text[end:]


def _installation(clis: tuple[str, ...]) -> str:
    """Returns the shell commands that install these CLIs.

    An image is named after this text. So our first six CLIs are defined in it, as they always were, and
    any other only where it is installed in the image.
    """
    if not clis:
        return ""
    defined = [name for name in model_clis() if name in clis or rank_of(CLIS[name]) <= _ALWAYS_DEFINED]
    text = "# One function for each CLI. "
    text += "For any other set than agent.def's own, these take the place of its two.\n"
    text += "".join(f"{CLIS[name].version}\n" for name in defined if CLIS[name].version)
    text += INSTALLERS.read_text("utf-8")
    functions = {name: "install_" + re.sub(r"\W", "_", name) for name in defined}
    for name in defined:
        # A function can't be empty.
        body = textwrap.dedent(CLIS[name].installation).strip() or ":"
        text += f"\n{functions[name]}() {{\n{textwrap.indent(body, '    ')}\n}}\n"
    return text + "\n" + "".join(f"{functions[name]}\n" for name in clis) + "\n"


def header_for(base: str) -> str:
    """Returns the first lines of a definition file that builds on an address, or on a file."""
    bootstrap, name = base.split("://", 1) if "://" in base else ("localimage", base)
    return f"Bootstrap: {bootstrap}\nFrom: {name}\n"


def is_installed(package: str) -> bool:
    """Tells whether every image has the system package."""
    command = re.search(r"\$apt install(?:.*\\\n)*.*", RECIPE.read_text("utf-8"))
    assert command
    return package in command[0].split()


@dataclass(frozen=True)
class Image(ABC):
    """An image that agents run in. `folder` is the data folder's `containers`."""

    runtime: str
    folder: Path
    base: str | None = None
    given: str | None = None
    clis: tuple[str, ...] = field(default_factory=default_clis)
    packages: tuple[str, ...] = ()  # A paper's system packages.

    @staticmethod
    def at(runtime: str, data_dir: Path, base: str | None = None, given: str | None = None) -> "Image":
        return (Tag if is_engine(runtime) else File)(runtime, data_dir / "containers", base, given)

    @staticmethod
    def of(sweep: Sweep) -> "Image":
        image = Image.at(sweep.backend, sweep.records_dir, sweep.base_image, sweep.image)
        own = replace(image, clis=sweep.clis)
        # One with both default CLIs serves a sweep that uses fewer, whose runs may have begun in it.
        is_spare = not sweep.image and set(own.clis) < set(image.clis) and _was_built(image)
        return image if is_spare and not _was_built(own) else own

    @staticmethod
    def for_single_runs(runtime: str, data_dir: Path, cli: str, base: str | None = None) -> "Image":
        has_own = cli in model_clis() and cli not in default_clis()
        return replace(Image.at(runtime, data_dir, base), clis=(cli,) if has_own else default_clis())

    @property
    @abstractmethod
    def name(self) -> str:
        """The image's path or tag. It names the recipe, so a new recipe never replaces an image in use."""

    @property
    @abstractmethod
    def default(self) -> str:
        """The name under which `sw research` looks for an image."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def make_default(self) -> None: ...

    @abstractmethod
    def _output(self, *command: str) -> str:
        """Runs a command in the image, and returns what it printed."""

    def missing_packages(self) -> list[str]:
        """Lists those of `packages` that the base's distribution doesn't have."""
        if not self.packages:
            return []
        return self._output("sh", "-c", f"[ ! -f {_MISSING} ] || cat {_MISSING}").split()

    def named(self, short_name: str) -> str:
        """Returns the whole name of an image that was built beside this one."""
        return short_name if is_engine(self.runtime) else str(self.folder / short_name)

    @property
    def short_name(self) -> str:
        return Path(self.name).name

    @property
    def log(self) -> Path:
        return self.folder / f"agent-{self._digest}-{self.runtime}.log"

    @property
    def _digest(self) -> str:
        wrapper = DOCKERFILE.read_bytes() if is_engine(self.runtime) else b""
        content = recipe(self.clis, self.packages).encode() + wrapper + (self.base or "").encode()
        return hashlib.sha256(content).hexdigest()[:12]

    @property
    def _suffix(self) -> str:
        return "" if self.clis == default_clis() else "".join(f"-{cli}" for cli in self.clis)

    def recipe_text(self) -> str:
        return recipe(self.clis, self.packages)

    def _write_recipe(self, folder: str) -> str:
        Path(folder, RECIPE.name).write_text(self.recipe_text(), "utf-8")
        return str(Path(folder, RECIPE.name))

    def _run_builder(self, arguments: list[str], log: Path) -> bool:
        """Runs the runtime's `build`, and tells whether it succeeded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        env = runtime.client_env() | proxies() | {"DOCKER_BUILDKIT": "1"}
        with log.open("wb") as file, shown_as_it_grows(log, self.short_name):
            command = [self.runtime, "build", *arguments]
            done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        return not done.returncode

    def _failure(self) -> HarnessError:
        last = "".join(self.log.read_text(errors="replace").strip().splitlines()[-1:])
        return HarnessError(f"the image could not be built: {one_line(last, 300)} (see {self.log})")


class File(Image):
    @property
    def name(self) -> str:
        return self.given or str(self.folder / f"agent-{self._digest}.sif")

    @property
    def default(self) -> str:
        return str(self._link.resolve())

    @property
    def _link(self) -> Path:
        return self.folder / f"agent{self._suffix}.sif"

    def exists(self) -> bool:
        return os.path.exists(self.name)

    def build(self) -> None:
        if not shutil.which("singularity"):
            raise HarnessError("building needs the command singularity, which Apptainer also installs")
        from spython.main import Client

        # No half-built file is ever under the image's name.
        partial = self.folder / f".{self.short_name}.tmp-{uuid.uuid4().hex[:8]}"
        try:
            with tempfile.TemporaryDirectory() as folder:
                is_built = self._run_builder([str(partial), self._write_recipe(folder)], self.log)
            if not is_built or "attributes" not in Client.inspect(str(partial), quiet=True):
                raise self._failure()
            partial.replace(self.name)
        finally:
            partial.unlink(missing_ok=True)

    def make_default(self) -> None:
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(self.short_name)

    def _output(self, *command: str) -> str:
        argv = [self.runtime, "exec", *runtime.CONTAINED, "--no-privs", self.name, *command]
        done = subprocess.run(
            argv, env=runtime.client_env(), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if done.returncode:
            raise HarnessError(f"the image {self.name} does not start: {one_line(done.stderr, 300)}")
        return done.stdout

    def recipe_text(self) -> str:
        """Writes the base into the recipe, since the older runtimes that will do have no --build-arg."""
        text = super().recipe_text()
        return _HEADER.sub(lambda found: header_for(self.base or f"docker://{found[1]}"), text, count=1)

    def _run_builder(self, arguments: list[str], log: Path) -> bool:
        if problem := runtime.version_problem(self.runtime):
            raise HarnessError(problem.rstrip("."), retry=False)
        return super()._run_builder([*runtime.build_options(self.runtime), *arguments], log)


class Tag(Image):
    @property
    def name(self) -> str:
        return self.given or f"sciworld-agent:{self._digest}"

    @property
    def default(self) -> str:
        return f"sciworld-agent:latest{self._suffix}"

    def exists(self) -> bool:
        """Raises if the engine gives no answer."""
        return bool(engine.ask(self.runtime, "images", "--quiet", self.name).strip())

    def build(self) -> None:
        argv = ["--network=host", f"--file={DOCKERFILE.resolve()}", f"--tag={self.name}"]
        argv += [f"--build-arg={name}" for name in proxies()]
        if self.base:
            argv.append(f"--build-arg=BASE={self.base.removeprefix('docker://')}")
        with tempfile.TemporaryDirectory() as secrets, tempfile.TemporaryDirectory() as context:
            for name, content in _build_secrets().items():
                Path(secrets, name).write_bytes(content)
                argv.append(f"--secret=id={name},src={secrets}/{name}")
            self._write_recipe(context)
            if not self._run_builder([*argv, context], self.log):
                raise self._failure()

    def make_default(self) -> None:
        engine.ask(self.runtime, "tag", self.name, self.default)

    def _output(self, *command: str) -> str:
        return engine.ask(self.runtime, "run", "--rm", "--network=none", "--entrypoint=", self.name, *command)


def _was_built(image: Image) -> bool:
    """Looks for the image. An engine may be slow or down, so it is asked only if the image has a log."""
    if is_engine(image.runtime):
        return image.log.exists() and _has_tag(image)
    return image.exists()


@cache
def _has_tag(image: Image) -> bool:
    with suppress(HarnessError):
        return bool(shutil.which(image.runtime)) and image.exists()
    return False


def ensure_image(sweep: Sweep, image: Image | None = None) -> None:
    """Builds the image, by default the sweep's own, unless it is there or is the user's to bring."""
    image = image or Image.of(sweep)
    if BACKEND_ABILITIES[sweep.backend].has_image and not image.given and not image.exists():
        say(f"Building {image.name}, which takes some minutes.")
        image.build()


def _build_secrets() -> dict[str, bytes]:
    """Returns for an engine's build what the recipe's %setup gives Apptainer's."""
    registry = os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry", "")  # noqa: SIM112
    return {
        "pip-index": os.environ.get("PIP_INDEX_URL", "").encode(),
        "npm-registry": registry.encode(),
        "ca.pem": certificates(),
    }
