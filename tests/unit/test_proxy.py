"""What the proxy lets through, and where it learns the addresses of packages."""

import os
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
from support.papers import git, write_files
from support.web import WHEEL, package_index, web_server

from sciworld_lib.agents.access import Credentials, needed_hosts
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.equipment import Server
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.state import MOST_HOSTS
from sciworld_lib.sandboxes import indexes
from sciworld_lib.sandboxes.network import NETWORK, address_of, matches, mirror_variables
from sciworld_lib.sandboxes.proxy import Proxy
from sciworld_lib.tasks.sources.repository import remotes, remotes_of_checkout
from sciworld_lib.tasks.sources.source import ORIGIN, Source

# Unlike 127.0.0.1, this is treated as any other machine is.
ELSEWHERE = "127.0.0.2"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    others = (
        name for name in os.environ if name.lower().startswith(("xdg_", "npm_", "conda", "pip_", "uv_"))
    )
    for name in (*NETWORK, *others):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def no_defaults(monkeypatch):
    monkeypatch.setattr(indexes, "_printed_by", lambda code: [])


def proxy_to(*hosts):
    return Proxy(hosts, lambda argv: "")


@contextmanager
def connection(proxy):
    ours, theirs = socket.socketpair()
    ours.settimeout(30)

    def serve():
        with theirs, suppress(OSError):
            proxy.handle(theirs)

    (thread := threading.Thread(target=serve)).start()
    with ours:
        yield ours
    thread.join()


def send(proxy, text):
    with connection(proxy) as client:
        client.sendall(text.encode())
        return client.makefile("rb").read().decode(errors="replace")


def status(proxy, url):
    return int(send(proxy, f"GET {url} HTTP/1.1\r\n\r\n").split()[1])


def test_a_refusal_names_the_host_in_its_status_line():
    with web_server({"/": "open"}) as allowed, web_server({"/": "answers"}) as other:
        proxy = proxy_to(allowed.address)
        assert status(proxy, allowed.url) == 200
        line = send(proxy, f"CONNECT {other.address} HTTP/1.1\r\n\r\n").splitlines()[0]
    assert line.startswith(f"HTTP/1.1 403 The rules of this task refuse {other.address}")
    assert (proxy.reached, proxy.refused, other.requests) == ([allowed.address], [other.address], [])


def test_a_connection_carries_one_request_and_that_to_the_host_of_its_url():
    with web_server({"/": "open", "/second": "answers"}) as server:
        first = f"GET {server.url}/ HTTP/1.1\r\nHost: mirror.test\r\nConnection: keep-alive\r\n\r\n"
        answer = send(proxy_to(server.address), first + "GET /second HTTP/1.1\r\nHost: mirror.test\r\n\r\n")
    assert answer.endswith("Connection: close\r\n\r\nopen")
    assert [(path, headers.get_all("Host")) for path, headers in server.requests] == [("/", [server.address])]


@pytest.mark.parametrize(
    "rest",
    ["Content-Length: 4\r\n\r\nbody", "Transfer-Encoding: chunked\r\n\r\n1\r\nb\r\n3\r\nody\r\n0\r\n\r\n"],
)
def test_a_requests_body_arrives(rest):
    with web_server({}) as server:
        assert send(proxy_to(server.address), f"POST {server.url} HTTP/1.1\r\n{rest}").endswith(
            "\r\n\r\nbody"
        )


@pytest.mark.parametrize(("name", "is_passed"), [("cdn.test", True), ("mirror.test", False)])
def test_a_tunnel_greets_only_a_host_that_is_allowed(name, is_passed):
    with suppress(ssl.SSLWantReadError):
        written = ssl.MemoryBIO()
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), written, server_hostname=name).do_handshake()
    greeting = written.read()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with connection(proxy_to(address, "cdn.test")) as client:
            client.sendall(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode() + greeting[:20])
            assert b" 200 " in client.recv(100)
            client.sendall(greeting[20:])
            with server.accept()[0] as accepted:
                assert accepted.recv(len(greeting), socket.MSG_WAITALL) == greeting * is_passed


def test_the_sites_proxy_is_used_for_other_machines_and_is_itself_closed(monkeypatch):
    with web_server({"http://index.test/page": "by the site"}) as site, web_server({"/": "here"}) as local:
        monkeypatch.setenv("http_proxy", f"http://me:word@{site.address}")
        monkeypatch.setenv("https_proxy", site.url)
        proxy = proxy_to("index.test", "localhost")
        assert send(proxy, "GET http://index.test/page HTTP/1.1\r\n\r\n").endswith("by the site")
        assert (status(proxy, local.url), status(proxy, site.url)) == (200, 403)
    assert [headers["Proxy-Authorization"] for _, headers in site.requests] == ["Basic bWU6d29yZA=="]


def test_the_list_of_refused_hosts_is_bounded():
    proxy = proxy_to()
    assert {status(proxy, f"http://host{number}.test") for number in range(MOST_HOSTS + 5)} == {403}
    assert status(proxy, "http://<script>.test") == 400
    assert len(proxy.refused) == MOST_HOSTS


