"""What a writer does in each step of a write-up of the toy paper, as lines for a shell."""

import json
import shlex

MANUSCRIPT = r"""\title{A Larger Number}
\begin{abstract}
We choose \setting{3} where the baseline chose a smaller number, and gain \result{gain}.
\end{abstract}
\section{Introduction}
Choosing numbers is an old problem~\cite{godel}.
\section{Method}\label{sec:method}
The score is $s = x^2 / x$, with $x \geq 1$. % a comment, 42
\section{Results}
The held-out score is \result{test.main.score.run}, and the FNI is \result{fni} (Table~\ref{table.results}).
\exhibit{table.results}
\section{Limitations}
Section~\ref{sec:method} has one idea.
\section{Conclusion}
It is larger.
"""
REFERENCES = r"""@book{godel,
  author = {G{\"o}del, Kurt},
  title = "On {Undecidable} Propositions \input{/etc/hostname}", year = 1931}
"""
REVIEW = {
    "Summary": "It picks a <b>number</b>.",
    **{key: [f"Some {key.lower()}"] for key in ("Strengths", "Weaknesses", "Questions", "Limitations")},
    **dict.fromkeys(("Originality", "Quality", "Clarity", "Significance"), 2),
    **dict.fromkeys(("Soundness", "Presentation", "Contribution", "Confidence"), 3),
    "Overall": 4,
    "Ethical Concerns": False,
    "Decision": "Reject",
}
ANALYSIS = """\
import json, pathlib, struct, zlib
cells = json.load(open("writeup/evidence/result.json"))["cells"]
here = pathlib.Path(__file__).parent
rows = [f"{split},{own[0]['run'] - own[0]['source']}" for split, own in cells.items()]
(here / "table.csv").write_text("\\n".join(["split,difference", *rows]))
def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
pixels = zlib.compress(b"".join(b"\\0" + bytes(range(0, 240, 2)) for _ in range(30)))
head = chunk(b"IHDR", struct.pack(">IIBBBBB", 120, 30, 8, 0, 0, 0, 0))
body = head + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
(here / "figure.png").write_bytes(b"\\x89PNG\\r\\n\\x1a\\n" + body)
"""


def writes(path, content):
    text = content if isinstance(content, str) else json.dumps(content)
    return f"mkdir -p $(dirname {path}) && printf %s {shlex.quote(text)} >{path}"


def analysing(script=ANALYSIS):
    listed = {"analyses": [{"id": "gap", "title": "The gap on each split", "plot": "difference"}]}
    path = "writeup/analysis/gap/analysis.py"
    return f"{writes('writeup/analyses.json', listed)} && {writes(path, script)} && python {path}"


def writing(manuscript=MANUSCRIPT):
    files = {"paper.tex": manuscript, "references.bib": REFERENCES}
    return " && ".join(writes(f"writeup/paper/{name}", text) for name, text in files.items())


# Each key is the words with which the step's task begins.
STEPS = {
    "propose ablations": writes(
        "writeup/variants.json", {"variants": [{"id": "smaller", "description": "Less."}]}
    ),
    "make one variant": "echo 2.5 >method/mine.txt",
    "analyse a finished run": analysing(),
    "write the paper": writing(),
    "review a paper": f"grep -q Larger writeup/evidence/paper.txt && {writes('writeup/review.json', REVIEW)}",
    "write the meta-review": writes("writeup/review.json", REVIEW | {"Summary": "They agree.", "Overall": 9}),
    "revise the paper": "cd writeup; sed -i 's/one idea/only &/' paper/paper.tex; echo Done. >response.md",
}


def writer(calls, changes=None):
    """A `command` agent, which notes each step that it is asked for in the file `calls`."""
    cases = "".join(
        f"*'Your task: {words}'*) echo \"$SCIWORLD_STEP\" >>{calls}; {line};;\n"
        for words, line in (STEPS | (changes or {})).items()
    )
    return {"cli": "command", "command": ["bash", "-c", f'prompt=$(cat)\ncase "$prompt" in\n{cases}esac']}
