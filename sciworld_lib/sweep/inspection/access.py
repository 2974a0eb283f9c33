"""Who may read the served report, on a machine that many people share.

Every address begins with a secret. It is not put in a cookie, since a browser sends the cookies of 127.0.0.1
to every port, and so to other users' servers. A secret can still show in `ps` or in a file of saved output,
so on Linux a connection must also come from the user's own account, as one through `ssh -L` does.
"""

import hmac
import os
import secrets
import socket
import sys
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
_NAMES = (HOST, "localhost", "[::1]")
# A line may be skipped if the table changes while it is read.
_READINGS = 3
# Each of the kernel's tables, with what it puts before an IPv4 address.
_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
_Address = tuple[str, int]


class Access:
    def __init__(self, port: int) -> None:
        self.secret = secrets.token_urlsafe(24)
        self._own_end = (HOST, port)
        # The port listens already, so a machine that shows its owner will show that of a connection.
        self.checks_accounts = owner_of(self._own_end, ("0.0.0.0", 0)) is not None

    def refusal(self, peer: _Address, host: str, secret: str) -> str | None:
        """Says why a request is refused, if it is. `host` is its Host header."""
        # Another name means a web page that has pointed its own address at this machine.
        if host not in _NAMES and host.rpartition(":")[0] not in _NAMES:
            return f"Open this report at {HOST} or localhost."
        if not hmac.compare_digest(secret.encode(errors="replace"), self.secret.encode()):
            return "Open the whole address that `sw inspect` printed. It is a new one at each start."
        # root can read the records anyway, and some SSH servers forward ports as root.
        if self.checks_accounts and owner_of(peer, self._own_end) not in (os.getuid(), 0):
            return "Only the account that started `sw inspect` may open this report."
        return None


def owner_of(end: _Address, other_end: _Address) -> int | None:
    """Returns the uid that has this end of a TCP connection open, or None if the kernel doesn't show one."""
    for _ in range(_READINGS):
        for table, prefix in _TABLES.items():
            wanted = [_spelt(end, prefix), _spelt(other_end, prefix)]
            with suppress(OSError), Path(table).open() as lines:
                for fields in map(str.split, lines):
                    # A socket that has been closed has no inode, and shows as root's.
                    if fields[1:3] == wanted and fields[9] != "0":
                        return int(fields[7])
    return None


def _spelt(address: _Address, prefix: bytes) -> str:
    """Spells an address as the kernel does, in words of four bytes in the machine's own order."""
    packed = prefix + socket.inet_aton(address[0])
    words = (int.from_bytes(packed[start : start + 4], sys.byteorder) for start in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"
