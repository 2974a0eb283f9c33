"""The hosts that `network: packages` stands for. The clients and the mirrors say which they are."""

import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from tempfile import NamedTemporaryFile
from urllib.parse import urljoin

from sciworld_lib.config.paper import PACKAGES
from sciworld_lib.sandboxes.network import (
    REPOSITORY,
    address_of,
    certificates,
    is_loopback,
    matches,
    mirror_addresses,
    mirror_variables,
)

# Runs a program where the command would, with an empty home and no network, and returns its output.
Ask = Callable[[list[str]], str]

# Beside `packages` among a command's hosts, this takes the model hub out of that.
NO_HUB = "-hub"

# Each prints the URLs that a client uses unless it is told otherwise. uv has the same ones as pip.
_OF_PIP = """from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)"""
# The hub sends a download on to one of many hosts below its own domains.
_OF_THE_HUB = """from huggingface_hub.constants import HF_URL_HOSTS
for host in HF_URL_HOSTS: print("https://" + host, "https://*." + host)"""
_OF_CONDA = 'import rattler; print(rattler.Channel("conda-forge").base_url)'
_CLIENT_SECONDS = 60
_MIRROR_SECONDS = 4
_LONGEST_PAGE = 2**20
# For each kind of mirror, what nearly every one of them has.
_SAMPLES = {
    "python": "pip/",
    "npm": "ms",
    "channels": "conda-forge/noarch/repodata.json",
    "channel": "noarch/repodata.json",
    "hub": "openai-community/gpt2/resolve/main/model.safetensors",
}
_PACKAGE = re.compile(r"""(?:href=|"(?:url|tarball)":\s*)["']([^"'#?]+\.(?:whl|tar\.gz|tgz|zip))["'#?]""")
_PROJECT = re.compile(r"""href=["']([^"'#?]*\w/?)["']""")


def without_the_hub(hosts: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the hosts for a task whose answers are public. To reach any but a package index opens the seal.

    A mirror of the hub may be on the host of a package index, and can then only be watched.
    """
    mirrors = mirror_addresses()
    hubs = {address_of(url) for url, kind in mirrors.items() if kind == "hub"}
    listed = [host for host in hosts if host != PACKAGES]
    if PACKAGES in hosts:
        listed += hubs & {address_of(url) for url, kind in mirrors.items() if kind != "hub"}
    return (*hosts, NO_HUB, *listed, *(REPOSITORY + host for host in (*listed, *hubs)))


class Indexes:
    """The addresses of the package indexes.

    Only the user's settings are read at once, and all else is looked up when a host is not among them.
    """

    def __init__(self, ask: Ask, *, has_hub: bool = True) -> None:
        self._ask = ask
        self.has_hub = has_hub
        self._mirrors = {url: kind for url, kind in mirror_addresses().items() if has_hub or kind != "hub"}
        self.known = set(map(address_of, self._mirrors))
        # A port of this machine has to be known before the command starts.
        for url, kind in self._mirrors.items():
            if is_loopback(address_of(url)):
                self.known |= set(map(address_of, _sent_on_to(url, kind)))
        self._lookups = self._further_urls()
        self._lock = threading.Lock()

    def include(self, address: str) -> bool:
        if matches(address, self.known):
            return True
        with self._lock:
            while not matches(address, self.known):
                if (urls := next(self._lookups, None)) is None:
                    return False
                # A new set, since another thread may be going through the old one.
                self.known = self.known | set(map(address_of, urls))
        return True

    def _further_urls(self) -> Iterator[list[str]]:
        yield from map(_printed_by, (_OF_PIP, *([_OF_THE_HUB] if self.has_hub else []), _OF_CONDA))
        unseen = {url: kind for url, kind in self._mirrors.items() if not is_loopback(address_of(url))}
        yield from _looks_at(unseen)
        if "npm" not in self._mirrors.values():
            yield self._ask(["npm", "config", "get", "registry"]).split()
        # A mirror may be slow at the first request for a package.
        yield from _looks_at(unseen)


def _looks_at(unseen: dict[str, str]) -> Iterator[list[str]]:
    """Yields the URLs to which each mirror leads, and takes those that answer out of `unseen`."""
    for url, kind in list(unseen.items()):
        if urls := _sent_on_to(url, kind):
            del unseen[url]
            yield urls


def default_python_index() -> str:
    """Returns the index that pip uses by default, or "" if pip does not say."""
    return next(iter(_printed_by(_OF_PIP)), "")


def _printed_by(code: str) -> list[str]:
    """Returns the words that the code prints.

    It runs in a process of its own, since importing a client changes how Python logs and warns.
    """
    with suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-P", "-c", code]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_CLIENT_SECONDS
        )
        return done.stdout.split()
    return []


def _sent_on_to(mirror: str, kind: str) -> list[str]:
    """Lists the URLs through which a sample's download passes, and those of the packages on its page."""
    has_pages = kind in ("python", "npm")
    route, page = _visit(f"{mirror}/{_SAMPLES[kind]}", is_read=has_pages)
    if kind == "python" and not _PACKAGE.search(page):
        # An index of a few packages may not have the sample, so one of its own is taken.
        route, listing = _visit(f"{mirror}/", is_read=True)
        if projects := _PROJECT.findall(listing):
            route, page = _visit(urljoin(route[-1], projects[len(projects) // 2]), is_read=True)
            route = route if _PACKAGE.search(page) else []
    packages = [urljoin(route[-1], link) for link in _PACKAGE.findall(page)]
    download = _visit(packages[-1], is_read=False)[0] if packages else []
    return [*route, *packages, *download]


def _visit(url: str, *, is_read: bool) -> tuple[list[str], str]:
    """Returns the URLs that a request passed through, and the start of its page. A failure gives neither."""
    import requests

    with suppress(OSError, ValueError), requests.Session() as session, NamedTemporaryFile() as trusted:
        session.trust_env = not is_loopback(address_of(url))
        # It trusts what the sandbox's own clients do.
        trusted.write(certificates())
        trusted.flush()
        is_unchecked = matches(address_of(url), mirror_variables().get("PIP_TRUSTED_HOST", "").split())
        verify = False if is_unchecked else trusted.name
        with session.get(url, stream=True, timeout=_MIRROR_SECONDS, verify=verify) as response:
            response.raise_for_status()
            page = b""
            if is_read:
                for chunk in response.iter_content(2**16):
                    page += chunk
                    if len(page) >= _LONGEST_PAGE:
                        break
            return [step.url for step in (*response.history, response)], page.decode(errors="replace")
    return [], ""
