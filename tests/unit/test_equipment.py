"""An agent's provider, servers and image, from its settings. No CLI is started."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.papers import submit
from support.project import KEY, ROOT, shell_agent
from support.scientist import AGENTS, MORE_AGENTS

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.adapters import PROGRAMS, on_host
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.plugins import model_clis
from sciworld_lib.errors import UserError
from sciworld_lib.files.masks import Mask
from sciworld_lib.images.image import Image, recipe
from sciworld_lib.sweep.preflight import credentials_problem

CLAUDE, CODEX, GEMINI, PI = AGENTS["claude"], AGENTS["codex"], MORE_AGENTS["gemini"], MORE_AGENTS["pi"]
LAB, URL = "http://127.0.0.1:9/v1", "http://127.0.0.1:9/mcp"


def sweep_of(folder, *agents, **values):
    return load_sweep(
        {"papers": ["2502.13759"], "agents": dict(zip("abc", agents, strict=False))} | values, folder
    )


def serving(**server):
    return CODEX | {"mcp": {"notes": server}}


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    """Writes the only variables that there are."""
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    return lambda **values: (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in values.items()))


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (PI | {"web_search": True}, "pi has no web tool"),
        (PI | {"model": "gpt-oss-120b"}, "needs PROVIDER/MODEL"),
        (PI | {"effort": "high", "temperature": 0}, "a Claude that thinks"),
        (PI | {"context_window": 4096, "max_output": 4096}, "leaves no room"),
        ({"cli": "command", "command": ["a"], "temperature": 0}, "model is missing"),
        (PI | {"model": "lab/qwen3"}, "Set agents.a.base_url"),
        (GEMINI | {"effort": "high"}, "gemini can't set it"),
        (MORE_AGENTS["evoscientist"] | {"effort": "high"}, "evoscientist can't set it"),
        ({"cli": "tuner", "skills": ["mine"]}, "agents.a.skills"),
        (shell_agent(submit()) | {"mcp": {"notes": {"url": URL}}}, "agents.a.mcp"),
        (CODEX | {"base_url": "http://me:secret@127.0.0.1:9"}, "base_url holds a login"),
        (CODEX | {"base_url": LAB, "env": {"OPENAI_BASE_URL": LAB}}, "both base_url and env"),
        (CODEX | {"skills": ["https://me:secret@127.0.0.1:9/skills.git"]}, "skills[0] holds a login"),
        (CODEX | {"skills": [{"path": "mine", "commit": "0f9b64c"}]}, "both path and commit"),
        (serving(), "mcp.notes.command is missing"),
        (serving(transport="websocket", url=URL), "stdio, http or sse"),
        (serving(url=URL, command=["notes"]), "http takes no command"),
        (serving(url=URL, headers={"Authorization": "Bearer abc"}), "Authorization looks like a secret"),
        (serving(url=URL, headers={"X-Api-Key": "abc"}), "X-Api-Key looks like a secret"),
        (serving(url=URL, headers={"Access-Token-Id": "abc"}), "Access-Token-Id looks like a secret"),
        (serving(url=f"{URL}?api_key=abc"), "url has a secret in api_key"),
        (serving(command=["notes"], env={"NOTES_TOKEN": "abc"}), "NOTES_TOKEN looks like a secret"),
        (serving(command=["notes", "${PORT:?}"]), "command[1] has a ${ that is no ${NAME}"),
        (serving(url=URL, expose_to=["main"]), "executor or reflector"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, agent, words):
    with pytest.raises(UserError) as error:
        sweep_of(tmp_path, agent)
    assert words in str(error.value)


def test_a_variable_is_needed_and_masked_and_its_value_is_never_stored(tmp_path, dotenv):
    sweep = sweep_of(tmp_path, serving(url=URL, headers={"Authorization": "Bearer ${NOTES}"}))
    dotenv(OPENAI_API_KEY=KEY)
    assert "agents.a.mcp.notes needs NOTES, which is not set" in credentials_problem(sweep, sweep.agents["a"])
    dotenv(OPENAI_API_KEY=KEY, NOTES=KEY[::-1])
    assert credentials_problem(sweep, sweep.agents["a"]) is None
    assert Credentials.find(sweep, sweep.agents["a"]).mask.is_in(KEY[::-1].encode())
    assert KEY[::-1] not in sweep.dumps() and "${NOTES}" in sweep.dumps()
    assert load_sweep(sweep_values(sweep), tmp_path).agents == sweep.agents


@pytest.mark.parametrize(
    ("agent", "given"),
    [
        (CODEX, {"authorization": "Bearer openai"}),
        (CODEX | {"api_key_env": "LAB_KEY"}, {"authorization": "Bearer lab"}),
        (CLAUDE, {"x-api-key": "none"}),
        (PI | {"model": "lab/qwen3"}, {"authorization": "Bearer none"}),
    ],
)
def test_a_base_url_gets_the_key_that_is_meant_for_it(tmp_path, dotenv, agent, given):
    dotenv(OPENAI_API_KEY="openai", OPENAI_BASE_URL=URL, LAB_KEY="lab")
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/.credentials.json").write_text("{}")
    sweep = sweep_of(tmp_path, agent | {"base_url": LAB})
    upstream = Credentials.find(sweep, sweep.agents["a"]).upstream
    assert (upstream.address, upstream.signature()) == (LAB, given)


@pytest.mark.parametrize(
    ("server", "problem"),
    [("http://node:8000", None), ("", "needs SERVER, which is not set"), ("node:8000", "gives no address")],
)
def test_a_base_url_may_come_from_a_variable(tmp_path, dotenv, server, problem):
    dotenv(SERVER=server)
    sweep = sweep_of(tmp_path, PI | {"model": "qwen3", "base_url": "${SERVER}/v1"})
    upstream = Credentials.find(sweep, sweep.agents["a"]).upstream
    assert problem in upstream.problem() if problem else upstream.address == "http://node:8000/v1"


def test_an_agent_without_equipment_has_only_the_earlier_pins(tmp_path):
    sweep = sweep_of(tmp_path, CODEX | {"base_url": LAB, "web_search": False, "skills": [], "mcp": {}})
    # Their order goes into a hash.
    assert repr(sweep.pinned_agent("a")) == (
        "{'cli': 'codex', 'model': 'gpt-5.5', 'effort': None, 'trials': None, 'command': []}"
    )


@pytest.mark.parametrize(
    ("agents", "more", "clis"),
    [
        ([CLAUDE, CODEX], {}, ["claude-code", "codex"]),
        ([CODEX, {"cli": "paper"}], {}, ["codex"]),
        ([PI, GEMINI], {}, ["gemini", "pi"]),
        ([{"cli": "paper"}], {}, []),
        ([shell_agent(":")], {}, ["claude-code", "codex"]),
        ([shell_agent(":")], {"image_clis": ["opencode", "evoscientist"]}, ["opencode", "evoscientist"]),
    ],
)
def test_the_image_holds_only_the_clis_that_a_sweep_uses(tmp_path, agents, more, clis):
    text = recipe(Image.of(sweep_of(tmp_path, *agents, backend="apptainer", **more)).clis)
    # What runs: the functions are only defined.
    steps = re.sub(r"(?ms)^\w+\(\) \{.*?^\}$", "", text.partition("\n%post\n")[2])
    assert [
        cli for cli in model_clis() if re.search(rf"(/|install_){cli.replace('-', '.')}\b", steps)
    ] == clis


def test_an_image_with_both_default_clis_goes_on_serving(tmp_path):
    both = Image.of(sweep_of(tmp_path, CLAUDE, CODEX, backend="apptainer"))
    assert recipe(both.clis) == (ROOT / "envs/agent.def").read_text()
    one, other = (sweep_of(tmp_path, agent, backend="apptainer") for agent in (CODEX, PI))
    assert Image.of(one).name != both.name
    both.folder.mkdir(parents=True)
    (both.folder / both.short_name).touch()
    assert Image.of(one).name == both.name != Image.of(other).name


def test_a_secret_is_masked_in_a_database_that_a_kill_left_open(tmp_path):
    live, left = tmp_path / "live", tmp_path / "left"
    secret = KEY * 3
    live.mkdir(), left.mkdir()
    with closing(sqlite3.connect(live / "state.db", isolation_level=None)) as database:
        database.executescript("pragma page_size = 512; pragma journal_mode = wal; create table said (text)")
        # At every place in a page, and across its end.
        rows = [("-" * 600 + "." * offset + secret + "-" * 700,) for offset in range(0, 520, 7)]
        database.executemany("insert into said values (?)", [*rows, ("later",)])
        for file in live.iterdir():
            (left / file.name).write_bytes(file.read_bytes())
    Mask([secret]).folder(left)
    with closing(sqlite3.connect(left / "state.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        texts = [text for (text,) in database.execute("select text from said")]
    assert (len(texts), texts[-1]) == (len(rows) + 1, "later")
    assert not any(secret in text for text in texts)
    assert not any(secret.encode() in file.read_bytes() for file in left.iterdir())


def test_a_commands_file_is_found_at_any_depth_and_a_prompt_in_any_script_stays_text(tmp_path):
    deep = f"{'a' * 200}/{'b' * 200}/agent.py"
    (tmp_path / deep).parent.mkdir(parents=True)
    (tmp_path / deep).touch()
    prompts = ["\u5b9e\u9a8c" * 60, "Try it. " * 1000]
    argv, files = on_host(tmp_path, ["python3", deep, *prompts])
    assert (argv, files) == (["python3", str(tmp_path / deep), *prompts], [tmp_path / deep])


@pytest.mark.parametrize("result", [{}, None, {"capabilities": {"tools": {}}, "tools": [{}]}])
def test_an_mcp_server_whose_answers_are_malformed_is_named_without_a_traceback(tmp_path, result):
    server = f"""import json, sys
for message in map(json.loads, sys.stdin):
    print(json.dumps({{"id": message.get("id"), "result": {result!r}}}), flush=True)"""
    plan = {"name": "n", "transport": "stdio", "command": [sys.executable, "-S", "-c", server]}
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"env": {}, "tools": ["*"]}))
    bridge = [sys.executable, "-I", "-S", PROGRAMS / "mcp_bridge.py", tmp_path / "plan.json", "--try"]
    trial = subprocess.run(bridge, capture_output=True, text=True)
    assert trial.returncode == 1
    assert trial.stderr.startswith("the MCP server n can't be used: its answer does not follow the protocol")
