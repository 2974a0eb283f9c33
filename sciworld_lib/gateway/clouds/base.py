"""What the clouds share: the user's variables, short-lived credentials, and changes to a request's body."""

import asyncio
import json
import math
import re
import subprocess
import sys
import threading
import time
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from sciworld_lib.config.agent import Agent
from sciworld_lib.config.credentials import secrets_among
from sciworld_lib.files.masks import Mask
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.providers import EVERY_SWITCH
from sciworld_lib.gateway.upstream import EXPORT, Outgoing, Unsendable, Upstream, is_address
from sciworld_lib.text import one_line

_COMMON_VARIABLES = r"CLAUDE_CODE_SKIP_\w+_AUTH|ANTHROPIC_AUTH_TOKEN"
# With these headers an agent could spoil the signature, or choose another account, model or price.
_STEERING_HEADERS = (
    *("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-", "x-ms-", "azureml-"),
    *("x-goog-user-project", "anthropic-workspace-id", "openai-project", "openai-organization"),
    *("x-amzn-bedrock-projectidentifier", "x-amzn-bedrock-service-tier", "x-amzn-bedrock-performanceconfig"),
    "x-vertex-ai-llm-shared-request-type",
)
# Bedrock and Vertex refuse a beta that they don't know. A request works there without these.
_UNKNOWN_BETAS = ("claude-code-", "oauth-", "prompt-caching-scope-", "structured-outputs-", "fine-grained-")
_RENAMED_BETAS = {"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"}
# For some models, Bedrock and Vertex refuse a tool that has one of these. It can be called without them.
_UNKNOWN_TOOL_FIELDS = ("strict", "eager_input_streaming")
_FIRST_VERSION = "2023-06-01"
_HELPER_MODEL = "ANTHROPIC_DEFAULT_HAIKU_MODEL"


_SIGN_IN_PROGRAM = Path(__file__).with_name("signin.py")
_SIGN_IN_SECONDS = 90
_EXPIRY_MARGIN = 300


@dataclass(frozen=True, repr=False)
class Grant:
    """Short-lived credentials from a cloud's library."""

    key: str  # A bearer token, or the id of an AWS access key.
    expires_at: float | None = None
    secret: str = ""
    session_token: str = ""
    project: str = ""
    quota_project: str = ""

    def has_made(self, authorization: str) -> bool:
        return authorization == f"Bearer {self.key}" or f"Credential={self.key}/" in authorization


class Grants:
    """Fetches a grant, and keeps it until shortly before it expires.

    The cloud's library runs in a process of its own, because it reads only real environment variables, and
    `.env` is never exported.
    """

    def __init__(self, arguments: list[str], environment: Mapping[str, str], secrets: list[str]) -> None:
        """`arguments` are for signin.py. The secret parts of each grant are added to `secrets`."""
        self._arguments = arguments
        self._environment = environment
        self._secrets = secrets
        # Each turn has an event loop of its own, so this lock can't be one of asyncio's.
        self._lock = threading.Lock()
        self._kept: tuple[Grant | None, float] = (None, 0.0)

    @property
    def fresh(self) -> Grant | None:
        grant, until = self._kept
        return grant if time.time() < until else None

    def fetch(self, refused: str = "") -> Grant:
        """Returns a valid grant, and signs in if it must.

        It blocks, and raises Unsendable. `refused` is an Authorization header that the cloud has turned down.
        """
        with self._lock:
            if (grant := self.fresh) and not grant.has_made(refused):
                return grant
            grant = self._sign_in()
            now = time.time()
            parts = (grant.key, grant.secret, grant.session_token)
            self._secrets += [part for part in parts if part and part not in self._secrets]
            left = math.inf if grant.expires_at is None else grant.expires_at - now
            self._kept = (grant, now + max(left - _EXPIRY_MARGIN, left / 2))
            return grant

    def _sign_in(self) -> Grant:
        failed = f"The sign-in at {self._arguments[0].capitalize()} failed"
        # Without -P, azure.py in the program's folder would hide the library of that name.
        command = [sys.executable, "-P", str(_SIGN_IN_PROGRAM), *self._arguments]
        try:
            done = subprocess.run(
                command,
                env=self._environment,
                input=b"",
                capture_output=True,
                timeout=_SIGN_IN_SECONDS,
                check=False,
            )
            said = json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            raise Unsendable("outage", f"{failed}: it took more than {_SIGN_IN_SECONDS} seconds.") from None
        except (OSError, ValueError) as error:
            raise Unsendable("outage", f"{failed}: its program gave no answer ({error}).") from None
        if "failure" in said:
            reason = one_line(Mask(self._secrets).text(said["reason"]), 1000)
            raise Unsendable(said["failure"], f"{failed}: {reason}")
        return Grant(**said)


