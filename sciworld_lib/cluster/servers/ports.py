"""The port of a server's command: one that nobody else takes while a model loads, and who can reach it."""

import ipaddress
import os
import random
import re
import socket
from typing import Any

import psutil

from sciworld_lib.cluster import queries
from sciworld_lib.errors import HarnessError

# The kernel hands out higher ports by itself, to any program and at any moment.
_PORTS = range(20_000, 30_000)
_TRIES = 200


def reserve() -> socket.socket:
    """Returns a UDP socket whose number is that of a free TCP port.

    A server binds its port only minutes later. Until the socket is closed, every other replica on this
    machine passes the number over, whoever its user is.
    """
    for port in random.sample(_PORTS, _TRIES):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            return reservation
    raise HarnessError(f"no port from {_PORTS.start} to {_PORTS.stop} is free")


def node_address() -> str:
    """Returns this node as a URL names it. Other nodes may not know its host name, so Slurm is asked."""
    node = os.environ.get("SLURMD_NODENAME")
    described = node and queries.ask("scontrol", "show", "node", node)
    found = re.search(r"\bNodeAddr=(\S+)\s", described or "")
    host = found[1] if found else socket.gethostname()
    return f"[{host}]" if ":" in host else host


def is_exposed(port: int) -> bool:
    """Tells whether the port can be reached from another machine."""
    listening = (one.laddr for one in _connections() if one.status == psutil.CONN_LISTEN)
    hosts = [address.ip for address in listening if address and address.port == port]
    return not all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)


def _connections() -> list[Any]:
    """Lists this machine's TCP sockets. macOS shows an ordinary user only those of their own processes."""
    try:
        return psutil.net_connections("tcp")
    except psutil.AccessDenied:
        processes = psutil.process_iter(["net_connections"])
        return [one for process in processes for one in process.info["net_connections"] or ()]
