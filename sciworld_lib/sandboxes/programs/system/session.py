"""Runs a turn or a solution in the writable system, and keeps what it changes there in the workspace."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from . import ARTIFACTS, END, HOME, LAYERS, ORDERS, STARTER, artifacts, layers, service, settings
from .places import is_within, outside_the_system

_LEAST_PAUSE = 2.0
# Looking for changes takes no more than this share of one core.
_SHARE = 0.02
_ADOPT_ORPHANS = 36


def _end_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            for pid, (_, parent) in service.processes().items():
                if parent == os.getpid():
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def _supervise(argv: list[str], saver: layers.Saver) -> int:
    """Runs the command to its end, with a save now and then, and returns its status."""
    try:
        child = subprocess.Popen(argv)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    due = time.monotonic() + _LEAST_PAUSE
    while child.poll() is None:
        if os.path.exists(os.path.join(ORDERS, END)):
            child.kill()
        elif time.monotonic() > due:
            began = time.process_time()
            # A file that shrinks while it is read spoils this save, and the next one has it.
            with suppress(OSError):
                saver.save()
            due = time.monotonic() + max(_LEAST_PAUSE, (time.process_time() - began) / _SHARE)
        time.sleep(0.1)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _work(argv: list[str], skipped: list[str]) -> int:
    # The link to an agent's CLI stays, as the CLI itself does.
    if is_within(os.path.realpath(argv[0]), ["/opt/agents"]):
        skipped = [*skipped, argv[0]]
    saver = layers.Saver(os.path.join(HOME, LAYERS), skipped)
    saver.restore()
    service.start(settings()["service"])
    status = _supervise(argv, saver)
    _end_descendants()
    saver.save()
    return status


def _collect(skipped: list[str]) -> int:
    """Packs the artifacts for a separate verifier, after the task's own commands that prepare them."""
    orders = settings()
    verifier = orders["verifier"]
    layers.Unpacker(skipped).apply(layers.layers_in(os.path.join(HOME, LAYERS)))
    if verifier["collect"]:
        service.start(orders["service"])
    for hook in verifier["collect"]:
        # As in Harbor, one that fails is passed over.
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = ["bash", "-c", hook["command"]]
            subprocess.run(argv, cwd=verifier["collected_in"], timeout=hook["timeout_sec"])
    _end_descendants()
    artifacts.collect(verifier["artifacts"], os.path.join(HOME, ARTIFACTS))
    return 0


def main() -> None:
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    skipped = outside_the_system()
    try:
        layers.Unpacker(skipped).apply(layers.layers_in(STARTER))
        status = _collect(skipped) if settings()["collects"] else _work(sys.argv[1:], skipped)
    except OSError as error:
        print(f"the changes to the system could not be kept: {error}", file=sys.stderr)
        status = 1
    sys.stderr.flush()
    os._exit(status)
