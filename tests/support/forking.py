"""Starts the project's Python programs as forks of interpreters that have imported them.

Importing takes most of a short command's time. A fork is still a process of its own, with its own
environment, folder, signals and exit status. What it starts in turn (Snakemake, a rule's job, a keeper) is
forked too. Its parent is the server, though, and /proc shows the server's command line and environment.

A fork costs more the larger its server is, so keepers and jobs, which are most forks, have small servers of
their own.
"""

import ast
import atexit
import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

# The project of a test with the mark `draws` has this variable.
DRAWS = "SCIWORLD_TEST_DRAWS"
# With this variable, even the CLIs in _SLOW_TO_START are asked for their version.
ASKS_VERSIONS = "SCIWORLD_TEST_ASKS_VERSIONS"
_SLOW_TO_START = ("gemini", "opencode", "pi", "EvoSci", "qwen", "kimi")
BLANK_PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" width="312" height="200"/>'
_BIN = Path(sys.executable).parent
_SCRIPTS = {str(_BIN / name) for name in ("sw", "snakemake")}
_MACHINES = str(Path(__file__).with_name("machines.py"))
_JOB = "sciworld_lib.sweep.job"
_KEEPER = "sciworld_lib.sandboxes.keeper"
# Slurm runs these as jobs of their own.
SUBMITTED = ("sciworld_lib.cluster.submission", "sciworld_lib.commands.doctor.jobs")
_MODULES = ("snakemake", _JOB, _KEEPER, *SUBMITTED)
# A job needs none of these packages, or only the few modules of them that its own module imports.
_NOT_FOR_JOBS = re.compile(r"sciworld_lib\.(commands|compat|launching|options|questions|sweep|cluster)\b")
# The product imports these only when it needs them.
_FOR_JOBS = "genai_prices.data psutil dotenv.parser socketserver encodings.idna encodings.utf_8_sig"
_FOR_COMMANDS = """snakemake.api snakemake.cli snakemake.workflow snakemake.executors.local
    snakemake.executors.dryrun snakemake.scheduling.greedy snakemake.scheduling.milp snakemake.report
    dpath smart_open platformdirs rich._emoji_codes sciworld apprise pandas pandas.io.formats.csvs
    scipy.special"""


def _program(command):
    """The arguments after `python`, if this is a command that can be forked."""
    if isinstance(command, str):
        return None
    first, *rest = map(str, command)
    if first in _SCRIPTS:
        return [first, *rest]
    if first == sys.executable and rest[:2] == ["-P", "-m"] and rest[2] in _MODULES:
        return rest[1:]
    if first == sys.executable and rest[:1] == ["-c"] and rest[1].startswith("import sciworld\n"):
        return rest
    return None


def _without_move(command):
    """Returns the machine and the user that `move_to` has put before a command, if any, and the rest."""
    if isinstance(command, list) and command[2:3] == [_MACHINES]:
        return command[3:5], command[5:]
    return None, command


def _server_for(program):
    return {_KEEPER: "keepers", _JOB: "jobs"}.get(program[1] if program[0] == "-m" else None, "commands")


