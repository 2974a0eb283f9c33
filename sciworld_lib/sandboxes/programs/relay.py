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


def listen(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((b"127.0.0.1", port))
    listener.listen()
    return listener


def carry(accepted: int, door: str, port: int | None) -> None:
    client = socket.socket(fileno=accepted)
    outside = socket.socket(socket.AF_UNIX)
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
        while True:
            for ready in select.select([client, outside], [], [])[0]:
                if not (chunk := ready.recv(2**16)):
                    return
                (outside if ready is client else client).sendall(chunk)
    except OSError:
        return
    finally:
        client.close()
        outside.close()


def serve(listeners: dict[socket.socket, tuple[str, int | None]]) -> None:
    # Whoever reads the command's output waits for these to close.
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    while True:
        for listener in select.select(list(listeners), [], [])[0]:
            accepted, _ = listener._accept()  # type: ignore[attr-defined]
            _thread.start_new_thread(carry, (accepted, *listeners[listener]))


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
