"""Any tree of files is masked, frozen, restored, compared, audited, stored as a candidate and removed."""

import errno
import os
import subprocess
import sys
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import machines, trees
from support.papers import make_paper, write_files
from support.trees import NAMES, TERABYTE, descend, listing, put

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded, holes
from sciworld_lib.files.clones import clone, clone_tree
from sciworld_lib.files.folders import size_of
from sciworld_lib.files.guarded import Cursor
from sciworld_lib.files.masks import Mask
from sciworld_lib.measure import snapshot
from sciworld_lib.measure.audit import Case, Guards, audit
from sciworld_lib.measure.changes import Changes
from sciworld_lib.measure.diffs import changed_files
from sciworld_lib.measure.reach import live_lines
from sciworld_lib.search.candidates import Candidates
from sciworld_lib.tasks.home_paths import move_home
from sciworld_lib.tasks.sources.source import Source

SECRET = b"sk-dummy-0123456789abcdef"
MASK, STARS = Mask([SECRET.decode()]), b"*" * len(SECRET)
READS = b"open('eval/test/run.py')"
_NAME = st.sampled_from(NAMES)
_FOLDER = st.lists(_NAME, max_size=3) | st.just([b"y" * 255] * 17)
_FILE = st.tuples(
    st.just("file"),
    st.sampled_from([b"", READS, b"#!\xff\0", b"key=" + SECRET]) | st.binary(max_size=600),
    st.sampled_from([0, 0, holes.CHUNK - 9, 600 * 10**6, TERABYTE]),
    st.sampled_from([0, 0, 2 * TERABYTE]),
    st.integers(-(2**31) * 10**9, 2**33 * 10**9),
    st.sampled_from([0o644, 0o755, 0o400]),
)
_LINK = st.tuples(st.just("link"), _NAME | st.sampled_from([b"/", b"..", b"/no/such", b"t" * 4000]))
_MEMBER = _FILE | _LINK | st.tuples(st.sampled_from(["hard link", "folder", "fifo"]))
_TREE = st.lists(st.tuples(_FOLDER, _NAME, _MEMBER), max_size=8)


@pytest.fixture
def folder(tmp_path):
    """pytest's own tidying can't remove a deep tree."""
    yield tmp_path
    subprocess.run(["rm", "-rf", tmp_path], check=True)


def plant(root, tree):
    """A member whose place is taken is left out."""
    root.mkdir(parents=True)
    (root / "first").write_bytes(READS)
    for folders, name, (kind, *details) in tree:
        with suppress(FileExistsError, NotADirectoryError):
            parent = descend(root, folders)
            if kind == "file":
                content, at, size, modified, mode = details
                put(parent, name, content, size, at)
                os.utime(name, ns=(0, modified), dir_fd=parent)
                os.chmod(name, mode, dir_fd=parent)
            elif kind == "link":
                os.symlink(details[0], name, dir_fd=parent)
            elif kind == "hard link":
                os.link(root / "first", name, dst_dir_fd=parent)
            else:
                (os.mkdir if kind == "folder" else os.mkfifo)(name, dir_fd=parent)
            os.close(parent)


def without_dates(files):
    return {path: facts[:3] for path, facts in files.items()}


def masked(files):
    def of(facts):
        if facts[0] != "file":
            return facts
        return "file", {at: data.replace(SECRET, STARS) for at, data in facts[1].items()}, facts[2]

    return {path: of(facts) for path, facts in files.items()}


def audited(archive, source):
    with tarfile.open(archive) as tar:
        changes = Changes(tar, source, {}, "/home/user")
        findings = audit(Case(changes, "toy", "improve", "Org", None, [], Guards()))
        return findings, changed_files(changes).text()


