"""What a paper's container.def and setup.sh ask of the system, and the image that is built from that.

Nothing of container.def is run as it is. The image has the paper's base and system packages, and the agents'
tools without their CLIs. Where that base can't be used, a Debian or Ubuntu image stands in for it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from sciworld_lib.config.plugins import is_engine
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, PaperError
from sciworld_lib.files import shell
from sciworld_lib.files.shell import Call
from sciworld_lib.images.image import Image, is_installed
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.text import one_line

# The version of `python3`, by a pattern of the base's name.
_PYTHONS = {
    r"ubuntu\D{0,6}20\.04|focal": "3.8",
    r"ubuntu\D{0,6}22\.04|jammy": "3.10",
    r"ubuntu\D{0,6}24\.04|noble": "3.12",
    r"debian:11|bullseye": "3.9",
    r"debian:12|bookworm": "3.11",
    r"debian:13|trixie": "3.13",
    r"(rocky|alma)linux:9|ubi9|amazonlinux:2023|cbl-mariner.*:2": "3.9",
    r"azurelinux.*:3": "3.12",
}
_WITHOUT_APT = re.compile(
    r"alpine|(rocky|alma|amazon|azure|oracle)linux|centos|fedora|ubi\d|mariner|suse|busybox"
)
_RENAMED = {
    "gcc-c++": "g++",
    "gcc-gfortran": "gfortran",
    "glib2": "libglib2.0-0",
    "glibc-devel": "libc6-dev",
    "libgl1-mesa-glx": "libgl1",
    "libgomp": "libgomp1",
    "mesa-libGL": "libgl1",
    "openssl-devel": "libssl-dev",
    "pkgconfig": "pkg-config",
    "procps-ng": "procps",
    "xz": "xz-utils",
    "zlib-devel": "zlib1g-dev",
}
# Python comes by its version, and the others serve only a person at a terminal or the build itself.
_NOT_NEEDED = re.compile(
    r"python[\d.]*(-.*)?|vim.*|nano|tmux|less|htop|sudo|which|gnupg2?|apt-transport-https"
    r"|software-properties-common|findutils|shadow-utils"
)
_PARTS_OF_PYTHON = frozenset(
    {"dev", "devel", "venv", "pip", "distutils", "setuptools", "wheel", "full", "minimal", "tk", "virtualenv"}
)
_ON_THE_INDEX = {
    "pil": "pillow",
    "yaml": "pyyaml",
    "sklearn": "scikit-learn",
    "opencv": "opencv-python-headless",
}

_SECTION = re.compile(r"^[ \t]*%(\w+).*$", re.MULTILINE)
_HEADER = re.compile(r"^[ \t]*(Bootstrap|From)[ \t]*:[ \t]*([^\s#]+)", re.MULTILINE | re.IGNORECASE)
_MANAGERS = frozenset({"apt", "apt-get", "yum", "dnf", "tdnf", "microdnf", "zypper", "apk"})
_PACKAGE = re.compile(r"[A-Za-z0-9][\w.+-]+")
_OPTIONS_WITH_A_VALUE = frozenset({"-o", "-t", "--target-release", "--enablerepo", "--virtual"})
_PIP = re.compile(r"pip[\d.]*")
_PYTHON = re.compile(r"python[\d.]*")
_VERSION = r"(3\.\d{1,2})(?!\d)"
# Installers are the harness's to provide.
_INSTALLERS = frozenset({"pip", "uv"})
# These say where the harness's own things are, or would send packages elsewhere.
_RESERVED = re.compile(
    r"HOME|USER|TMP(DIR)?|TEMP|PYTHON(HOME|USERBASE)|VIRTUAL_ENV|BASH_ENV|(CUDA|ROCR|HIP)_VISIBLE_DEVICES"
    r"|(UV|PIP|SCIWORLD)_\w+|\w+_PROXY|SSL_CERT_\w+|\w+_CA_BUNDLE",
    re.IGNORECASE,
)
# These fetch or build something that no list of packages has.
_BUILDERS = frozenset(
    {
        "make",
        "cmake",
        "git",
        "wget",
        "curl",
        "conda",
        "mamba",
        "micromamba",
        "npm",
        "cargo",
        "Rscript",
        "julia",
    }
)


def _python_of(base: str) -> str | None:
    """Returns the version of `python3` in a base image, as far as the base's name tells."""
    if named := re.search(r"(?:python|\bpy)[:/-]?(3\.\d{1,2})(?!\d)", base):
        return named[1]
    return next((version for pattern, version in _PYTHONS.items() if re.search(pattern, base)), None)


