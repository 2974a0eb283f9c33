"""A task's Dockerfile, read and replayed without an engine."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.papers import write_files

from sciworld_lib.errors import PaperError
from sciworld_lib.images.dockerfile import Dockerfile
from sciworld_lib.tasks.formats.base import without_ignored


def replayed(tmp_path, text, files=None):
    context = write_files(
        tmp_path / "context", {"Dockerfile": text.replace("@", f"{tmp_path}/root")} | (files or {})
    )
    script = Dockerfile.read(context).script(str(context), installs=False)
    subprocess.run(["bash", "-c", script], check=True, env={"PATH": os.environ["PATH"]})
    root = tmp_path / "root"
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def test_a_dockerfiles_steps_without_an_engine(tmp_path):
    text = """\
# syntax=docker/dockerfile:1
ARG TAG=3.12
from python:${TAG}-slim
ENV ROOT=@ WORDS="a b"
ENV OLD x $WORDS
WORKDIR $ROOT/app
COPY *.txt sub/ ./
COPY --chown=1 ["a.txt", "@/named/b"]
RUN apt-get update && \\
    # a comment in between
    apt-get install -y nothing && echo "$OLD" >beside
RUN ["sh", "-c", "echo $WORDS >words"]
RUN cat <<'END' >here
# $WORDS
END
RUN <<END
echo $((1 << 2)) >script
END
CMD ["false"]
"""
    assert replayed(tmp_path, text, {"a.txt": "A", "sub/deep/c": "C"}) == {
        "app/a.txt": "A",
        "app/deep/c": "C",
        "named/b": "A",
        "app/beside": "x a b\n",
        "app/words": "a b\n",
        "app/here": "# $WORDS\n",
        "app/script": "4\n",
    }
    steps = Dockerfile.read(tmp_path / "context")
    assert (steps.base, steps.variables) == ("python:3.12-slim", ["OLD", "ROOT", "WORDS"])


def test_a_file_that_is_not_there_to_copy_is_named_with_its_line(tmp_path):
    with pytest.raises(PaperError, match=r"line 2: coins\.txt is not in the task's environment/"):
        replayed(tmp_path, "FROM a\nCOPY coins.txt @/")


PIECES = [
    "FROM a",
    "RUN ",
    "COPY ",
    "ENV ",
    "ARG ",
    "WORKDIR ",
    "\n",
    "\\",
    '"',
    "[",
    "]",
    "<<E",
    "E",
    "=",
    "$",
    "*",
    " ",
]


@given(st.lists(st.sampled_from([*PIECES, "--from=b ", "..", "/", "#"])))
def test_any_dockerfile_gives_a_valid_script_or_its_line(tmp_path, pieces):
    (tmp_path / "Dockerfile").write_text("FROM a\n" + "".join(pieces))
    try:
        script = Dockerfile.read(tmp_path).script("/context", installs=True)
    except PaperError as error:
        assert "Dockerfile, line" in str(error)
    else:
        assert subprocess.run(["bash", "-n", "-c", script]).returncode == 0


def test_what_docker_would_not_copy_is_not_in_the_starter(tmp_path):
    (tmp_path / "rules").write_text("answer*\n**/*.key\n!keep.key\n")
    files = ["answer.py", "sub/answer.py", "answers/a", "sub/a.key", "keep.key"]
    assert without_ignored(files, tmp_path / "rules", at_any_depth=False) == ["sub/answer.py", "keep.key"]


def test_a_copy_from_another_image_takes_what_the_build_has_borrowed(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM a\nCOPY --from=tools:1 /uv share {tmp_path}/to/\n")
    steps = Dockerfile.read(tmp_path)
    assert steps.borrowed == [("tools:1", "/uv"), ("tools:1", "/share")]
    for path in ("0/uv", "1/share/page"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    script = steps.script("/context", installs=True).replace("/.borrowed", str(tmp_path))
    subprocess.run(["bash", "-c", script], check=True)
    assert sorted(path.name for path in (tmp_path / "to").iterdir()) == ["page", "uv"]