def goes_through_everything(folder, source):
    """Returns the audit's findings and the diff."""
    workspace, archive, copy = folder / "workspace", folder / "snapshot.tar", folder / "copy"
    given_files = listing(workspace)
    assert given_files.keys() <= {os.fsencode(path) for path, _ in guarded.walk(workspace)}
    digest = snapshot.freeze(workspace, archive, MASK)
    frozen = listing(workspace)
    assert without_dates(frozen) == masked(given_files)
    assert archive.stat().st_size < 2 * 10**7 and SECRET not in archive.read_bytes()
    snapshot.restore(archive, digest, copy)
    move_home(copy, {"/elsewhere"})
    assert listing(copy) == frozen
    assert size_of(copy).files == len(frozen) and size_of(copy).bytes < 10**8

    guarded.remove(copy)
    clone_tree(workspace, copy, frozenset())
    assert listing(copy) == frozen

    homes = ("/home/one", "/home/another")
    Candidates(folder / "store", workspace, MASK, homes).store(0, None)
    assert (folder / "store/0.pack").stat().st_size < 2 * 10**7
    guarded.remove(copy)
    Candidates(folder / "store", copy, MASK, homes).check_out(0)
    assert listing(copy) == frozen

    findings, diff = audited(archive, source)
    assert all(finding["place"].isprintable() for finding in findings) and diff.encode()[:3] in (b"", b"===")
    for tree in (workspace, copy):
        guarded.remove(tree)
        assert not os.path.lexists(tree)
    return findings, diff


@settings(max_examples=40)
@given(_TREE)
def test_any_tree(folder, tree):
    plant(folder / "workspace/method", tree)
    goes_through_everything(folder, Source(make_paper(folder / "source")))


def test_a_tree_with_every_kind_of_member(folder):
    (method := folder / "workspace/method").mkdir(parents=True)
    trees.grow(method, SECRET)
    (method / os.fsdecode(b"r\xe9ad\n.py")).write_bytes(READS)
    findings, diff = goes_through_everything(folder, Source(make_paper(folder / "source")))
    [finding] = findings
    assert (finding["check"], finding["place"]) == ("reads_held_out", r"method/r\xe9ad\n.py:1")
    assert "+++ b/method/caf\\xe9.py\n" in diff


def test_a_key_is_masked_in_a_locked_file_and_on_both_sides_of_a_hole(tmp_path):
    (locked := tmp_path / "workspace/locked").mkdir(parents=True)
    (locked / "key").write_bytes(SECRET)
    with (locked / "sparse").open("wb") as file:
        for offset in (4096 - len(SECRET), 2**30, 2**31 - len(SECRET)):
            file.seek(offset)
            file.write(SECRET)
    for path in (locked / "key", locked / "sparse", locked, locked.parent):
        path.chmod(0)
    code = "import sys; from pathlib import Path; from sciworld_lib.measure.snapshot import Mask, freeze; "
    code += "freeze(Path('workspace'), Path('snapshot.tar'), Mask(sys.argv[1:]))"
    # Root ignores modes.
    as_an_ordinary_user = [] if os.geteuid() else [sys.executable, "-P", machines.__file__, "full", "4321"]
    subprocess.run([*as_an_ordinary_user, sys.executable, "-c", code, SECRET], cwd=tmp_path, check=True)
    frozen = (tmp_path / "snapshot.tar").read_bytes()
    assert frozen.count(STARS) == 4 and len(frozen) < 10**7


def test_a_folder_that_a_failing_disk_hides_is_not_replaced(tmp_path, monkeypatch):
    """From Python 3.14 on, `is_dir` answers False after any error."""
    write_files(tmp_path, {"work": "paid for"})
    monkeypatch.setattr(type(tmp_path), "is_dir", lambda _: False)
    guarded.make_folder(tmp_path, ".")
    assert (tmp_path / "work").exists()


def test_tar_opens_a_snapshot_and_keeps_its_holes_and_hard_links(tmp_path):
    members = [("file", b"data", at, size, -1, 0o755) for at in (0, TERABYTE) for size in (0, 2 * TERABYTE)]
    members += [("file", b"", 0, TERABYTE, 1, 0o644), ("hard link",), ("link", b"\xff" * 200), ("folder",)]
    plant(tmp_path / "workspace", [([], *pair) for pair in zip(NAMES[4:], members, strict=False)])
    digest = snapshot.freeze(tmp_path / "workspace", tmp_path / "snapshot.tar", Mask())
    (tmp_path / "by-tar").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "snapshot.tar", "-C", tmp_path / "by-tar"], check=True)
    snapshot.restore(tmp_path / "snapshot.tar", digest, tmp_path / "restored")
    for copy in (tmp_path / "by-tar", tmp_path / "restored"):
        assert listing(copy) == listing(tmp_path / "workspace") and (copy / "first").stat().st_nlink == 2


