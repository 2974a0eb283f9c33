"""The tools of mcp_server.py on stdio, without the SDK, which takes a second to start."""

import json
import os
import sys

TITLED = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
TOOLS = [
    {"name": "read_note", "description": "Read a lab note.", "inputSchema": TITLED},
    {"name": "erase_notes", "description": "Erase every lab note.", "inputSchema": TITLED},
]


def answer(method, params):
    if method == "initialize":
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
        return server | {"protocolVersion": params["protocolVersion"]}
    if method == "tools/list":
        return {"tools": TOOLS}
    if method == "tools/call":
        note = f"The note {params['arguments']['title']} says 42 to {os.environ['TOKEN']}."
        return {"content": [{"type": "text", "text": note}]}
    return {}


for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