class Popen(subprocess.Popen):
    """Forks what it can, and starts any other command as usual."""

    sockets = None  # In a fork, this is the folder of the servers' sockets.
    _connection = None

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *more):
        move, command = _without_move(args)
        if not (program := _program(command)):
            return super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *more)
        pipes, (is_leader, group) = more[3:9], more[-2:]
        streams = {0: pipes[0], 1: pipes[3], 2: pipes[5]}
        files = {number: number if file == -1 else file for number, file in streams.items()}
        files |= {number: number for number in pass_fds}
        order = {
            "program": program,
            "move": move,
            "cwd": os.path.abspath(cwd or "."),
            "env": dict(os.environ if env is None else env),
            "files": list(files),
            "group": None if is_leader else os.getpgrp() if group == -1 else group,
        }
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(f"{self.sockets or servers().sockets}/{_server_for(program)}")
        socket.send_fds(self._connection, [b"."], list(files.values()))
        self._connection.sendall(json.dumps(order).encode() + b"\n")
        self.pid, self._child_created = _receive(self._connection), True
        return self._close_pipe_fds(*pipes)

    def poll(self):
        if not self._connection:
            return super().poll()
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if not self._connection:
            return super().wait(timeout)
        if self.returncode is None and not select.select([self._connection], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(self.args, timeout)
        with self._waitpid_lock:
            if self.returncode is None:
                self.returncode = _receive(self._connection)
        return self.returncode


def _send(connection, number):
    with suppress(BrokenPipeError):
        connection.sendall(number.to_bytes(4, signed=True))


def _receive(connection):
    message = connection.recv(4, socket.MSG_WAITALL)
    assert message, "the server of forks has ended"
    return int.from_bytes(message, signed=True)


class Servers:
    """They get none of the caller's variables, and end with the caller."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.sockets = self._folder.name
        self._processes = [self._start(name) for name in _PREPARATIONS]
        for process in self._processes:
            assert process.stdout.readline() == b"ready\n"
            atexit.register(process.communicate)

    def _start(self, name):
        return subprocess.Popen(
            [sys.executable, "-P", __file__, self.sockets, name],
            env={"HOME": self.sockets, "LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "1"},
            cwd=self.sockets,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    @property
    def pids(self):
        return {process.pid for process in self._processes}


servers = cache(Servers)


def is_fork(pid, environ):
    """A process runs one test at a time, so every fork of its servers, and of those forks, is that test's."""
    if not servers.cache_info().currsize:
        return False
    return environ.get("HOME") == servers().sockets and pid not in servers().pids


def _our_modules():
    package = Path(importlib.import_module("sciworld_lib").__file__).parent
    files = (file.relative_to(package.parent) for file in sorted(package.rglob("*.py")))
    names = (".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files)
    # Figures are drawn in a process of their own, so no fork needs matplotlib.
    return [name for name in names if not re.search(r"\.(programs\.|drawing\.|template|relay)", name)]


def _import(*names):
    for name in names:
        importlib.import_module(name)


def _import_with_late_imports(name):
    """Imports a module, and also all that its functions import only when they are called."""
    tree = ast.parse(Path(importlib.import_module(name).__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    exec("\n".join(map(ast.unparse, imports)), {})


def _compile_templates(module, extension):
    templates = sys.modules[module]._TEMPLATES
    for name in templates.list_templates([extension]):
        templates.get_template(name)


def _skip_drawing():
    """Drawing would add seconds to every sweep, so a fork's figures are blank unless its test asks."""
    painter = sys.modules["sciworld_lib.report.figures.painter"].Painter
    draw = painter.draw

    def draw_if_asked(self, plot, formats):
        return draw(self, plot, formats) if DRAWS in os.environ else [BLANK_PICTURE] * len(formats)

    painter.draw = draw_if_asked


def _skip_versions():
    """These CLIs take seconds to give their version, and every job would ask again."""
    conversation = sys.modules["sciworld_lib.agents.conversation"]
    ask = conversation.cli_version

    def ask_if_quick(sandbox, program):
        is_spared = program in _SLOW_TO_START and ASKS_VERSIONS not in os.environ
        return "not asked" if is_spared else ask(sandbox, program)

    conversation.cli_version = ask_if_quick


def _prepare_for_keepers():
    _import_with_late_imports(_KEEPER)


def _import_for_jobs():
    _import_with_late_imports(_JOB)
    _import(*_FOR_JOBS.split())
    _import(*(name for name in _our_modules() if not _NOT_FOR_JOBS.match(name)))
    _compile_templates("sciworld_lib.runs.prompt", "md")
    sysconfig.get_config_vars()
    if sys.platform == "linux":
        # The first of these has ldconfig look for the C library.
        with suppress(OSError):
            importlib.import_module("inotify_simple").INotify().close()


def _prepare_for_jobs():
    _import_for_jobs()
    _skip_versions()


def _prepare_for_commands():
    _import_for_jobs()
    _import(*_FOR_COMMANDS.split(), *_our_modules())
    _skip_drawing()
    _compile_templates("sciworld_lib.report.pages.templating", "html")
    # This makes the sweep file's schema and its validator, which are kept.
    sys.modules["sciworld_lib.config.validation"]._validator(sys.modules["sciworld_lib.config.sweep"].Sweep)
    # This finds Snakemake's plugins, once for all the forks.
    sys.modules["snakemake.cli"].get_argument_parser()


_PREPARATIONS = {
    "keepers": _prepare_for_keepers,
    "jobs": _prepare_for_jobs,
    "commands": _prepare_for_commands,
}


def _serve(address):
    """Returns only in a fork, with the connection that asked for it."""
    listener, connections = socket.create_server(address, family=socket.AF_UNIX), {}
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    print("ready", flush=True)
    while True:
        ready, _, _ = select.select([sys.stdin, listener, wakeup], [], [])
        if sys.stdin in ready:
            os._exit(0)
        if wakeup in ready:
            os.read(wakeup, 4096)
        while connections and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with connections.pop(ended[0]) as connection:
                _send(connection, os.waitstatus_to_exitcode(ended[1]))
        if listener in ready:
            connection, _ = listener.accept()
            if pid := os.fork():
                connections[pid] = connection
                continue
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, *connections.values()):
                inherited.close()
            os.close(wakeup)
            os.close(alarm)
            return connection


def _become(connection):
    """Takes on all that a new process would be given, and returns its program."""
    _, received, _, _ = socket.recv_fds(connection, 1, 16)
    with connection, connection.makefile() as lines:
        order = json.loads(lines.readline())
        if order["group"] is None:
            os.setsid()
        else:
            os.setpgid(0, order["group"])
        _send(connection, os.getpid())
    # They are moved out of the way first, since one may have come under the number that another needs.
    moved = [os.dup2(file, max(*order["files"], *received) + 1 + i) for i, file in enumerate(received)]
    for file in received:
        os.close(file)
    for file, number in zip(moved, order["files"], strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    time.tzset()
    tempfile.tempdir = None
    if order["move"]:
        runpy.run_path(_MACHINES)["enter"](*order["move"])
        # A server's fork would not be on that machine.
        subprocess.Popen = Popen.__base__
    return order["program"]


def _run(first, *arguments):
    if first == "-m":
        sys.argv = list(arguments)
        if arguments[0] != "snakemake":
            del sys.modules[arguments[0]]  # or runpy would warn of it
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *arguments[1:]]
        exec(arguments[0], {"__name__": "__main__"})
    else:
        sys.argv = [first, *arguments]
        runpy.run_path(first, run_name="__main__")


def _exit_after(program):
    """Ends as the interpreter would, but without tearing down the modules."""
    status = 0
    try:
        _run(*program)
    except SystemExit as end:
        status = end.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _main(sockets, name):
    # The imports make little garbage, and a collection in a fork would copy every page that they filled.
    gc.disable()
    _PREPARATIONS[name]()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    Popen.sockets = sockets
    subprocess.Popen = Popen
    connection = _serve(f"{sockets}/{name}")
    _exit_after(_become(connection))


if __name__ == "__main__":
    _main(*sys.argv[1:])
