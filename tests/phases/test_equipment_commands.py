"""`sw mcp try` in a real sandbox, and changes to an agent whose label is pinned."""

import pytest
from support.equipment import SKILL, TOKEN, notes_server
from support.papers import write_files
from support.project import KEY

from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.records.journal import Journal
from sciworld_lib.records.lease import Lease

CODEX = {"cli": "codex", "model": "gpt-5.5"}
FILE = ("--configfile", "sweep.yaml")
# Its one tool's description says what the server could see.
SERVER = """
import json, os, sys
seen = f"{os.environ['TOKEN']} {os.path.exists(sys.argv[1] + '/.env')} {'OPENAI_API_KEY' in os.environ}"
results = {"initialize": {"capabilities": {"tools": {}}}, "tools/list": {"tools": [
    {"name": "read_note", "description": seen}, {"name": "erase_notes"}]}}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        print(json.dumps({"id": message["id"], "result": results[message["method"]]}), flush=True)
"""


def test_a_server_is_tried_confined_and_masked(project):
    write_files(
        project.folder, {"notes.py": SERVER, ".env": f"OPENAI_API_KEY={KEY}\nMINE_TOKEN={KEY[::-1]}\n"}
    )
    notes = {
        "command": ["python3", "notes.py", str(project.folder)],
        "env": {"TOKEN": "${MINE_TOKEN}"},
        "tools": ["read_*"],
    }
    broken = {"command": ["python3", "-c", "exit('no database')"]}
    unset = {"command": ["true", "${UNSET}"]}
    project.configure(agents={"a": CODEX | {"mcp": {"notes": notes, "broken": broken, "unset": unset}}})
    output = " ".join(project.sw("mcp", "try", *FILE, status=1).split())
    assert f"read_note yes {'*' * len(KEY)} False False erase_notes no" in output
    assert "broken of a fails" in output and "no database" in output and "needs UNSET" in output


@pytest.mark.testbed
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_real_server_is_tried(project, transport):
    project.configure(agents={"a": CODEX | {"mcp": {"notes": notes_server(project, transport)}}})
    output = project.sw("mcp", "try", "notes", *FILE)
    assert "has 2 tools" in output and "Read a lab note." in output and TOKEN not in output


def test_a_pinned_label_changes_only_as_a_copy_or_back(project):
    write_files(project.folder, {"mine/SKILL.md": SKILL})
    project.configure(agents={"a": CODEX | {"skills": ["mine"]}})
    project.env["OPENAI_API_KEY"] = KEY
    project.add_program("codex", "echo 1.0.0")
    project.jobs("fetch", "setup")
    project.data.latest_config.write_text((project.folder / "stored.json").read_text())
    with Lease(project.data.lease):
        assert "The sweep is running" in project.sw("skills", "remove", "tuning", *FILE, status=1)

    Journal(project.record().journal).append({"event": "turn", "turn": 1, "phase": "main", "purpose": "work"})
    assert "--as NEW_LABEL" in project.sw("skills", "remove", "tuning", *FILE, status=1)
    project.sw("skills", "remove", "tuning", "--as", "bare", *FILE)
    assert read_yaml(project.folder / "sweep.yaml")["agents"] == project.config["agents"] | {"bare": CODEX}

    project.configure(agents={"a": CODEX})
    project.sw("skills", "add", "mine", *FILE)
