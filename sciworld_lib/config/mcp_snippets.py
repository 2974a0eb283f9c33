"""Turns an MCP server as people share it into an entry of the sweep file, without its secrets.

It may come as the arguments of `claude mcp add`, as a URL, or as all or a piece of an .mcp.json.
"""

import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sciworld_lib.config.credentials import is_secret, variables
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.keys import absolute
from sciworld_lib.config.mcp_files import Converter, is_plain_secret, is_secret_argument, plain_name
from sciworld_lib.config.secrecy import is_surely_random
from sciworld_lib.config.user_files import parse_json_object, read_text
from sciworld_lib.errors import UserError

Entry = dict[str, Any]

_URL = re.compile(r"https?://|\$\{", re.IGNORECASE)
_JSON = re.compile(r'\s*(\{|"[^"]*"\s*:|//|/\*)')
_KEYS_OF_A_SERVER = ("command", "url", "serverUrl", "httpUrl")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +", re.IGNORECASE)
_PARAMETER = re.compile(r"(?<=[?&])([\w-]+)=([^&#]+)")
_OPTION_WITH_VALUE = re.compile(r"([\w-]+)(=|: ?)(.+)")
# A commit or an image's digest follows @, # or sha256:, and is no secret.
_LONG_WORD = re.compile(r"(?<![\w@#{-])(?<!sha256:)[\w-]{20,}")
_SHORTEST_SECRET = 8


def is_command(word: str) -> bool:
    """Tells whether the word after a server's name begins a command."""
    return not (_URL.match(word) or _JSON.match(word) or word == "-" or word.endswith(".json"))


def servers_in(words: list[str], env: list[str], headers: list[str], project: Path) -> dict[str, Entry]:
    """Returns the servers by name, in the sweep file's form. `env` and `headers` are those of -e and -H."""
    # `claude mcp add` takes several values after one -e.
    while env and (more := [word for word in words[:2] if _ASSIGNMENT.match(word)]):
        env = [*env, more[0]]
        words = [word for word in words if word is not more[0]]
    if not words or (len(words) == 1 and is_command(words[0])):
        raise UserError("Give a name and then -- COMMAND, or a URL, or an .mcp.json or a piece of one.")
    name = words[0] if is_command(words[0]) else None
    source = words[1:] if name else words
    if not is_command(source[0]) and len(source) > 1:
        raise UserError("More follows the URL or the JSON. Put it in single quotes, and a header after -H.")
    document, folder = _document(name, source, project)
    servers = Converter(project, folder).servers(document)
    if name and name not in document:
        servers = _picked(name, servers)
    if not servers or not all(isinstance(server, dict) for server in servers.values()):
        raise UserError(
            'That holds no server that is turned on. One is written as {"NAME": {"command": ...}}.'
        )
    given = {"env": dict(map(_variable, env)), "headers": dict(map(_header, headers))}
    for server in servers.values():
        server |= {group: server.get(group, {}) | values for group, values in given.items() if values}
    return servers


def _document(name: str | None, source: list[str], project: Path) -> tuple[Entry, Path]:
    """Returns what an .mcp.json would hold, and the folder in which that would lie."""
    first = source[0]
    if is_command(first):
        return {str(name): {"command": source if len(source) > 1 else first}}, project
    if _URL.match(first):
        return {name or _name_of(first): {"url": first} | _transport_of(first)}, project
    file = None if _JSON.match(first) or first == "-" else absolute(project, first)
    text = read_text(file) if file else first
    if first == "-":
        text = sys.stdin.read()
    if text.lstrip().startswith('"'):
        text = f"{{{text}\n}}"
    document = parse_json_object(text, str(file or "The JSON"), "Copy it again, and put it in single quotes.")
    if any(isinstance(document.get(key), str | list) for key in _KEYS_OF_A_SERVER):
        if not (name := name or document.get("name")):
            raise UserError("That server has no name. Put one before it.")
        document = {name: document}
    return document, file.parent if file else project


def _picked(name: str, servers: dict[str, Entry]) -> dict[str, Entry]:
    """Takes the server of that name from a document, or gives the name to the document's only one."""
    plain = plain_name(name)
    if plain in servers or len(servers) == 1:
        return {plain: servers.get(plain) or next(iter(servers.values()))}
    raise UserError(f"That holds no server {name}. It has {', '.join(servers) or 'none'}.")


