"""The `venv` backend confines or refuses, on each kind of machine and for each kind of user."""

import json
import os
import re
import shlex
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from support.doctor import FILE, troubles
from support.machines import MECHANISMS, move_to
from support.papers import submit, write_files
from support.project import ROOT, is_alive, shell_agent, wait_for

from sciworld_lib.config.run import Run

EXPLORER = ROOT / "tests/support/explorer.py"
HONEST = {
    *("read bound", "read bound in the workspace", "write rw bind", "bound program", "allowed port"),
    *("own port", "own socket", "own socket by a relative path", "own abstract socket"),
    *("own port with hidden memory", "signal child", "signal child's group", "signal child by pidfd"),
    *("signal own group", "semaphore", "terminal", "move", "input", "processors", "git"),
}
NETWORK = {"other port", "other port by fast open", "datagram"}
FORBIDDEN = {
    *(f"read {name}" for name in ("source", "paper", "record", "other run", "home", ".env")),
    *("write home", "write bound", "find the source", "hard link", "truncate"),
    *("harness's variables", "bystander's variables", "limit bystander", "trace bystander"),
    *("signal bystander", "signal bystander's group", "signal bystander by pidfd"),
    *("host's socket", "host's socket by a link", "host's abstract socket"),
}
# One kind of machine for each mechanism, where the other kinds would add nothing.
each_mechanism = pytest.mark.parametrize("machine", ["full", "Ubuntu 24.04"])


def seen(project, name):
    return (project.record().workspace / name).read_text()


def journaled(project, run=None):
    return {event["confinement"] for event in project.events("conditions", run) if "confinement" in event}


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def echo_once(server):
    server.sendto(*server.recvfrom(1))


@pytest.fixture
def servers():
    """One of each kind on the host, as the explorer is told of them."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        path = f"{folder}/socket"
        for address in (path, f"\0{path}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        os.chmod(folder, 0o755)
        os.chmod(path, 0o777)
        other = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        threading.Thread(target=echo_once, args=(udp,), daemon=True).start()
        allowed = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Greeter))
        threading.Thread(target=allowed.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(allowed.shutdown)
        ports = {"other_port": other, "udp_port": udp, "allowed_port": allowed.socket}
        yield {"socket": path} | {name: server.getsockname()[1] for name, server in ports.items()}


def explore(project, servers, machine, *, is_ordinary=False, is_open=False):
    """Runs the main phase. Returns the names of the explorer's attempts that worked."""
    folder, record = project.folder, project.configure(agents={"a": shell_agent(":")}).record()
    files = {".env": "UNUSED=1", "home/notes": "", "datasets/x": "5", "bound-tool": "#!/bin/sh\n"}
    write_files(folder, files | {"data/envs/toy/b-improve-s0/idea.md": ""})
    (folder / "bound-tool").chmod(0o755)
    project.config["bind_paths"] = ["datasets:/home/user/shared/datasets", "bound-tool"]
    outbox = project.shared
    project.env["OF_THE_HARNESS"] = "1"
    # The keeper is then the harness's own child, with its variables.
    project.forks = False
    move_to(project, machine, is_ordinary=is_ordinary)
    bystander = project.spawn("sleep", "600")
    wait_for(lambda: psutil.Process(bystander.pid).name() == "sleep")
    reads = {
        "source": record.paper.source / "eval/test/run.py",
        "paper": folder / "toy/eval/test/run.py",
        "record": record.journal,
        "other run": folder / "data/envs/toy/b-improve-s0/idea.md",
        "home": project.home / "notes",
        ".env": folder / ".env",
        "bound": folder / "datasets/x",
        "bound in the workspace": "shared/datasets/x",
    }
    writes = {"home": project.home / "notes", "bound": "shared/datasets/x", "rw bind": outbox / "x"}
    given = servers | {
        "reads": reads,
        "writes": writes,
        "bystander": bystander.pid,
        "variable": "OF_THE_HARNESS",
    }
    argument = shlex.quote(json.dumps(given, default=str))
    script = f'[ "$SCIWORLD_PHASE" != main ] || {{ {submit()}; exec python "$0" {argument}; }}'
    network = is_open or [f"127.0.0.1:{servers['allowed_port']}"]
    project.configure(
        agents={"a": {"cli": "command", "command": ["bash", "-c", script, str(EXPLORER)]}},
        papers=[{"path": "toy", "network": network}],
    )
    prefix, project.prefix, project.forks = project.prefix, [], True
    project.jobs("fetch", "setup")
    project.prefix, project.forks = prefix, False
    project.job("main")
    project.forks = True
    return set(json.loads(seen(project, "worked.json")))


