"""sw doctor on keys, logins and context windows."""

import json

import pytest
from support import model_server
from support.clouds import ACCESS_KEY, AWS_KEYS, NO_METADATA, SECRET_KEY, framed, signer_of
from support.doctor import FILE
from support.gateway import error, message, raw_server, whole
from support.logins import vendor_of
from support.model_server import ScriptedModel
from support.project import KEY
from support.scientist import AGENTS, MORE_AGENTS, connect

OWN = {"cli": "command", "command": ["true"]}


@pytest.fixture(autouse=True)
def quick_programs(project):
    for program in ("claude", "codex", "gemini", "pi"):
        project.add_program(program, "echo 1.2.3")
    for program in ("sbatch", "sinfo"):
        project.add_program(program, "exit 1")
    project.config["site"]["account"] = "lab"


def findings(project, check, *options):
    """The sweep names a Slurm account and Slurm is down, so there is always a problem."""
    found = project.sw_json("doctor", *FILE, *options, status=1)
    assert KEY not in str(found)
    return [
        f"{one['status']}: {one['message']} {one['fix']}" for one in found if one["check"] in check.split()
    ]


def test_a_slurm_that_is_down_fails_only_a_sweep_that_is_meant_for_it(project):
    project.configure(agents={"a": {"cli": "paper"}})
    assert findings(project, "slurm")[0].startswith("problem: sinfo gives no answer")
    del project.config["site"]["account"]
    found = project.configure().sw_json("doctor", *FILE)
    assert [one["status"] for one in found if one["check"] == "slurm"] == ["warning"]
    # Such a sweep runs here, so this machine's GPUs count.
    project.add_gpus(1)
    [shortage] = findings(project.configure(papers=[{"path": "toy", "gpus": 2}]), "gpus")
    assert shortage.startswith("problem: Here")


def test_each_key_is_tried_with_one_tiny_request_and_only_on_demand(project):
    agents = AGENTS | {"twin": AGENTS["claude"] | {"effort": "low"}, "gemini": MORE_AGENTS["gemini"]}
    agents |= {"own": OWN | {"model": "gpt-5.5"}, "vague": {"cli": "claude-code", "model": "opus"}}
    with ScriptedModel(None) as model:
        connect(project, model)
        project.configure(agents=agents | {"control": {"cli": "paper"}})
        assert "ok: claude has ANTHROPIC_API_KEY " in findings(project, "credentials key")
        assert not model.bill.requests
        found = findings(project, "key", "--keys")
    assert [line.split(" reaches ")[0] for line in found] == [f"ok: {label}" for label in agents]
    assert "gpt-5.5 with OPENAI_API_KEY (1107 tokens, $" in found[1] and "in place of" in found[-1]
    asked = [(request.protocol, request.key, request.output_limit) for request in model.bill.requests]
    assert asked == [
        ("anthropic", KEY, 16),
        ("openai", KEY[::-1], 16),
        ("google", KEY, 16),
        ("chat", KEY[::-1], 16),
        ("anthropic", KEY, 16),
    ]


def test_a_failure_is_classified_and_has_its_mend(project, dead_url):
    cases = {
        "auth": (error(401, f"Bad key {KEY}"), "problem: auth got auth: 401", "It has LAB_KEY"),
        "spent": (error(400, "Your credit balance is too low"), "problem: spent got billing", "Add credit"),
        "typo": (error(404, "No such model"), "problem: typo got unknown model", "agents.typo.model"),
        "busy": (error(429, "Slow down"), "warning: busy got rate limit", "The key works"),
        "page": (whole({"welcome": True}), "problem: page got outage", "is up"),
        "down": (None, "problem: down got outage", dead_url.removeprefix("http://")),
    }
    project.env["LAB_KEY"] = KEY
    with raw_server(lambda request: cases[request.body["model"].removeprefix("claude-")][0]) as server:
        agents = {
            label: OWN
            | {"model": f"claude-{label}", "api_key_env": "LAB_KEY"}
            | {"base_url": server.url if reply else dead_url}
            for label, (reply, *_) in cases.items()
        }
        agents["unset"] = agents["auth"] | {"api_key_env": "NO_SUCH_KEY"}
        found = findings(project.configure(agents=agents), "key", "--keys")
    for line, (_, start, mend) in zip(found, cases.values(), strict=True):
        assert line.startswith(start) and mend in line, line
    assert len(server.requests) == 5


