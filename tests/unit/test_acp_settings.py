"""The sweep file's keys for `acp`, Qwen Code, Kimi and Cursor, and what they make of the image."""

import hashlib
import subprocess

import pytest
from support.project import KEY

from sciworld_lib.agents.access import Credentials, needed_hosts
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.errors import UserError
from sciworld_lib.images.image import recipe
from sciworld_lib.sandboxes.network import matches

ACP = {"cli": "acp", "command": ["agent"], "model": "gpt-5.5"}
OWN = {"cli": "acp", "command": ["agent"]}
CURSOR = {"cli": "cursor", "model": "composer-2"}


def sweep_of(folder, agent, **values):
    return load_sweep({"papers": ["2502.13759"], "agents": {"a": agent}} | values, folder)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ({"cli": "acp"}, "command is missing"),
        (ACP | {"skills": ["mine"]}, "takes no skills"),
        (ACP | {"hosts": ["api.example.org"]}, "both hosts and a model"),
        (OWN | {"hosts": ["https://api.example.org"]}, "a host's name"),
        (OWN | {"price": {"input": 1, "output": 1}}, "model is missing"),
        (OWN | {"command": ["agent", "$SCIWORLD_MODEL_URL"]}, "model is missing"),
        (ACP | {"env": {"MY_URL": "${SCIWORLD_MODEL_URI}"}}, "SCIWORLD_MODEL_URI, which is never set"),
        (ACP | {"env": {"MY_KEY": "sk-123"}}, "looks like a secret"),
        (ACP | {"env": {"OPENAI_BASE_URL": "${SCIWORLD_MODEL_URL}"}}, "it is set for you"),
        ({"cli": "qwen", "model": "gpt-5.5", "effort": "none"}, "expected one of low"),
        ({"cli": "kimi", "model": "kimi-k3"}, "needs PROVIDER/MODEL"),
        ({"cli": "cursor"}, "model is missing"),
        (CURSOR | {"price": {"input": 1, "output": 1}}, "takes no price"),
        (CURSOR | {"budget": {"usd": 5}}, "takes no budget"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(tmp_path, agent, words):
    with pytest.raises(UserError) as refusal:
        sweep_of(tmp_path, agent)
    assert words in str(refusal.value)


def test_a_placeholder_is_neither_a_secret_nor_another_server(tmp_path):
    env = {"MY_API_KEY": "${SCIWORLD_MODEL_KEY}", "MY_BASE_URL": "${SCIWORLD_MODEL_URL}"}
    sweep = sweep_of(tmp_path, ACP | {"env": env, "base_url": "http://127.0.0.1:9/v1"})
    assert sweep.agents["a"].env == env and sweep.clis == ()


def test_cursor_gets_its_own_key_and_hosts_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "TEAM_KEY": KEY, "OPENAI_API_KEY": KEY[::-1]})
    sweep = sweep_of(tmp_path, CURSOR | {"api_key_env": "TEAM_KEY"})
    credentials = Credentials.find(sweep, sweep.agents["a"])
    assert (credentials.upstream, credentials.passed_through) == (None, {"CURSOR_API_KEY": KEY})
    hosts = needed_hosts(sweep.agents["a"], credentials)
    assert matches("api2.cursor.sh:443", hosts) and not matches("api.openai.com:443", hosts)


def test_a_further_cli_changes_no_image_that_lacks_it():
    assert hashlib.sha256(recipe(("gemini", "pi")).encode()).hexdigest()[:12] == "4f404dd3acbf"
    script = recipe(("qwen", "kimi", "cursor")).partition("\n%post\n")[2]
    assert "\ninstall_qwen\ninstall_kimi\ninstall_cursor\n" in script
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)
