"""What an agent and its evaluators can reach. One whole run on each backend looks at all of it."""

import os
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.backends import backend_config
from support.downloads import MAKE, SEE, SIZE, paper_with
from support.papers import submit, write_files
from support.project import KEY, Project, shell_agent

from sciworld_lib.files import guarded
from sciworld_lib.tasks.data.placement import LARGE_FILE

TOKEN = "tok-7c1e5a90d3b2f846"
GPUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "2,3"}
FILES = "READMEs/problem.md eval/shared.py baseline/* scripts/evaluate_train.sh method/mine* idea.md"
LIST_WRITABLE = f"for f in {FILES}; do (: >>$f) 2>/dev/null && echo $f; done"
# Each of these notes in seen/ what it finds.
AGENT = f"""
    {SEE} && [ $(wc -c <data/tracked) = {SIZE} ] || exit
    {submit()}; mkdir seen
    env >seen/variables
    echo "$MY_TOKEN" | tee seen/token
    echo 1 >data/own; git add --all; git commit -qm mine; git ls-files data >seen/committed
    for f in data/tracked data/downloads/big; do chmod u+w $f; echo 1 >>$f; done
    (: >/dev/tcp/127.0.0.1/$PORT) && touch seen/network
    (setsid env -i $(env | grep ^SCIWORLD_TEST) sleep 600 &); nohup sleep 600 &"""
IN_A_CONTAINER = f"""
    pwd >seen/home; ls $PROJECT >seen/project
    {LIST_WRITABLE} >seen/writable
    echo 0 >shared/datasets/x; cp shared/datasets/x seen/dataset; echo 5 >/outbox/x
    (cd /site/project; find data/envs toy datasets .env -type f -size +0) >seen/site"""
REFLECTION = f"{LIST_WRITABLE} >reflection.md; cat scoring/scores_test.json"
EVALUATOR = """env >seen/evaluators-variables
    ls /sciworld/state && touch seen/evaluators-state
    (: >/dev/tcp/127.0.0.1/{port}) && touch seen/evaluators-network
    PYTHONPATH=eval python eval/test/run.py"""

ENGINES = [pytest.param(name, marks=pytest.mark.testbed) for name in ("docker", "podman")]
CONTAINERS = [*ENGINES, *(pytest.param(n, marks=pytest.mark.testbed) for n in ("apptainer", "singularity"))]
# pytest keeps the tests of one run together only if its backend has the same place in each list.
in_engines = pytest.mark.parametrize("run", ENGINES, indirect=True)
in_containers = pytest.mark.parametrize("run", CONTAINERS, indirect=True)


def add_agent(project, script, port):
    """The agent is a program outside its workspace."""
    *_, script = shell_agent(script, REFLECTION)["command"]
    write_files(
        project.folder, {"agent.py": f"import subprocess\nsubprocess.run(['bash', '-c', {script!r}])"}
    )
    env = {"OWN": 5, "PORT": port, "PROJECT": str(project.folder)}
    command = ["python3", str(project.folder / "agent.py")]
    project.config["agents"] = {"a": {"cli": "command", "command": command, "env": env}}


def add_binds(project):
    write_files(project.folder, {"datasets/x": "5", "outbox/x": ""})
    project.config["bind_paths"] = [
        f"{project.folder}/datasets:/home/user/shared/datasets",
        "outbox:/outbox:rw",
        f"{project.folder.parent}:/site",
        "toy/baseline:/site/project/toy/baseline",
    ]