class Cloud(Upstream):
    name: ClassVar[str]  # The optional dependency that installs its library has this name too.
    library: ClassVar[str]  # The module that signs in.
    own_variables: ClassVar[str]  # A regular expression for the names of the cloud's environment variables.

    def __init__(
        self,
        agent: Agent,
        known: Mapping[str, str],
        passed_through: Mapping[str, str],
        switches: Collection[str],
    ) -> None:
        self._agent = agent
        self._api = agent.served.api
        self._switches = switches
        pattern = re.compile(f"{self.own_variables}|{_COMMON_VARIABLES}")
        given = {**known, **agent.env}
        names = [name for name in given if pattern.fullmatch(name) or name == agent.api_key_env]
        self._settings = {name: given[name].strip() for name in names if given[name].strip()}
        self._home = Path(known.get("HOME") or Path.home())
        self._key_name = agent.api_key_env or self._first_set(*self._key_names())
        self._key = self._settings.get(self._key_name, "")
        secrets = [*secrets_among(self._settings), *filter(None, [self._key])]
        super().__init__(self._address(), {name: known[name] for name in names if name in known}, secrets)
        self.withheld = (*EVERY_SWITCH, *names)
        self.agents_variables = self._for_claude_code(passed_through)
        self._grants = Grants(self._sign_in_arguments(), {**known, **self._settings}, self.secrets)

    def problem(self) -> str | None:
        if self._needs_library() and not _is_installed(self.library):
            return (
                f"The agent {self._agent.label} needs {self.library} for {self.name.capitalize()}. "
                f"In the checkout, run: pip install '.[{self.name}]'"
            )
        if missing := self._missing_setting():
            return f"The agent {self._agent.label} needs {missing} for {self.name.capitalize()}. {EXPORT}"
        if not is_address(self.address):
            return (
                f"The address of {self.name.capitalize()} for the agent {self._agent.label} is none like "
                "https://HOST/PATH, without a login. Mend the variable that names it, or its region."
            )
        if self._agent.api_key_env and not self._key:
            needs = f"agents.{self._agent.label}.api_key_env needs {self._key_name}"
            return f"{needs}, which is not set. {EXPORT}"
        if not re.fullmatch(r"[ -~]*", self._key):
            return f"{self._key_name} holds characters that no key has. Copy it again."
        if self._needs_grant() and (mend := self._missing_login()):
            return f"The agent {self._agent.label} has no credentials for {self.name.capitalize()}. {mend}"
        return None

    async def renew(self, refused: Outgoing) -> bool:
        if not self._needs_grant():
            return False
        signature = refused.headers.get("authorization", "")
        grant = await asyncio.to_thread(self._grants.fetch, signature)
        return not grant.has_made(signature)

    @abstractmethod
    def _key_names(self) -> tuple[str, ...]:
        """Names the variables that can hold a key. A key takes the place of the library's sign-in."""

    @abstractmethod
    def _address(self) -> str: ...

    @abstractmethod
    def _missing_setting(self) -> str | None:
        """Names a variable, other than the credentials, that is needed and missing or malformed."""

    @abstractmethod
    def _missing_login(self) -> str | None:
        """Says how to sign in, if the library would plainly find no credentials."""

    def _sign_in_arguments(self) -> list[str]:
        return [self.name]

    def _skips_auth(self, service: str) -> bool:
        """Tells whether the user has said that a proxy of their own signs the requests to this service."""
        return self._api == "anthropic" and is_on(self._settings.get(f"CLAUDE_CODE_SKIP_{service}_AUTH"))

    @abstractmethod
    def _is_behind_a_signer(self) -> bool: ...

    def _needs_grant(self) -> bool:
        return not self._key and not self._is_behind_a_signer()

    def _needs_library(self) -> bool:
        return self._needs_grant()

    async def _grant(self) -> Grant:
        return self._grants.fresh or await asyncio.to_thread(self._grants.fetch)

    def _first_set(self, *names: str) -> str:
        return next((name for name in names if name in self._settings), "")

    def _setting(self, *names: str) -> str:
        return self._settings.get(self._first_set(*names), "")

    def _asked(self, request: Request) -> str:
        """Returns the cloud's name for the requested model. The agent may know it by its maker's name."""
        served = self._agent.served
        return served.on_cloud if served.on_cloud and request.model == served.model else request.model

    def _headers(self, request: Request) -> dict[str, str]:
        passed = {
            name: value for name, value in request.headers.items() if not name.startswith(_STEERING_HEADERS)
        }
        return passed | {"content-type": "application/json"}

    def _for_claude_code(self, passed_through: Mapping[str, str]) -> dict[str, str]:
        if self._api != "anthropic" or not self._agent.abilities.runs_claude_code:
            return {}
        # It takes the gateway for Anthropic's own API, and would send fields that a cloud refuses.
        variables = {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}
        model = (self._agent.served.model or "").removesuffix("[1m]")
        is_alias = model.isalpha() or not model
        if not is_alias and _HELPER_MODEL not in passed_through:
            # An account at a cloud need not have Haiku.
            variables[_HELPER_MODEL] = model
        return variables


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")


