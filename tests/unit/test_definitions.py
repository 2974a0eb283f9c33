"""Which of the user's files and settings are a part of an agent."""

import errno
import os
import shutil

import pytest
from support.papers import make_paper, write_files

from sciworld_lib.agents.definition import digests, finder
from sciworld_lib.runs import pins
from sciworld_lib.sweep.sweep_file import whole_sweep

FILES = {
    "agent.py": '"""See other.py."""\nimport json, helper\nopen("README.md"); open("extra.md")\n',
    "helper.py": "from lib.deep import more\n",
    "lib/__init__.py": "",
    "lib/deep.py": "from . import deeper\n",
    "lib/deeper.py": "",
    "lib/unused.py": "",
    "other.py": "",
    "extra.md": "",
    "README.md": "",
    "x.yaml": "prompt: texts/first.md\n",
    "texts/first.md": "",
    "texts/run.log": "",
    "texts/.env": "KEY=1",
    "texts/api_key.txt": "",
    "texts/__pycache__/a.pyc": "",
    "own/main.py": "import pathlib\nhere = pathlib.Path(__file__).parent\nhere / 'tools'; here / f'{m}.md'\n",
    "own/tools/search.txt": "",
    "own/improve.md": "",
    "own/rival.py": "",
    "own/run.sh": '#!/bin/sh\n# not rival.py\n. "$(dirname "$0")/common.sh"\n',
    "own/common.sh": "",
    "own/far.py": "import sys\nsys.path.append('PROJECT')\nimport other\n",
    "own/server.js": "const lib = require('./routes');\n",
    "own/routes.js": "",
    "pkg/bot/__init__.py": "",
    "pkg/bot/__main__.py": "",
    "pkg/bot/prompt.txt": "",
    "pkg/rival/__init__.py": "",
    "bin/mine": "#!/bin/sh\necho\n",
    "bin/python3": "#!/bin/sh\n",
    "env/bin/python": "",
    "env/bin/bot": "#!PROJECT/env/bin/python\nfrom bot.cli import main\n",
    "env/lib/python3.11/site-packages/bot.pth": "PROJECT/pkg\n",
    "env/lib/python3.11/site-packages/numpy/__init__.py": "",
    "sweep.yaml": "papers: []\nagents: {}\n",
    "results/runs.tsv": "",
    "shared/count": "",
    "shared/answer.py": "",
}
SCRIPT = ["agent.py", "helper.py", "lib/__init__.py", "lib/deep.py", "lib/deeper.py"]
BOT = ["pkg/bot/__init__.py", "pkg/bot/__main__.py", "pkg/bot/prompt.txt"]
OWN = {"bind_paths": ["own"]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    write_files(folder, {name: text.replace("PROJECT", str(folder)) for name, text in FILES.items()})
    make_paper(folder / "toy")
    for program in (folder / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:/usr/bin:/bin")
    return folder


def sweep_of(folder, agent, **more):
    if isinstance(agent, list):
        agent = {"cli": "command", "command": [word.replace("PROJECT", str(folder)) for word in agent]}
    return whole_sweep({"papers": [{"path": "toy"}], "agents": {"a": agent}} | more, folder)


def changes(before, now, written_until=0):
    pinned = {"agent": before.pinned_agent("a"), "definition": pins.definition(before, "a")}
    files = pins.file_changes(now, "a", before.agent_files["a"], written_until)
    return [*pins.agent_changes(now, "a", pinned), *files]


@pytest.mark.parametrize(
    ("agent", "more", "files"),
    [
        (["python3", "agent.py"], {}, SCRIPT),
        (["python3", "agent.py"], {"confine": False}, [*SCRIPT, "extra.md"]),
        (["cat", "--config=PROJECT/x.yaml"], {}, ["x.yaml"]),
        (["cat", "--config=x.yaml"], {"bind_paths": ["texts"]}, ["x.yaml", "texts/first.md"]),
        (["cat", "PROJECT/texts"], {}, ["texts/first.md"]),
        (["cat", "texts", "--mode=own"], {}, []),
        (["cat", "texts"], {"bind_paths": ["texts"]}, ["texts/first.md"]),
        (["python3", "own/main.py"], OWN, ["own/main.py", "own/tools/search.txt", "own/improve.md"]),
        (["python3", "own/main.py"], {}, ["own/main.py"]),
        (["python3", "own/far.py"], {"confine": False}, ["own/far.py", "other.py"]),
        (["own/run.sh"], OWN, ["own/run.sh", "own/common.sh"]),
        (["sh", "/opt/a/run.sh"], {"bind_paths": ["own:/opt/a"]}, ["own/run.sh", "own/common.sh"]),
        (["bash", "-c", "cd x; sh PROJECT/own/common.sh >y"], OWN, ["own/common.sh"]),
        (["bash", "-c", "X=1 mine --fast; python3 agent.py"], {}, ["bin/mine"]),
        (["mine"], {}, ["bin/mine"]),
        (["mine"], {"backend": "docker"}, []),
        (["mine"], {"backend": "docker", "bind_paths": ["bin/mine"]}, ["bin/mine"]),
        (["env", "PYTHONPATH=PROJECT/pkg", "python3", "-m", "bot"], {}, BOT),
        (["env/bin/python", "-m", "bot"], {}, BOT),
        (["env/bin/bot"], {}, ["env/bin/bot", *BOT]),
        (["cat", "sweep.yaml", "results/runs.tsv", "toy", "PROJECT", ".", "/etc/passwd"], {}, []),
        (["cat", "PROJECT/shared", "--log", "shared/count"], {"bind_paths": ["shared:rw"]}, []),
        ({"cli": "codex", "model": "gpt-5.5", "env": {"GUIDE": "extra.md"}}, {}, ["extra.md"]),
        (
            {"cli": "codex", "model": "gpt-5.5", "mcp": {"s": {"command": ["node", "own/server.js"]}}},
            OWN,
            ["own/server.js", "own/routes.js"],
        ),
        (
            {
                "cli": "tuner",
                "strategy": {"name": "tree", "reflector": {"cli": "command", "command": ["mine"]}},
            },
            {},
            ["bin/mine"],
        ),
    ],
)
def test_the_files_of_an_agent(folder, agent, more, files):
    assert sorted(sweep_of(folder, agent, **more).agent_files["a"]) == sorted(files)


@pytest.mark.parametrize("root", ["/", "//", "/.//", "//usr/share", "https://"])
def test_no_spelling_of_the_root_pins_the_whole_machine(folder, root):
    write_files(folder, {"lone.py": f"import sys\nprint({root!r}, f'{{sys.argv}}//{{sys.argv}}')\n"})
    assert list(sweep_of(folder, ["python3", "lone.py", root], confine=False).agent_files["a"]) == ["lone.py"]


def test_of_a_data_folder_only_the_code_is_pinned(folder, monkeypatch):
    monkeypatch.setattr(finder, "_MOST_FILES", 5)
    write_files(folder, {f"corpus/{number}.csv": "1" for number in range(6)} | {"corpus/load.py": ""})
    assert list(sweep_of(folder, ["cat", "PROJECT/corpus"]).agent_files["a"]) == ["corpus/load.py"]


def test_a_large_file_is_pinned_if_the_user_names_it(folder, monkeypatch):
    monkeypatch.setattr(finder, "_LARGEST_TEXT", 3)
    write_files(folder, {"texts/examples.jsonl": "large", "texts/other.jsonl": "large"})
    files = sweep_of(folder, ["cat", "PROJECT/texts", "texts/examples.jsonl"]).agent_files["a"]
    assert sorted(files) == ["texts/examples.jsonl", "texts/first.md"]


def test_a_failing_read_leaves_no_file_unpinned(folder, monkeypatch):
    errors, head_of = [OSError(errno.ESTALE, "Stale file handle")], finder.head_of

    def failing_once(path):
        if errors:
            raise errors.pop()
        return head_of(path)

    monkeypatch.setattr(finder, "head_of", failing_once)
    assert sorted(sweep_of(folder, ["python3", "agent.py"]).agent_files["a"]) == SCRIPT


def test_an_edit_a_loss_and_an_addition_are_named_and_can_be_undone(folder):
    agent = ["python3", "agent.py", "PROJECT/texts"]
    before = sweep_of(folder, agent)
    digests.keep_copies(before, before.agent_files["a"])
    write_files(folder, {"lib/deeper.py": "x = 1", "texts/second.md": "More."})
    (folder / "texts/first.md").unlink()
    edited, lost, added = changes(before, sweep_of(folder, agent))
    assert edited.startswith("the file lib/deeper.py has changed (the pinned version is ")
    assert lost.startswith("the file texts/first.md is gone") and added == "the file texts/second.md is new"
    copy = edited.rpartition(" is ")[2][:-1]
    assert not os.stat(os.path.dirname(copy)).st_mode & 0o077
    shutil.copy(copy, folder / "lib/deeper.py")
    assert changes(before, sweep_of(folder, agent)) == [lost, added]


def test_a_touch_another_file_and_a_move_are_no_change(folder):
    def agent(place):
        command = ["python3", f"{place}/agent.py", f"--config={place}/x.yaml"]
        return {"cli": "command", "command": command, "env": {"PYTHONPATH": f"{place}/pkg"}}

    before = sweep_of(folder, agent(folder))
    os.utime(folder / "agent.py")
    write_files(folder, {"other.py": "1", "lib/unused.py": "1", "README.md": "1", "extra.md": "1"})
    copy = shutil.copytree(folder, folder.with_name("copy"))
    assert changes(before, sweep_of(copy, agent(folder))) == []
    shutil.rmtree(folder)
    assert changes(before, sweep_of(copy, agent(copy))) == []


def test_a_file_that_the_agent_could_have_written_counts_only_if_it_changed_later(folder):
    agent, more = ["python3", "shared/answer.py", "shared/count"], {"bind_paths": ["shared:rw"]}
    before = sweep_of(folder, agent, **more)
    write_files(folder, {"shared/count": "1"})
    now, written = sweep_of(folder, agent, **more), (folder / "shared/count").stat().st_mtime
    assert changes(before, now, written + 1) == []
    assert changes(before, now, written - 1) == ["the file shared/count has changed"]
    write_files(folder, {"shared/answer.py": "1"})
    assert changes(before, sweep_of(folder, agent, **more), written + 99) == [
        "the file shared/answer.py has changed"
    ]


CODEX = {"cli": "codex", "model": "gpt-5.5", "env": {"STYLE": "bold", "STORE": "db://me:hunter2@h/x"}}


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"env": CODEX["env"] | {"STYLE": "shy"}}, "agents.a.env.STYLE has another value"),
        ({"env": {"STORE": CODEX["env"]["STORE"]}}, "agents.a.env.STYLE is gone"),
        ({"context_window": 32768}, "agents.a.context_window was None and is now 32768"),
        ({"max_output": 1000}, "agents.a.max_output was None and is now 1000"),
        ({"env": CODEX["env"] | {"STORE": "db://me:other@h/x"}}, None),
        ({"env": CODEX["env"] | {"OPENAI_BASE_URL": "http://node2/v1", "HF_HOME": "/scratch"}}, None),
        ({"env": CODEX["env"] | {"CUDA_HOME": "/opt/cuda", "REQUESTS_CA_BUNDLE": "/opt/ca.crt"}}, None),
        ({"base_url": "http://node2/v1", "request_timeout": "5min", "max_parallel": 2}, None),
    ],
)
def test_the_settings_of_an_agent(folder, edit, change):
    def led_by(reflector):
        return sweep_of(folder, {"cli": "tuner", "strategy": {"name": "tree", "reflector": reflector}})

    before = sweep_of(folder, CODEX)
    assert changes(before, sweep_of(folder, CODEX | edit)) == ([change] if change else [])
    assert "hunter2" not in str(pins.definition(before, "a"))
    if change:
        assert changes(led_by(CODEX), led_by(CODEX | edit)) == [
            change.replace(".a.", ".a.strategy.reflector.")
        ]


def test_a_run_of_an_earlier_release_has_no_such_pins(folder):
    now = sweep_of(folder, {"cli": "command", "command": ["python3", "agent.py"], "env": {"A": "1"}})
    setup = {"run": {"pinned": {"agent": now.pinned_agent("a"), "source": None}}}
    assert list(pins.changes(now, next(now.runs()), setup, None)) == []
