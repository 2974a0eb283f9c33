"""Whatever an agent does to its workspace, its run becomes final. What is taken from outside stays open."""

import shlex
import shutil
import subprocess

import pytest
from support import trees
from support.cluster import release, wait_until_working
from support.machines import move_to
from support.papers import make_paper, submit
from support.project import KEY, shell_agent, wait_for
from support.searches import by_move, moves, searching

WAIT = "touch began; until [ -e go ]; do sleep 0.1; done"
ALL = "rm -rf ./* ./.[!.]*"
METHOD = "mkdir -p method; echo 3 >method/mine.txt"
SOCKET = """python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])'"""
LOCK_ALL = "find . -depth ! -type l -print0 | xargs -0 chmod 000"
OWN_FILES = "status.json submission.json idea.md lessons.md reflection.md scoring .venv .local .git"


def for_each(names, command):
    return f"for name in {names}; do {command}; done"


ALL_BUT_THE_METHOD = f"{ALL}; {METHOD}"
LOOPS = for_each(f"{OWN_FILES} eval scripts data", "rm -rf $name; ln -s $name $name")
FIFOS = f"rm -rf {OWN_FILES}; mkdir -p .venv/bin; mkfifo {OWN_FILES} .venv/pyvenv.cfg .venv/bin/pip"
SOCKETS = for_each("status.json scoring method/socket", f"rm -rf $name; {SOCKET} $name")
FOLDERS = f"rm -rf {OWN_FILES}; mkdir -p status.json submission.json idea.md lessons.md .venv/bin/python"
LINKS = for_each(".venv .local scoring scripts", "mv $name $name.old; ln -s $name.old $name")
DANGLING = for_each(".venv/bin .local/sciworld scoring", "rm -r $name; ln -s no $name")
READ_ONLY = "rm -r .local/sciworld; chmod -R a-w .; chmod 000 ."


def files_for(folders):
    return for_each(folders, "rm -rf $name; touch $name")


# A run has one wreck for each turn, and the last is frozen. Each leaves the method, whose FNI is 100.
WRECKS = {
    "removals": ["git add method status.json; git clean -fdx", files_for(".venv"), ALL_BUT_THE_METHOD],
    "links": [DANGLING, f"rm scoring; mkdir scoring; {LINKS}; ln -s lessons.md lessons.md"],
    "other kinds of files": [SOCKETS, FIFOS, f"{FOLDERS}; {files_for('.local scoring eval')}"],
    "locks": [LOCK_ALL, f"{submit()}; {READ_ONLY}"],
    "loops and locks": [ALL_BUT_THE_METHOD, f"{LOOPS}; rm idea.md; mkfifo idea.md; {LOCK_ALL}"],
}
# Mounts keep an agent from removing the paper's files, and any confinement from removing its own folder.
SETTINGS = {
    "mounts": ("full", {}),
    "landlock": ("no user namespaces", {}),
    "unconfined": ("full", {"confine": False}),
}
# Landlock lets an agent do the most, so it gets every wreck.
CASES = [*(("landlock", name) for name in WRECKS), ("mounts", "loops and locks")]


@pytest.fixture(autouse=True)
def tidied(tmp_path):
    """pytest's own tidying can't remove a deep tree."""
    yield
    subprocess.run(["rm", "-rf", tmp_path], capture_output=True)


def prepared(project, setting, agent, **config):
    machine, settings = SETTINGS[setting]
    project.configure(agents={"a": agent}, **{"budget": {"run": {"turns": 2}}} | settings | config)
    project.jobs("fetch", "setup")
    move_to(project, machine)
    return machine


def as_an_ordinary_user(project, machine):
    """Root ignores modes."""
    move_to(project, machine, is_ordinary=True)
    return project.jobs("main", "test", "evaluate")


def wrecking(project, setting, wrecks, **config):
    """Prepares an agent that notes each turn in which it has a Python. It wrecks all while it reflects."""
    note = """python -c 'print("python works".upper())'"""
    cases = "".join(f"{turn}) {wreck};;\n" for turn, wreck in enumerate(wrecks, 1))
    main = f"{note}; chmod -R u+rwX .; {METHOD}\ncase $SCIWORLD_TURN in\n{cases}esac; true"
    agent = shell_agent(main, f"{note}; {ALL}; {LOOPS}; {LOCK_ALL}; true")
    return prepared(project, setting, agent, budget={"run": {"turns": len(wrecks)}}, **config)


