"""What an agent is given, and what it is not."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import ALL
from support.papers import HELD_OUT, METHOD, make_paper, write_files
from support.project import ROOT

from sciworld_lib.tasks.data.placement import LARGE_FILE, Placement, is_among, large_paths
from sciworld_lib.tasks.home_paths import rewrite_home
from sciworld_lib.tasks.sources.allow_list import deciding_files
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import build_workspace, put_back

_NAMES = st.lists(st.sampled_from(["data", "eval", "a", "b"]), max_size=3).map(lambda names: "/".join(names))
_FOLDERS = st.dictionaries(
    _NAMES, st.tuples(st.sampled_from([1, 3, 40, 600]), st.sampled_from([1, 50_000, LARGE_FILE])), max_size=5
)


def build(tmp_path, mode, changes=None, source=None):
    workspace = tmp_path / "workspace"
    build_workspace(
        Source(source or make_paper(tmp_path / "source", changes)),
        workspace,
        mode,
        rewrite=False,
        is_control=False,
    )
    return workspace


def listing(workspace, folder):
    return sorted(
        str(path.relative_to(workspace / folder))
        for path in (workspace / folder).rglob("*")
        if path.is_file()
    )


def everything_in(workspace) -> str:
    """Names and contents, and every object in its git repository."""
    history = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=workspace)
    files = (bytes(p.relative_to(workspace)) + p.read_bytes() for p in workspace.rglob("*") if p.is_file())
    return (history + b"".join(files)).decode(errors="replace")


@pytest.mark.parametrize("mode", ["improve", "innovate"])
@pytest.mark.parametrize("example", ALL, ids=lambda example: example.name)
def test_nothing_held_out_is_in_a_workspace_or_its_history(tmp_path, example, mode):
    source = ROOT / "examples" / example.name
    assert any(example.hidden_token in path.read_text() for path in (source / "eval/test").glob("*.*"))
    seen = everything_in(build(tmp_path, mode, source=source))
    held_out = Source(source).anchor().scored("test").values()
    assert example.hidden_token not in seen
    assert [value for value in held_out if len(str(value)) > 6 and str(value) in seen] == []
    assert (example.method in seen) == (mode == "improve")


@pytest.mark.parametrize("mode", ["improve", "innovate"])
def test_a_link_in_the_source_gives_nothing_away(tmp_path, mode):
    source = make_paper(tmp_path / "source", {"data/real.txt": "fine", "scripts/x.sh": ""})
    (tmp_path / "private").write_text("outside the source")
    links = {
        "all": "..",
        "hidden": "../eval/test",
        "sauce": "../method",
        "out": "../../private",
        "alias": "real.txt",
    }
    for name, target in (links | {"loop": "loop"}).items():
        (source / "data" / name).symlink_to(target)
    workspace = build(tmp_path, mode, source=source)
    seen = everything_in(workspace)
    assert HELD_OUT not in seen and "outside the source" not in seen
    assert (METHOD in seen) == (mode == "improve")
    assert (workspace / "data/alias").read_text() == "fine"
    assert not any(path.is_symlink() for path in workspace.rglob("*"))


def test_the_eval_closure(tmp_path):
    changes = {
        "eval/train/run.py": "import shared, test\ndef f():\n    from eval import one\nfrom ..two import x\n",
        "eval/one.py": "import eval.three.deep",
        "eval/two.py": "this does not parse, import unused",
        "eval/three/deep.py": "",
        "eval/three/table.csv": "",
        "eval/unused.py": "",
    }
    expected = ["one.py", "shared.py", "three/deep.py", "three/table.csv", "train/run.py", "two.py"]
    assert listing(build(tmp_path, "improve", changes), "eval") == expected


SCRIPTS = {
    "scripts/evaluate_train.sh": """# scripts/comment.sh
        . common.sh; ls scripts/solvers/*.sh scripts/run.sh""",
    "scripts/common.sh": "python scripts/tool.py scripts/../notes scripts/evaluate_test.sh scripts/redteam",
    "scripts/tool.py": '"""scripts/docstring.sh"""\nROOT / "scripts" / "joined.sh"\n',
    "scripts/solvers/paper.sh": "python method/solve.py",
    "scripts/solvers/simple.sh": "python baseline/solve.py",
    **{
        f"scripts/{name}.sh": ""
        for name in ("comment", "docstring", "joined", "run", "method", "redteam/exploit")
    },
}


@pytest.mark.parametrize("mode", ["improve", "innovate"])
def test_the_scripts_closure(tmp_path, mode):
    expected = {"evaluate_train.sh", "common.sh", "tool.py", "joined.sh", "solvers/simple.sh"}
    launcher = {"solvers/paper.sh"} if mode == "improve" else set()
    assert set(listing(build(tmp_path, mode, SCRIPTS), "scripts")) == expected | launcher


def test_putting_back_restores_helpers_and_keeps_launchers(tmp_path):
    workspace = build(tmp_path, "improve", SCRIPTS)
    edited = [
        "scripts/common.sh",
        "scripts/solvers/paper.sh",
        "scripts/solvers/mine.sh",
        "eval/shared.py",
        "eval/json.py",
    ]
    write_files(workspace, dict.fromkeys(edited, "edited"))
    source = Source(tmp_path / "source")
    put_back(source, workspace, rewrite=False, placement=Placement(), files=deciding_files(source))
    kept = [
        path for path in edited if (workspace / path).exists() and (workspace / path).read_text() == "edited"
    ]
    assert kept == ["scripts/solvers/paper.sh", "scripts/solvers/mine.sh"]


def test_the_train_reference_has_the_method_alone(tmp_path):
    reference = build(tmp_path, "improve") / "READMEs/train_reference.json"
    assert json.loads(reference.read_text()) == {"main": {METHOD: {"score": 2}}}


def test_rewriting_home(tmp_path):
    files = {
        "scripts/a.sh": "cd /home/user; /home/user/x /home/username /x/home/user /home/user.bak /home/user.",
        "data/list.txt": "/home/user/data/1.png /home/user/diary /home/user",
        "data/blob.py": "\0/home/user",
    }
    rewrite_home(write_files(tmp_path, files), list(files), "/ws")
    assert [(tmp_path / name).read_text() for name in files] == [
        "cd /ws; /ws/x /home/username /x/home/user /home/user.bak /ws.",
        "/ws/data/1.png /home/user/diary /home/user",
        "\0/home/user",
    ]


@given(_FOLDERS)
def test_every_large_file_is_in_exactly_one_part(folders):
    sizes = {
        f"{folder}/{number}".lstrip("/"): size
        for folder, (count, size) in folders.items()
        for number in range(count)
    }
    parts = large_paths(sizes)
    assert not {"", "eval"} & parts.keys()
    assert not any(is_among(part, parts.keys() - {part}) for part in parts)
    assert sum(parts.values()) == sum(size for path, size in sizes.items() if is_among(path, parts))
    if sum(sizes.values()) > 4 * LARGE_FILE:
        left = sum(size for path, size in sizes.items() if size >= LARGE_FILE and not is_among(path, parts))
        assert left <= 4 * LARGE_FILE * len(folders)


def test_a_path_in_a_source_is_resolved_through_links_and_dots_but_never_out_of_it(tmp_path):
    root = make_paper(tmp_path / "source")
    (root / "near").symlink_to("eval")
    (root / "far").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(root)
    source = Source(tmp_path / "alias")
    for path in (
        "eval/test/run.py",
        "near/test/run.py",
        "./eval//train/../test/run.py",
        "far/source/near/test/run.py",
    ):
        assert source.resolved(path) == "eval/test/run.py"
    assert [source.resolved(path) for path in (".", "..", "far", "absent")] == [".", None, None, None]
    assert list(source.files("near/test")) == ["near/test/run.py"]
    assert source.resolved("near/test/run.py") == "eval/test/run.py"
