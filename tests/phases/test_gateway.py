"""Whole runs of a program that has a model: how they end, what they cost, and what the agent can see."""

import json
import signal

import pytest
from support.backends import one_engine
from support.gateway import Reply, error, message, raw_server
from support.papers import submit, write_files
from support.project import KEY, QUICK, wait_for

from sciworld_lib.agents.transcript import turn_entries

# It runs the model's commands until the model has none. It crashes when it is refused, as most programs do.
AGENT = """\
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
while os.environ["SCIWORLD_PHASE"] == "main":
    body = {"model": os.environ["SCIWORLD_MODEL"], "stream": True, "messages": messages, "tools": [{}]}
    url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", os.environ["ANTHROPIC_API_KEY"]
    lines = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key}))
    deltas = [json.loads(line[5:]).get("delta", {}) for line in lines if line.strip()]
    if not (calls := [json.loads(delta["partial_json"]) for delta in deltas if "partial_json" in delta]):
        break
    ran = subprocess.run(["bash", "-c", calls[0]["command"]], capture_output=True, text=True)
    result = {"type": "tool_result", "tool_use_id": "call-1", "content": ran.stdout + ran.stderr}
    messages += [{"role": "assistant", "content": []}, {"role": "user", "content": [result]}]
"""
SUBMITS = (message(command=submit()), message("Submitted."))
METHOD = message(command="echo 4 >method/mine.txt")


@pytest.fixture
def serve(project):
    """Starts a server with these replies, and gives the project an agent that asks it."""
    servers = []

    def start(*replies, **config):
        servers.append(opened := raw_server(*replies))
        server = opened.__enter__()
        write_files(project.folder, {"agent.py": AGENT, ".env": f"ANTHROPIC_API_KEY={KEY}\n"})
        project.env["MODEL_HOST"] = server.url.removeprefix("http://")
        # `env` finds the workspace's Python. The host's may be a wrapper that is slow to start.
        agent = {"cli": "command", "command": ["env", "python3", "agent.py"], "model": "claude-opus-4-6"}
        agent |= {"base_url": "http://${MODEL_HOST}", "price": {"input": 0, "output": 1000}}
        project.configure(agents={"a": agent}, **config)
        return server

    yield start
    for opened in servers:
        opened.__exit__(None, None, None)


def work(project):
    """Takes the run to the end of its main phase, and returns its state."""
    project.jobs("fetch", "setup", "main")
    return project.state()


def endings(project):
    return [turn.ending for turn in project.state().turns.values() if turn.phase == "main"]


def last_result(request):
    return request.body["messages"][-1]["content"][0]["content"]


def test_the_agent_finds_the_key_nowhere_and_cannot_pass_the_gateway(project, backend, serve):
    # The pattern is not the key itself, or the search would find its own command line.
    pattern = f"'{KEY[:9]}[{KEY[9]}]{KEY[10:]}'"
    places = '/proc/[0-9]*/{environ,cmdline} ~ "${SCIWORLD_BUDGET%/*}" "$TMPDIR" /sciworld'
    search = f"env | grep {pattern}; grep -lars {pattern} {places} {project.folder}"
    direct = "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", %s))'"
    server = serve(
        message(command=f"{search}; echo $ANTHROPIC_API_KEY"),
        lambda _: message(command=direct % server.server_port),
        *SUBMITS,
        passthrough_env=[*project.config["passthrough_env"], "ANTHROPIC_API_KEY", "SAME_KEY"],
    )
    project.env["SAME_KEY"] = f"Bearer {KEY}"
    state = work(project)
    [token] = last_result(server.requests[1]).split()
    assert token.startswith("sciworld-") and "Error" in last_result(server.requests[2])
    assert {request.headers["x-api-key"] for request in server.requests} == {KEY}
    assert state.main["outcome"] == "finished"
    assert (state.usage.requests, state.usage.usd) == (4, pytest.approx(0.028))
    assert project.files_holding(token, "data") == []
    steps = list(turn_entries(project.record(), 1, "command"))
    assert [step.kind for step in steps] == ["prompt", *["call", "result"] * 3, "text"]


@one_engine
def test_the_gateway_is_reached_with_the_whole_network_and_a_sites_proxy(project, backend, serve):
    serve(*SUBMITS, papers=[{"path": "toy", "network": True}])
    project.env |= {"http_proxy": "http://127.0.0.1:1", "no_proxy": "example.org"}
    work(project)
    assert endings(project) == ["finished"]


def test_an_agent_is_told_its_caps_and_is_scored_as_it_stands_at_one(project, serve):
    server = serve(
        METHOD, message(command='cat "$SCIWORLD_BUDGET"'), budget={"run": {"requests": 4, "usd": 1}}
    )
    result = project.jobs()
    assert (result["outcome"], result["fni"], len(server.requests)) == ("out_of_budget", 200, 4)
    assert result["reason"] == "the cap of 4 requests was reached"
    assert "You have $1, and 4 requests." in server.requests[0].body["messages"][0]["content"]
    assert json.loads(last_result(server.requests[2])) == {"usd": 0.986, "requests": 2, "turns": 199}


def test_a_request_without_a_price_hides_nothing_from_the_pause(project, serve):
    dear = [message(command=f"echo {n}", output=2_000_000) for n in range(2)]
    server = serve(dear[0], message(command="true", model="claude-mystery-1"), dear[1], *SUBMITS)
    project.config["agents"]["a"]["model"] = "claude-mystery-1"
    del project.config["agents"]["a"]["price"]
    project.configure().jobs("fetch", "setup")
    assert "paused at $100" in project.job("main", status=None) and len(server.requests) == 3