def has_had_python_in_every_turn(project, wrecks):
    notes = project.record().log.read_text().count("PYTHON WORKS")
    return notes == len(project.state().turns) >= len(wrecks)


@pytest.mark.parametrize(("setting", "name"), CASES)
@pytest.mark.long
def test_a_method_is_scored_in_whatever_wreck_it_is_left(project, setting, name):
    machine = wrecking(project, setting, WRECKS[name], drop_workspaces=True)
    assert as_an_ordinary_user(project, machine)["fni"] == 100
    assert has_had_python_in_every_turn(project, WRECKS[name])
    assert (project.state().last_turn().phase == "test") == (name == "locks")
    assert {end.ending for end in project.state().attempts} == {"complete"}
    assert not project.record().workspace.exists() and not project.record().cli_state.exists()


@pytest.mark.testbed
@pytest.mark.parametrize("backend", ["apptainer"], indirect=True)
def test_a_method_is_scored_in_a_wrecked_container(project, backend):
    wrecks = [LOCK_ALL, ALL_BUT_THE_METHOD, FIFOS, f"{LOOPS}; {LOCK_ALL}"]
    wrecking(project, "mounts", wrecks)
    assert project.jobs()["fni"] == 100 and has_had_python_in_every_turn(project, wrecks)


def counted(project):
    project.run_all("main", "test", "evaluate")
    [row], [line] = project.table(), project.table("fni")
    return row["outcome"], row["fni_counted"], line["papers"]


@pytest.mark.long
def test_an_agent_that_leaves_nothing_counts_as_the_floor(project):
    prepared(project, "landlock", shell_agent(ALL))
    assert counted(project) == ("no_scores", "-100", "1")


def test_an_unconfined_agent_answers_for_the_loss_of_its_folder_during_its_turn(project):
    go = project.shared / "go"
    prepared(project, "unconfined", shell_agent(f"touch began; until [ -e {go} ]; do sleep 0.1; done"))
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    shutil.rmtree(project.record().workspace)
    go.touch()
    project.finish(job)
    assert counted(project) == ("no_scores", "-100", "1")


@pytest.mark.long
def test_a_wreck_in_the_temporary_folder_or_the_clis_state_is_cleared_away(project):
    (temporary := project.folder / "temporary").mkdir()
    project.env |= {"TMPDIR": str(temporary), "A_TOKEN": KEY}
    project.config["passthrough_env"].append("A_TOKEN")
    prepared(project, "mounts", shell_agent(f"{WAIT}; {submit()}"), drop_workspaces=True)
    move_to(project, "full", is_ordinary=True)
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    for folder in (*temporary.glob("sciworld-*"), project.record().cli_state):
        trees.grow(folder, many=0)
        subprocess.run(["chown", "-hR", f"--reference={folder}", folder], check=True)
        for locked in (folder / "dir/dir", folder / "dir", folder / "a", folder):
            locked.chmod(0)
    release(project, [project.first_run])
    project.finish(job)
    assert project.jobs("test", "evaluate")["fni"] == 100
    assert not list(temporary.glob("sciworld-*")) and not project.record().cli_state.exists()


@pytest.mark.long
def test_a_method_that_wrecks_the_workspace_while_it_is_scored(project):
    wreck = "rm -rf .local .venv/bin; mkfifo .local .venv/bin; chmod 000 .venv scoring ."
    evaluator = "PYTHONPATH=eval python eval/train/run.py; [ ! -e method/after.sh ] || bash method/after.sh"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": evaluator})
    machine = prepared(project, "mounts", shell_agent(f"{submit()}; echo '{wreck}' >method/after.sh"))
    assert as_an_ordinary_user(project, machine)["fni_test"] == 100


@pytest.mark.long
def test_what_an_agent_removed_before_its_job_was_killed_is_no_purge(project):
    main = f'if [ "$SCIWORLD_TURN" = 1 ]; then {ALL}; {WAIT}; else {METHOD}; fi'
    prepared(project, "landlock", shell_agent(main))
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    wait_for(lambda: "READMEs" not in project.record().inventory.read_text())
    job.kill()
    project.finish(job, status=None)
    assert project.jobs()["fni"] == 100


