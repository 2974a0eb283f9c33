"""Turns MCP servers as an .mcp.json has them into the sweep file's own form, and checks them.

What the conversion doesn't recognise stays as it is, for validation to name.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from sciworld_lib.config.credentials import URL_PASSWORD, is_secret, variables
from sciworld_lib.config.equipment import VARIABLE, transport_of
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.user_files import read_json_object
from sciworld_lib.errors import UserError

_LONGEST_NAME = 30
_KEYS_OF_THE_SERVERS = ("mcpServers", "servers")
_MAY_BE_EMPTY = ("args", "env", "headers", "cwd")
_SYNONYMS = {"type": "transport", "transportType": "transport", "serverUrl": "url", "httpUrl": "url"}
_TRANSPORTS = {
    **dict.fromkeys(("streamable-http", "streamable_http", "streamableHttp"), "http"),
    "local": "stdio",
}
# These are comments, or tell an editor when to ask its user and how long to wait. They change no tool.
_WITHOUT_EFFECT = re.compile(
    r"[$_/].*|name|title|description|comment|notes?|version|gallery|disabled|enabled"
    r"|autoApprove|alwaysAllow|alwaysLoad|trust|timeout|(startup|tool)_timeout_sec"
)
_FROM_AN_EDITOR = re.compile(r"\$\{(?:env:(\w+)|input:([\w.-]+))\}")
_WITH_DEFAULT = re.compile(r"\$\{([A-Za-z_]\w*):-([^{}]*)\}")
_PLUGIN_FOLDER = re.compile(r"\$\{CLAUDE_PLUGIN_ROOT(:-[^{}]*)?\}")
_PROJECT_FOLDER = re.compile(r"\$\{(CLAUDE_PROJECT_DIR|workspaceFolder)(:-[^{}]*)?\}")

URL_LOGIN = re.compile(r"https?://([^/@]*)@")
_SECRET_HEADER = re.compile(r"authorization|cookie", re.IGNORECASE)
_SECRET_NAME = r"[\w-]{0,60}(?:key|token|secret|password|authorization)"
_SECRET_OPTION = re.compile(rf"--(?!no-){_SECRET_NAME}", re.IGNORECASE)
_SECRET_ASSIGNMENT = re.compile(rf"(?:^|[?&])({_SECRET_NAME})(?:=|: ?)([^&]+)", re.IGNORECASE)
_SHORTEST_SECRET = 7
# A variable with a secret's name may also hold nothing, a switch, or the path of a key's file.
_HARMLESS = re.compile(r"|(?i:true|false)|[01]|/[\w./-]*\.\w{1,5}|(~|\.{1,2}|/[a-z]+|/Users)/[\w./-]*")
# After an option such as --sort-key, this is the name of a field.
_FIELD = re.compile(r"[a-z]{1,16}([._][a-z]{1,16})*")


def with_usual_servers(values: dict[str, Any], project: Path) -> dict[str, Any]:
    """Returns a sweep file's values, with the servers of each agent, reflector and writer converted."""
    values = dict(values)
    if isinstance(agents := values.get("agents"), dict):
        values["agents"] = {label: _agent(entry, project) for label, entry in agents.items()}
    if isinstance(writeup := values.get("writeup"), dict) and "agent" in writeup:
        values["writeup"] = writeup | {"agent": _agent(writeup["agent"], project)}
    return values


def _agent(entry: Any, project: Path) -> Any:
    if not isinstance(entry, dict):
        return entry
    entry = dict(entry)
    if isinstance(strategy := entry.get("strategy"), dict) and "reflector" in strategy:
        entry["strategy"] = strategy | {"reflector": _agent(strategy["reflector"], project)}
    if "mcpServers" in entry and "mcp" not in entry:
        entry["mcp"] = entry.pop("mcpServers")
    given = entry.get("mcp")
    if isinstance(given, str):
        file = absolute(project, given)
        document = read_json_object(file, "Mend it, or paste its servers under mcp.")
        entry["mcp"] = Converter(project, file.parent).servers(document)
    elif isinstance(given, dict):
        entry["mcp"] = Converter(project, project).servers(given)
    return entry


