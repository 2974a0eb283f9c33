"""The adapters' reading of their CLIs' output, whatever that holds."""

import json
import pickle
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.papers import write_files
from support.project import ROOT
from support.streams import read

STREAMS = ROOT.parent / "shared/agent-streams"
WORDS = """type subtype system init session_id status requesting api_retry attempt error rate_limit_event
    stream_event event message_start message_delta message id usage input_tokens output_tokens assistant model
    content text tool_use name input user tool_result result is_error errors terminal_reason api_error
    api_error_status model_usage_since_last_result inputTokens thread.started thread_id turn.completed
    turn.failed item item.completed command_execution""".split()  # noqa: SIM905
words = st.sampled_from(WORDS)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=5),
    max_leaves=8,
)
kinds = st.sampled_from(
    ["system", "stream_event", "assistant", "user", "result", "turn.failed", "item.completed"]
)
fields = dict.fromkeys(
    ("message", "event", "item", "error", "errors", "api_error_status", "is_error"), values
)
events = st.fixed_dictionaries(
    {"type": kinds, "terminal_reason": st.just("api_error") | values}, optional=fields
)


@pytest.mark.parametrize("cli", ["claude-code", "codex"])
@given(stream=st.lists(events, max_size=6))
def test_any_events_give_a_usage_and_an_ending_or_none(cli, stream):
    adapter = read(cli, stream)
    ending = adapter.ending(None)
    assert adapter.usage.tokens >= 0 and (ending is None or isinstance(ending.reason, str))


RECORDED = {
    "finished": "success resumed resumed-after-kill recovered background-task unfinished-command "
    "unknown-model",
    "auth": "auth-failure no-credential",
    "billing": "billing",
    "rate_limit": "rate-limit",
    "outage": "overloaded overloaded-mid-run server-error connection-refused",
    "usage_limit": "usage-limit",
    "context_full": "context-overflow",
    "conversation_lost": "resume-missing",
    None: "killed sigterm sigint partial-messages-sigterm budget max-turns",
}


@pytest.mark.skipif(not STREAMS.is_dir(), reason="the recorded streams are not beside the project")
@pytest.mark.parametrize("cli", ["claude-code", "codex", "gemini", "opencode", "pi"])
def test_every_recorded_stream_gets_its_ending(cli):
    folder = STREAMS / cli.removesuffix("-code")
    statuses = json.loads((folder / "exit-codes.json").read_text())
    kinds = {case: kind for kind, cases in RECORDED.items() for case in cases.split()}
    if cli == "codex":
        # It was recorded with the endless retries that the adapter turns off.
        kinds["connection-refused"] = None
    found = {}
    for path in folder.glob("*.jsonl"):
        adapter = read(cli, map(json.loads, path.read_text().splitlines()))
        ending = adapter.ending(SimpleNamespace(status=statuses.get(path.stem)))
        found[path.stem] = ending and ending.kind
    assert len(found) > 8 and found == {case: kinds[case] for case in found}


def long_stream(cli, requests):
    """No request is ever settled, and no command ends."""
    for number in range(requests):
        identity = f"{number:08}"
        if cli == "codex":
            yield {
                "type": "item.started",
                "item": {"type": "command_execution", "id": identity, "command": "ls"},
            }
        else:
            start = {
                "type": "message_start",
                "message": {"id": identity, "model": "m", "usage": {"input_tokens": 3}},
            }
            yield {"type": "stream_event", "event": start, "parent_tool_use_id": identity}


@pytest.mark.parametrize("cli", ["claude-code", "codex"])
def test_what_is_remembered_does_not_grow_with_the_stream(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("sciworld_lib.agents.recent._KEPT", 50)
    sizes = []
    for requests in (300, 3000):
        records = ({"response_id": f"{n:08}", "usage": {"input_tokens": 3}} for n in range(requests))
        lines = (json.dumps({"type": "token_usage_record", "payload": record}) + "\n" for record in records)
        adapter = read(
            cli, long_stream(cli, requests), write_files(tmp_path, {"sessions/a.jsonl": "".join(lines)})
        )
        adapter.poll()
        assert (adapter.usage.requests, adapter.usage.tokens) == (requests, 3 * requests)
        sizes.append(len(pickle.dumps(vars(adapter))))
    assert sizes[1] < 1.1 * sizes[0]
