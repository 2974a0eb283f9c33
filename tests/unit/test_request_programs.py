"""Which starting programs of a task.md get their final evaluation by requests."""

import pytest

from sciworld_lib.tasks.formats.task_md import defines_handle


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("\ufeffdef handle(request):\r\n    return 1\r\n", True),
        ("def handle (request): ...", True),
        ("handle: object = print", True),
        ("handle = print", True),
        ("from policy import (\n    act,\n    handle,\n)", True),
        ("from policy import act as handle", True),
        ("def handle(request):\n    syntax of tomorrow", True),
        ("from policy import handle as act", False),
        ('"""\ndef handle(request) is not needed.\n"""', False),
        ("with open('weights') as handle: ...", False),
    ],
)
def test_handle_is_found_however_it_is_written(program, expected):
    assert defines_handle(program.encode()) == expected
