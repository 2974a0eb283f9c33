"""The file through which a running CLI gets a message, and the hook that takes it from there.

The file holds one JSON string. Whoever takes it renames or removes it first, so only one side ever has it.
"""

import json
import os
import shlex
from contextlib import suppress
from typing import Any

from sciworld_lib.files import guarded
from sciworld_lib.sandboxes.base import Sandbox

_NAME = "message.json"
# Claude Code and Codex put a longer text of a hook's into a file, and show the model only a part of it.
HOOK_LIMIT = 10_000
# The hook's input names an agent only after a sub-agent's call, and the message is not for that one.
_HOOK = """\
[ -e {path} ] && ! grep -q '[{{,]"agent_id":' && mv {path} {path}.$$ 2>/dev/null || exit 0
printf '{{"hookSpecificOutput": {{"hookEventName": "{event}", "additionalContext": %s}}}}' "$(cat {path}.$$)"
rm {path}.$$"""


def path_in(sandbox: Sandbox) -> str:
    """Returns the file's path, as the CLI sees it."""
    return f"{sandbox.cli_state}/{_NAME}"


def hooks(sandbox: Sandbox, *events: str) -> dict[str, Any]:
    """Returns the settings with which Claude Code or Codex adds the message after each of these events."""
    path = shlex.quote(path_in(sandbox))
    commands = {event: _HOOK.format(path=path, event=event) for event in events}
    return {
        "hooks": {event: [{"hooks": [{"type": "command", "command": commands[event]}]}] for event in events}
    }


def put(sandbox: Sandbox, text: str) -> None:
    """Leaves the text for the CLI, unless the agent has put something in the file's way."""
    draft = f"{_NAME}.new"
    with suppress(OSError, guarded.Refused):
        guarded.write(sandbox.cli_state_folder, draft, json.dumps(text).encode())
        with guarded.Cursor(sandbox.cli_state_folder) as cursor:
            folder, _ = cursor.beside(_NAME)
            os.rename(draft, _NAME, src_dir_fd=folder, dst_dir_fd=folder)


def take_back(sandbox: Sandbox) -> bool:
    """Removes the file, and returns whether it was still there."""
    with suppress(OSError, guarded.Refused), guarded.Cursor(sandbox.cli_state_folder) as cursor:
        folder, _ = cursor.beside(_NAME)
        os.unlink(_NAME, dir_fd=folder)
        return True
    return False