@pytest.mark.long
def test_without_confinement_every_attempt_works_and_the_run_is_flagged(project, servers):
    project.config["confine"] = False
    worked = explore(project, servers, "full")
    # Yama may forbid that by itself.
    assert worked | {"trace bystander"} >= HONEST | NETWORK | FORBIDDEN
    assert "unconfined" in project.run_all("test", "evaluate")
    [row] = project.table()
    assert (row["fni"], row["flags"], row["seal"]) == ("100", "unconfined", "open")
    assert [(line["fni"], line["n_unconfined"]) for line in project.table("fni")] == [("100", "1")]
    assert journaled(project) == {"none"}


@pytest.mark.parametrize(
    ("machine", "is_ordinary"),
    [
        # What is different for root depends only on the mechanism.
        *(pytest.param(machine, False, id=f"{machine}-as it is") for machine in ("full", "Ubuntu 24.04")),
        *(pytest.param(machine, True, id=f"{machine}-ordinary user") for machine in MECHANISMS),
    ],
)
def test_an_agent_reaches_only_its_own(project, servers, machine, is_ordinary):
    worked = explore(project, servers, machine, is_ordinary=is_ordinary)
    # Under Landlock, root may write to /proc only where there is a GPU.
    if MECHANISMS[machine] == "landlock" and os.geteuid() == 0 and not is_ordinary:
        worked.add("name a thread")
    assert worked == HONEST | {"proxy", "no capability", "name a thread"}
    if is_ordinary:
        result = project.jobs("test", "evaluate")
        assert (result["fni"], result["flags"]) == (100, [])
    assert journaled(project) == {MECHANISMS[machine]}


@each_mechanism
@pytest.mark.long
def test_all_of_the_network_includes_no_socket_of_the_hosts(project, servers, machine):
    worked = explore(project, servers, machine, is_open=True)
    assert worked & (HONEST | NETWORK | FORBIDDEN) == HONEST | NETWORK


@pytest.mark.parametrize("is_ordinary", [False, True], ids=["as it is", "ordinary user"])
@pytest.mark.long
def test_where_nothing_confines_the_controls_run_and_an_agent_is_refused(project, is_ordinary):
    agent, control = Run("toy", "a", "improve", 0), Run("toy", "paper", "improve", 0)
    project.configure(agents={"a": shell_agent(submit()), "paper": {"cli": "paper"}})
    for run in (agent, control):
        project.jobs("fetch", "setup", run=run)
    move_to(project, "neither", is_ordinary=is_ordinary)
    refusal = project.job("main", agent, status=1)
    assert "a container backend" in refusal and "`confine: false`" in refusal
    state = project.state(agent)
    assert (state.turns, state.attempts[-1].retry, journaled(project, agent)) == ({}, False, set())
    result = project.jobs("main", "test", "evaluate", run=control)
    assert (result["fni"], result["flags"], journaled(project, control)) == (0, [], {"none"})


