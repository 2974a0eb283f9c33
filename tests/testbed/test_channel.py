"""A real ntfy server on loopback, over HTTPS and through a real proxy."""

import json
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest
import requests
from support.papers import submit, write_files
from support.project import is_alive, shell_agent, wait_for
from support.proxy import site_tls

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.records import side_files
from sciworld_lib.sandboxes.network import CERTIFICATES, PROXIES
from sciworld_lib.sweep.channel.listener import Listener
from sciworld_lib.sweep.channel.outbox import Outbox, Post

TOKEN = "tk_7c1e9a4b2d6f7c1e9a4b2d6f7c1e9"
# The harness goes to 127.0.0.1 without the site's proxy.
HOST = "127.0.0.2"


def free_port(host):
    with socket.create_server((host, 0)) as free:
        return free.getsockname()[1]


def is_listening(host, port):
    with suppress(OSError), socket.create_connection((host, port)):
        return True
    return False


def is_listener(process):
    with suppress(psutil.Error):
        return "sciworld_lib.sweep.channel.listener" in process.cmdline()
    return False


@dataclass
class Phone:
    topic: str
    session: requests.Session
    settings: str

    def send(self, text, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.session.post(self.topic, data=text.encode(), headers=headers).status_code

    def received(self, words=""):
        answer = self.session.get(f"{self.topic}/json?poll=1", headers={"Authorization": f"Bearer {TOKEN}"})
        return [
            one
            for one in map(json.loads, answer.content.splitlines())
            if "title" in one and words in one["message"]
        ]

    def allow_everyone(self, right):
        command = ["ntfy", "access", "--config", self.settings, "everyone", "sweeps", right]
        subprocess.run(command, check=True, capture_output=True)


@pytest.fixture
def phone(project, monkeypatch):
    """Starts the server and the proxy, and gives the project its `channel` and its `.env`."""
    folder = project.folder / "ntfy"
    folder.mkdir()
    site_tls(folder)
    port = free_port(HOST)
    proxy = free_port("127.0.0.1")
    url = f"https://{HOST}:{port}"
    settings = {
        "base-url": url,
        "listen-http": "-",
        "listen-https": f"{HOST}:{port}",
        "cert-file": str(folder / "model.pem"),
        "key-file": str(folder / "model.key"),
        "cache-file": str(folder / "cache.db"),
        "attachment-cache-dir": str(folder / "files"),
        "attachment-file-size-limit": "100k",
        "auth-file": str(folder / "users.db"),
        "auth-default-access": "deny-all",
        # Nobody signs in with a password, so this is the hash of none.
        "auth-users": [f"ada:$2a$10${'a' * 53}:user"],
        "auth-access": ["ada:sweeps:rw"],
        "auth-tokens": [f"ada:{TOKEN}"],
        "visitor-request-limit-burst": 100_000,
    }
    proxy_settings = f'Port {proxy}\nListen 127.0.0.1\nLogFile "{folder}/proxy.log"\n'
    write_files(folder, {"server.yml": json.dumps(settings), "proxy.conf": proxy_settings})
    project.spawn("ntfy", "serve", "--config", folder / "server.yml")
    project.spawn("tinyproxy", "-d", "-c", folder / "proxy.conf")
    wait_for(lambda: is_listening(HOST, port) and is_listening("127.0.0.1", proxy), 60)
    for name in (*PROXIES, *CERTIFICATES, "NTFY_TOKEN"):
        project.env.pop(name, None)
        monkeypatch.delenv(name, raising=False)
    stored = f"NTFY_TOKEN={TOKEN}\nHTTPS_PROXY=http://127.0.0.1:{proxy}\nSSL_CERT_FILE=ntfy/ca.pem\n"
    write_files(project.folder, {".env": stored})
    project.config["channel"] = {"ntfy": f"{url}/sweeps", "poll": "0.5s"}
    with requests.Session() as session:
        session.trust_env = False
        session.verify = str(folder / "ca.pem")
        yield Phone(f"{url}/sweeps", session, str(folder / "server.yml"))


def test_a_tell_and_a_stop_are_carried_across_a_restart(project, phone):
    shared = project.shared
    # Each turn keeps its prompt and its variables. It ends when the test says so, and never as done.
    script = (
        f"cat >>{shared}/prompts; env >{shared}/env; until rm {shared}/next; do sleep 0.2; done 2>/dev/null"
    )
    project.configure(agents={"a": shell_agent(script)})
    assert phone.send("status") == 200
    first = project.start()
    [greeting] = wait_for(lambda: phone.received("takes commands"))
    number = re.search(r"\d{4}", greeting["title"])[0]
    wait_for((shared / "env").exists)

    assert phone.send(f"{number} stop a", token=None) == 403
    assert phone.send(f"{number} tell a a stranger wrote this", token="tk_" + "x" * 29) == 401
    phone.send(f"{number} Tell A: “Halve it”")
    wait_for(lambda: phone.received("gets the message"))
    assert not project.record().stop.exists()

    # An answer that is sent and not yet struck off would come again.
    wait_for(lambda: not list(project.data.channels.glob("*/outbox/*")))
    children = psutil.Process(first.pid).children()
    [listener] = [one.pid for one in children if is_listener(one)]
    first.kill()
    first.wait()
    wait_for(lambda: not is_alive(listener))
    phone.send(f"{number} tell a Then double it")
    second = project.start()
    wait_for(lambda: len(phone.received("gets the message")) == 2)
    (shared / "next").touch()
    wait_for(lambda: "Then double it" in (shared / "prompts").read_text())
    phone.send(f"{number} stop toy")
    assert "From ntfy" in project.finish(second, status=1)

    assert list(side_files.messages(project.record()).values()) == ["Halve it", "Then double it"]
    assert "Halve it" in (shared / "prompts").read_text()
    assert [event["sender"] for event in project.events("message")] == ["ntfy", "ntfy"]
    assert project.state().attempts[-1].ending == "stopped"
    answers = [one["message"] for one in phone.received()]
    assert len(answers) == 5 and "to stop" in answers[3] and "The sweep has ended" in answers[4]
    assert f"CONNECT {HOST}" in (project.folder / "ntfy/proxy.log").read_text()
    assert project.files_holding(TOKEN, "data", "results", "shared", ".snakemake") == []


def test_a_message_that_ntfy_makes_a_file_of_is_answered(project, phone):
    sweep = load_sweep(project.configure(agents={"a": shell_agent(submit())}).config, project.folder)
    listener = Listener(sweep)
    listener.poll()
    assert phone.send(f"{listener.number} tell a {'word ' * 1000}") == 200
    wait_for(lambda: listener.poll() or phone.received("Send it in parts"), 60)


@pytest.mark.parametrize("right", ["write-only", "read-write"])
def test_a_topic_that_is_open_to_strangers_is_not_used(project, phone, capsys, right):
    sweep = load_sweep(project.configure(agents={"a": shell_agent(submit())}).config, project.folder)
    Listener(sweep).poll()
    phone.allow_everyone(right)
    listener = Listener(sweep)
    assert phone.send(f"{listener.number} help", token=None) == 200
    Outbox(sweep).put("small", Post("A figure", "é.png", b"\x89PNG" * 100))
    Outbox(sweep).put("large", Post("Another", "large.png", b"\x89PNG" * 50_000))
    listener.poll()
    assert "without a token" in capsys.readouterr().err and len(phone.received()) == 1

    phone.allow_everyone("deny")
    Listener(sweep).poll()
    Listener(sweep).poll()
    _, small, large, greeting = phone.received()
    assert (small["attachment"]["name"], small["attachment"]["size"]) == ("é.png", 400)
    assert "large.png can't be sent" in large["message"] and "from now on" in greeting["message"]
