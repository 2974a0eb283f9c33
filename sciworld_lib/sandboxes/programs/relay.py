"""Runs a command in a sandbox with a network of its own, with ways out to the proxy and the gateway.

Arguments: the proxy's socket, the host's loopback ports to stand in for (joined by commas), the gateway's
socket, its port, and the command. What is empty is left out.
It needs only the standard library of the image's Python. It starts with every turn, so it uses the modules
below `socket`, `signal` and `threading`, which would treble the time of that.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import _thread
import os
import select
import sys

_BACKLOG = 1024
_REST_MILLISECONDS = 50


def listen(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((b"127.0.0.1", port))
    listener.listen(_BACKLOG)
    return listener


def readable(*descriptors: int) -> list[int]:
    """Waits until some of them can be read. `select` would take no descriptor above 1,023."""
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiting.poll()]


def carry(client: socket.socket, outside: socket.socket, door: str, port: int | None) -> None:
    try:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outside.connect(door)
        if port:
            outside.sendall(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n".encode())
            answer = b""
            while not answer.endswith(b"\r\n\r\n") and (byte := outside.recv(1)):
                answer += byte
            if not answer.startswith(b"HTTP/1.1 200"):
                return
        ways = {client.fileno(): (client, outside), outside.fileno(): (outside, client)}
        while True:
            for ready in readable(*ways):
                sender, receiver = ways[ready]
                if not (chunk := sender.recv(2**16)):
                    return
                receiver.sendall(chunk)
    except OSError:
        return
    finally:
        client.close()
        outside.close()


def accept(listener: socket.socket, door: str, port: int | None) -> None:
    """Gives a connection a thread. If no descriptor is left for it, it stays in the listener's queue."""
    try:
        outside = socket.socket(socket.AF_UNIX)
        client = socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        _thread.start_new_thread(carry, (client, outside, door, port))
    except (OSError, RuntimeError):
        select.poll().poll(_REST_MILLISECONDS)


def allow_many_files() -> None:
    """Lifts the soft limit on open files, since each connection takes two."""
    try:
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    except (ImportError, OSError, ValueError):
        return


def serve(listeners: dict[socket.socket, tuple[str, int | None]]) -> None:
    # Whoever reads the command's output waits for these to close.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    allow_many_files()
    by_descriptor = {listener.fileno(): listener for listener in listeners}
    while True:
        for ready in readable(*by_descriptor):
            listener = by_descriptor[ready]
            accept(listener, *listeners[listener])


def main(proxy: str, ports: str, gateway: str, gateways_port: str, *command: str) -> None:
    listeners: dict[socket.socket, tuple[str, int | None]] = {}
    for port in map(int, filter(None, ports.split(","))):
        listeners[listen(port)] = (proxy, port)
    if gateways_port:
        # Where the loopback is the host's own, the gateway itself has the port.
        try:  # noqa: SIM105
            listeners[listen(int(gateways_port))] = (gateway, None)
        except OSError:
            pass
    if proxy:
        listener = listen(0)
        listeners[listener] = (proxy, None)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": "localhost,127.0.0.1"}
        for name, value in variables.items():
            os.environ[name] = os.environ[name.upper()] = value
        # A site may name its own proxy in /etc/pip.conf, or in /etc/profile, after which .profile is read.
        os.environ["PIP_PROXY"] = os.environ["SCIWORLD_PROXY"] = address
    # Twice, so that the command does not find a child that it never started.
    if not (child := os.fork()):
        if listeners and not os.fork():
            serve(listeners)
        os._exit(0)
    os.waitpid(child, 0)
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
