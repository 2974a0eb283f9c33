"""A subscription's login, in a file that the user's own CLI and every job read and write.

`Login` signs requests with the access token, and refreshes it for all who share the file. A refresh token
works only once, so the new tokens must never be lost. subscriptions.py has each vendor's details.
"""

import asyncio
import math
import os
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit

from sciworld_lib.config.agent import Agent
from sciworld_lib.gateway import failures
from sciworld_lib.gateway.login_files import Document, Successor, read_document, text_in
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.upstream import KeyedServer, Outgoing, Unsendable, Upstream
from sciworld_lib.records.lease import waiting_for
from sciworld_lib.records.turns import Ending
from sciworld_lib.sandboxes.network import address_of, is_loopback

# Both CLIs refresh five minutes before the expiry. Being earlier keeps the harness out of their way.
_EARLY = 600.0
# After a refresh, whatever came of it, the next one waits this long unless the token has expired.
_REST = 60.0
_REFRESH_SECONDS = 45.0
# A CLI that has spent the refresh token just before us needs a moment to store what it got.
_RIVALS_SECONDS = 1.0


class Tokens(NamedTuple):
    access: str
    refresh: str
    expires_at: float = math.inf
    identity: str = ""  # The ID token, which says whose account this is.
    headers: Mapping[str, str] = {}  # The vendor's backend needs these beside the access token.


@dataclass
class _Errand:
    """Lets a refresh be called off until its token is sent, and be waited for from then on."""

    is_called_off: bool = False
    spending: threading.Lock = field(default_factory=threading.Lock)


