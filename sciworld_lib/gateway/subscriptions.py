"""The logins of Claude Code to a Claude subscription, and of Codex to a ChatGPT subscription."""

import base64
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway.login_files import Document, file_lock, folder_lock, read_document, text_in
from sciworld_lib.gateway.logins import Login, Tokens
from sciworld_lib.gateway.protocols.base import Request, inner
from sciworld_lib.gateway.providers import PROVIDERS
from sciworld_lib.gateway.upstream import KeyedServer, Upstream

_CLAUDE_ENTRY = "claudeAiOauth"
_CLAUDE_CLIENT = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"
_CLAUDE_TOKEN_SERVER = "https://platform.claude.com"
# The API takes a login's token only with this among the request's betas.
OAUTH_BETA = "oauth-2025-04-20"
_USUAL_LIFETIME = 8 * 3600


_CODEX_CLIENT = "app_EMoamEEZ73f0CkXaXp7hrann"
_CODEX_TOKEN_URL = "https://auth.openai.com/oauth/token"
_ACCOUNT_CLAIM = "https://api.openai.com/auth"


class ClaudeLogin(Login):
    usual_folder = ".claude"
    folder_variable = "CLAUDE_CONFIG_DIR"
    file_name = ".credentials.json"
    usual_address = "https://api.anthropic.com"
    token_variable = "CLAUDE_CODE_CUSTOM_OAUTH_URL"
    client_variable = "CLAUDE_CODE_OAUTH_CLIENT_ID"
    command = "claude auth login"

    @property
    def token_url(self) -> str:
        return self.variables.get(self.token_variable, _CLAUDE_TOKEN_SERVER).rstrip("/") + "/v1/oauth/token"

    def tokens_in(self, document: Document) -> Tokens | None:
        entry = inner(document, _CLAUDE_ENTRY)
        if not (access := text_in(entry, "accessToken")):
            return None
        milliseconds = entry.get("expiresAt")
        expires_at = milliseconds / 1000 if isinstance(milliseconds, int | float) else math.inf
        return Tokens(access, text_in(entry, "refreshToken"), expires_at)

    def grant(self, document: Document) -> Document:
        entry = inner(document, _CLAUDE_ENTRY)
        client = text_in(entry, "clientId") or self.variables.get(self.client_variable, _CLAUDE_CLIENT)
        scopes = entry.get("scopes")
        if isinstance(scopes, list) and scopes:
            return {"client_id": client, "scope": " ".join(map(str, scopes))}
        return {"client_id": client}

    def refreshed(self, document: Document, answer: Document) -> Document:
        lifetime = answer.get("expires_in")
        expires_at = time.time() + (lifetime if isinstance(lifetime, int | float) else _USUAL_LIFETIME)
        news = {
            "accessToken": answer["access_token"],
            "refreshToken": text_in(answer, "refresh_token"),
            "expiresAt": round(expires_at * 1000),
            "scopes": text_in(answer, "scope").split(),
        }
        entry = inner(document, _CLAUDE_ENTRY) | {key: value for key, value in news.items() if value}
        return document | {_CLAUDE_ENTRY: entry}

    @contextmanager
    def refreshing_lock(self) -> Iterator[None]:
        # Claude Code takes them in this order. Its older versions know only the second.
        folder = self.file.parent
        with folder_lock(folder / ".oauth_refresh.lock"), folder_lock(Path(f"{folder.resolve()}.lock")):
            yield

    def writing_lock(self) -> AbstractContextManager[None]:
        return folder_lock(self.file.with_name(".storage-write.lock"))

    def adapt(self, request: Request) -> dict[str, str]:
        betas = [beta.strip() for beta in request.headers.get("anthropic-beta", "").split(",") if beta]
        return {} if OAUTH_BETA in betas else {"anthropic-beta": ",".join([*betas, OAUTH_BETA])}