@dataclass(frozen=True)
class Converter:
    """Converts the servers of one file, which lies in `folder`."""

    project: Path
    folder: Path

    def servers(self, document: dict[str, Any]) -> dict[str, Any]:
        if key := key_of_the_servers(document):
            document = document[key]
        found: dict[str, Any] = {}
        for name, server in document.items():
            if str(name).startswith(("$", "_comment", "//")) or _is_turned_off(server):
                continue
            plain = plain_name(str(name))
            if plain in found:
                raise UserError(f"Two MCP servers would both be named {plain}. Rename {name}.")
            found[plain] = self._server(server) if isinstance(server, dict) else server
        return found

    def _server(self, given: dict[str, Any]) -> dict[str, Any]:
        server = {
            _SYNONYMS.get(key, key): value
            for key, value in given.items()
            if not _WITHOUT_EFFECT.fullmatch(str(key)) and (value or key not in _MAY_BE_EMPTY)
        }
        if isinstance(transport := server.get("transport"), str):
            server["transport"] = _TRANSPORTS.get(transport, transport)
        if isinstance(server.get("url"), str):
            server["url"] = self._text(server["url"])
        for group in ("env", "headers"):
            if isinstance(server.get(group), dict):
                server[group] = {name: self._text(value) for name, value in server[group].items()}
        command = server.get("command")
        if isinstance(command, str) and not server.get("args"):
            command = self._split(command)
        if isinstance(command, str):
            command = [command]
        if isinstance(command, list) and isinstance(server.get("args", []), list):
            start = self.folder / str(self._text(server.pop("cwd", ".")))
            words = [*command, *server.pop("args", [])]
            server["command"] = [self._word(word, start, index) for index, word in enumerate(words)]
        return server

    def _split(self, command: str) -> list[str]:
        """Splits a whole command line, but not the path of a program that has a space in it."""
        if not os.path.isfile(self.folder / command):
            with suppress(ValueError):
                return shlex.split(command)
        return [command]

    def _word(self, word: Any, start: Path, index: int) -> Any:
        """Gives a file that the word names from `start` its whole path, since the server starts elsewhere."""
        word = self._text(word)
        if not isinstance(word, str) or start == self.project:
            return word
        is_looked_up_on_path = index == 0 and "/" not in word
        if is_looked_up_on_path or not os.path.isfile(start / word):
            return word
        return os.path.normpath(start / word)

    def _text(self, value: Any) -> Any:
        """Leaves no placeholder but ${NAME}."""
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | int | float):
            return value
        text = _PLUGIN_FOLDER.sub(lambda _: str(self.folder), str(value))
        on_host = _PROJECT_FOLDER.sub(lambda _: str(self.folder), text)
        # Except for a file of the user's, the project that a server works on is the workspace, its folder.
        text = on_host if os.path.isfile(on_host) else _PROJECT_FOLDER.sub(".", text)
        text = _FROM_AN_EDITOR.sub(_as_variable, text)
        return _WITH_DEFAULT.sub(self._variable_or_default, text)

    def _variable_or_default(self, found: re.Match[str]) -> str:
        return f"${{{found[1]}}}" if found[1] in variables(self.project) else found[2]


def key_of_the_servers(document: dict[str, Any]) -> str | None:
    """Returns the key under which a document has its servers, unless they stand at its top."""
    for key in _KEYS_OF_THE_SERVERS:
        inner = document.get(key)
        if isinstance(inner, dict) and not inner.keys() & {"command", "url"}:
            return key
    return None


def _as_variable(found: re.Match[str]) -> str:
    name = found[1] or re.sub(r"\W", "_", found[2]).upper()
    return f"${{{name}}}"


