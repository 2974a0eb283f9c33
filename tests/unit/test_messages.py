"""The inbox, and what the journal says of each message."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciworld_lib.records import messages, side_files
from sciworld_lib.records.layout import Record
from sciworld_lib.records.state import State
from sciworld_lib.records.turns import Turn


@given(clocks=st.lists(st.integers(10**18, 2 * 10**18), max_size=5))
def test_messages_keep_their_order_whatever_the_senders_clocks_say(tmp_path_factory, clocks):
    record = Record(tmp_path_factory.mktemp("record"))
    for number, clock in enumerate(clocks):
        with patch("time.time_ns", return_value=clock):
            side_files.post_message(record, str(number))
    assert list(side_files.messages(record).values()) == [str(number) for number in range(len(clocks))]


def test_a_message_with_the_key_of_an_earlier_one_is_that_message(tmp_path):
    record = Record(tmp_path)
    for key in ("one/1", "two", "one/1"):
        side_files.post_message(record, key, "slack:U1", key)
    found = side_files.messages(record)
    assert list(found.values()) == ["one/1", "two"]
    assert {side_files.sender_of(record, name) for name in found} == {"slack:U1"}


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([{"told": ["m"], "answers": 1, "ending": "finished"}], {"m": True}),
        ([{"told": ["m"], "ending": "rate_limit"}], {"m": False}),
        ([{"handed": ["m"], "answers": 9, "ending": "finished"}], {"m": False}),
        ([{"handed": ["m"], "missing": ["m"], "answers": 9, "ending": "finished"}], {}),
        # The job was killed just after the delivery, and long after it.
        ([{"handed": ["m"], "delivered": {"m": 8}, "answers": 9}], {"m": False}),
        ([{"handed": ["m"], "delivered": {"m": 2}, "answers": 9}], {"m": True}),
        ([{"handed": ["m"]}, {"delivered": {"m": 1}, "answers": 1, "ending": "steered"}], {"m": True}),
        ([{"told": ["m"], "answers": 1}, {"missing": ["m"], "ending": "steered"}], {}),
        ([{"told": ["m"], "answers": 9, "ending": "finished", "conversation": "lost"}], {}),
        ([{"told": ["m"], "answers": 9, "ending": "finished", "move": 2}], {}),
    ],
)
def test_a_conversation_is_sure_to_hold_only_what_no_kill_can_have_lost(turns, expected):
    state = State(conversation="own")
    for number, fields in enumerate(turns, 1):
        state.turns[number] = Turn(number, "main", "work", **{"conversation": "own"} | fields)
    assert messages.in_conversation(state, 0) == expected
