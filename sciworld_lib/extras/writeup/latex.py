"""The LaTeX that a manuscript may use, text as LaTeX that only shows it, and compiling to a PDF."""

import os
import re
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path

from sciworld_lib.report.latex.escapes import character, latex_text


def text(value: str) -> str:
    """Escapes text. A long name may break after an underscore or a slash."""
    parts = []
    for one in unicodedata.normalize("NFC", " ".join(value.split())):
        bare = unicodedata.normalize("NFD", one)[0]
        if one == " ":
            parts.append(one)
        elif one.isascii():
            parts.append(latex_text(one) + (r"\allowbreak{}" if one in "_/" else ""))
        else:
            # A letter may lose its accent. Anything else is named, since a near one could change a number.
            parts.append(
                character(one) or (bare if bare.isascii() and one.isalpha() else f"(U+{ord(one):04X})")
            )
    return "".join(parts)


def number(printed: str) -> str:
    return "\\mbox{" + printed.replace("%", r"\%").replace("-", r"$-$") + "}"


_PACKAGES = ("booktabs.sty", "fancyhdr.sty", "geometry.sty", "lmodern.sty", "longtable.sty")
_SECONDS = 120
_PASSES = 3


class CompileError(Exception):
    """TeX has refused the code. `line` is that of the compiled file, or 0."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def why_no_pdf() -> str | None:
    """Says what this machine lacks to make a PDF, if anything."""
    lacking = next((name for name in ("pdflatex", "kpsewhich") if not shutil.which(name)), None)
    if not lacking:
        found = subprocess.run(["kpsewhich", *_PACKAGES], capture_output=True, text=True).stdout
        lacking = next((name for name in _PACKAGES if f"/{name}" not in found), None)
    remedy = "install Debian's texlive-latex-recommended and lmodern, or load your site's TeX"
    return lacking and f"{lacking} is not on {os.uname().nodename}; {remedy}"


def compile_pdf(code: str, figures: dict[str, bytes]) -> bytes:
    """Compiles with this machine's pdfLaTeX, with no shell escape and no file from elsewhere."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, content in (figures | {"paper.tex": code.encode()}).items():
            (folder / file).write_bytes(content)
        env = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
        # The audit has let no such command through. These hold should it miss one.
        env |= {
            "HOME": name,
            "openin_any": "p",
            "openout_any": "p",
            "shell_escape": "f",
            "max_print_line": "1000",
        }
        options = ["-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "-file-line-error"]
        for _ in range(_PASSES):
            try:
                done = subprocess.run(
                    ["pdflatex", *options, "paper.tex"],
                    cwd=folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_SECONDS,
                )
            except subprocess.TimeoutExpired:
                raise CompileError(f"it takes more than {_SECONDS} seconds") from None
            log = done.stdout.decode(errors="replace")
            if done.returncode < 0:
                raise OSError(f"pdflatex was ended by signal {-done.returncode}")
            if done.returncode or not (folder / "paper.pdf").exists():
                error = re.search(r"(?m)^(?:\./paper\.tex:(\d+):|!) *(.*)", log)
                raise CompileError(error[2] if error else log[-300:], int((error and error[1]) or 0))
            if not re.search(r"Rerun|Label\(s\) may have changed", log):
                break
        return (folder / "paper.pdf").read_bytes()


# A manuscript may use what follows. None of it defines a command, reads a file or hides text.
ENVIRONMENTS = frozenset({"abstract", "itemize", "enumerate", "description", "quote", "center", "tabular"})
MATH_ENVIRONMENTS = frozenset({"equation", "equation*", "align", "align*", "gather", "gather*"})
WITHIN_MATH = frozenset({"cases", "aligned", "split", "pmatrix", "bmatrix"})
# These may follow a backslash.
SYMBOLS = frozenset("\\ %&_#${},;:!|'`\"^~.-/@()[]")

_TEXT = """
title section subsection subsubsection paragraph item footnote emph textbf textit texttt textsc textrm textsf
underline noindent newline par centering small footnotesize hline toprule midrule bottomrule ldots dots LaTeX
textless textgreater textbackslash textasciitilde textendash textemdash ss o O l L i c v quad qquad
"""
_MATH = """
alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma tau
upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega ell infty partial nabla
frac tfrac dfrac binom sqrt sum prod int min max arg log ln exp sin cos tan tanh lim sup inf det Pr bmod
mathrm mathbf mathit mathcal mathbb mathsf mathtt boldsymbol text operatorname hat widehat bar overline tilde
widetilde vec dot prime top left right big Big bigl bigr Bigl Bigr lvert rvert lVert rVert vert Vert mid
langle rangle lfloor rfloor lceil rceil cdot cdots times div pm mp ast star circ odot oplus otimes le leq ge
geq ne neq ll gg approx sim simeq equiv propto in notin subset subseteq supset supseteq cup cap bigcup bigcap
setminus emptyset forall exists neg land lor wedge vee to gets mapsto rightarrow leftarrow Rightarrow
Leftrightarrow iff implies uparrow downarrow colon underbrace limits nonumber notag displaystyle
dagger ddagger triangleq lesssim gtrsim vdots ddots cong perp longrightarrow leftrightarrow varrho bigg Bigg
"""
COMMANDS = frozenset((_TEXT + _MATH).split())