def _as_debians(packages: Iterable[str]) -> tuple[str, ...]:
    """Translates the names of system packages into Debian's, and drops those that no run needs."""
    names = set()
    for package in packages:
        if _NOT_NEEDED.fullmatch(package):
            continue
        if package not in _RENAMED and package.endswith("-devel"):
            package = f"lib{package.removeprefix('lib').removesuffix('-devel')}-dev"
        names.add(_RENAMED.get(package, package).lower())
    return tuple(sorted(names))


def _python_packages(base: str, system_packages: Iterable[str]) -> Iterator[str]:
    """Yields the Python packages that a recipe gets from its base or from the system, without pip."""
    if torch := re.search(r"pytorch/pytorch:(\d+\.\d+\.\d+)?", base):
        yield f"torch=={torch[1]}" if torch[1] else "torch"
    for package in system_packages:
        name = package.removeprefix("python3-")
        if name != package and name not in _PARTS_OF_PYTHON:
            yield _ON_THE_INDEX.get(name, name)


@dataclass(frozen=True)
class Recipe:
    base: str | None = None  # An address such as docker://ubuntu:22.04, or the path of an image.
    python: str | None = None  # Its version, such as 3.10.
    system_packages: tuple[str, ...] = ()  # By Debian's names.
    installs: tuple[tuple[str, ...], ...] = ()  # The commands that install Python packages.
    variables: dict[str, str] = field(default_factory=dict)
    passed_over: tuple[str, ...] = ()  # The commands that fetch or build something, and are not run.


def read_recipe(definition: str, setup: str) -> Recipe:
    """Reads the text of container.def and of setup.sh, either of which may be empty."""
    header, *parts = _SECTION.split(definition)
    sections = defaultdict[str, str](str)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        sections[name] += text
    keys = {key.lower(): value for key, value in _HEADER.findall(header)}
    post = shell.calls(sections["post"])
    setup_calls = shell.calls(setup)
    named = [name for call in (*post, *setup_calls) for name in _system_packages(call)]
    installs = [install for call in post if (install := _install(call, sections["files"]))]
    for package in _python_packages(keys.get("from", ""), named):
        installs.insert(0, ("pip", "install", package))
    versions = [*_versions(setup_calls), *_versions(post), _python_of(keys.get("from", ""))]
    if not keys.get("from"):
        versions.append(_python_of(sections["setup"]))
    return Recipe(
        base=_base(keys),
        python=next(filter(None, versions), None),
        system_packages=_as_debians(named),
        installs=tuple(installs),
        variables={
            name: value
            for statement in shell.statements(sections["environment"])
            for name, value in statement.assignments.items()
            if not _RESERVED.fullmatch(name)
        },
        passed_over=tuple(" ".join(call.words) for call in post if _is_a_build(call)),
    )


def _base(keys: dict[str, str]) -> str | None:
    bootstrap = keys.get("bootstrap", "").lower()
    name = keys.get("from")
    if name and bootstrap == "localimage":
        return name
    return f"{bootstrap}://{name}" if name and bootstrap in ("docker", "library", "oras") else None


def _system_packages(call: Call) -> Iterator[str]:
    verb = next((word for word in call.arguments if word in ("install", "add")), None)
    if call.program not in _MANAGERS or not verb:
        return
    words = iter(call.arguments[call.arguments.index(verb) + 1 :])
    for word in words:
        # A pinned version belongs to the recipe's own distribution.
        name = word.partition("=")[0]
        if word in _OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif _PACKAGE.fullmatch(name):
            yield name