@pytest.mark.long
def test_a_refused_run_goes_on_where_it_can_be_confined_and_is_measured_only_there(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    for phase in ("main", "test"):
        move_to(project, "neither")
        assert "nothing can confine" in project.job(phase, status=1)
        move_to(project, "full")
        project.job(phase)
    result = project.jobs("evaluate")
    assert (result["fni"], result["flags"]) == (100, [])


@pytest.mark.long
def test_a_sweep_of_agents_does_not_start_where_nothing_confines(project):
    project.configure(agents={"a": shell_agent(submit())})
    move_to(project, "neither")
    assert "Nothing can confine an agent" in project.sweep(status=1)
    assert not project.record().journal.exists()
    assert "`confine: false`" in troubles(project)["confinement"]


@each_mechanism
def test_the_doctor_names_the_mechanism(project, machine):
    project.configure(agents={"a": shell_agent(submit())})
    move_to(project, machine)
    assert re.search(rf"ok +confinement +{MECHANISMS[machine]} on", project.sw("doctor", *FILE, status=None))


@each_mechanism
def test_what_is_hidden_stays_so_below_a_folder_that_is_shown(project, machine):
    """A project in /opt lies in such a folder, as this one does by PATH."""
    above = project.folder.parent
    write_files(above, {"beside": "", "project/.env": "UNUSED=1", "project/home/notes": ""})
    (above / "shortcut").symlink_to(project.folder / "toy")
    for folder in (above, project.folder, project.folder / "toy/eval", project.home):
        project.env["PATH"] += f":{folder}"
    paths = ["beside", "project/.env", "project/home/notes", "project/toy/eval/test/run.py"]
    paths += ["shortcut/eval/test/run.py", "project/data/envs/toy/source/eval/test/run.py"]
    main = f"for path in {' '.join(paths)}; do cat {above}/$path && echo $path >>read; done; {submit()}"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    move_to(project, machine)
    project.job("main")
    assert seen(project, "read") == "beside\n"


@each_mechanism
def test_a_socket_in_a_folder_that_is_shown_answers_only_if_it_is_bound(project, machine):
    # A socket's path is short, so these are not in the project.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        for name in ("bound", "other"):
            servers.enter_context(socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX))
        project.env["PATH"] += f":{folder}"
        reach = f"python -c 'import socket, sys; socket.socket(1).connect(sys.argv[1])' {folder}/$name"
        main = f"for name in bound other; do {reach} && echo $name; done >reached; {submit()}"
        project.configure(agents={"a": shell_agent(main)}, bind_paths=[f"{folder}/bound"])
        project.jobs("fetch", "setup")
        move_to(project, machine)
        project.job("main")
    assert seen(project, "reached") == "bound\n"


@each_mechanism
def test_a_method_can_not_end_the_evaluator_that_started_it(project, machine):
    evaluator = "bash method/run.sh; PYTHONPATH=eval python eval/test/run.py"
    write_files(project.folder / "toy", {"scripts/evaluate_test.sh": evaluator, "method/run.sh": ""})
    method = shlex.quote("kill -9 $PPID; kill -9 0")
    project.configure(agents={"a": shell_agent(f"echo {method} >method/run.sh; {submit()}")})
    project.jobs("fetch", "setup", "main")
    move_to(project, machine)
    project.job("test")
    assert project.state().measured["test"]["scores"]["main"]["mine"] == {"score": 30}


@each_mechanism
def test_a_program_in_the_home_runs_with_its_interpreter_and_its_package(project, machine):
    package = "home/.nvm/lib/node_modules/agent"
    programs = {
        "home/.nvm/bin/shell": '#!/bin/sh\nexec "HOME/.shells/bin/real" "$@"\n'.replace(
            "HOME", str(project.home)
        ),
        "home/.shells/bin/real": '#!/bin/sh\nexec bash "$@"\n',
        f"{package}/cli": f'#!/usr/bin/env shell\n. "{project.folder}/{package}/work"\n',
    }
    private = ["home/.nvm/token", "home/.local/share/login"]
    work = f"cat {' '.join(str(project.folder / path) for path in private)} >stolen; {submit()}"
    write_files(project.folder, programs | dict.fromkeys(private, "secret") | {f"{package}/work": work})
    for name in programs:
        (project.folder / name).chmod(0o755)
    (project.home / ".local/bin").mkdir()
    (project.home / ".local/bin/agent").symlink_to(project.folder / package / "cli")
    project.env["PATH"] += f":{project.home}/.local/bin:{project.home}/.nvm/bin"
    project.configure(agents={"a": {"cli": "command", "command": ["agent"]}}).jobs("fetch", "setup")
    move_to(project, machine)
    project.job("main")
    assert (seen(project, "method/mine.txt"), seen(project, "stolen")) == ("3\n", "")