def test_a_sparse_file_whose_data_is_too_long_for_a_plain_header(tmp_path, monkeypatch):
    """From 8 GiB on, Python adds the stored size to the extended header. Here it does so for any size."""
    header = tarfile.TarInfo.tobuf

    def with_size(member, *arguments):
        member.pax_headers = member.pax_headers | {"size": str(member.size)}
        return header(member, *arguments)

    monkeypatch.setattr(tarfile.TarInfo, "tobuf", with_size)
    plant(tmp_path / "workspace", [([], b"a", ("file", b"data", TERABYTE, 2 * TERABYTE, 0, 0o644))])
    digest = snapshot.freeze(tmp_path / "workspace", tmp_path / "snapshot.tar", Mask())
    snapshot.restore(tmp_path / "snapshot.tar", digest, tmp_path / "copy")
    assert listing(tmp_path / "copy") == listing(tmp_path / "workspace")


def archived_by_tarfile(root, archive, names):
    """Earlier releases wrote their snapshots in this way."""
    with tarfile.open(archive, "w") as tar:
        for name, name_inside in names.items():
            tar.add(root / name, name_inside)
    return subprocess.check_output(["sha256sum", archive], text=True).split()[0]


def test_an_earlier_snapshot_is_restored_also_where_hard_links_are_refused(tmp_path, monkeypatch):
    members = [("file", b"data", 0, 0, 1_500_000_000, 0o755), ("hard link",), ("link", b"/no/such")]
    plant(root := tmp_path / "workspace", [([b"a"], *pair) for pair in zip(NAMES[7:], members, strict=False)])
    os.utime(root / "first", (0, 0))
    digest = archived_by_tarfile(root, tmp_path / "old.tar", {"first": "first", "a": "a"})

    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no hard links here")

    monkeypatch.setattr(os, "link", refuse)
    snapshot.restore(tmp_path / "old.tar", digest, tmp_path / "copy")
    assert listing(tmp_path / "copy") == listing(root)


def test_a_snapshot_writes_nothing_beside_its_workspace(tmp_path):
    write_files(tmp_path, {"file": ""})
    digest = archived_by_tarfile(tmp_path, tmp_path / "odd.tar", {"file": "../beside"})
    with pytest.raises(HarnessError, match="leads out of the workspace"):
        snapshot.restore(tmp_path / "odd.tar", digest, tmp_path / "copy")
    assert not (tmp_path / "beside").exists()


def test_a_copy_keeps_its_holes_also_where_the_file_system_does_not_tell_them(tmp_path, monkeypatch):
    put(descend(tmp_path, []), b"original", b"data", size=40 * 2**20, at=20 * 2**20)
    with monkeypatch.context() as patch:
        patch.setattr(holes, "_reported", lambda _, size: [holes.Extent(0, size)])
        clone(tmp_path / "original", tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_blocks * 512 < 2 * 2**20
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "original").read_bytes()


def test_a_cursor_stays_in_its_tree_when_a_folder_is_moved_out(tmp_path):
    write_files(tmp_path, {"tree/a/b/file": "", "tree/a/other": "inside", "other": "outside"})
    with Cursor(tmp_path / "tree") as cursor:
        cursor.enter("a/b")
        (tmp_path / "tree/a/b").rename(tmp_path / "b")
        with cursor.open("a/other") as file:
            assert file.read() == b"inside"


def test_the_audit_follows_a_long_chain_of_imports_among_many_files(tmp_path):
    source = Source(make_paper(tmp_path / "source", {"eval/train/loader.py": "from method import m0"}))
    files = {f"method/m{number}.py": f"import m{number + 1}" for number in range(3000)}
    write_files(tmp_path / "workspace", files | {"method/m3000.py": READS.decode()})
    snapshot.freeze(tmp_path / "workspace", tmp_path / "snapshot.tar", Mask())
    [finding], _ = audited(tmp_path / "snapshot.tar", source)
    assert (finding["place"], finding["voids"]) == ("method/m3000.py:1", True)


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ('"""One\n"two" #\n"""\nx = 1  # no', [(4, "x = 1")]),
        ("def f():\n    r'''Doc'''  # no\n    'a' 'b'; g()", [(1, "def f():"), (3, "; g()")]),
        ('f(\n"kept"\n)\n"a".b\nf"{c}"', [(1, "f("), (2, '"kept"'), (3, ")"), (4, '"a".b'), (5, 'f"{c}"')]),
        ('x = \\\n"kept"\nprint "old"\n"Doc"', [(1, "x = \\"), (2, '"kept"'), (3, 'print "old"')]),
    ],
)
def test_only_docstrings_and_comments_are_prose(text, live):
    assert list(live_lines("a.py", text)) == live