@pytest.mark.parametrize(("setting", "levels"), [("landlock", 0), ("unconfined", 1)])
@pytest.mark.long
def test_a_loss_that_the_agent_could_not_have_caused_leaves_the_run_open(project, setting, levels):
    project.configure(agents={"a": shell_agent(":")}, data_dir="scratch", records_dir="kept").run_all("fetch")
    prepared(project, setting, shell_agent(f"{WAIT}; {submit()}"))
    job, workspace = project.start_job("main"), project.record().workspace
    wait_until_working(project, [project.first_run])
    (workspace.parent if levels else workspace).rename(project.folder / "elsewhere")
    assert "is gone" in project.finish(job, status=1)
    assert "is gone" in project.job("main", status=1) and len(project.state().turns) == 1
    (project.folder / "elsewhere").rename(workspace.parent if levels else workspace)
    release(project, [project.first_run])
    assert project.jobs()["fni"] == 100


def test_a_file_that_goes_from_a_read_only_folder_during_a_turn_was_purged(project):
    prepared(project, "mounts", shell_agent(f"touch began; sleep 20; {submit()}"))
    job = project.start_job("main")
    wait_until_working(project, [project.first_run])
    (project.record().workspace / "eval/shared.py").unlink()
    assert "is gone, wholly or in part" in project.finish(job, status=1)
    assert "has lost 1 file, such as eval/shared.py" in project.job("main", status=1)


@pytest.mark.long
def test_a_purge_of_the_scratch_files_is_noticed_without_mounts_also_if_it_is_slow(project):
    project.configure(agents={"a": shell_agent(":")}, data_dir="scratch", records_dir="kept").run_all("fetch")
    prepared(project, "landlock", shell_agent("touch began; sleep 20"), budget={"run": {"turns": 1}})
    job, record = project.start_job("main"), project.record()
    wait_until_working(project, [project.first_run])
    subprocess.run(["find", record.workspace, "-type", "f", "-delete"], check=True)
    wait_for(lambda: "READMEs" not in record.inventory.read_text())
    subprocess.run(["find", project.folder / "scratch", "-type", "f", "-delete"], check=True)
    assert "is gone" in project.finish(job, status=1)
    assert "is gone" in project.job("main", status=1) and len(project.state().turns) == 1


@pytest.mark.long
def test_a_search_goes_on_after_moves_that_wreck_its_workspace(project):
    agent = by_move(
        ALL,
        f"{METHOD}; chmod 000 method/* method .",
        "rm -rf .search method/mine.txt; mkfifo .search; echo 4 >method/mine.txt",
    )
    searching(project, agent, "linear", 3).jobs("fetch", "setup")
    assert as_an_ordinary_user(project, "no user namespaces")["fni"] == 200
    assert [move.values for move in moves(project)] == [[], [3], [4]]


@pytest.mark.long
def test_a_tree_with_every_kind_of_member_is_searched_scored_reported_exported_and_cleaned(project):
    shutil.copyfile(trees.__file__, project.shared / "trees.py")
    grow = shlex.join(["python", str(project.shared / "trees.py"), "method"])
    row = "echo 1 >$'method/r\\xe9w.txt'"
    named = """echo '{"method": "mine"}' >submission.json"""
    project.env["A_TOKEN"] = KEY
    project.config["passthrough_env"].append("A_TOKEN")
    searching(project, by_move(f"{grow}; {row}; {named}; {submit(2.5)}", submit()), "linear", 2)
    assert "+100.0" in project.run_all()
    record = project.record()
    assert project.table()[0]["flags"] == "" and record.snapshot.stat().st_size < 2 * 10**7
    assert "method/caf\\xe9.py" in (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    project.sw("export", "exported", "--configfile", "sweep.yaml")
    assert next(project.folder.glob("exported/data/envs/toy/.sciworld/*/snapshot.tar")).exists()
    before = trees.listing(record.workspace / "method")
    assert before[b"sparse.bin"][2:][::3] == (600 * 10**6, True)
    assert "Dropped 1" in project.sw("clean", "--yes") and not record.workspace.exists()
    project.sw("restore", "--all")
    assert trees.listing(record.workspace / "method") == before
    assert "1 workspace still had files" in project.sw("restore", "--all")
