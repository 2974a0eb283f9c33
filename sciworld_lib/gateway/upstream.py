"""Where the gateway sends a request, and how it signs in there."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.providers import EVERY_SWITCH, has_version_in_address
from sciworld_lib.records.turns import Ending

EXPORT = "Export it, or put it in .env."
_HEADER_OF_API = {"anthropic": "x-api-key", "google": "x-goog-api-key"}


class Outgoing(NamedTuple):
    url: str
    headers: dict[str, str]
    content: bytes


class Unsendable(Exception):
    """A request that could not be signed or addressed. `ending` says what kind of failure that is."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.ending = Ending(kind, reason)


class Upstream(ABC):
    """A server of models, with the user's credentials for it.

    Making one must be cheap and reach no network, since planning makes one for every agent.
    """

    # A CLI that signs in with a subscription sends other headers, so it must be told of one.
    is_login = False
    # A server inside the cluster is reached without the site's proxy.
    is_direct = False
    # The user's own CLI keeps the login or the key in this file. It is None where variables have them.
    file: Path | None = None
    # The agent gets these variables too. None of them is a secret.
    agents_variables: Mapping[str, str] = {}
    # The agent gets none of these, even from its own `env`, since they would lead it past the gateway.
    withheld: tuple[str, ...] = EVERY_SWITCH

    def __init__(self, address: str, variables: dict[str, str], secrets: list[str]) -> None:
        """`variables` are the user's variables from which it was made. No agent gets them, or `secrets`."""
        self.address = address.rstrip("/")
        self.variables = variables
        self.secrets = secrets

    def problem(self) -> str | None:
        """Says why no request could be sent, and how to mend that."""
        return None

    @abstractmethod
    async def outgoing(self, request: Request) -> Outgoing:
        """Addresses and signs a request, anew for each try. Raises Unsendable."""

    async def renew(self, refused: Outgoing) -> bool:
        """Renews credentials that the provider has refused. Returns whether there are new ones to try."""
        return False

    def decoder(self, content_type: str) -> Callable[[bytes], bytes] | None:
        """Returns a function that makes server-sent events of a stream that the upstream frames otherwise."""
        return None

    def token_count(self, content: bytes) -> bytes:
        """Converts the answer to a request that only counts tokens into the form that the agent expects."""
        return content


class KeyedServer(Upstream):
    """A provider, or any server that speaks like one. `key` is None where the server wants none."""

    def __init__(
        self, api: str, address: str, key: str | None, variables: dict[str, str], *, is_bearer: bool = False
    ) -> None:
        super().__init__(address, variables, [key] if key else [])
        self._api = api
        self._key = key
        self._header = "" if is_bearer else _HEADER_OF_API.get(api, "")

    async def outgoing(self, request: Request) -> Outgoing:
        path = request.path.removeprefix("/v1") if has_version_in_address(self._api) else request.path
        # An address may have a query of its own, such as a version of the API.
        base, _, own_query = self.address.partition("?")
        query = "&".join(filter(None, [own_query, request.query]))
        url = base.rstrip("/") + path + (f"?{query}" if query else "")
        return Outgoing(url, request.headers | self.signature(), request.content)

    def signature(self) -> dict[str, str]:
        if not self._key:
            return {}
        return {self._header: self._key} if self._header else {"authorization": f"Bearer {self._key}"}


def is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and not re.search(r"\s|@.*", parts.netloc)
