"""A skill and an MCP server to give an agent, and a script that uses the server."""

import re
import shutil
import socket
from pathlib import Path

from support.model_server import Call
from support.papers import write_files
from support.project import wait_for

SERVER = Path(__file__).with_name("mcp_server.py")
PLAIN_SERVER = SERVER.with_name("plain_mcp_server.py")
TOKEN = "notes-7c1e$HOME9a4b2d6f"
DESCRIPTION = "Use it to tune the zeppelin constants."
SKILL = f"---\nname: tuning\ndescription: {DESCRIPTION}\n---\nHalve each constant in turn.\n"


def notes_server(project, transport=None):
    """Returns the MCP server's entry in the config. The project ends any process that this starts.

    With a transport it is the SDK's server, and without one the plain server, which starts at once.
    """
    project.env["NOTES_TOKEN"] = TOKEN
    env = {"TOKEN": "${NOTES_TOKEN}"}
    if not transport:
        return {"command": ["python3", "-S", str(PLAIN_SERVER)], "env": env}
    python = shutil.which("mcp-python")
    if transport == "stdio":
        return {"command": [python, str(SERVER), "stdio"], "env": env}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.spawn(python, SERVER, transport, str(port))

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_for(is_listening)
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    return {"transport": transport, "url": url, "headers": {"Authorization": "Bearer ${NOTES_TOKEN}"}}


def equipped(project, transport=None):
    """Returns the keys that give an agent the skill and the MCP server."""
    write_files(project.folder, {"tuning/SKILL.md": SKILL})
    notes = notes_server(project, transport) | {"tools": ["read_*"]}
    return {"skills": ["tuning"], "mcp": {"notes": notes, "critic": notes | {"expose_to": ["reflector"]}}}


def reading_first(script):
    return lambda request: script(request) if request.tool_outputs else Call("read_note", {"title": "one"})


def assert_was_equipped(project, model):
    first, second = model.requests[:2]
    assert DESCRIPTION in str(first.body)
    assert "erase_notes" not in str(first.body) and not [tool for tool in first.tools if "critic" in tool]
    assert f"The note one says 42 to {TOKEN}." in second.tool_outputs[0]
    assert project.files_holding(TOKEN, "data") == []


def web_tools(model):
    offered = {tool for request in model.requests for tool in request.tools}
    # Claude Code only lists its rarer tools, for the model to load.
    offered |= set(re.findall(r"(?m)^Web\w+$", "\n".join(model.requests[0].prompts)))
    return sorted(tool for tool in offered if "web" in tool.lower() or "tavily" in tool)
