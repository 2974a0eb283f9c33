"""The sweep file: what it accepts, and how it names a mistake."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.project import ROOT
from support.scientist import AGENTS

from sciworld_lib.config.credentials import variables
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.ids import arxiv_id, typed_id
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.schema import schema_of
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.sweep.sweep_file import overridden

LEAST = "papers: [2502.13759]\nagents: {p: {cli: paper}}\n"
CODEX = AGENTS["codex"]


def load(folder, text):
    (folder / "sweep.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_sweep(read_yaml(folder / "sweep.yaml"), folder)


@pytest.mark.parametrize("name", ["config.yaml", "cluster.yaml"])
def test_the_shipped_files_load_and_survive_storing(tmp_path, name):
    sweep = load_sweep(read_yaml(ROOT / "config" / name), ROOT)
    (tmp_path / "stored.json").write_text(sweep.dumps())
    assert Sweep.load(tmp_path / "stored.json") == sweep


def test_the_schema_and_the_reference_page_are_up_to_date():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/config-reference", "--check"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_committed_schema_checks_a_file_by_itself():
    schema = yaml.safe_load((ROOT / "config/schema.yaml").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    values = {"papers": [{"id": "2502.13759"}], "agents": {"t": {"cli": "tuner", "trials": 2}}}
    jsonschema.validate(values, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(values | {"budget": {"run": {"usds": 5}}}, schema)


def test_a_job_reads_the_stored_form_without_pydantic_or_a_search_for_plugins(tmp_path):
    agents = {"a": CODEX | {"strategy": "tree"}}
    sweep = load_sweep(
        {"papers": ["2502.13759"], "agents": agents, "writeup": {"stages": ["paper"]}}, tmp_path
    )
    (tmp_path / "stored.json").write_text(sweep.dumps())
    code = """import sys, pathlib
from sciworld_lib.config.sweep import Sweep
sweep = Sweep.load(pathlib.Path(sys.argv[1]), with_plugins=True)
print(sweep.writeup.stages, {"pydantic", "jsonschema", "yaml", "importlib.metadata"} & sys.modules.keys())"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "stored.json"], text=True)
    assert printed == "['paper'] set()\n"