@pytest.mark.parametrize("host", ["127.0.0.1", ELSEWHERE])
def test_a_mirror_is_followed_to_its_files(home, no_defaults, host):
    with package_index(host) as (index, files, store), web_server({"/": "answers"}, host) as repository:
        index.pages["/simple/toy-package/"] += f'<a href="{repository.url}/">Source</a>'
        write_files(home, {".config/pip/pip.conf": f"[global]\nindex_url = {index.url}/simple/"})
        proxy = proxy_to("packages")
        ports = {str(server.server_port) for server in (index, files, store)}
        # Another machine is asked only once an unknown host is wanted.
        assert (set(proxy.local_ports), bool(index.requests)) == (
            (set(), False) if host == ELSEWHERE else (ports, True)
        )
        assert [status(proxy, f"{server.url}/{WHEEL}") for server in (files, store)] == [302, 200]
        assert status(proxy, repository.url) == 403


def test_the_repository_is_not_among_the_packages_but_may_be_listed(monkeypatch, no_defaults):
    with package_index() as (index, files, _):
        monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
        closed = proxy_to("packages", f"!{files.address}")
        opened = proxy_to(files.address, f"!{files.address}")
        assert [status(proxy, f"{files.url}/{WHEEL}") for proxy in (closed, opened)] == [403, 302]
    assert (closed.has_reached_repository, opened.has_reached_repository) == (False, True)


def test_the_clients_say_where_their_packages_are():
    import rattler
    from huggingface_hub.constants import HF_URL_HOSTS

    found = indexes.Indexes(lambda argv: "https://npm.test/\n")
    index = address_of(indexes.default_python_index())
    assert found.include(index) and len(found.known) == 2
    hub = [f"{above}{host}:443" for host in HF_URL_HOSTS for above in ("", "us.cdn.")]
    assert all(map(found.include, [*hub, address_of(rattler.Channel("any").base_url), "npm.test:443"]))
    assert not any(map(found.include, ["github.com:443", index.replace(":443", ":22"), f"a{index}"]))


def test_each_clients_files_become_variables_unless_one_is_set(home, monkeypatch):
    pip = "[global]\nindex-url = http://a.test\nextra-index-url =\n  file:///wheels\n  http://b.test\n"
    files = {
        ".pip/pip.conf": f"{pip}[install]\ntrusted-host = a.test",
        ".config/uv/uv.toml": '[[index]]\nurl = "http://c.test"\ndefault = true\n[[index]]\nurl = "http://d.test"',
        ".npmrc": "registry = http://e.test/\n//e.test/:_authToken=secret",
        ".condarc": "channel_alias: http://f.test\nchannels: [one, two]\ncustom_channels: {one: 'http://g.test'}",
    }
    write_files(home, files)
    monkeypatch.setenv("PIP_INDEX_URL", "http://h.test")
    assert mirror_variables() == {
        "PIP_INDEX_URL": "http://h.test",
        "PIP_EXTRA_INDEX_URL": "http://b.test",
        "PIP_TRUSTED_HOST": "a.test",
        "UV_DEFAULT_INDEX": "http://c.test",
        "UV_INDEX": "http://d.test",
        "NPM_CONFIG_REGISTRY": "http://e.test/",
        "CONDA_CHANNEL_ALIAS": "http://f.test",
        "MAMBA_CHANNEL_ALIAS": "http://f.test",
        "CONDA_CHANNELS": "http://g.test/one,two",
    }
    write_files(home, dict.fromkeys(files, "[ not: valid"))
    assert set(mirror_variables().values()) == {"http://h.test"}


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        (
            {"cli": "command", "env": {"CLAUDE_CODE_USE_BEDROCK": "1"}},
            "bedrock-runtime.eu-west-1.amazonaws.com:443",
        ),
        (
            {"cli": "command", "env": {"CLAUDE_CODE_USE_VERTEX": "1"}},
            "us-east5-aiplatform.googleapis.com:443",
        ),
        ({"cli": "opencode", "model": "openai/a", "web_search": True}, "mcp.exa.ai:443"),
        ({"cli": "command", "env": {"OLLAMA_API_BASE": "http://localhost:11434"}}, "127.0.0.1:11434"),
        ({"cli": "command", "command": ["bash", "-c", "a --base-url 'http://node:8000/v1'"]}, "node:8000"),
        ({"cli": "codex", "mcp": {"a": Server("stdio", env={"API_URL": "https://a.test"})}}, "a.test:443"),
    ],
)
def test_an_agent_reaches_what_its_settings_name(settings, address):
    nothing = Credentials(None, {}, {}, Mask([]))
    plain = Agent("a", settings["cli"], settings.get("model"))
    assert matches(address, needed_hosts(Agent("a", **settings), nothing))
    assert not matches(address, needed_hosts(plain, nothing))


def test_a_checkouts_remotes_are_its_papers_origin(tmp_path):
    checkout = write_files(tmp_path / "checkout", {"paper/file": "", "untracked/file": ""})
    git(checkout, "init", "-q")
    git(checkout, "add", "paper")
    git(checkout, "remote", "add", "origin", "git@github.com:lab/paper.git")
    git(checkout, "remote", "add", "mirror", "http://me:word@localhost:3000/lab/paper")
    urls = remotes_of_checkout(checkout / "paper")
    assert "word" not in str(urls) and remotes_of_checkout(checkout / "untracked") == []
    found = remotes(Source(write_files(tmp_path / "source", {ORIGIN: {"remotes": urls}})), "paper", "org")
    patterns = [pattern for remote in found for pattern in remote.patterns]
    assert {remote.path for remote in found} == {"lab/paper"}
    assert matches("raw.githubusercontent.com:443", patterns) and matches("127.0.0.1:3000", patterns)
    assert not matches("localhost:3001", patterns)
