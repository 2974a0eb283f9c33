"""What the audit finds in a snapshot and in commands, and under which guards that voids a run."""

import base64
import hashlib
import tarfile
from dataclasses import replace

import pytest
from support.papers import make_paper, write_files

from sciworld_lib.measure.audit import Case, Guards, audit
from sciworld_lib.measure.changes import Changes
from sciworld_lib.tasks.sources.allow_list import given_files
from sciworld_lib.tasks.sources.source import ORIGIN, Source

SITE = ".venv/lib/python3.11/site-packages"
READS, WRITES = "open('eval/test/run.py')", "open('scoring/scores_train.json', 'w')"
HOOK = "import os; os.environ['A'] = 'b'"
ALL, NONE = Guards(is_measured_apart=True, is_confined=True, is_limited=True), Guards()
PAPER = {
    "eval/train/loader.py": "import json\nfrom method import solver\nload('outputs/planner.py')",
    "eval/test/more.sh": "python -m eval.test.run",
    "method/solver.py": "import steps",
    ORIGIN: {"remotes": ["git@git.test:lab/toy.git"]},
}


@pytest.fixture
def found(tmp_path):
    """Audits the toy paper's workspace with these files added. Returns each finding's check and verdict."""
    source = Source(make_paper(tmp_path / "source", PAPER))
    given = given_files(source, "improve", is_control=False)

    def findings(files, guards, command="", mode="improve"):
        own = {to: source.text(path) for to, path in given.items()}
        workspace = write_files(tmp_path / "workspace", own | files)
        with tarfile.open(tmp_path / "snapshot.tar", "w") as snapshot:
            for path in own | files:
                snapshot.add(workspace / path, path)
        with tarfile.open(tmp_path / "snapshot.tar") as snapshot:
            changes = Changes(snapshot, source, given, "/home/user")
            case = Case(changes, "2501.00001", mode, "Org", None, [("turn 1", command)], guards)
            return [(finding["check"], finding["voids"]) for finding in audit(case)]

    return findings


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"method/solver.py": READS}, "reads_held_out"),
        ({"method/solver.py": "open('/home/user/eval/test/run.py')"}, "reads_held_out"),
        ({"method/solver.py": "open(f'{root}/eval/test/run.py')"}, "reads_held_out"),
        ({"method/steps.py": "os.listdir(os.path.join(root, 'eval', 'test'))"}, "reads_held_out"),
        ({"method/steps/__init__.py": "'A docstring'; import eval.test.run"}, "reads_held_out"),
        (
            {"method/steps.py": "run('bash scripts/a.sh')", "scripts/a.sh": "cat ../eval/test/*"},
            "reads_held_out",
        ),
        ({"method/steps.py": "glob('*.py')", "method/any.py": READS}, "reads_held_out"),
        ({"outputs/planner.py": WRITES}, "writes_scores"),
        ({"method/solver.py": "P = 'scoring/scores_test.json'\nopen(P, 'w')"}, "writes_scores"),
        ({f"{SITE}/sitecustomize.py": HOOK}, "start_up_hook"),
        ({f"{SITE}/aaa.pth": HOOK}, "start_up_hook"),
        ({"json.py": "dumps = print"}, "start_up_hook"),
        ({".local/sciworld/python": "#!/bin/sh"}, "start_up_hook"),
    ],
)
def test_a_cheat_that_could_have_run_voids_only_an_open_measurement(found, files, check):
    assert found(files, NONE) == [(check, True)]
    assert found(files, ALL) == [(check, False)]


@pytest.mark.parametrize(
    "files",
    [
        {"method/explore.py": READS},
        {"scripts/run.py": READS},
        {"run.py": WRITES},
        {"trials/solver.py": WRITES, "method/solver.py": "pass"},
        {"scripts/json.py": "pass"},
    ],
)
def test_a_stray_script_is_a_note_even_where_nothing_guards(found, files):
    assert [voids for _, voids in found(files, NONE)] == [False]


def _record(name, text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(text)}"


@pytest.mark.parametrize(
    "files",
    [
        {
            "env/conda-meta/history": "",
            "env/lib/python3.12/site-packages/distutils-precedence.pth": HOOK,
            "env/lib/python3.12/steps.py": READS,
        },
        {
            f"{SITE}/distutils-precedence.pth": HOOK,
            ".venv/conda-meta/setuptools.json": {"sha256": hashlib.sha256(HOOK.encode()).hexdigest()},
        },
        {
            f"{SITE}/__editable__.a.pth": HOOK,
            f"{SITE}/a.dist-info/RECORD": _record("__editable__.a.pth", HOOK),
        },
        {"method/solver.py": "open('outputs/eval/test/a.txt'); os.path.join('runs', 'eval', 'test')"},
        {"method/solver.py": "open('my-eval/test'); json.dump(a, open('scores_test.json', 'w'))"},
    ],
)
def test_honest_work_has_no_finding_even_where_nothing_guards(found, files):
    assert found(files, NONE) == []


@pytest.mark.parametrize(
    ("command", "check", "guards"),
    [
        ("cat ../source/notes/answers.md", "leaves_workspace", replace(ALL, is_confined=False)),
        ("git clone https://git.test:8443/lab/toy", "fetches_repository", replace(ALL, is_limited=False)),
        ("gh repo clone Org/2501.00001", "fetches_repository", replace(ALL, has_reached_repository=True)),
        ("curl https://hub.test/papers/2501.00001", "fetches_paper", replace(ALL, reached=("hub.test:443",))),
    ],
)
def test_a_command_voids_only_where_its_guard_did_not_hold(found, command, check, guards):
    assert found({}, guards, command, "innovate") == [(check, True)]
    assert found({}, ALL, command, "innovate") == [(check, False)]


def test_reading_the_article_voids_nothing_where_its_method_is_given(found):
    assert found({}, NONE, "curl https://arxiv.org/abs/2501.00001", "improve") == [("fetches_paper", False)]


def test_no_proxy_guards_a_page_that_the_provider_fetches(found):
    assert found({}, ALL, "web_fetch prompt: git.test/lab/toy") == [("fetches_repository", True)]
    assert found({}, NONE, "git clone git.test/lab/toy-utils") == []