def test_a_job_finds_the_plugins_that_have_moved_since_the_sweep_was_stored(tmp_path):
    values = {"papers": ["2502.13759"], "agents": {"a": CODEX}, "writeup": {"stages": ["paper"]}}
    stored = json.loads(load_sweep(values, tmp_path).dumps())
    stored["plugins"]["sciworld.sections"]["writeup"] = "sciworld_lib.gone:Writeup"
    stored["plugins"]["sciworld.agents"]["codex"] = "sciworld_lib.agents.codex:Renamed"
    del stored["plugins"]["sciworld.backends"]
    (tmp_path / "stored.json").write_text(json.dumps(stored))
    code = """import sys, pathlib
from sciworld_lib.config.plugins import BACKEND_ABILITIES
from sciworld_lib.config.sweep import Sweep
sweep = Sweep.load(pathlib.Path(sys.argv[1]), with_plugins=True)
print(sweep.writeup.stages, sweep.agents["a"].abilities.program, BACKEND_ABILITIES["venv"].__name__)"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "stored.json"], text=True)
    assert printed == "['paper'] codex Venv\n"


def test_the_stored_form_of_an_earlier_release_still_loads(tmp_path):
    agents = {"t": {"cli": "tuner", "trials": 4}, "s": {"cli": "tuner", "strategy": {"name": "tree", "m": 2}}}
    sweep = load_sweep({"papers": ["2502.13759"], "agents": agents}, tmp_path)
    stored = json.loads(sweep.dumps())
    del stored["plugins"], stored["options"]
    flat = {"name": "tree", "workers": 1, "m": 2, "delta": 0.05, "selection": "bavt", "repeats": 1}
    stored["agents"] = {
        "t": {"label": "t", "cli": "tuner", "trials": 4, "strategy": None},
        "s": {"label": "s", "cli": "tuner", "trials": None, "strategy": flat | {"reflector": None}},
    }
    (tmp_path / "stored.json").write_text(json.dumps(stored))
    assert Sweep.load(tmp_path / "stored.json") == sweep


@given(st.integers(8, 40), st.integers(1, 12), st.integers(1, 9999), st.sampled_from(
    ["{}", "arXiv:{}v2", " https://arxiv.org/abs/{} ", "arxiv.org/pdf/{}v1.pdf", "https://doi.org/10.48550/arXiv.{}"]
))  # fmt: skip
def test_every_spelling_of_an_id(year, month, number, spelling):
    plain = f"{year:02}{month:02}.{number:0{5 if year >= 15 else 4}}"
    assert arxiv_id(spelling.format(plain)) == plain
    assert arxiv_id(str(float(plain))) == plain


def test_ids_and_commits_that_yaml_takes_for_numbers(tmp_path):
    sweep = load(
        tmp_path, "papers: [2502.13750, {id: 1412.6980, commit: 0123456}]\nagents: {p: {cli: paper}}"
    )
    assert [(paper.id, paper.commit) for paper in sweep.papers.values()] == [
        ("2502.13750", None),
        ("1412.6980", "0123456"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LEAST + "budgets: {run: {usd: 5}}", ["budgets", "Did you mean budget?"]),
        (LEAST + "budget: {run: {usd: $50}}", ["budget.run.usd", "'$50'", "plain number"]),
        (LEAST + "budget: {run: {usd: .nan}}", ["budget.run.usd", "nan"]),
        (LEAST + "budget: {sweep: {usd: 50}}", ["budget.sweep.usd", "budget.run.usd is missing"]),
        (LEAST + "modes: [inovate]", ["modes[0]", "'inovate'", "Did you mean innovate?"]),
        (LEAST + "resources: {memory: 32}", ["resources.memory", "32", "unit"]),
        (LEAST + "resources: {time: 12:00}", ["resources.time", "12:00", "12h"]),
        (LEAST + "seeds: 1\nseeds: 2", ["line 4", "'seeds' stands twice"]),
        (LEAST + "seeds: 10000000000", ["seeds", "up to 1000"]),
        (LEAST + "prompts: {improve: mine.md}", ["prompts.improve", "{file: mine.md}"]),
        ("papers: [examples/x]\nagents: {p: {cli: paper}}", ["papers[0]", "{path: FOLDER}"]),
        ("papers: [2502.13759, arXiv:2502.13759v2]\nagents: {p: {cli: paper}}", ["papers[1]", "papers[0]"]),
        ("papers: [{id: ../up, path: x}]\nagents: {p: {cli: paper}}", ["papers[0]", "'../up'"]),
        ("papers: [2502.13759]\nagents: {a: {cli: claude}}", ["agents.a.cli", "Did you mean claude-code?"]),
        ("papers: [2502.13759]\nagents: {a: {cli: codex}}", ["agents.a.model is missing"]),
        ("papers: [2502.13759]\nagents: {'a b': {cli: paper}}", ["'a b'", "letters"]),
        ("papers: [2502.13759]\nagents: {a: {cli: paper, env: {MY_KEY: x}}}", ["MY_KEY", "passthrough_env"]),
        (LEAST + "budget:\xa0\n  run: {usd: 5}", ["line 3 has a non-breaking space"]),
        (f"```yaml\n{LEAST}```", ["line 1", "remove the ``` lines"]),
        ("", ["holds no keys"]),
        (LEAST.encode("utf-16"), ["not UTF-8"]),
    ],
)
def test_an_error_names_the_key_the_value_and_the_fix(tmp_path, text, words):
    with pytest.raises(UserError) as error:
        load(tmp_path, text)
    assert [word for word in words if word not in str(error.value)] == []


TOKEN = "ghp_x7Kq2mZ9vB4nL8cR1tY6wE3uI5oP0aSdFgHj"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"papers": [{"git": f"https://me:{TOKEN}@example.org/lab/x.git"}]}, "git holds a password"),
        ({"papers": [{"git": f"https://{TOKEN}@example.org/lab/x.git"}]}, "git holds a password"),
        ({"papers": [{"git": f"https://{TOKEN}:@example.org/lab/x.git"}]}, "git holds a password"),
        ({"agents": {"a": CODEX | {"api_key_env": TOKEN}}}, "api_key_env is what looks like a secret"),
        ({"passthrough_env": [f"MY_TOKEN={TOKEN}"]}, "passthrough_env[0] is what looks like a secret"),
    ],
)
def test_a_pasted_token_is_refused_and_not_repeated(tmp_path, change, said):
    with pytest.raises(UserError) as error:
        load_sweep(yaml.safe_load(LEAST) | change, tmp_path)
    assert said in str(error.value) and TOKEN not in str(error.value)


def test_a_git_url_may_name_its_user(tmp_path):
    assert load(tmp_path, "papers: [{git: 'https://me@example.org/x.git'}]\nagents: {p: {cli: paper}}").papers


@given(
    st.sampled_from(list(schema_of(Sweep)["properties"])),
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=6),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(
                st.sampled_from(["id", "path", "cli", "run", "usd", "file", "time"]), inner, max_size=2
            )
        ),
        max_leaves=5,
    ),
)
def test_any_value_gives_a_sweep_or_a_message(key, value):
    try:
        sweep = load_sweep(
            {"papers": ["2502.13759"], "agents": {"p": {"cli": "paper"}}, key: value}, ROOT / "none"
        )
    except UserError as error:
        assert str(error)
    else:
        assert next(sweep.runs())


@pytest.mark.parametrize(
    "sheet",
    [
        "id,gpus,memory\n2502.1375,1,32G\n2506.14212,,\n",
        "\ufeffID; GPUs; Memory\r\n2502,1375;1,0;32G\r\n\r\n2506.14212;;\r\n;;\r\n",
        'Our papers\nid\tgpus\tmemory\t\n"2502.13750"\t1\t32 GB\t\narXiv:2506.14212',
    ],
)
def test_a_sheet_as_spreadsheets_save_it(tmp_path, sheet):
    (tmp_path / "papers.csv").write_bytes(sheet.encode())
    papers = load(tmp_path, "papers: papers.csv\nagents: {p: {cli: paper}}").papers
    assert [(p.id, p.gpus, p.memory_mb) for p in papers.values()] == [
        ("2502.13750", 1, 32768),
        ("2506.14212", 0, 8192),
    ]


def test_a_sheets_error_names_its_line(tmp_path):
    (tmp_path / "papers.csv").write_text("id,gpus\n2502.13759,1\n2506.14212,two\n")
    with pytest.raises(UserError, match=r"papers\.csv:3\.gpus is 'two'"):
        load(tmp_path, "papers: papers.csv\nagents: {p: {cli: paper}}")


def test_a_sheet_without_papers_is_named(tmp_path):
    (tmp_path / "papers.csv").write_text("id,gpus\n")
    with pytest.raises(UserError, match=r"papers\.csv has no paper below its header"):
        load(tmp_path, "papers: papers.csv\nagents: {p: {cli: paper}}")


def test_the_environment_outranks_dotenv(tmp_path, monkeypatch):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfexport FIRST='a$b'\r\nSECOND=file\r\n")
    monkeypatch.setenv("SECOND", "environment")
    found = variables(tmp_path)
    assert (found["FIRST"], found["SECOND"]) == ("a$b", "environment")


@given(st.text(max_size=30))
def test_an_id_is_never_a_path(text):
    try:
        paper = typed_id(text)
    except UserError:
        return
    assert "/" not in paper and not paper.startswith(".") and paper in text


def test_an_override_finds_a_label_with_a_dot():
    values = {"agents": {"gpt-5": {}, "gpt-5.5": {"cli": "codex"}}}
    agents = overridden(values, "agents.gpt-5.5.budget.usd", 5)["agents"]
    assert agents == {"gpt-5": {}, "gpt-5.5": {"cli": "codex", "budget": {"usd": 5}}}
    assert list(overridden(values, "agents.gpt-5", None)["agents"]) == ["gpt-5.5"]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            CODEX | {"strategy": "tre"},
            "strategy is 'tre'. Expected single, linear or tree. Did you mean tree?",
        ),
        (CODEX | {"strategy": {"name": "linear", "m": 2}}, "the strategy linear takes no m"),
        (CODEX | {"strategy": {"name": "tree", "selection": "best"}}, "Expected bavt, uct, greedy or random"),
        (
            CODEX | {"strategy": {"name": "tree", "reflector": "b"}},
            "reflector is 'b', which is no agent's label",
        ),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "codex"}}}, "reflector.model is missing"),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "cdex"}}}, "Did you mean codex?"),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "paper"}}}, "can't plan"),
        (
            CODEX | {"strategy": {"name": "tree", "reflector": CODEX | {"strategy": "tree"}}},
            "has no strategy",
        ),
        ({"cli": "paper", "strategy": "linear"}, "cli paper only submits"),
        ({"cli": "tuner", "strategy": "linear", "trials": 3}, "Set budget.run.turns instead"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(project, agent, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_sweep(project.config | {"agents": {"a": agent}}, project.folder)


def test_a_strategy_is_pinned_stored_and_written_back_and_single_is_as_none(project):
    agents = {"plain": CODEX, "single": CODEX | {"strategy": "single"}}
    agents["a"] = {"cli": "tuner", "strategy": {"name": "tree", "m": 2, "reflector": "plain"}}
    sweep = load_sweep(project.config | {"agents": agents}, project.folder)
    assert sweep.pinned_agent("single") == sweep.pinned_agent("plain")
    assert set(sweep.pinned_agent("plain")) == {"cli", "model", "effort", "trials", "command"}
    assert sweep.agents["a"].is_paid and not sweep.agents["a"].is_control
    (stored := project.folder / "stored.json").write_text(sweep.dumps())
    assert Sweep.load(stored) == sweep
    assert load_sweep(sweep_values(sweep), project.folder).pinned_agent("a") == sweep.pinned_agent("a")


@pytest.mark.parametrize(
    ("writeup", "words"),
    [
        ({"stages": ["papers"]}, "Did you mean paper?"),
        ({"stages": ["review"], "agent": {"cli": "codex", "model": "m"}}, "review, which needs paper"),
        ({"stages": ["paper"]}, "A control can't write"),
        ({"stages": ["paper"], "agent": "tunr"}, "Did you mean tuner?"),
        ({"stages": ["paper"], "agent": {"cli": "codex"}}, "writeup.agent.model is missing"),
    ],
)
def test_a_mistake_in_the_config(tmp_path, writeup, words):
    with pytest.raises(UserError, match=words.replace("?", r"\?")):
        load_sweep(
            {"papers": [{"path": "x"}], "agents": {"tuner": {"cli": "tuner"}}, "writeup": writeup}, tmp_path
        )


def test_a_change_of_a_files_values_does_not_reach_its_next_reader(tmp_path):
    file = tmp_path / "sweep.yaml"
    file.write_text("papers: [{path: a}]\n")
    read_yaml(file)["papers"][0]["path"] = "b"
    assert read_yaml(file) == {"papers": [{"path": "a"}]}
