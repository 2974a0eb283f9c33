"""Folders that can't be written, the names of runs, the flags of sw 0.3, and a sloppy status.json."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack

import pytest
from support.papers import DONE, make_paper, submit
from support.project import BIN, KEY, shell_agent, wait_for

from sciworld_lib.commands.application import load_command
from sciworld_lib.errors import UserError
from sciworld_lib.records.lookup import split_name
from sciworld_lib.sweep import storage
from sciworld_lib.sweep.sweep_file import whole_sweep

FLAGS_OF_SW_03 = {
    "init": "--data-dir --backend --session --compute --build --yes --force --org",
    "config": "--yes",
    "build": "--runtime --force",
    "list": "--search --min-milestone --limit --refresh --json",
    "select": "--id --path --overwrite --refresh",
    "info": "--id --full",
    "research": "--id --mode --agent --model --env --tag --path --overwrite --loop --max-loops --setup-only "
    "--no-launch --launcher --refresh",
    "status": "--id --json",
    "evaluate": "--id --run --path --mode",
    "eval": "--id --run --path --mode",
}


@pytest.fixture
def make_read_only(project, tmp_path):
    """Makes a folder of the project read-only until the test ends. Root ignores modes, so it gets a mount."""
    project.log_folder = tmp_path
    with ExitStack() as undoing:

        def make(name):
            folder = project.folder / name
            if os.getuid():
                subprocess.run(["chmod", "-R", "a-w", folder], check=True)
                undoing.callback(subprocess.run, ["chmod", "-R", "u+w", folder], check=True)
            elif subprocess.run(["mount", "--bind", "-o", "ro", folder, folder]).returncode:
                pytest.skip("needs the right to mount")
            else:
                undoing.callback(subprocess.run, ["umount", "--lazy", folder], check=True)

        yield make


@pytest.mark.parametrize("key", ["results_dir", "data_dir", "records_dir"])
@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("file", "it is a file"),
        ("file/below", "file is a file"),
        ("link", "it is a link to gone, which is not there"),
        ("toy/out", "inside the paper"),
    ],
)
def test_a_folder_that_cannot_serve_is_named(project, key, path, words):
    (project.folder / "file").touch()
    (project.folder / "link").symlink_to("gone")
    project.configure(agents={"a": shell_agent(":")}, **{key: path})
    before = project.contents()
    try:
        problem = " ".join(storage.folder_problems(whole_sweep(project.config, project.folder)))
    except UserError as error:
        problem = str(error)
    assert f"{key} is" in problem and words in problem
    assert project.contents() == before


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("data/envs/toy/a-improve-s0/out", "among the sweep's sources"),
        ("results", "its runs.tsv is a folder"),
    ],
)
def test_results_that_cannot_be_written_stop_the_sweep_first(project, path, words):
    (project.folder / "results/runs.tsv").mkdir(parents=True)
    assert words in project.configure(agents={"a": shell_agent(":")}, results_dir=path).sweep(status=1)
    assert not (project.folder / "data").exists()


def test_snakemakes_config_option_is_read_as_the_file_is(project):
    project.configure(agents={"a": shell_agent(":")})
    assert "hours is '1:30'" in project.sweep("--config", "budget={run: {hours: 1:30}}", status=1)
    overrides = ("--config", "seeds=[019]", "budget={run: {hours: 12:00:00}}")
    output = project.sweep("--dry-run", "--printshellcmds", "--quiet", "host", *overrides)
    assert "main toy a improve 19" in output


def test_a_plain_snakemake_call_refuses_a_file_that_would_crash_its_parser(project):
    (project.folder / "sweep.yaml").write_text("a: " + "[" * 3000 + "]" * 3000)
    _, refusal = project.sweep(status=1).splitlines()
    assert refusal == "sweep.yaml, line 1: it is nested more than 32 levels deep."


def test_read_only_results_stop_the_sweep_first(project, make_read_only):
    (project.folder / "results").mkdir()
    project.configure(agents={"a": shell_agent(":")})
    make_read_only("results")
    assert "results, and it is read-only for you" in project.sweep(status=1)
    assert not (project.folder / "data").exists()


@pytest.mark.long
def test_a_colleagues_sweep_is_read_without_writing_to_it(project, make_read_only, tmp_path):
    project.configure(agents={"a": shell_agent(submit())}).run_all()
    project.record().view("evaluate").unlink()
    shutil.rmtree(project.folder / "results")
    make_read_only("data")
    assert "+100.0" in project.sw("report", "--configfile", "sweep.yaml")
    assert project.table()[0]["fni"] == "100"

    make_read_only(".")
    project.env["TMPDIR"] = str(tmp_path)
    assert "+100.0" in project.sw("report")
    assert len(list(tmp_path.glob("sciworld-report-*/index.html"))) == 1
    assert "read-only" in project.sw("report", "--output", "here", status=1)
    assert "1 finished" in project.sw("status")
    assert "FNI +100.0" in project.sw("evaluate", "toy/a-improve-s0")
    assert "finished" in project.sw("plan", "--configfile", "sweep.yaml")
    server = project.spawn(BIN / "sw", "inspect", "--port", "0")
    address = wait_for(lambda: re.search(r"http://\S+", server.log.read_text()), 60)[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert "+100.0" in page.read().decode()
    project.sw("export", tmp_path / "export")
    assert "\t100\t" in (tmp_path / "export/results/runs.tsv").read_text()
    assert "read-only for you" in project.sw("redo", "--all", status=1)


def test_a_colleague_who_cannot_read_a_record_is_told_whom_to_ask(project):
    as_anyone = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
    if os.getuid() or not shutil.which("setpriv") or subprocess.run([*as_anyone, "true"]).returncode:
        pytest.skip("needs root, to give a record to another user")
    project.configure(agents={"a": shell_agent(":")}).jobs("fetch", "setup")
    os.chown(project.record().folder, 424242, -1)
    project.prefix = as_anyone
    project.env["SCIWORLD_DATA_DIR"] = "data"
    assert "belongs to user 424242; ask" in project.sw_json("status")[0]["reason"]
    assert "belongs to user 424242, so ask" in project.sw("logs", "a-improve-s0", status=1)


def test_every_command_takes_the_name_that_status_prints(project):
    project.configure(agents={"a": shell_agent(submit())}, seeds=2).run_all("fetch", "setup")
    name = "toy/a-improve-s1"
    for words in ([name], ["a-improve-s1"], name.split("/"), [f"data/envs/{name}/"]):
        assert project.sw("redo", "--dry-run", *words).splitlines() == [name, "1 run would be archived."]
    assert [run["run"] for run in project.sw_json("status", name)] == ["a-improve-s1"]
    assert "Source" in project.sw("info", name)
    assert "Told 1 run" in project.sw("stop", name)
    assert [path.parent.name for path in project.folder.glob("data/envs/*/*/*/stop")] == ["a-improve-s1"]
    assert "Did you mean toy/a-improve-s" in project.sw("stop", "toy/a-improve-s2", status=1)
    assert "No final run" in project.sw("clean", name)
    assert "No final run" in project.sw("restore", name, status=1)
    assert f"{name} is not final" in project.sw("dismiss", "a-improve-s1", "--reason", "Fine", status=1)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("https://arxiv.org/abs/2502.13759v2/", ("2502.13759", None)),
        ("Lab/2502.13759-graph-nets", ("2502.13759", None)),
        ("arXiv:2502.13759/codex-improve", ("2502.13759", "codex-improve")),
        ("codex-improve-v2", (None, "codex-improve-v2")),
        ("self-improve", ("self-improve", None)),
    ],
)
def test_a_name_is_split(tmp_path, name, parts):
    (tmp_path / "envs/self-improve").mkdir(parents=True)
    assert split_name(name, tmp_path) == parts


@pytest.mark.parametrize("command", FLAGS_OF_SW_03)
def test_every_flag_of_sw_03_is_known(command):
    parameters = load_command(command).params
    assert set(FLAGS_OF_SW_03[command].split()) <= {flag for one in parameters for flag in one.opts}


def test_init_with_force_redoes_even_a_damaged_set_up(project):
    project.sw("init", "--data-dir", "D", "--session", "nohup")
    project.sw("init", "--force", "--data-dir", "E")
    file = project.home / ".sciworld/config.json"
    stored = json.loads(file.read_text())
    assert (stored["data_dir"], stored["session"]) == (str(project.folder / "E"), "nohup")
    file.write_text("{damaged")
    project.sw("init", "--data-dir", "D", status=1)
    project.sw("init", "--force", "--data-dir", "D")
    assert json.loads(file.read_text())["data_dir"] == str(project.folder / "D")
    assert [kept.read_text() for kept in file.parent.glob("config.damaged-*")] == ["{damaged"]


def test_an_agent_is_told_what_is_wrong_with_its_status_and_a_sloppy_yes_ends_the_work(project):
    main = f"""{submit().replace(DONE, ":")}
        case $SCIWORLD_TURN in
            1) echo '{{"done": "false"}}';; 2) echo '{{"status": "done"}}';; 3) echo '{{"done": tr';;
            *) echo '{{"done": "true"}}';;
        esac >status.json"""
    project.configure(agents={"a": shell_agent(main)}).jobs("fetch", "setup", "main")
    assert (project.state().main["outcome"], len(project.state().turns)) == ("finished", 4)
    assert "status.json has no key `done`" in project.record().turn_prompt(3).read_text()
    assert "status.json is not valid JSON" in project.record().turn_prompt(4).read_text()


@pytest.mark.long
def test_stop_ends_a_single_run_and_its_launcher_carries_it_on(project):
    project.add_program("codex", '[ "$1" = --version ] && exec echo 1.0; echo >>began; sleep 600')
    project.env["OPENAI_API_KEY"] = KEY
    make_paper(project.folder / "D/envs/toy/source")
    project.sw("init", "--data-dir", "D")
    project.sw("research", "toy", "--mode", "improve", "--agent", "codex", "--no-launch")
    assert "is not running" in project.sw("stop", "toy/codex-improve")
    began = project.folder / "D/envs/toy/codex-improve/began"
    began.touch()
    for start in (1, 2):
        launcher = project.spawn("bash", "D/envs/toy/.sciworld/codex-improve/launch.sh")
        wait_for(lambda start=start: began.stat().st_size == start, 60)
        assert "Told toy/codex-improve to stop" in project.sw("stop", "toy/codex-improve")
        assert "stopped by sw stop" in project.finish(launcher, status=1)
    assert project.sw_json("status")[0]["state"] == "stopped"