class CodexLogin(Login):
    """Codex's file may hold an API key in place of a login."""

    usual_folder = ".codex"
    folder_variable = "CODEX_HOME"
    file_name = "auth.json"
    usual_address = "https://chatgpt.com/backend-api/codex"
    token_variable = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"
    client_variable = "CODEX_APP_SERVER_LOGIN_CLIENT_ID"
    command = "codex login"

    @classmethod
    def found_in(
        cls, folder: Path, agent: Agent, address: str | None, known: Mapping[str, str]
    ) -> Upstream | None:
        login = super().found_in(folder, agent, address, known)
        if not login or not (key := _api_key(folder / cls.file_name)):
            return login
        server = KeyedServer("openai", address or PROVIDERS["openai"].endpoint or "", key, login.variables)
        server.file = login.file
        return server

    @property
    def token_url(self) -> str:
        return self.variables.get(self.token_variable, _CODEX_TOKEN_URL)

    def problem(self) -> str | None:
        for key in ("max_output", "temperature"):
            if getattr(self._agent, key) is not None:
                return (
                    f"A ChatGPT login can't have agents.{self._agent.label}.{key}. Remove it, or set a key."
                )
        return super().problem()

    def tokens_in(self, document: Document) -> Tokens | None:
        entry = inner(document, "tokens")
        if not (access := text_in(entry, "access_token")):
            return None
        identity = text_in(entry, "id_token")
        expiry = _claims(access).get("exp")
        account = inner(_claims(identity), _ACCOUNT_CLAIM)
        headers = {}
        if number := text_in(entry, "account_id") or text_in(account, "chatgpt_account_id"):
            headers["chatgpt-account-id"] = number
        if account.get("chatgpt_account_is_fedramp"):
            headers["x-openai-fedramp"] = "true"
        expires_at = expiry if isinstance(expiry, int | float) else math.inf
        return Tokens(access, text_in(entry, "refresh_token"), expires_at, identity, headers)

    def grant(self, document: Document) -> Document:
        return {"client_id": self.variables.get(self.client_variable, _CODEX_CLIENT)}

    def refreshed(self, document: Document, answer: Document) -> Document:
        names = ("id_token", "access_token", "refresh_token")
        entry = inner(document, "tokens") | {name: answer[name] for name in names if text_in(answer, name)}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return document | {"tokens": entry, "last_refresh": now}

    def writing_lock(self) -> AbstractContextManager[None]:
        return file_lock(self.file.with_name("auth.lock"))

    def adapt(self, request: Request) -> dict[str, str]:
        # The backend refuses this field, which the gateway derives from a `context_window`.
        if "max_output_tokens" in request.body:
            request.change(max_output_tokens=None)
        # Codex tells its version in this header only where it believes that it speaks to OpenAI.
        found = re.match(r"codex[\w-]*/(\d\S*)", request.headers.get("user-agent", ""))
        return {"version": found[1]} if found else {}


def _api_key(file: Path) -> str | None:
    """Returns the API key in Codex's file.

    Where the file names no mode, a key comes before a login, as in Codex.
    """
    with suppress(OSError, ValueError):
        document = read_document(file)
        key = text_in(document, "OPENAI_API_KEY").strip()
        if document.get("auth_mode") in (None, "apikey") and re.fullmatch(r"[ -~]+", key):
            return key
    return None


def _claims(token: str) -> Document:
    """Returns the claims of a JWT, unverified. Any other token has none."""
    with suppress(IndexError, ValueError):
        return inner(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}


def login_of(agent: Agent, address: str | None, known: Mapping[str, str]) -> Upstream | None:
    """Returns the login that the user's own CLI has stored for this agent, if any.

    `address` is one that the user has named in place of the vendor's, and `known` has the user's variables.
    """
    kind: type[Login] | None = agent.abilities.login
    if not kind:
        return None
    if kind.folder_variable in known:
        folder = Path(known[kind.folder_variable])
    elif "HOME" in known:
        folder = Path(known["HOME"], kind.usual_folder)
    else:
        return None
    return kind.found_in(folder.expanduser().absolute(), agent, address and address.strip(), known)
