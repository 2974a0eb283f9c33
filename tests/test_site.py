"""A site's settings, its hardware and its scheduler's verdicts."""

import os
import subprocess
import time

import pytest
from support.papers import submit, write_files
from support.project import shell_agent

from sciworld_lib.config.allocation import Allocation, allocation
from sciworld_lib.config.loading import load_sweep
from sciworld_lib.config.model import Run
from sciworld_lib.config.writing import place_values, sweep_values
from sciworld_lib.errors import UserError
from sciworld_lib.records.conditions import Conditions
from sciworld_lib.records.state import AttemptEnd
from sciworld_lib.report.mixtures import mixtures
from sciworld_lib.report.rows import Row
from sciworld_lib.sandboxes.hardware import Gpu, oom_kills, visible_gpus
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.workflow import slurm
from sciworld_lib.workflow.kills import Kills
from sciworld_lib.workflow.resources import Resources

SITE = {
    "before_job": ["module load apptainer"],
    "temp_dir": "$SLURM_TMPDIR",
    "account": "lab",
    "partition": "cpu",
    "jobs": {
        "main": {"qos": "long"},
        "gpu": {"partition": "gpu", "constraint": "a100|h100"},
        "controller": {"time": "2h", "memory": "3G"},
        "download": "local",
    },
}


def sweep_of(project, **values):
    return load_sweep(project.config | {"agents": {"a": {"cli": "paper"}}} | values, project.folder)


def test_each_kind_of_job_gets_its_own_settings(project):
    sweep = sweep_of(project, site=SITE, papers=[{"path": "toy", "gpus": 2, "cpus": 8, "max_memory": "9G"}])
    paper = sweep.papers["toy"]
    assert allocation(sweep.site, "main", paper) == Allocation(
        8, 1024, 600, 2, "lab", "gpu", "long", "a100|h100"
    )
    assert allocation(sweep.site, "reflect", paper) == Allocation(2, 1024, 600, 0, "lab", "cpu")
    assert allocation(sweep.site, "controller") == Allocation(2, 3072, 7200, 0, "lab", "cpu")
    assert load_sweep(sweep_values(sweep) | place_values(sweep), project.folder) == sweep


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"site": {"partion": "gpu"}}, "Did you mean partition"),
        ({"site": {"account": 1234}}, "put a number in quotes"),
        ({"site": {"jobs": {"fetch": "transfer"}}}, "such as {partition: cpu"),
        ({"site": {"jobs": {"controller": "local"}}}, "site.jobs.controller is 'local'"),
        ({"site": {"jobs": {"main": {"memory": "3G"}}}}, "site.jobs.main.memory"),
        ({"data_dir": "$SCRATCH/sweep"}, "variables are not expanded"),
        ({"records_dir": "data/records"}, "lies inside the other"),
    ],
)
def test_a_mistake_in_the_site_is_named(project, values, cause):
    with pytest.raises(UserError) as refusal:
        sweep_of(project, **values)
    assert cause in str(refusal.value)


def test_commands_and_folders_reach_the_job(project):
    write_files(project.folder, {"modules.sh": "module() { export PATH=$PWD/$2:$PATH FAST=$PWD/fast; }"})
    write_files(project.folder, {"tools/three": "#!/bin/sh\necho 3"}).joinpath("tools/three").chmod(0o755)
    site = {
        "before_job": [". modules.sh", "module load tools"],
        "temp_dir": "$FAST/tmp",
        "cache_dir": "cache",
    }
    project.configure(agents={"a": shell_agent(f"echo $TMPDIR >seen; {submit('$(three)')}")}, site=site)
    assert project.jobs()["fni"] == 100 and (project.folder / "cache").is_dir()
    assert (project.record().workspace / "seen").read_text().startswith(f"{project.folder}/fast/tmp/")


