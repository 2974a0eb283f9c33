"""Lost workspaces with the real CLIs, full disks and shared file systems."""

import shutil
import subprocess

from support.backends import one_engine
from support.cluster import WAIT, wait_until_working
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import shell_agent, wait_for
from support.scientist import AGENTS, connect, research

APART = {"data_dir": "scratch", "records_dir": "kept"}
UNTRIED = [{"path": "toy", "admit": False}]


def test_a_workspace_deleted_in_mid_turn_is_reported_and_nothing_more_is_paid(project):
    with ScriptedModel(research(WAIT)) as model:
        connect(project, model)
        controller = project.configure(agents={"a": AGENTS["codex"]}, papers=UNTRIED, **APART).start()
        wait_for((project.folder / "kept/.workspaces").is_symlink)
        wait_until_working(project, [project.first_run])
        shutil.rmtree(project.record().workspace)
        project.finish(controller, status=1)
        project.sweep(status=1)
    [row] = project.table()
    assert row["outcome"] == "harness_error" and "is gone" in row["reason"] and len(model.requests) == 1


def test_clean_needs_no_room(project):
    (disk := project.folder / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
    try:
        project.configure(agents={"a": shell_agent(submit())}).run_all()
        assert subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True).returncode
        assert "Dropped 1" in project.sw("clean", "--yes") and not project.record().workspace.exists()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_run_that_drops_its_workspace_keeps_few_files(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        project.configure(agents=AGENTS, papers=UNTRIED, drop_workspaces=True).sweep()
    for label in AGENTS:
        record = project.record(project.first_run._replace(agent=label))
        kept = [path for path in record.folder.rglob("*") if path.parent.name != "trajectory"]
        assert len(kept) <= 30 and record.packed_cli_state in kept and record.note("reflection.md")
    assert sorted(path.name for path in record.paper.folder.iterdir()) == [
        ".sciworld",
        "normalization",
        "source",
    ]


@one_engine
def test_sqlite_files_stay_off_a_shared_temporary_folder(project, backend):
    """A mount made by FUSE passes for a network's."""
    shared = project.folder / "shared"
    shared.mkdir()
    subprocess.run(["bindfs", shared, shared], check=True)
    try:
        project.add_program(
            "codex", "touch $CODEX_SQLITE_HOME/x && stat -fc %T $TMPDIR $CODEX_SQLITE_HOME >seen"
        )
        project.env["OPENAI_API_KEY"] = "dummy"
        project.configure(
            agents={"a": {"cli": "codex", "model": "m"}},
            site={"temp_dir": "shared"},
            bind_paths=["bin/codex:/usr/local/sbin/codex"],
            recovery={"failures": 1},
        ).jobs("fetch", "setup")
        project.job("main", status=1)
    finally:
        subprocess.run(["umount", "--lazy", shared], check=True)
    temporary, sqlite = (project.record().workspace / "seen").read_text().split()
    assert "fuse" in temporary and "fuse" not in sqlite
