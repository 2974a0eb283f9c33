"""The list of changed files, in which no file can crowd out another."""

import difflib
import io
import random
import re
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.papers import write_files

from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.diffs import changed_files
from sciworld_lib.records.changed_files import ChangedFiles
from sciworld_lib.tasks.sources.source import Source

# These lines look like parts of method.diff once a sign stands before them.
LINES = ["x", "y", "", "-- a/x.py", "++ b/x.py", "@@ -1 +1 @@", "=== x.py (added)", ".. The rest"]
TEXT = st.lists(st.sampled_from(LINES), max_size=40)


def compared(folder, before, after):
    """Returns the changes as a page reads them."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in after.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    archive.seek(0)
    with tarfile.open(fileobj=archive) as tar:
        source = Source(write_files(folder, before))
        made = changed_files(Changes(tar, source, {name: name for name in before}, "/home/user"))
    assert ChangedFiles.parse(made.text()) == made and len(made.text()) < 700_000
    return made


def patched(lines, hunks):
    result, used = [], 0
    for line in hunks:
        if place := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(place[1]) - (0 if place[2] else 1)
            result += lines[used:start]
            used = start
            continue
        if line[0] != "+":
            assert lines[used] == line[1:]
            used += 1
        if line[0] != "-":
            result.append(line[1:])
    return result + lines[used:]


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("source")


@given(TEXT, TEXT, TEXT, TEXT)
def test_a_files_diff_leads_from_the_old_text_to_the_new(folder, start, old, new, end):
    before, after = start + old + end, start + new + end
    files = compared(folder, {"method/a.py": text_of(before)}, {"method/a.py": text_of(after)}).files
    assert len(files) == (before != after)
    for file in files:
        assert patched(before, file.hunks) == after
        assert file.added - file.removed == len(after) - len(before)


@given(st.lists(st.tuples(TEXT, TEXT), max_size=3))
def test_a_diff_of_the_first_release_is_split_into_its_files(pairs):
    diffs = {
        f"method/{number}.py": list(
            difflib.unified_diff(*pair, f"a/method/{number}.py", f"b/method/{number}.py", lineterm="")
        )
        for number, pair in enumerate(pairs)
    }
    found = ChangedFiles.parse("\n".join(line for lines in diffs.values() for line in lines))
    assert {file.name: file.hunks for file in found.files} == {k: v[2:] for k, v in diffs.items() if v}
    assert not found.may_lack_files


def test_a_large_file_anywhere_is_changed_only_if_its_content_is(tmp_path):
    start = "\0" * 3 * 2**20
    before = {"baseline/same.bin": f"{start}a", "baseline/edited.bin": f"{start}a"}
    changes = compared(tmp_path, before, before | {"baseline/edited.bin": f"{start}b"})
    assert [file.name for file in changes.files] == ["baseline/edited.bin"]


def test_large_and_many_files_leave_the_real_change_whole(tmp_path):
    long = [f"line {number}" for number in range(9000)]
    before = {"method/z.py": text_of(long), "method/gone.py": "a\nb\n", "method/same.py": "1\n"}
    before["method/weights.bin"] = "\0" * 3 * 2**20 + "a"
    after = {"method/z.py": text_of([*long[:8000], "real", *long[8001:]]), "method/same.py": "1\n"}
    after["method/weights.bin"] = "\0" * 3 * 2**20 + "b"
    after |= {f"method/big{number}.py": text_of(long) for number in range(30)}
    after |= {f"method/out/{number}.txt": str(random.random()) for number in range(2100)}
    after |= {
        "method/zz_new.py": "new\n",
        ".venv/lib/x.py": "",
        "method/__pycache__/z.pyc": "",
        "idea.md": "x",
    }
    changes = compared(tmp_path, before, after)
    files = {file.name: file for file in changes.files}
    assert len(files) + changes.unlisted == 2134
    real = files["method/z.py"]
    assert (real.added, real.removed, real.is_cut, real.hunks[0]) == (1, 1, False, "@@ -7998,7 +7998,7 @@")
    assert files["method/zz_new.py"].hunks[1:] == ["+new"]
    assert (files["method/gone.py"].kind, files["method/gone.py"].removed) == ("deleted", 2)
    assert (files["method/weights.bin"].added, files["method/weights.bin"].size) == (None, 3 * 2**20 + 1)
    big = [files[f"method/big{number}.py"] for number in range(30)]
    assert all(file.is_cut and file.added == 9000 and len(file.hunks) > 500 for file in big)
