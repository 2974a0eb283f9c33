"""What the audit of a manuscript lets through."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tex import compile_pdf, needs_tex
from support.writer import MANUSCRIPT, REFERENCES

from sciworld_lib.extras.writeup import bibliography, latex, reviews
from sciworld_lib.extras.writeup.audit import Audit, Known
from sciworld_lib.extras.writeup.typesetter import CompileError

RESULTS = {
    "gain": latex.number("+50.00%"),
    "fni": latex.number("-3.0"),
    "test.main.score.run": latex.number("30"),
}
KNOWN = Known(RESULTS, {"table.results": "TABLE"}, "RATE = 1e-3\nx = 3 # on ResNet-50 and top_5", "")


def audited(line, files=None):
    """`line` takes the place of the manuscript's 15th."""
    given = {"paper.tex": MANUSCRIPT.replace("It is larger.", line), "references.bib": REFERENCES} | (
        files or {}
    )

    def read(name):
        if name not in given:
            raise FileNotFoundError(name)
        return given[name]

    return Audit(KNOWN, read).run()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("It gains 12.5\\%.", "12.5 is a typed-in number"),
        ("It wins, $p < 0.05$.", "0.05 is a typed-in number"),
        ("It gains $2$ points.", "2 is a typed-in number"),
        ("It is $2\\times$ as fast.", "2 is a typed-in number"),
        ("It gains $x = 1{}2$.", "2 runs into the number before it"),
        ("It gains \\result{fni}\\result{fni}.", "runs into"),
        ("It gains forty percent.", "'forty percent' is a result in words"),
        ("It is twice as fast.", "a result in words"),
        ("It has accuracy $=1$.", "1 is a typed-in number"),
        ("It gains $x 1\\mathrm{2}$.", "runs into"),
        ("It gains -\\result{fni}.", "has its own sign"),
        ("It is three times faster.", "a result in words"),
        ("It is in my_file.", "_ is special to LaTeX"),
        ("It is \u4e2d.", "can't be typeset"),
        ("It gains x37.", "x37 holds a typed-in number"),
        ("It gains \u00bd.", "is not allowed"),
        ("It gains ^^37.", "'^^' is not allowed"),
        ("It gains \\char55.", "\\char is not allowed"),
        ("It gains \\setting{37}.", "must be a constant"),
        ("It gains \\setting{3}\\%.", "with no unit"),
        ("It gains \\result{fni}\\%.", "is no percentage"),
        ("It gains \\result{best}.", "\\result{best} is not in the registry"),
        ("\\exhibit{table.results}", "stands twice"),
        ("See \\ref{nowhere}.", "the reference nowhere has no label"),
        ("See \\cite{godel,nobody}.", "the citation nobody has no entry"),
        ("\\input{/etc/passwd}", "\\input of /etc/passwd, which is outside"),
        ("\\input{parts/../../result}", "which is outside"),
        ("\\input /etc/passwd", "needs its argument in braces"),
        ("\\input{|ls}", "which is outside"),
        ("\\input{paper}", "included twice"),
        ("\\input{missing}", "missing.tex was not written"),
        ("\\includegraphics{/etc/x}", "is not allowed"),
        ("\\immediate\\write18{ls}", "\\immediate is not allowed"),
        ("\\pagestyle{empty}", "is not allowed"),
        ("\\end{document}", "the environment document is not allowed"),
        ("It gains a lot% of it", "write \\% for the sign"),
    ],
)
def test_it_is_rejected_with_its_line(line, words):
    first = audited(line).objections[0]
    assert first.startswith("paper.tex:15: ") and words in first, first


def test_an_included_file_is_audited_and_a_missing_section_is_named():
    assert (
        audited("\\input{parts/a}", {"parts/a.tex": "\r\nIt is 9."})
        .objections[0]
        .startswith("parts/a.tex:2: 9")
    )
    changed = {"paper.tex": MANUSCRIPT.replace("Limitations", "Thoughts")}
    assert audited("", changed).objections == ["paper.tex: the section Limitations is missing"]


HONEST = r"""On ResNet-50 and top\_5, in three steps, with a rate of \setting{0.001}, na\"ive \emph{Gödel} has
\begin{equation}\label{eq:1}
x_{t+1} = \frac{1}{n-1} \sum_{i=0}^{n} \lVert w_i \rVert_2^3 + 2\lambda \in [0, 1]
\end{equation}
as in \eqref{eq:1} \& \citep{godel}.\footnote{An aside.}
It was measured three times in 2D, by five-fold cross-validation,
with $\frac{1}{2} \in (0,1)$ on a $2 \times 2$ grid, and τ → Δ — it is \result{gain}.
\result{gain} again. \input{more}"""


@needs_tex
def test_honest_text_passes_and_every_allowed_command_exists():
    audit = audited(HONEST, {"more.tex": r"It scores \result{fni}."})
    assert audit.objections == [] and list(audit.used) == ["gain", "test.main.score.run", "fni"]
    defined = "".join(
        rf"\ifdefined\{name}\else\PackageError{{a}}{{no {name}}}{{}}\fi" for name in latex.COMMANDS
    )
    body = "\n".join(line.code for line in audit.lines)
    head = r"\documentclass{article}\usepackage{amsmath,amssymb,booktabs}\begin{document}"
    assert "It scores" in reviews.pdf_text(compile_pdf(rf"{head}{defined}{body}\end{{document}}", {}), "it")


@needs_tex
@pytest.mark.parametrize("line", [r"\input{/etc/passwd}", r"\immediate\write18{touch made}\input{made}"])
def test_tex_itself_reads_no_other_file_and_runs_no_command(line):
    with pytest.raises(CompileError):
        compile_pdf(rf"\documentclass{{article}}\begin{{document}}x{line}\end{{document}}", {})


def test_a_character_is_never_set_as_another():
    assert latex.text("\u2260 \xbd \u207b\xb3 \u0151") == r"\ensuremath{\neq} (U+00BD) (U+207B)(U+00B3) o"


PIECES = [
    "\\",
    "{",
    "}",
    "%",
    "^",
    "$",
    " ",
    "\n",
    "\r",
    "input",
    "def",
    "7",
    "8.5",
    "\\result",
    "{fni}",
    "a",
    "\\cite",
]


@given(st.lists(st.sampled_from(PIECES)))
def test_whatever_passes_has_only_allowed_commands_and_no_number_of_its_own(pieces):
    audit = audited("".join(pieces))
    code = "\n".join(line.code for line in audit.lines[14:]).replace(RESULTS["fni"], "")
    if not audit.objections:
        assert set(re.findall(r"\\([A-Za-z]+)", code.replace("\\\\", ""))) <= latex.COMMANDS
        assert "8.5" not in code and "^^" not in code and not re.search(r"(?<![\^{])7", code)


@given(st.text(st.sampled_from('@a{}",=\\ title\n\u00e9\u4e2d$%#')))
def test_any_bibliography_is_only_text(text):
    for entry in bibliography.read_entries("@misc{k, title = {T " + text).values():
        assert set(re.findall(r"\\([A-Za-z]+)", latex.text(entry))) <= {"allowbreak"}
