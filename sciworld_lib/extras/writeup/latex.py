"""The LaTeX that a manuscript may use, and text as LaTeX that only shows it."""

import unicodedata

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