def take_betas(headers: dict[str, str]) -> list[str]:
    """Removes the betas from the headers, and returns those that Bedrock and Vertex know, as named there."""
    betas = [beta.strip() for beta in headers.pop("anthropic-beta", "").split(",")]
    return [_RENAMED_BETAS.get(beta, beta) for beta in betas if beta and not beta.startswith(_UNKNOWN_BETAS)]


def with_known_betas(headers: dict[str, str]) -> dict[str, str]:
    others = dict(headers)
    if betas := take_betas(others):
        others["anthropic-beta"] = ",".join(betas)
    return others


def take_version(headers: dict[str, str], first: str) -> str:
    """Removes the API's version from the headers and returns it.

    `first` is the cloud's own name for the first version.
    """
    version = headers.pop("anthropic-version", _FIRST_VERSION)
    return first if version == _FIRST_VERSION else version


def with_plain_tools(body: dict[str, Any]) -> dict[str, Any]:
    def plain(tool: object) -> object:
        if not isinstance(tool, dict):
            return tool
        return {key: value for key, value in tool.items() if key not in _UNKNOWN_TOOL_FIELDS}

    tools = body.get("tools")
    return body | {"tools": list(map(plain, tools))} if isinstance(tools, list) else body


def with_cache_on_a_block(body: dict[str, Any]) -> dict[str, Any]:
    """Moves a whole request's `cache_control` to its last block, as Anthropic itself would.

    A cloud may accept it only there.
    """
    rest = {key: value for key, value in body.items() if key != "cache_control"}
    match body:
        case {"cache_control": dict(mark), "messages": [*earlier, {"content": content} as last]}:
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if isinstance(blocks, list) and blocks and isinstance(blocks[-1], dict):
                marked = [*blocks[:-1], {"cache_control": mark} | blocks[-1]]
                rest["messages"] = [*earlier, {**last, "content": marked}]
    return rest


def content_for(model: str, request: Request) -> bytes:
    """Returns the request's body for this model, which is the agent's own bytes unless the name differs."""
    return request.content if model == request.model else encoded(request.body | {"model": model})


def encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body).encode()


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False