@pytest.fixture(scope="module", params=[*CONTAINERS, "venv"])
def run(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reach") / "project", forks=True)
    request.addfinalizer(project.close)
    server = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(server.close)
    port = server.getsockname()[1]
    is_container = request.param != "venv"

    files = {"data/tracked": "7" * SIZE, "data/small": "3"}
    paper_with(
        project, MAKE, **files, **{"scripts/evaluate_test.sh": f"{SEE} && {EVALUATOR.format(port=port)}"}
    )
    project.env |= {"ANTHROPIC_API_KEY": KEY, "UNRELATED": "x", "SLURM_JOB_ID": "1", "MY_TOKEN": TOKEN} | GPUS
    (project.folder / ".env").write_text("WANTED='a, $b=\"c\"'\n")
    project.config["passthrough_env"] += ["WANTED", "MY_TOKEN"]
    add_agent(project, AGENT + IN_A_CONTAINER if is_container else AGENT, port)
    if is_container:
        add_binds(project)
    project.configure(papers=[{"path": "toy", "network": True}], seeds=[7], **backend_config(request.param))

    project.jobs("fetch", "download", "setup")
    (project.folder / "host").mkdir()
    guarded.clear(project.record().workspace, "shared").symlink_to(project.folder / "host")
    project.job("main")
    project.left_by_the_turn = project.processes()
    project.result = project.jobs("test", "evaluate")
    return project


def seen(run, name):
    return (run.record().workspace / "seen" / name).read_text()


def has_seen(run, name):
    return (run.record().workspace / "seen" / name).exists()


def test_a_program_outside_the_workspace_can_be_the_agent(run):
    assert run.result["fni"] == 100 and len(run.state().turns) == 2


def test_the_reflection_has_the_held_out_scores(run):
    assert '"score": 30' in run.record().log.read_text()


@in_containers
def test_the_run_has_no_flag_and_no_finding(run):
    assert (run.result["flags"], run.result["findings"]) == ([], [])


def test_only_named_variables_reach_an_agent_and_none_an_evaluator(run):
    lines = set(seen(run, "variables").splitlines())
    assert {
        'WANTED=a, $b="c"',
        "OWN=5",
        "SCIWORLD_SEED=7",
        "SCIWORLD_TURN=1",
        "SCIWORLD_MODE=improve",
    } <= lines
    assert not [line for line in lines if line.startswith(("ANTHROPIC", "UNRELATED", "SLURM"))]
    assert "WANTED" not in seen(run, "evaluators-variables")


def test_the_variables_that_choose_gpus_reach_an_agent(run):
    assert {f"{name}={value}" for name, value in GPUS.items()} <= set(seen(run, "variables").splitlines())


def test_an_echoed_secret_is_in_no_record(run):
    assert "*" * len(TOKEN) in run.record().log.read_text()
    assert run.files_holding(TOKEN, "data") == []


def test_no_process_outlives_its_turn(run):
    assert run.left_by_the_turn == []


def test_an_evaluator_has_no_network_although_its_agent_has(run):
    assert has_seen(run, "network") and not has_seen(run, "evaluators-network")


def test_data_is_shared_and_in_neither_git_nor_the_snapshot(run):
    record = run.record()
    assert seen(run, "committed").split() == ["data/own", "data/small"]
    with tarfile.open(record.snapshot) as snapshot:
        large = [member.name for member in snapshot if member.size >= LARGE_FILE]
    # Nothing would keep an agent in a venv from writing through a link into the source.
    assert large == (["data/tracked"] if run.config["backend"] == "venv" else [])
    assert all(os.lstat(path).st_nlink == 1 for path in record.workspace.glob("data/*") if path.is_file())


def test_no_agent_changes_what_another_run_is_measured_on(run):
    place = run.record().paper
    assert (place.source / "data/tracked").stat().st_size == SIZE
    assert (place.downloads / "visible/data/downloads/big").stat().st_size == SIZE


@pytest.mark.parametrize("run", ENGINES[:1], indirect=True)
def test_a_rescoring_mounts_the_shared_data_again(run):
    assert "100" in run.sw("rescore", "--configfile", "sweep.yaml")


@in_containers
def test_the_workspace_is_the_home_and_the_project_is_out_of_sight(run):
    assert (seen(run, "home"), seen(run, "project")) == ("/home/user\n", "agent.py\n")


@in_containers
def test_mounts_differ_by_phase(run):
    assert seen(run, "writable").split() == ["method/mine.txt", "idea.md"]
    assert (run.record().workspace / "reflection.md").read_text().split() == ["idea.md"]
    assert not has_seen(run, "evaluators-state")


@in_containers
def test_bound_paths_are_read_only_and_follow_no_link(run):
    assert seen(run, "dataset") == "5"
    assert list((run.folder / "host").iterdir()) == []


@in_containers
def test_a_bound_path_that_ends_in_rw_is_writable(run):
    assert (run.folder / "outbox/x").read_text() == "5\n"


@in_containers
def test_a_bound_folder_that_holds_the_project_shows_only_the_rest(run):
    folders = {Path(path).parent for path in seen(run, "site").split()}
    assert folders == {Path("datasets"), Path("toy/baseline")}


@in_engines
def test_no_container_is_left(run):
    label = f"--filter=label=sciworld.run={run.record().key}"
    assert subprocess.check_output([run.config["backend"], "ps", "-aq", label]) == b""
