"""Commands as a phone types them, and the keys of `channel`."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.errors import UserError
from sciworld_lib.sweep.channel import supervision
from sciworld_lib.sweep.channel.orders import Order, one_run, run_and_message
from sciworld_lib.sweep.channel.slack import as_typed
from sciworld_lib.sweep.checks import check

RUNS = [
    Run("2502.13759", "opus", "improve", 1),
    Run("2502.13759", "opus", "improve", 10),
    Run("2502.13759", "big-opus", "improve", 1),
    Run("toy", "gpt-5.5", "innovate", 0),
]


@pytest.mark.parametrize(
    ("text", "order"),
    [
        (" Status. ", Order(None, "status")),
        ("/HELP", Order(None, "help")),
        ("Sweep #4821:\xa0 Stop  opus s1\n", Order("4821", "stop", "opus s1")),
        ("`4821 logs gpt`", Order("4821", "log", "gpt`")),
        ("\u200e4821 Tell gpt: a\nb", Order("4821", "tell", "gpt: a\nb")),
        ("4821 stpo gpt", Order("4821", "")),
        ("stopwatch gpt", None),
        ("stop-gap", None),
        ("please stop gpt", None),
        ("2502.13759 looks good", None),
    ],
)
def test_an_order_is_read(text, order):
    assert Order.parse(text) == order


@pytest.mark.parametrize(
    ("words", "index"),
    [
        ("S10.", 1),
        ("“Opus\u2013improve\u2013s1”", 0),
        ("big s1", 2),
        ("GPT", 3),
        ("5.5", 3),
        ("13759 s10", 1),
    ],
)
def test_a_run_is_named_by_a_part(words, index):
    assert one_run(words, RUNS) == RUNS[index]


@pytest.mark.parametrize("words", ["", "...", "opus", "s1", "opus s1", "pt", "gpt s1", "gpt please"])
def test_a_doubtful_name_is_no_run(words):
    with pytest.raises(UserError):
        one_run(words, RUNS)


@pytest.mark.parametrize(
    ("rest", "index", "text"),
    [
        ("gpt Don\u2019t use “lr”", 3, 'Don\'t use "lr"'),
        ("Opus s10 : “Go on”", 1, "Go on"),
        ("gpt note this: see http://x", 3, "note this: see http://x"),
        ("gpt:go", 3, "go"),
        ("gpt innovate more", 3, "innovate more"),
    ],
)
def test_a_message_is_parted_from_its_run(rest, index, text):
    assert run_and_message(rest, RUNS) == (RUNS[index], text)


@pytest.mark.parametrize("rest", ["gpt s7: go", "opus s10 go", "us to go", ""])
def test_a_message_for_a_doubtful_run_goes_nowhere(rest):
    with pytest.raises(UserError):
        run_and_message(rest, RUNS)


@given(
    st.lists(st.sampled_from(["4821", "tell", "gpt", "s1", ":", " ", "\n", "“", "<", "|", ">", "\0", "é"]))
)
def test_any_text_is_an_order_or_none_and_names_only_a_run_that_it_mentions(parts):
    order = Order.parse(as_typed("4821 tell " + "".join(parts)))
    try:
        assert run_and_message(order.rest, RUNS)[0] == RUNS[3] and "gpt" in parts
    except UserError as error:
        assert "Name" in str(error) or "No run" in str(error)


def test_slacks_markup_is_undone():
    sent = "<@U0BOT> tell <tel:2502.13759|2502.13759> <http://a.py|a.py> &lt;b&gt; &amp;lt; <https://c.d/?e&amp;f|it>"
    assert as_typed(sent) == "tell 2502.13759 a.py <b> &lt; it (https://c.d/?e&f)"


def sweep_with(channel, folder=Path("/none"), **more):
    return load_sweep(
        {"papers": ["2502.13759"], "agents": {"a": {"cli": "paper"}}, "channel": channel} | more, folder
    )


@pytest.mark.parametrize(
    ("channel", "words"),
    [
        ({}, "either ntfy or slack"),
        ({"ntfy": "sweeps"}, "a topic's address"),
        ({"ntfy": "http://ntfy.example/sweeps"}, "a topic's address"),
        ({"ntfy": "https://ntfy.example/a,b"}, "a topic's address"),
        ({"ntfy": "https://ntfy.example/sweeps", "senders": ["U0ADA"]}, "ntfy names no sender"),
        ({"slack": "#lab"}, "a channel's ID"),
        ({"slack": "C0LAB", "senders": ["ada"]}, "a member's ID"),
    ],
)
def test_a_channel_that_could_not_work_is_refused(tmp_path, channel, words):
    with pytest.raises(UserError, match=words):
        sweep_with(channel, tmp_path)


def test_the_token_is_needed_and_goes_to_no_agent_and_no_other_lab(tmp_path):
    channel = {"ntfy": "https://ntfy.example/sweeps", "token_env": "PHONE"}
    sweep = sweep_with(channel, tmp_path, passthrough_env=["OTHER"])
    assert "needs PHONE" in next(supervision.problems(sweep))
    (tmp_path / ".env").write_text("PHONE=tk_123456789\nOTHER=Bearer tk_123456789\n")
    assert "passthrough_env gives the channel's token" in next(supervision.problems(sweep))
    with pytest.raises(UserError, match="passthrough_env gives the channel's token"):
        check(sweep, 0.01, None, [], force=False, verbose=False)
    assert "channel" not in sweep_values(sweep)
    assert load_sweep(sweep_values(sweep) | place_values(sweep), tmp_path).channel == sweep.channel
