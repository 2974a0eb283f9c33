"""The real CLIs, in a workspace or with a state that would keep them from starting."""

import os
import shutil

from support.model_server import Say, ScriptedModel, Shell
from support.papers import submit
from support.scientist import EVERY_AGENT, PRICE, connect, score_without_reflecting

SETTINGS = (
    ".claude/settings.json .claude.json .mcp.json .codex/config.toml .gemini/settings.json opencode.json "
    ".opencode/opencode.json .pi/settings.json .env .git/config .npmrc package.json"
)
SPOIL = f"for name in {SETTINGS}; do mkdir -p $(dirname $name); echo '{{ [ half' >$name; done"


def scripted(first, between=lambda: None):
    """Runs `first` and ends its turn, with a call of `between`. In a later turn it submits."""
    steps = iter([Shell(first), None, Shell(submit())])

    def script(_):
        if (step := next(steps, Say("Done."))) is None:
            between()
        return step or Say("So far.")

    return script


def configured(project, label, model):
    connect(project, model)
    return project.configure(
        agents={label: EVERY_AGENT[label] | {"price": PRICE}}, budget={"run": {"turns": 3}}
    )


def test_an_agent_whose_files_keep_its_cli_from_starting_is_scored_as_it_stands(project):
    project.config["recovery"]["failures"] = 1
    with ScriptedModel(scripted(f"echo 2.5 >method/mine.txt; {SPOIL}")) as model:
        result = configured(project, "gemini", model).jobs()
    assert (result["fni"], len(model.requests)) == (50, 2)
    assert "the agent's files keep gemini from starting" in result["reason"]


def test_a_cli_that_starts_nowhere_any_more_leaves_its_run_open(project):
    broken = project.shared / "broken"
    project.add_program("codex", f'[ ! -e {broken} ] || exit 3; exec {shutil.which("codex")} "$@"')
    project.config["bind_paths"].append(os.environ["SCIWORLD_TESTBED"])
    with ScriptedModel(scripted("true", broken.touch)) as model:
        configured(project, "codex", model).jobs("fetch", "setup")
        assert "harness_error: codex failed 3 times" in project.job("main", status=1)
    assert len(model.requests) == 2


def test_a_spoilt_state_is_begun_anew(project):
    def spoil():
        for path in project.record().cli_state.rglob("*"):
            if path.is_file() and not path.is_symlink():
                path.unlink()
                path.mkdir()

    with ScriptedModel(scripted("true", spoil)) as model:
        configured(project, "codex", model).jobs("fetch", "setup", "main")
        assert score_without_reflecting(project)["fni"] == 100
    assert "crashed" in [turn.ending for turn in project.state().turns.values()]