class Login(Upstream):
    is_login = True
    file: Path

    usual_folder: ClassVar[str]
    folder_variable: ClassVar[str]
    file_name: ClassVar[str]
    usual_address: ClassVar[str]
    token_variable: ClassVar[str]  # The variable that names another token server.
    client_variable: ClassVar[str]  # The variable that names another OAuth client.
    command: ClassVar[str]  # The command with which the user logs in.

    def __init__(self, folder: Path, agent: Agent, address: str | None, known: Mapping[str, str]) -> None:
        names = (self.folder_variable, self.token_variable, self.client_variable)
        own = {name: known[name] for name in names if name in known}
        super().__init__(address or self.usual_address, own, [])
        self.file = folder / self.file_name
        self._agent = agent
        self._mend = f"Run `{self.command}`, or set a key."
        self._refused = self._newest = ""
        self.failure: Ending | None = None  # The last failure that left a request without a token.
        self._rests_until = -math.inf
        # The run's mask needs the tokens before any request does.
        with suppress(Unsendable):
            self._stored()

    @classmethod
    def found_in(
        cls, folder: Path, agent: Agent, address: str | None, known: Mapping[str, str]
    ) -> Upstream | None:
        return cls(folder, agent, address, known) if os.path.isfile(folder / cls.file_name) else None

    @property
    @abstractmethod
    def token_url(self) -> str: ...

    @abstractmethod
    def tokens_in(self, document: Document) -> Tokens | None: ...

    @abstractmethod
    def grant(self, document: Document) -> Document:
        """Returns the fields that the token server wants beside the refresh token."""

    @abstractmethod
    def refreshed(self, document: Document, answer: Document) -> Document:
        """Returns the document with the server's answer in it, as the CLI would store it."""

    @abstractmethod
    def writing_lock(self) -> AbstractContextManager[None]:
        """Returns the lock that the CLI holds while it changes the file."""

    def refreshing_lock(self) -> AbstractContextManager[None]:
        """Returns the lock that the CLI holds while it refreshes, if it has one."""
        return nullcontext()

    def adapt(self, request: Request) -> dict[str, str]:
        """Fits the request to the vendor's backend, and returns further headers."""
        return {}

    def problem(self) -> str | None:
        try:
            tokens = self._stored()
        except Unsendable as error:
            return str(error)
        if not tokens.refresh and tokens.expires_at <= time.time():
            return f"The login in {self.file} has expired. {self._mend}"
        if not _is_private(self.token_url):
            return f"{self.token_variable} must be an https address, since it is sent the login. Mend it."
        return None

    async def outgoing(self, request: Request) -> Outgoing:
        tokens = await asyncio.to_thread(self._stored)
        if self._is_due(tokens):
            tokens = await self._refresh_to_the_end()
        further = self.adapt(request)
        server = KeyedServer(self._agent.served.api, self.address, tokens.access, {}, is_bearer=True)
        sent = await server.outgoing(request)
        return sent._replace(headers={**sent.headers, **further, **tokens.headers})

    async def renew(self, refused: Outgoing) -> bool:
        """Marks the token as refused.

        The next `outgoing` refreshes it, so that an outage of the token server counts as an outage.
        """
        token = refused.headers["authorization"].removeprefix("Bearer ")
        # Where a token is refused as soon as it is made, another one would be too.
        if token != self._newest or time.monotonic() >= self._rests_until:
            self._refused = token
        return True

    def _is_usable(self, tokens: Tokens) -> bool:
        return tokens.access != self._refused and tokens.expires_at > time.time()

    def _is_due(self, tokens: Tokens) -> bool:
        is_near_its_end = tokens.expires_at - time.time() < _EARLY
        return not self._is_usable(tokens) or (is_near_its_end and time.monotonic() >= self._rests_until)

    def _stored(self) -> Tokens:
        return self._noted(self._document())

    def _document(self) -> Document:
        try:
            return read_document(self.file)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is no JSON object"
            raise Unsendable("auth", f"{self.file} can't be read: {cause}. {self._mend}") from None

    def _noted(self, document: Document) -> Tokens:
        """Returns the document's tokens, and adds each to the `secrets`."""
        tokens = self.tokens_in(document)
        if not tokens or not (tokens.access.isascii() and tokens.access.isprintable()):
            raise Unsendable("auth", f"{self.file} holds no login that can be used. {self._mend}")
        seen = filter(None, (tokens.access, tokens.refresh, tokens.identity))
        self.secrets.extend(secret for secret in seen if secret not in self.secrets)
        return tokens

    async def _refresh_to_the_end(self) -> Tokens:
        """Refreshes the tokens.

        A turn that ends meanwhile waits until the new ones are stored, since the old ones are spent.
        """
        errand = _Errand()
        try:
            return await asyncio.to_thread(self._refresh_or_go_on, errand)
        except asyncio.CancelledError:
            errand.is_called_off = True
            while errand.spending.locked():
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.02)
            raise

    def _refresh_or_go_on(self, errand: _Errand) -> Tokens:
        """Refreshes the tokens. If that fails while the file has a token that works, that one is used."""
        try:
            return self._refresh_in_turn(errand)
        except OSError as error:
            reason = f"The login needs a new token, which {self.file} could not take: {error.strerror}."
            failure = Unsendable("auth", f"{reason} Make its folder writable where jobs run, or set a key.")
        except Unsendable as error:
            failure = error
        self._rests_until = time.monotonic() + _REST
        if self._is_usable(tokens := self._stored()):
            return tokens
        self.failure = failure.ending
        raise failure

    def _refresh_in_turn(self, errand: _Errand) -> Tokens:
        # Several homes may have links to one file.
        real = self.file.resolve()
        with waiting_for(real.with_name(f"{real.name}.sciworld-lock")), self.refreshing_lock():
            # Listing the folder makes NFS look again.
            os.listdir(real.parent)
            with errand.spending:
                tokens = self._stored()
                if errand.is_called_off or not self._is_due(tokens):
                    return tokens
                if not tokens.refresh:
                    raise Unsendable("auth", f"The login in {self.file} has ended. {self._mend}")
                return self._refresh()

    def _refresh(self) -> Tokens:
        self._rehearse()
        successor = Successor(self.file)
        try:
            before = self._document()
            answer = self._ask_for_tokens(before)
        except Exception:
            successor.discard()
            raise
        with self.writing_lock():
            try:
                # The CLI may have changed another key meanwhile.
                document = self.refreshed(self._document(), answer)
            except Unsendable:
                document = self.refreshed(before, answer)
            successor.fill(document)
            tokens = self._noted(document)
            try:
                successor.take_over()
            except OSError as error:
                reason = f"{self.file} could not be replaced: {error.strerror}."
                raise Unsendable("auth", f"{reason} Move {successor.path} there.") from None
        self._newest = tokens.access
        self._refused = ""
        self._rests_until = time.monotonic() + _REST
        return tokens

    def _rehearse(self) -> None:
        """Replaces the file by a copy, before a token is spent.

        Only that shows that it can be replaced, which a mounted file can't.
        """
        successor = Successor(self.file)
        try:
            with self.writing_lock():
                successor.fill(self._document())
                successor.take_over()
        finally:
            successor.discard()

    def _ask_for_tokens(self, document: Document) -> Document:
        from sciworld_lib.gateway.server import fetch

        token = self._noted(document).refresh
        body = {"grant_type": "refresh_token", "refresh_token": token} | self.grant(document)
        host = urlsplit(self.token_url).hostname
        try:
            status, answer = fetch(self.token_url, {"user-agent": "sciworld-sweep"}, _REFRESH_SECONDS, body)
        except OSError as error:
            raise Unsendable("outage", f"{host} could not be asked to refresh the login: {error}") from None
        if status == 200 and text_in(answer, "access_token"):
            return answer
        if status not in (400, 401):
            kind = "rate_limit" if status == 429 else "outage"
            raise Unsendable(kind, f"{host} did not refresh the login (status {status}).")
        time.sleep(_RIVALS_SECONDS)
        words = failures.of_event(answer).reason.replace(token, "its token")
        raise Unsendable("auth", f"{host} refused to refresh the login ({words}). {self._mend}")


def _is_private(url: str) -> bool:
    with suppress(ValueError):
        return url.startswith("https://") or (url.startswith("http://") and is_loopback(address_of(url)))
    return False
