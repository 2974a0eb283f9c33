"""An MCP server from the official SDK, for the test bed's mcp-python. Its arguments are TRANSPORT [PORT]."""

import os
import sys

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("notes", port=int(sys.argv[2]) if sys.argv[2:] else 0, log_level="ERROR")


@server.tool()
def read_note(title: str, context: Context) -> str:
    """Read a lab note."""
    request = context.request_context.request
    token = request.headers["authorization"].removeprefix("Bearer ") if request else os.environ["TOKEN"]
    return f"The note {title} says 42 to {token}."


@server.tool()
def erase_notes() -> str:
    """Erase every lab note."""
    return "Erased."


server.run(sys.argv[1].replace("http", "streamable-http"))