@pytest.mark.long
def test_a_model_that_ends_every_turn_badly_is_scored_as_it_stands(project, serve):
    flagged = error(400, "Your prompt was flagged", "invalid_prompt")
    server = serve(
        METHOD, message(stop="refusal"), flagged, message(stop="max_tokens"), message(command="true")
    )
    result = project.jobs()
    assert endings(project) == ["refused", "refused", "cut_off", "looped"]
    assert (result["outcome"], result["fni"]) == ("finished", 200) and "refused" not in result["flags"]
    assert len(server.requests) <= 4 + 31
    prompts = [request.body["messages"][0]["content"] for request in server.requests[2:]]
    assert all("Your last turn ended badly" in prompt for prompt in prompts)


def test_a_bad_turn_counts_against_the_cap_on_turns(project, serve):
    server = serve(METHOD, message(stop="refusal"), budget={"run": {"turns": 1}})
    assert work(project).main["outcome"] == "out_of_budget" and len(server.requests) == 2


@pytest.mark.long
def test_a_providers_failure_is_no_crash_and_costs_no_turn(project, serve):
    serve(
        *(METHOD, error(400, "Bad block")),
        *(METHOD, error(413, "Too long")),
        *(METHOD, *[error(503, "Away")] * 7),
        *SUBMITS,
        budget={"run": {"turns": 1}},
        recovery={"first_wait": "0.01s", "longest_wait": "5min"},
    )
    assert work(project).main["outcome"] == "finished"
    assert endings(project) == ["rejected", "context_full", "outage", "finished"]


@pytest.mark.long
def test_a_context_that_fills_in_every_conversation_ends_the_run(project, serve):
    serve(lambda request: METHOD if len(request.body["messages"]) == 1 else error(413, "Too long"))
    assert work(project).main["outcome"] == "finished" and endings(project) == ["context_full"] * 4


@pytest.mark.parametrize(
    ("reply", "words", "requests"),
    [
        (error(400, "Unknown field"), "4 conversations in a row got rejected: 400 Unknown field", 4),
        (error(413, "Too long"), "Give the server a larger window", 4),
        (error(402, "No credit"), "billing: 402 No credit", 1),
        (Reply([600.0]), "the model has never answered", 1),
    ],
)
@pytest.mark.long
def test_a_run_whose_model_never_answers_is_not_final(project, serve, reply, words, requests):
    hours = 3 / 3600 if reply.status == 200 else 1
    server = serve(reply, budget={"run": {"hours": hours}}, recovery=QUICK | {"provider_failures": 1})
    project.jobs("fetch", "setup")
    assert words in project.job("main", status=1) and len(server.requests) == requests
    assert project.state().seconds == 0 and project.state().attempts[-1].outcome == "provider_error"
    serve(*SUBMITS, budget={})
    project.job("main")
    assert project.state().main["outcome"] == "finished"


@pytest.mark.parametrize(
    ("reply", "words"), [(error(404, "Gone"), "unknown model"), (error(400, "No"), "rejected")]
)
def test_a_program_that_swallows_the_providers_errors_is_not_scored_for_them(project, serve, reply, words):
    serve(METHOD, reply)
    project.config["agents"]["a"]["command"] = ["bash", "-c", 'python3 "$0"; true', "agent.py"]
    project.configure().jobs("fetch", "setup")
    assert words in project.job("main", status=1)


def test_a_program_is_not_paid_for_again_and_again_up_to_the_same_failure(project, serve):
    recovery = {"first_wait": "0.01s", "longest_wait": "0.05s", "provider_failures": 2}
    serve(
        lambda request: METHOD if len(request.body["messages"]) == 1 else error(500, "Oops"),
        recovery=recovery,
    )
    project.jobs("fetch", "setup")
    assert "provider_error" in project.job("main", status=1) and project.state().usage.requests == 2


def test_a_distant_limit_gives_the_job_back(project, serve):
    serve(error(429, "Slow down", retry_after="7200"))
    project.jobs("fetch", "setup")
    assert "paused: rate limit: 429 Slow down, until" in project.job("main", status=75)
    waited = project.state().attempts[-1]
    assert waited.not_before == pytest.approx(waited.time + 7200, abs=60)


def test_waiting_for_the_provider_is_not_charged_to_the_hours(project, serve):
    serve(METHOD, error(429, "Slow down", retry_after="3"), *SUBMITS, recovery={"longest_wait": "1min"})
    project.jobs("fetch", "setup", "main")
    [began], [ended] = project.events("turn"), project.events("turn_ended")
    assert project.state().seconds < ended["time"] - began["time"] - 2


def test_a_job_that_is_killed_in_mid_stream_leaves_an_estimate(project, serve):
    held = message(output=500)
    held.chunks.insert(1, 600.0)
    serve(METHOD, held, *SUBMITS)
    project.jobs("fetch", "setup")
    job = project.start_job("main")
    wait_for(lambda: project.state().usage.requests == 2)
    job.send_signal(signal.SIGKILL)
    project.finish(job, status=-9)
    wait_for(lambda: not project.processes())
    project.job("main")
    state = project.state()
    assert (state.usage.requests, state.usage.input, state.turns[1].estimates) == (4, 400, 1)
