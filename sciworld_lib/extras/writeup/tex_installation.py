"""Finds the host's TeX, and the files that it needs, whether it is the system's, a module or in a home."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

PROGRAM = "pdflatex"
PACKAGES = ("booktabs", "fancyhdr", "geometry", "lmodern", "longtable")
REMEDY = "install Debian's texlive-latex-recommended and lmodern, or load your site's TeX in site.before_job"
_SECONDS = 120
_TREE = re.compile(r"/[^,{}:]*")
# TeX may read and write whatever lies below the folders that these name.
_OPENINGS = ("TEXMFOUTPUT", "TEXMF_OUTPUT_DIRECTORY")


class NoTex(Exception):
    """No PDF can be made here. The message says why, and how to mend that."""


@dataclass(frozen=True)
class Installation:
    """A TeX, with the `paths` and the variables that a sandbox must have for it."""

    program: str
    paths: list[str]
    env: dict[str, str]


def on_the_host(env: Mapping[str, str]) -> Installation:
    """Returns the TeX on `env`'s PATH, or raises NoTex. Only kpsewhich is run, which reads no manuscript."""
    program = _which(PROGRAM, env)
    kpsewhich = _which("kpsewhich", env)

    def ask(*words: str) -> str:
        try:
            done = subprocess.run([kpsewhich, *words], env=env, capture_output=True, timeout=_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoTex(f"kpsewhich does not work on {os.uname().nodename} ({error}); {REMEDY}") from None
        return os.fsdecode(done.stdout).strip()

    files = [f"{name}.sty" for name in PACKAGES]
    found = ask("-all", "texmf.cnf", *files).splitlines()
    for file in files:
        if not any(path.endswith(f"/{file}") for path in found):
            raise _lacking(file)
    # A link in ~/bin leads to the installation, where the program finds the rest by its own place.
    beside = program.resolve().with_name(PROGRAM)
    program = beside if beside.exists() else program
    trees = ask("-var-value=TEXMF")
    settings = [path for path in found if path.endswith("/texmf.cnf")]
    own = {name: value for name, value in env.items() if name.startswith("TEXMF") and name not in _OPENINGS}
    # The trees are named in full, since the sandbox has another home.
    return Installation(
        str(program),
        _showable([str(program.parent), *_TREE.findall(trees), *settings]),
        own | {"TEXMF": trees},
    )


def _which(name: str, env: Mapping[str, str]) -> Path:
    if found := shutil.which(name, path=env.get("PATH")):
        return Path(found).absolute()
    raise _lacking(name)


def _lacking(name: str) -> NoTex:
    return NoTex(f"{name} is not on {os.uname().nodename}; {REMEDY}")


def _showable(paths: list[str]) -> list[str]:
    """Leaves out a path that is missing, that lies in another, or that holds the user's whole home."""
    home = Path.home().resolve()
    places = [Path(os.path.normpath(path)) for path in dict.fromkeys(paths)]
    places = [place for place in places if place.exists() and not home.is_relative_to(place.resolve())]
    return [str(place) for place in places if not any(other in place.parents for other in places)]