def _install(call: Call, files: str) -> tuple[str, ...] | None:
    """Returns the call as a pip command, or None unless it installs more than pip and uv themselves."""
    words = (call.program, *call.arguments)
    if _PYTHON.fullmatch(call.program) and call.arguments[:1] == ("-m",):
        words = call.arguments[1:]
    if words and _PIP.fullmatch(words[0]):
        words = ("pip", *words[1:])
    if words[:2] != ("pip", "install") and words[:3] != ("uv", "pip", "install"):
        return None
    wanted = [word for word in words[words.index("install") + 1 :] if not word.startswith("-")]
    if {re.split(r"[=<>]", word)[0] for word in wanted} <= _INSTALLERS:
        return None
    # A file that the recipe copies into its image is still in the source, under the name that it had there.
    copies = [line.split() for line in files.splitlines() if len(line.split()) == 2]
    originals = {inside: PurePosixPath(outside).name for outside, inside in copies}
    return tuple(originals.get(word, word) for word in words)


def _versions(calls: list[Call]) -> Iterator[str]:
    """Yields the versions of Python that the commands ask for by name."""
    for call in calls:
        text = " ".join(call.arguments)
        if call.program == "uv":
            yield from re.findall(
                rf"(?:^python (?:install|pin) (?:--\S+ )*|(?:--python|-p)[= ]\D*){_VERSION}", text
            )
        elif call.program in ("conda", "mamba", "micromamba"):
            yield from re.findall(rf"\bpython==?{_VERSION}", text)
        for name in (call.program, *_system_packages(call)):
            yield from re.findall(rf"^python{_VERSION}$", name)


def _is_a_build(call: Call) -> bool:
    only_asks = "--version" in call.arguments
    fetches_uv = any(re.search(r"\buv\b", word) for word in call.arguments)
    return call.program in _BUILDERS and not only_asks and not fetches_uv


def build_for(sweep: Sweep, recipe: Recipe) -> tuple[Image | None, list[str]]:
    """Builds a recipe's image. It is named after its content, so papers with the same needs share it.

    Returns the image, or None if the sweep's own will do, and notes that say where it falls short.
    """
    packages = tuple(name for name in recipe.system_packages if not is_installed(name))
    stand_in = replace(
        Image.at(sweep.backend, sweep.records_dir, sweep.base_image), clis=(), packages=packages
    )
    notes = []
    if recipe.base:
        try:
            return _built(replace(stand_in, base=_usable(sweep, recipe.base)), [])
        except HarnessError as error:
            name = sweep.base_image or "the default base"
            notes.append(one_line(f"{name} stands in for its base {recipe.base}: {error}", 400))
    if not packages:
        return None, notes
    try:
        return _built(stand_in, notes)
    except HarnessError as error:
        raise PaperError(
            f"its system packages were not installed, as {error}. Mend environment/container.def, or name "
            "an image that has them in the paper's `image`"
        ) from None


def _usable(sweep: Sweep, base: str) -> str:
    """Returns the base, or raises HarnessError with the reason why no image can be built on it."""
    if _WITHOUT_APT.search(base):
        raise HarnessError("the agents' tools need Debian or Ubuntu")
    if is_engine(sweep.backend) and not base.startswith("docker://"):
        raise HarnessError(f"{sweep.backend} can't build on it")
    if "://" not in base and not (os.path.isabs(base) and os.path.exists(base)):
        raise HarnessError("that file is not here")
    return base


def _built(image: Image, notes: list[str]) -> tuple[Image, list[str]]:
    image.folder.mkdir(parents=True, exist_ok=True)
    with waiting_for(image.log.with_suffix(".lease")):
        if not image.exists():
            image.build()
    if lacking := image.missing_packages():
        notes = [*notes, f"its image lacks {', '.join(lacking)}, which the base's distribution doesn't have"]
    return image, notes
