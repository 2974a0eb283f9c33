"""What the listener needs of a messaging service, and the HTTPS connection through which it is reached."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import requests

from sciworld_lib.cluster import site
from sciworld_lib.config.pins import without_logins
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.sandboxes.network import address_of, client_env, is_loopback
from sciworld_lib.sweep.channel.outbox import Post

_TIME_LIMITS = (10, 60)  # These are the seconds to connect, and those of silence after that.


class Trouble(Exception):
    """The service can't be used for now. It has asked for a pause of `wait` seconds."""

    def __init__(self, reason: str, *, fix: str = "", wait: float = 0) -> None:
        super().__init__(reason)
        self.fix = fix
        self.wait = wait


class Exposed(Trouble):
    """Strangers can use the channel, so nothing in it can be trusted and nothing may be sent to it."""


class FileRefused(Trouble):
    """The service takes no such file, and would not at another try."""


@dataclass(frozen=True)
class Message:
    """What a person has written. `time` is by the service's clock."""

    id: str
    time: float
    sender: str
    text: str
    thread: str = ""
    is_too_long: bool = False  # The service has made a file of it, so that `text` is not what was written.


class Service(ABC):
    """Each method may raise Trouble."""

    @abstractmethod
    def open(self) -> float:
        """Makes sure that the token is taken, and returns the time by the service's clock."""

    @abstractmethod
    def require_closed(self) -> None:
        """Raises Exposed if a stranger could pass for a sender, or read what is sent."""

    @abstractmethod
    def read(self, since: float) -> list[Message]:
        """Returns people's messages from that time on, and perhaps some earlier ones."""

    @abstractmethod
    def may_command(self, sender: str) -> bool: ...

    @abstractmethod
    def send(self, heading: str, post: Post) -> None: ...


class Connection:
    """Makes requests by the controller's own way out, or else by the one that `site.before_job` sets up."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._jobs_env: dict[str, str] | None = None
        self._goes_as_jobs = False

    def request(self, method: str, url: str, token: str | None, **options: Any) -> requests.Response:
        """Returns the answer, unless that is a rate limit or the server's own failure."""
        try:
            answer = self._by_either_way(method, url, token, options)
        except (requests.RequestException, OSError) as error:
            fix = "Check the address. For a proxy, put HTTPS_PROXY in .env."
            raise Trouble(f"{address_of(url)} can't be reached ({_cause(error)})", fix=fix) from None
        if answer.status_code == 429:
            pause = answer.headers.get("Retry-After", "")
            wait = int(pause) if pause.isdecimal() else 0
            raise Trouble(f"{address_of(url)} limits our requests{said(answer)}", wait=wait)
        if answer.status_code >= 500:
            raise Trouble(f"{address_of(url)} fails{said(answer)}")
        return answer

    def _by_either_way(self, method: str, url: str, token: str | None, options: Any) -> requests.Response:
        try:
            return self._send(method, url, token, options)
        except requests.ConnectionError:
            if not self._sweep.site.before_job:
                raise
        self._jobs_env = self._jobs_env or site.jobs_env(self._sweep)
        self._goes_as_jobs = not self._goes_as_jobs
        return self._send(method, url, token, options)

    def _send(self, method: str, url: str, token: str | None, options: Any) -> requests.Response:
        base = self._jobs_env if self._goes_as_jobs else None
        with client_env(self._sweep.project, base) as env, requests.Session() as session:
            # A login in ~/.netrc would take the token's place, and go with the requests that must have none.
            session.trust_env = False
            return session.request(
                method,
                url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                proxies=_proxies(url, env),
                verify=env.get("REQUESTS_CA_BUNDLE") or True,
                timeout=_TIME_LIMITS,
                allow_redirects=False,
                **options,
            )


def _proxies(url: str, env: Mapping[str, str]) -> dict[str, str]:
    if is_loopback(address_of(url)) or requests.utils.should_bypass_proxies(url, env.get("no_proxy", "")):
        return {}
    return {kind: env[f"{kind}_proxy"] for kind in ("http", "https", "all") if env.get(f"{kind}_proxy")}


def _cause(error: BaseException) -> str:
    """Returns the innermost error, since the outer ones only repeat the request."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return without_logins(str(error))


def said(answer: requests.Response) -> str:
    """Words an answer's status and error, for the end of a sentence."""
    try:
        return f" (status {answer.status_code}: {answer.json()['error']})"
    except (ValueError, LookupError, TypeError):
        return f" (status {answer.status_code})"


def time_of(answer: requests.Response) -> float:
    return parsedate_to_datetime(answer.headers["Date"]).timestamp()


@contextmanager
def as_documented(name: str) -> Iterator[None]:
    """Turns an answer of another shape, such as a proxy's own page, into Trouble."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Trouble(f"the answer is not one of {name}", fix="Check the address and the proxy.") from None
