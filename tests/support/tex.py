"""The machine's TeX, in the sandbox of a sweep that has no run."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.extras.writeup.typesetter import Typesetter
from sciworld_lib.files.masks import Mask
from sciworld_lib.sandboxes.backends import BACKENDS


def _has(*files):
    return (
        bool(shutil.which("pdflatex"))
        and not subprocess.run(["kpsewhich", *files], capture_output=True).returncode
    )


needs_tex = pytest.mark.skipif(not _has("booktabs.sty", "lmodern.sty"), reason="needs TeX")
needs_tikz = pytest.mark.skipif(not _has("booktabs.sty", "lmodern.sty", "tikz.sty"), reason="needs TikZ")

CONCEPT = r"""% The idea, 100% of it.
\begin{tikzpicture}[box/.style={draw, rounded corners, fill=blue!10, align=center, font=\small\sffamily},
    node distance=1cm and 2cm, >=Stealth]
\node[box] (data) {Candidates};
\node[box, right=of data] (model) {Scorer\\$f(x_1)$};
\node[draw, diamond, right=of model] (pick) {Best?};
\node[draw, dashed, gray, fit=(data) (model), inner sep=8pt] {};
\draw[-{Stealth}, thick] (data) -- node[above] {try} (model);
\draw[->] (model) -- (pick);
\draw[->, red!70!black] (pick.south) -- ++(0,-0.6) -| node[near start, below] {no} (data);
\fill ($(model)!0.5!(pick)$) circle (2pt);
\end{tikzpicture}
"""


def sandbox_in(folder, **values):
    sweep = load_sweep({"papers": ["2502.13759"], "agents": {"p": {"cli": "paper"}}, **values}, folder)
    paper = sweep.papers["2502.13759"]
    key = f"tex-{os.getpid()}"
    return BACKENDS[sweep.backend](sweep, paper, key, folder / "work", folder / "state", Mask())


@cache
def typesetter():
    return Typesetter.find(sandbox_in(Path(tempfile.gettempdir(), "no-such-project")))


def compile_pdf(code, files):
    return typesetter().compile(code, files).pdf
