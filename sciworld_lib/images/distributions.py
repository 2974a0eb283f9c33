"""Facts about the bases that recipes name, which let a Debian or Ubuntu image stand in for them."""

import re
from collections.abc import Iterable, Iterator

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


def python_of(base: str) -> str | None:
    if named := re.search(r"(?:python|\bpy)[:/-]?(3\.\d{1,2})(?!\d)", base):
        return named[1]
    return next((version for pattern, version in _PYTHONS.items() if re.search(pattern, base)), None)


def may_have_apt(base: str) -> bool:
    """The agents' tools are installed with apt."""
    return not _WITHOUT_APT.search(base)


def as_debians(packages: Iterable[str]) -> tuple[str, ...]:
    names = set()
    for package in packages:
        if _NOT_NEEDED.fullmatch(package):
            continue
        if package not in _RENAMED and package.endswith("-devel"):
            package = f"lib{package.removeprefix('lib').removesuffix('-devel')}-dev"
        names.add(_RENAMED.get(package, package).lower())
    return tuple(sorted(names))


def python_packages(base: str, system_packages: Iterable[str]) -> Iterator[str]:
    """Those that the recipe gets without asking pip."""
    if torch := re.search(r"pytorch/pytorch:(\d+\.\d+\.\d+)?", base):
        yield f"torch=={torch[1]}" if torch[1] else "torch"
    for package in system_packages:
        name = package.removeprefix("python3-")
        if name != package and name not in _PARTS_OF_PYTHON:
            yield _ON_THE_INDEX.get(name, name)
