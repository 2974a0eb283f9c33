"""TeX in its sandbox, and a manuscript's form and concept figure."""

import os
import shutil
from dataclasses import replace

import pypdf
import pytest
from support.backends import backend_config
from support.tex import CONCEPT, needs_tex, needs_tikz, sandbox_in, typesetter
from support.writer import MANUSCRIPT, writes, writing
from support.writeups import FILE, RUN, calls, configure, out, pages, take_runs, with_a_final_run

from sciworld_lib.extras.writeup.tex_installation import NoTex
from sciworld_lib.extras.writeup.typesetter import CompileError, Typesetter
from sciworld_lib.sandboxes.confinement import probe
from sciworld_lib.sandboxes.confinement.plan import NONE

ILLUSTRATED = MANUSCRIPT.replace(
    "It is larger.", "See Figure~\\ref{figure.concept}.\n\\exhibit{figure.concept}"
)
FIGURE = "writeup/paper/concept.tex"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return with_a_final_run(tmp_path_factory.mktemp("final"))


@pytest.fixture
def final(project, original):
    return take_runs(project, original)


def document(body):
    return rf"\documentclass{{article}}\begin{{document}}x{body}\end{{document}}"


def drawing(figure, repair):
    first = f"{writing(ILLUSTRATED)} && {writes(FIGURE, figure)}"
    return {"write the paper": f"if [ -e {FIGURE} ]; then {repair}; else {first}; fi"}


@needs_tikz
@pytest.mark.long
def test_a_concept_figure_is_mended_and_marked_and_a_preset_gives_the_form(final):
    (final.folder / "lab.yaml").write_text("manuscript: {page_size: letter, max_pages: 2}")
    steps = drawing("No picture.", repair=writes(FIGURE, CONCEPT))
    configure(final, steps, stages=["paper"]).configure(preset="lab.yaml")
    assert "manuscript.page_size letter" in " ".join(final.sw("plan", *FILE).split())
    final.sw("writeup", RUN, *FILE)
    pdf = out(final, "paper") / "paper.pdf"
    text = " ".join(pages(pdf))
    assert "ILLUSTRATION, NOT A RESULT" in text and "Candidates" in text and "See Figure 1" in text
    assert pypdf.PdfReader(pdf).pages[0].mediabox.width == 612
    assert (out(final, "paper") / "source/concept.tex").read_text() == CONCEPT


@needs_tikz
@pytest.mark.long
def test_a_figure_that_stays_bad_does_not_cost_the_manuscript_that_its_repair_spoils(final):
    bad = CONCEPT.replace("-- (pick)", "-- (nowhere)")
    configure(final, drawing(bad, repair="rm writeup/paper/paper.tex"), stages=["paper"])
    output = final.sw("writeup", RUN, *FILE)
    assert "completed (the concept figure was left out" in output and "nowhere" in output
    text = " ".join(pages(out(final, "paper") / "paper.pdf"))
    assert "See Figure 1" in text and "was left out" in text and len(calls(final)) == 2


@needs_tex
@pytest.mark.long
def test_a_manuscript_over_its_pages_is_sent_back(final):
    long = writing(MANUSCRIPT.replace("It is larger.", "It is larger.\n\n" * 40))
    configure(final, {"write the paper": long}, stages=["paper"], repairs=0)
    final.configure(manuscript={"max_pages": 1})
    assert "it fills 2 pages, and may fill 1" in final.sw("writeup", RUN, *FILE, status=1)


@needs_tex
@pytest.mark.parametrize(
    ("body", "seconds", "words"),
    [
        (r"\loop\iftrue\repeat", 1, "takes more than"),
        (r"\loop\typeout{" + "a" * 500 + r"}\iftrue\repeat", 300, "prints more than"),
        (r"\loop\wlog{" + "a" * 5000 + r"}\iftrue\repeat", 300, "writes a file of more than"),
    ],
    ids=["time", "printing", "files"],
)
def test_time_and_output_are_bounded(monkeypatch, body, seconds, words):
    monkeypatch.setattr("sciworld_lib.extras.writeup.typesetter._LARGEST_FILE_MIB", 2)
    with pytest.raises(CompileError, match=words):
        typesetter().compile(document(body), {}, seconds)


@needs_tex
def test_a_tex_in_a_home_has_its_own_packages_and_nothing_else_of_the_home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    programs = home / ".tex/bin/x86_64-linux"
    for folder in (programs, home / "bin", home / "texmf/tex"):
        folder.mkdir(parents=True)
    (home / "texmf/tex/mine.tex").write_text(r"\typeout{Mine is here.}")
    (home / "private.tex").write_text("Private.")
    # This TeX has no guard of its own, as TeX Live has none where `openin_any` is ignored.
    (programs / "pdflatex").write_text(f'#!/bin/sh\nopenin_any=a exec {shutil.which("pdflatex")} "$@"\n')
    (programs / "pdflatex").chmod(0o755)
    (home / "bin/pdflatex").symlink_to(programs / "pdflatex")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    found = Typesetter.find(sandbox_in(tmp_path / "project"))
    assert "Mine is here." in found.compile(document(r"\input{mine}"), {}).log
    prying = document(rf"\input{{{home}/private.tex}}")
    with pytest.raises(CompileError):
        found.compile(prying, {})
    unconfined = replace(found.sandbox, sweep=replace(found.sandbox.sweep, confine=False))
    assert replace(found, sandbox=unconfined).compile(prying, {}).pdf


@needs_tex
@pytest.mark.testbed
def test_where_the_node_cannot_confine_the_container_runs_tex_or_nothing_does(tmp_path, monkeypatch):
    sandbox = sandbox_in(tmp_path / "project", **backend_config("apptainer"))
    assert Typesetter.find(sandbox).sandbox.is_confined
    monkeypatch.setattr(probe, "mechanism", lambda: probe.Mechanism(NONE))
    with pytest.raises(NoTex, match="pdflatex does not work in the image"):
        Typesetter.find(sandbox)
