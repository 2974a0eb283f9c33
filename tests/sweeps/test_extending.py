"""A package that pip has installed adds a CLI, a backend, a strategy and a format."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml
from support.chat_model import ChatModel
from support.interpreters import add_to_python_path, spare_drawing
from support.model_server import Say
from support.papers import write_files
from support.project import BIN, ROOT, shell_agent

from sciworld_lib.config.run import Run

EXAMPLE = ROOT / "examples/plugin"
KEY = "sk-dummy-key-for-the-plugin-0123456789"


def pip_install(package, target):
    """uv builds the wheel, since pip would take seconds to install setuptools for that."""
    subprocess.run([BIN / "uv", "build", "-q", "--wheel", "--python", sys.executable, package], check=True)
    options = ["--quiet", "--no-deps", "--disable-pip-version-check", "--target", target]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, *package.glob("dist/*.whl")], check=True
    )
    return target


def use(project, installed):
    """Only a new interpreter looks for plugins."""
    project.forks = False
    add_to_python_path(project, installed)
    spare_drawing(project)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    # A build writes into the folder that it is given.
    return pip_install(shutil.copytree(EXAMPLE, folder / "source"), folder / "site")


@pytest.fixture
def extended(project, installed):
    use(project, installed)
    project.env["OPENAI_API_KEY"] = KEY
    shutil.copytree(EXAMPLE / "sine", project.folder / "examples/plugin/sine")
    return project.configure(**yaml.safe_load((EXAMPLE / "sweep.yaml").read_text()))


@pytest.mark.long
def test_a_sweep_uses_all_four(extended):
    answers = iter(["0.4", "0 1 0 -0.1667", "0 1"])
    probe = shell_agent('echo "niceness $(nice)"') | {"strategy": {"name": "best-of", "samples": 1}}
    with ChatModel(lambda request: Say(next(answers))) as model:
        extended.env["OPENAI_BASE_URL"] = f"{model.url}/v1"
        extended.configure(agents=extended.config["agents"] | {"probe": probe}, niceness=19).sweep()

    row = extended.rows_by("agent")["guesser"]
    assert (row["outcome"], row["requests"]) == ("finished", "3")
    run = Run("sine", "guesser", "improve", 0)
    assert (extended.record(run).workspace / "method/coefficients.txt").read_text() == "0 1 0 -0.1667"
    assert extended.state(run).main["reason"] == "the strategy has no further move; candidate 2 won"
    setup = extended.state(run).setup["run"]
    assert setup["backend"] == "nice"
    assert setup["pinned"]["agent"]["answer_file"] == "method/coefficients.txt"
    assert setup["pinned"]["agent"]["strategy"] == {"name": "best-of", "samples": 3}
    assert "niceness 19" in extended.record(run._replace(agent="probe")).log.read_text()


@pytest.mark.long
def test_a_plugins_keys_are_checked_and_written_back_as_ours_are(extended):
    output = extended.python("""
        import pathlib, yaml
        from sciworld_lib.config.file_values import place_values, sweep_values
        from sciworld_lib.config.loader import load_sweep
        values, here = yaml.safe_load(open("sweep.yaml")), pathlib.Path.cwd()
        sweep = load_sweep(values | {"niceness": "7"}, here)
        assert sweep.options == {"niceness": 7}
        again = load_sweep(sweep_values(sweep) | place_values(sweep), here)
        assert (again.agents, again.options) == (sweep.agents, sweep.options)
        for change in (
            {"niceness": 20},
            {"backend": "venv"},
            {"agents": {"a": {"cli": "ask", "model": "anthropic/claude-opus-4-6"}}},
            {"agents": {"a": {"cli": "tuner", "answer_file": "x"}}},
            {"agents": {"a": {"cli": "tuner", "strategy": {"name": "tree", "samples": 2}}}},
        ):
            try:
                load_sweep(values | change, here)
            except RuntimeError as error:
                print(error)
    """)
    for message in (
        "niceness is 20. Expected a whole number from 0 to 19.",
        "niceness is set, but the backend venv takes no niceness.",
        "agents.a.answer_file is missing.",
        "agents.a.model must name a model with OpenAI's API",
        "cli tuner takes no answer_file.",
        "the strategy tree takes no samples.",
    ):
        assert message in output


@pytest.mark.long
def test_a_cli_is_added_by_following_the_manual(project, tmp_path):
    blocks = re.findall(r"(?ms)^`([\w./]+)`:\n\n```\w+\n(.*?)^```", (ROOT / "docs/extending.md").read_text())
    files = dict(blocks)
    write_files(tmp_path / "package", files)
    use(project, pip_install(tmp_path / "package", tmp_path / "site"))
    # This is the program that the page supposes.
    project.add_program(
        "mycli",
        """[ "$1" = --version ] && exec echo mycli 0.1
touch "$MYCLI_HOME/history" || exit
echo '{"type": "session", "id": "s1"}'
python3 - "$@" <<'END'
import json, os, sys, urllib.request
body = {"model": sys.argv[sys.argv.index("--model") + 1], "messages": [{"role": "user", "content": "?"}]}
body["tools"] = [{"type": "function", "function": {"name": "shell", "parameters": {}}}]
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
answer = json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
print(json.dumps({"type": "text", "text": answer["choices"][0]["message"]["content"] + " " + sys.argv[-1]}))
END
echo 3 >method/mine.txt; bash scripts/evaluate_train.sh >&2; echo '{"done": true}' >status.json""",
    )
    with ChatModel(lambda request: Say("Steps:")) as model:
        project.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{model.url}/v1"}
        project.configure(agents=yaml.safe_load(files["sweep.yaml"])["agents"], budget={"run": {"usd": 5}})
        project.configure(papers=[{"path": "toy", "admit": False}]).sweep()
    [row] = project.table()
    assert (row["outcome"], row["fni"], row["cli_version"]) == ("finished", "100", "0.1")
    assert "Steps: 80" in (project.data.record(Run("toy", "mine", "improve", 0)).log).read_text()
