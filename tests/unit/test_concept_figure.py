"""What a concept figure may hold."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tex import CONCEPT

from sciworld_lib.extras.writeup import tikz
from sciworld_lib.extras.writeup.audit import Known, audit_words

KNOWN = Known({"gain": "GAIN"}, {}, "ResNet-50 with 3 layers", "")


def audited(line):
    text = f"\\begin{{tikzpicture}}\n{line}\n\\end{{tikzpicture}}"
    return tikz.audited(text, lambda label: audit_words(KNOWN, label))


@pytest.mark.parametrize(
    "line",
    [
        r"\node {gains 12\%};",
        r"\node {$a=1$}; \node at (1,0) {$2b$};",
        r"\node {forty percent better};",
        r"\node {top99};",
        r"\node {\result{gain}};",
        r"\node {\setting{3}};",
        r"\node {\ref{table.results}};",
        r"\node {\input{notes}};",
        r"\node {\pgfmathparse{a}};",
        r"\node {^^5cinput};",
        r"\node {$a};",
        r"\node[label=42] {a};",
        r"\node[node contents=42];",
        r"\node[font=\input{notes}] {a};",
        r"\node[/utils/exec=\input{notes}] {a};",
        r"\node[draw=\input{notes}] {a};",
        r"[box/.style={label=42}] \node[box] {a};",
        r"[box/.code={a}]",
        r"[][node contents/.style={draw}] \node[node contents] {plot file {notes}};",
        r"\node at {(a) plot file {notes}};",
        r"\node at (\input{notes},0) {a};",
        r"\draw plot file {notes};",
        r"\draw (0,0) {plot file {notes}};",
        r"\node {a} {plot file {notes}};",
        r"\foreach \x in {1,...,9} \node {\x};",
        r"\end{tikzpicture} 42 \begin{tikzpicture}",
    ],
)
def test_no_number_code_or_file_gets_through(line):
    with pytest.raises(tikz.Refusal, match=r"^2: "):
        audited(line)


def test_names_indices_and_windows_line_ends_pass():
    assert r"{ResNet-50 on $x_{1}^2$ in 3D}" in audited(r"\node (a) at (1,2) {ResNet-50 on $x_{1}^2$ in 3D};")
    codes = {tikz.audited(CONCEPT.replace("\n", end), lambda label: (label, [])) for end in ("\n", "\r\n")}
    assert len(codes) == 1 and "100" not in codes.pop()


PIECES = [r"\node", r"\draw", "node", " ", "[", "]", "{", "}", "(", ")", ";", "%", "\n", "\\", "=", ",", "a"]


@given(st.lists(st.sampled_from([*PIECES, "draw", "/.style", r"\input", r"\def"]), max_size=12))
def test_no_arrangement_lets_another_command_through(pieces):
    with suppress(tikz.Refusal):
        code = audited("".join(pieces)).replace("\\\\", "")
        assert r"\input" not in code and r"\def" not in code