def test_a_failed_command_is_named_and_nothing_is_spent(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    output = project.configure(site={"before_job": ["true", "modulo load x", "true"]}).job("main", status=1)
    assert "`modulo load x` in site.before_job failed" in output and "command not found" in output
    assert not project.state().turns


def test_the_proxy_and_the_certificates_reach_agent_and_download_but_no_evaluator(project, backend):
    certificate = "-----BEGIN CERTIFICATE-----\nsite\n-----END CERTIFICATE-----"
    show = (
        'echo "$https_proxy $HTTPS_PROXY $(grep -lx site $NODE_EXTRA_CA_CERTS $PIP_CERT </dev/null | wc -l)"'
    )
    files = {
        "ca.pem": certificate,
        ".env": f"HTTPS_PROXY=http://127.0.0.1:9\nSSL_CERT_FILE={project.folder}/ca.pem",
    }
    files |= {"toy/scripts/download.sh": f"{show} >download-saw"}
    files |= {"toy/scripts/evaluate_test.sh": "env >evaluator-saw; PYTHONPATH=eval python eval/test/run.py"}
    write_files(project.folder, files)
    project.env = {
        name: value for name, value in project.env.items() if not name.upper().endswith(("PROXY", "FILE"))
    }
    project.configure(agents={"a": shell_agent(f"{show} >agent-saw; {submit()}")}).jobs()
    seen = {
        name: (project.record().workspace / f"{name}-saw").read_text()
        for name in ("agent", "download", "evaluator")
    }
    assert seen["agent"] == seen["download"] == "http://127.0.0.1:9 http://127.0.0.1:9 2\n"
    assert "127.0.0.1:9" not in seen["evaluator"]


@pytest.mark.testbed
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


def test_gpus_are_those_that_the_job_was_given(project, monkeypatch):
    lines = "GPU-aa11, NVIDIA H100 80GB HBM3, 97, 40211\nGPU-bb22, NVIDIA H100 80GB HBM3, [N/A], [N/A]"
    broken = "Unable to determine the device handle for GPU2: 0000:3B:00.0: Unknown Error"
    project.add_program("nvidia-smi", f"echo '{lines}'; echo '{broken}'; exit 15")
    monkeypatch.setenv("PATH", project.env["PATH"])
    first, second = visible_gpus(None)
    assert (first, second.use) == (Gpu("GPU-aa11", "NVIDIA H100 80GB HBM3", 97, 40211), None)
    for devices, seen in {"1": [second], "GPU-aa": [first], "0,0,2": [first], "": [], "-1": []}.items():
        assert visible_gpus(devices) == seen
    assert len(visible_gpus("MIG-1,MIG-2")) == 2


def test_a_job_with_too_few_gpus_fails_before_the_first_turn(project):
    project.add_gpus(4)
    project.env["CUDA_VISIBLE_DEVICES"] = "3"
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 2}]).jobs(
        "fetch", "setup"
    )
    output = project.job("main", status=1)
    assert "asks for 2 GPUs" in output and "shows 1 among CUDA_VISIBLE_DEVICES=3" in output
    assert not project.state().turns


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/job_7/step_0", "job_7/step_0/memory.events"),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job_7\n0::/", "memory/slurm/job_7/memory.oom_control"),
    ],
)
def test_kills_for_memory_are_read_from_either_kind_of_control_group(tmp_path, groups, file):
    assert oom_kills(tmp_path) == 0
    write_files(
        tmp_path, {"proc/self/cgroup": groups, f"sys/fs/cgroup/{file}": "oom_kill_disable 0\noom_kill 2\n"}
    )
    assert oom_kills(tmp_path) == 2


@pytest.mark.parametrize(
    ("state", "times", "reason"),
    [
        ("CANCELLED by 450", 3, "the site cancelled its job 3 times (CANCELLED by 450)"),
        (f"CANCELLED by {os.getuid()}", 3, None),
        ("PREEMPTED", 19, None),
        ("PREEMPTED", 20, "its job was killed 20 times (20 PREEMPTED)"),
    ],
)
def test_repeated_kills_end_the_resubmission_with_slurms_reason(project, monkeypatch, state, times, reason):
    project.add_program("sacct", f"echo '{state}'; echo CANCELLED")
    monkeypatch.setenv("PATH", project.env["PATH"])
    sweep = sweep_of(project)
    attempts = [
        AttemptEnd("main", time.time(), 0, job=str(job), ending="interrupted") for job in range(times)
    ]
    objection = Kills(sweep, Resources(sweep), True).objection(next(sweep.runs()), attempts)
    assert (objection and objection.partition(";")[0]) == reason


@pytest.mark.parametrize(
    ("refusal", "is_passing"),
    [
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit", True),
        ("Batch job submission failed: Socket timed out on send/recv operation", True),
        (
            "QOSMaxWallDurationPerJobLimit\nJob violates accounting/QOS policy (job submit limit",
            False,
        ),
        ("Batch job submission failed: Requested node configuration is not available", False),
    ],
)
def test_only_a_full_queue_or_an_outage_is_waited_out(refusal, is_passing):
    assert slurm.is_passing(refusal) == is_passing


def test_a_mixture_is_noted_only_within_a_comparison():
    def row(paper, agent, gpu, model):
        conditions = Conditions(gpu=[gpu], served_model=[model])
        return Row(Run(paper, agent, "improve", 0), Basis(), "finished", "", conditions=conditions)

    rows = [row("p", "a", "A100", "m1"), row("p", "b", "A100", "n"), row("q", "a", "H100", "m1")]
    assert not list(mixtures(rows))
    assert list(mixtures([*rows, row("q", "b", "V100", "n2")])) == [
        "b was answered by n (1 run), n2 (1 run)",
        "q ran on H100 (1 run), V100 (1 run)",
    ]
