"""Slow work holds up no request of `sw inspect`."""

import threading

import pytest
from support.project import wait_for

from sciworld_lib.sweep.inspection import recent
from sciworld_lib.sweep.inspection.recent import Recent


def test_slow_work_is_done_once_while_callers_get_the_last_value(monkeypatch):
    monkeypatch.setattr(recent, "_PATIENCE", 0.01)
    may_end = threading.Semaphore(0)
    calls = []

    def count(before):
        calls.append(before)
        may_end.acquire()
        return (before or 0) + 1

    value = Recent(count)
    assert [value.get("not yet") for _ in range(3)] == ["not yet"] * 3
    may_end.release()
    wait_for(lambda: value.get("not yet") == 1 and len(calls) == 2, 60)
    assert value.get() == 1 and calls == [None, 1]
    may_end.release()


def test_a_failure_reaches_the_caller_and_is_tried_again():
    answers = iter([0, 2])
    value = Recent(lambda _: 4 / next(answers, 2))
    with pytest.raises(ZeroDivisionError):
        value.get()
    assert value.get() == 2