def test_a_login_is_named_refreshed_and_tried(project):
    with vendor_of("claude-code", project.home) as vendor, raw_server(whole({"input_tokens": 9})) as server:
        vendor.log_in(seconds=-1)
        project.env |= vendor.variables | {"ANTHROPIC_BASE_URL": server.url}
        project.configure(agents={"a": AGENTS["claude"]})
        named, tried = findings(project, "credentials key", "--keys")
        assert named == f"ok: a has the login in {vendor.file} " and tried.startswith("ok: a reaches")
        assert [request.headers["authorization"] for request in server.requests] == [
            f"Bearer {vendor.stored[0]}"
        ]
        vendor.log_in(seconds=-1)
        vendor.refresh = "spent"
        (ended,) = findings(project, "key", "--keys")
    assert ended.startswith("problem: a got auth") and "claude auth login" in ended


def test_a_clouds_key_is_tried_as_the_cloud_wants_it(project):
    with raw_server(framed(message().chunks)) as server:
        project.env |= AWS_KEYS | NO_METADATA | {"AWS_REGION": "us-west-2"}
        project.env["ANTHROPIC_BEDROCK_BASE_URL"] = server.url
        project.configure(agents={"a": OWN | {"model": "bedrock/us.anthropic.claude-opus-4-6-v1"}})
        named, tried = findings(project, "credentials key", "--keys")
    assert "AWS_SECRET_ACCESS_KEY" in named and tried.startswith("ok: a reaches")
    assert SECRET_KEY not in named + tried and signer_of(server.requests[0])[0] == ACCESS_KEY


def test_a_window_too_small_for_the_cli_is_found_without_a_request(project):
    agents = {
        "none": AGENTS["claude"] | {"context_window": 8192},
        "tight": AGENTS["codex"] | {"context_window": 12288},
        "fits": MORE_AGENTS["pi"] | {"context_window": 8192},
    }
    none, tight = findings(project.configure(agents=agents), "window")
    assert none.startswith("problem: agents.none.context_window is 8,192") and "or use pi" in none
    assert tight.startswith("warning: agents.tight") and "at least 18,000" in tight


@pytest.mark.parametrize(
    "path, document",
    [
        ("/v1/models", {"data": [{"id": "other", "max_model_len": 9}, {"id": "m", "max_model_len": 8192}]}),
        ("/props?model=m", {"default_generation_settings": {"n_ctx": 8192}}),
    ],
)
def test_a_server_that_says_its_window_is_believed(project, monkeypatch, path, document):
    def get(handler):
        is_known = handler.path == path and handler.headers["authorization"] == f"Bearer {KEY}"
        handler.respond(
            model_server.Response(200, "application/json", json.dumps(document if is_known else {}))
        )

    monkeypatch.setattr(model_server.Handler, "do_GET", get)
    project.env["LAB_KEY"] = KEY
    with ScriptedModel(None) as model:
        server = {"base_url": f"{model.url}/v1", "api_key_env": "LAB_KEY"}
        pi = server | {"cli": "pi", "model": "lab/m"}
        agents = {"right": pi | {"context_window": 8192}, "over": pi | {"context_window": 32768}}
        agents |= {"untold": pi, "codex": server | {"cli": "codex", "model": "m"}}
        right, over, untold, codex = findings(project.configure(agents=agents), "window", "--keys")
    assert right == "ok: The server of right holds 8,192 tokens "
    assert "is 32,768. Set agents.over.context_window to 8192" in over
    assert "has not been told" in untold and "codex's first prompt" in codex