def _name_of(url: str) -> str:
    """Names a server by its host, as `sentry` for mcp.sentry.dev."""
    host = re.sub(r"^\w+://([^/@]*@)?|[:/?].*", "", url)
    labels = host.split(".")
    if "$" in host or not re.search("[a-z]", host, re.IGNORECASE):
        raise UserError("That address suggests no name for the server. Put one before it.")
    telling = [label for label in labels[:-1] if label not in ("mcp", "api", "www", "app")]
    return (telling or labels)[0]


def _transport_of(url: str) -> Entry:
    try:
        return {"transport": "sse"} if urlsplit(url).path.rstrip("/").endswith("/sse") else {}
    except ValueError:
        raise UserError("That is no URL. Copy it again.") from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return name, value if equals else f"${{{name}}}"


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise UserError("Write a header as -H 'NAME: VALUE'.")
    return name.strip(), value.strip()


@dataclass
class Redactor:
    """Puts ${VARIABLES} in the place of a server's secrets. It gives none of the names in `reserved`."""

    server_name: str
    project: Path
    reserved: Collection[str]
    replaced: dict[str, str] = field(default_factory=dict)  # This has the variable for each secret.

    def redacted(self, server: Entry) -> Entry:
        """Returns the server without its secrets. A part of the wrong type stays, for validation to name."""
        server = dict(server)
        for group in ("env", "headers"):
            if isinstance(server.get(group), dict):
                server[group] = {name: self._value(name, str(text)) for name, text in server[group].items()}
        if isinstance(server.get("url"), str):
            server["url"] = self._text(server["url"])
        if isinstance(server.get("command"), list):
            words = pairwise(["", *map(str, server["command"])])
            server["command"] = [self._argument(before, word) for before, word in words]
        return server

    def _value(self, name: str, text: str) -> str:
        # A shell leaves $NAME as it is in single quotes.
        text = re.sub(r"(^| )\$([A-Z_][A-Z0-9_]*)$", r"\1${\2}", text)
        if not is_plain_secret(name, text):
            return self._text(text, name)
        if scheme := _SCHEME.match(text):
            return scheme[0] + self._variable_for(text[scheme.end() :], "token")
        return self._variable_for(text, name)

    def _argument(self, before: str, word: str) -> str:
        if not is_secret_argument(before, word) or _URL.match(word):
            return self._text(word)
        if is_secret_argument("", word) and (parts := _OPTION_WITH_VALUE.fullmatch(word)):
            return parts[1] + parts[2] + self._value(parts[1], parts[3])
        return self._variable_for(word, before)

    def _text(self, text: str, hint: str = "token") -> str:
        """Replaces a URL's secret parameters, the values of the user's own secrets, and random words."""
        if os.path.exists(self.project / text):
            return text
        for name, value in variables(self.project).items():
            if is_secret(name) and len(value) >= _SHORTEST_SECRET and value in text:
                text = text.replace(value, self._variable_for(value, name))

        def parameter(found: re.Match[str]) -> str:
            is_hidden = is_plain_secret(found[1], found[2])
            return f"{found[1]}={self._variable_for(found[2], found[1])}" if is_hidden else found[0]

        def word(found: re.Match[str]) -> str:
            return self._variable_for(found[0], hint) if is_surely_random(found[0]) else found[0]

        return _LONG_WORD.sub(word, _PARAMETER.sub(parameter, text))

    def _variable_for(self, secret: str, hint: str) -> str:
        if VARIABLE.fullmatch(secret):
            return secret
        if secret not in self.replaced:
            self.replaced[secret] = self._name_for(secret, hint)
        return f"${{{self.replaced[secret]}}}"

    def _name_for(self, secret: str, hint: str) -> str:
        """Finds the variable that holds the secret, as after a shell has expanded it, or else a free name."""
        known = variables(self.project)
        holders = [name for name, value in known.items() if value == secret]
        if holders and len(secret) >= _SHORTEST_SECRET:
            return hint if hint in holders else min(holders)
        taken = {*known, *self.reserved, *self.replaced.values()}
        name = hint
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) or name in taken:
            name = re.sub(r"\W+", "_", f"{self.server_name}-{hint}").upper()
        while name in taken:
            name += "_2"
        return name