def _is_turned_off(server: Any) -> bool:
    if not isinstance(server, dict):
        return False
    is_disabled = str(server.get("disabled")).lower() in ("true", "yes")
    return is_disabled or str(server.get("enabled")).lower() in ("false", "no")


def plain_name(name: str) -> str:
    """Returns a name that every CLI takes. One that is such already stays as it is."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "-", name).lstrip("-")
    return (plain if plain[:1].isalpha() else f"mcp-{plain}")[:_LONGEST_NAME]


def server_problems(key: str, server: dict[str, Any]) -> Iterator[str]:
    """Yields what is wrong with a server that fits the schema. `key` is where it stands."""
    transport = transport_of(server)
    own = ("command", "env") if transport == "stdio" else ("url", "headers")
    if not server.get(own[0]) or server.get("command", ())[:1] == [""]:
        yield f"{key}.{own[0]} is missing. A server needs a command (stdio) or a url (http, sse)."
    for other in sorted(server.keys() & {"command", "env", "url", "headers"} - set(own)):
        yield f"{key}.{other} is set, but the transport {transport} takes no {other}. Remove it."
    for where in _secrets_in(server):
        yield (
            f"{key}.{where} looks like a secret, and the config is stored. "
            "Put it in .env, and write ${ITS_NAME} here."
        )
    for where, text in _texts_of(server).items():
        if where != "url" and _has_password(text):
            yield f"{key}.{where} holds a password, and is stored. Put it in .env, and write ${{ITS_NAME}}."
        if "${" in VARIABLE.sub("", text):
            yield f"{key}.{where} has a ${{ that is no ${{NAME}}. Write only a variable's name in the braces."
    url = server.get("url", "")
    if URL_LOGIN.match(url):
        yield f"{key}.url holds a login. Send it in headers.Authorization, from a ${{VARIABLE}}."
    for name, text in parse_qsl(url.partition("?")[2]):
        if is_plain_secret(name, text):
            yield f"{key}.url has a secret in {name}, and is stored. Put it in .env, and write ${{ITS_NAME}}."


def _texts_of(server: dict[str, Any]) -> dict[str, str]:
    """Returns every text of a server, by where it stands."""
    texts = {f"command[{index}]": word for index, word in enumerate(server.get("command", ()))}
    texts["url"] = server.get("url", "")
    for group in ("env", "headers"):
        texts |= {f"{group}.{name}": str(value) for name, value in server.get(group, {}).items()}
    return texts


def _secrets_in(server: dict[str, Any]) -> Iterator[str]:
    """Yields where a secret is written out among a server's variables, headers and arguments."""
    for group in ("env", "headers"):
        for name, value in server.get(group, {}).items():
            if is_plain_secret(name, str(value)):
                yield f"{group}.{name}"
    for index, (before, word) in enumerate(pairwise(["", *server.get("command", ())])):
        if is_secret_argument(before, word):
            yield f"command[{index}]"


def is_plain_secret(name: str, text: str) -> bool:
    if "${" in text or _HARMLESS.fullmatch(text):
        return False
    return is_secret(name.replace("-", "_")) or bool(_SECRET_HEADER.search(name))


def is_secret_argument(before: str, word: str) -> bool:
    """Finds the value of an option such as --api-key, a NAME=VALUE, a header, and an address's parameter."""
    pairs = _SECRET_ASSIGNMENT.findall(word)
    if _SECRET_OPTION.fullmatch(before) and not word.startswith("-"):
        pairs.append((before, word))
    return any(is_plain_secret(name, text) for name, text in pairs if _may_be_secret(name, text))


def _may_be_secret(name: str, text: str) -> bool:
    names_a_field = name.lower().endswith("key") and _FIELD.fullmatch(text)
    return len(text) >= _SHORTEST_SECRET and not names_a_field


def _has_password(text: str) -> bool:
    return any("${" not in password for password in URL_PASSWORD.findall(text))