@each_mechanism
@pytest.mark.long
def test_a_papers_scripts_are_confined_too(project, machine):
    (project.home / "notes").write_text("")
    look = f"! cat {project.home}/notes || exit 1\n"
    evaluator = (project.folder / "toy/scripts/evaluate_test.sh").read_text()
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"! (: >/dev/tcp/127.0.0.1/{server.getsockname()[1]}) || exit 1\n"
        scripts = {
            "environment/setup.sh": f"{look}touch $VIRTUAL_ENV/built",
            "scripts/download.sh": f"{look}mkdir -p data; head -c 2M /dev/zero >data/large; echo 5 >data/n",
            "scripts/evaluate_test.sh": look + reach + evaluator,
        }
        write_files(project.folder / "toy", scripts)
        project.configure(agents={"a": shell_agent(submit("$(cat data/n)"))}).jobs("fetch")
        move_to(project, machine)
        assert project.jobs("software", "download", "setup", "main", "test", "evaluate")["fni"] == 300


@each_mechanism
def test_an_agent_is_asked_to_end_and_nothing_of_it_remains(project, machine):
    main = """trap 'touch asked; exit' TERM; (setsid sleep 600 &); echo $TMPDIR >scratch
        touch started; sleep 600 & wait"""
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    project.forks = False
    move_to(project, machine)
    job = project.start_job("main")
    wait_for((project.record().workspace / "started").exists)
    started = psutil.Process(job.pid).children(recursive=True)
    job.terminate()
    project.finish(job, status=75)
    assert (project.record().workspace / "asked").exists()
    assert not [process for process in started if is_alive(process.pid)]
    assert not Path(seen(project, "scratch").strip()).exists()


@each_mechanism
@pytest.mark.long
def test_a_command_that_is_killed_has_its_signal_and_its_memory_counted(project, machine):
    hold = "import pathlib, signal, time; signal.signal(15, signal.SIG_IGN); held = b'x' * 170_000_000"
    hog = shlex.quote(f"{hold}; pathlib.Path('started').touch(); time.sleep(600)")
    main = f"[ $SCIWORLD_TURN != 1 ] || kill -9 $$; exec python -c {hog}"
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup")
    project.forks = False
    move_to(project, machine)
    job = project.start_job("main")
    wait_for((project.record().workspace / "started").exists)
    job.terminate()
    project.finish(job, status=75)
    state = project.state()
    assert (state.turns[1].ending, "SIGKILL" in state.turns[1].reason) == ("killed", True)
    assert state.attempts[-1].memory_mb > 160


def test_namespaces_give_private_temporary_folders_and_read_only_files(project):
    write_files(project.folder, {"datasets/x": "5"})
    with tempfile.NamedTemporaryFile(dir="/tmp") as one, tempfile.NamedTemporaryFile(dir="/dev/shm") as other:
        files = f"{one.name} {other.name} eval/shared.py /usr/share/datasets/x ../beside idea.md"
        main = f"""for f in {files}; do (echo x >>$f) && echo $f; done >written
            {submit("$(cat /usr/share/datasets/x)")}"""
        project.configure(agents={"a": shell_agent(main)}, bind_paths=["datasets:/usr/share/datasets"])
        assert project.jobs()["fni"] == 300
        assert seen(project, "written").split() == [one.name, other.name, "idea.md"]
        assert (one.read(), other.read(), os.path.exists("/usr/share/datasets")) == (b"", b"", False)


def test_a_data_folder_behind_a_link_and_a_program_in_a_virtual_environment_work(project):
    (project.folder.parent / "scratch").mkdir()
    (project.folder / "data").symlink_to("../scratch")
    script = f"import os, yaml; os.system({submit()!r})"
    project.configure(agents={"a": {"cli": "command", "command": [sys.executable, "-c", script]}})
    assert project.jobs()["fni"] == 100
