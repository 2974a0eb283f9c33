"""Decides what must be masked of a variable that a sweep passes through. docs/models.md has the rules."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from sciworld_lib.files.masks import in_text_only, is_distinctive

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE|CODE)?|PWD|CREDENTIALS?|CREDS|AUTH(ORIZATION)?|COOKIE"
    r"|SIGNATURE|HEADERS?|(^|[_-])(PAT|PIN|PW|SIG))([_-]|$)",
    re.IGNORECASE,
)
_BOOLEAN = re.compile(r"true|false|yes|no|on|off|none|null|\d{1,3}", re.IGNORECASE)
_SETTING = re.compile(
    # These are small numbers, versions, lists of them, and devices.
    r"-?\d{1,5}([.,]\d{1,5})*(e-?\d+)?|cpu|cuda(:\d+)?"
    # These are the regions of AWS, Google and Azure.
    r"|global|(us|eu|ap|ca|sa|me|af|il|mx|europe|asia|australia|africa|\w+america)(-[a-z]+)+-?\d{1,2}(-?[a-f])?"
    r"|[a-z]*(east|west|north|south|central)[a-z]*\d?"
    # These are locales and the names of models.
    r"|(C|[a-z]{2}_[A-Z]{2})\.(?i:utf-?8)"
    r"|(?i:([\w.-]+[/.])*(claude|gpt|o\d|gemini|gemma|llama|qwen|mi[sx]tral|deepseek)[\d.]*-[\w.:@\[\]-]+)"
)
_PLAIN_URL = re.compile(r"[a-z][a-z0-9+.-]*://[^@?#;=\s]+", re.IGNORECASE)
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[\d.]+")
_LOGIN = re.compile(r"://([^/:@\s]*)(?::(\S*))?@")
_HEADER = re.compile(r"^\s*([\w-]+):(?!//)\s*(\S.*)", re.MULTILINE)
_ASSIGNMENT = re.compile(r"""([\w-]+)=["']?([^\s&;,"']+)""")
_SCHEME = re.compile(r"\b(?:Bearer|Basic|Token) (\S+)", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CHANGE_OF_KIND = re.compile(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z])")
# Anything shorter is all over any log, and is masked only after its variable's name.
_SHORTEST_ALONE = 4


def secrets_of(name: str, value: str) -> Iterator[str]:
    """Yields, for a Mask, the value and those of its parts that a program could print by themselves."""
    value = value.strip()
    if _is_plain(name, value):
        return
    whole = _graded(name, value)
    yield from filter(None, [whole])
    for label, part in _parts(name, value):
        if part != value and not _is_plain(label, part):
            yield from filter(None, [_graded(label, part)])
    if whole != value:
        # This is how `env`, a shell and Python list variables.
        for listed in (
            f"{name}={value}",
            f'{name}="{value}"',
            f'"{name}": "{value}"',
            f"'{name}': '{value}'",
        ):
            yield listed if _SECRET_NAME.search(name) else in_text_only(listed)


def _graded(name: str, value: str) -> str | None:
    """Says how to mask a value: everywhere if no honest method would hold it, in text only, or not."""
    sounds_secret = bool(_SECRET_NAME.search(name))
    if is_surely_random(value) or (sounds_secret and is_distinctive(value)):
        return value
    # A short password in a log would take with it the numbers that happen to equal it.
    if value.isdecimal():
        return None
    is_common = not re.search(r"\w", value) or (_WORD_OR_NUMBER.fullmatch(value) and not sounds_secret)
    return None if is_common or len(value) < _SHORTEST_ALONE else in_text_only(value)


def _is_plain(name: str, value: str) -> bool:
    if not value or _BOOLEAN.fullmatch(value) or all(map(_is_path, value.split(":"))):
        return True
    # A webhook's address has its secret in the path.
    if _looks_random(value):
        return False
    if _PLAIN_URL.fullmatch(value):
        return True
    names_a_model = name.upper().endswith("MODEL") and not re.search(r"\s|://", value)
    return not _SECRET_NAME.search(name) and bool(names_a_model or _SETTING.fullmatch(value))


def _is_path(text: str) -> bool:
    """Tells whether a text is a path. Only its top must exist, since the rest may be made later."""
    path = os.path.expanduser(text)
    top = re.fullmatch(r"(/[^/\s]+)[^\s=]*", path)
    return "/" in path and not path.startswith("//") and os.path.exists(top[1] if top else path)


def is_surely_random(text: str) -> bool:
    """Tells whether a text is too long and mixed to be a name such as MobileNetV3Large."""
    for run in re.findall(r"[A-Za-z0-9]{16,}", text):
        is_long_and_mixed = len(run) >= 20 and not run.isalpha() and not run.isdigit()
        if is_long_and_mixed or len(_CHANGE_OF_KIND.findall(run)) > len(run) / 3:
            return True
    return bool(_UUID.search(text))


def _looks_random(text: str) -> bool:
    return is_surely_random(text) or any(map(_changes_often, re.findall(r"[A-Za-z0-9]{8,}", text)))


def _changes_often(run: str) -> bool:
    """Tells whether digits, small and capital letters alternate more than in a name such as AutoModel."""
    return len(_CHANGE_OF_KIND.findall(run)) >= max(4, len(run) / 4)


def _parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yields the parts of a value, each with a name that says what it is."""
    # Output is masked line by line.
    yield from (("", line.strip()) for line in value.splitlines())
    yield from ((header, text.strip()) for header, text in _HEADER.findall(value))
    yield from (("token", token) for token in _SCHEME.findall(value))
    for key, text in _ASSIGNMENT.findall(value):
        yield from ((key, text), (key, unquote(text)))
    for user, password in _LOGIN.findall(value):
        yield from (("", user), ("password", password), ("password", unquote(password)))
    yield from (("", word) for word in re.findall(r"[\w+=.-]+", value) if _looks_random(word))
    with suppress(ValueError, RecursionError):
        yield from _texts_in(name, json.loads(value))


def _texts_in(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value.strip()
        yield from (("", line.strip()) for line in value.splitlines())
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _texts_in(key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(name, inner)
