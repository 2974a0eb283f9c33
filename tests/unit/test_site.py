"""A site's settings, its hardware and its scheduler's verdicts."""

import os
import time

import pytest
from support.papers import write_files

from sciworld_lib.cluster import slurm
from sciworld_lib.cluster.resources import Resources
from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.config.site import Allocation, allocation
from sciworld_lib.errors import UserError
from sciworld_lib.records.circumstances import Conditions
from sciworld_lib.records.state import AttemptSummary, State
from sciworld_lib.report.differences import mixtures
from sciworld_lib.report.rows import Row
from sciworld_lib.sandboxes.docker import gpu_options, user_options
from sciworld_lib.sandboxes.hardware import Gpu, oom_kills, visible_gpus
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.sweep.retries import Kills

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
PODMAN = {"host": {"security": {"rootless": True}}}


def sweep_of(project, **values):
    return load_sweep(project.config | {"agents": {"a": {"cli": "paper"}}} | values, project.folder)


def test_each_kind_of_job_gets_its_own_settings(project):
    sweep = sweep_of(project, site=SITE, papers=[{"path": "toy", "gpus": 2, "cpus": 8, "max_memory": "9G"}])
    paper = sweep.papers["toy"]
    assert allocation(sweep.site, "main", paper) == Allocation(
        8, 1024, 600, 2, account="lab", partition="gpu", qos="long", constraint="a100|h100"
    )
    assert allocation(sweep.site, "reflect", paper) == Allocation(
        2, 1024, 600, 0, account="lab", partition="cpu"
    )
    assert allocation(sweep.site, "controller") == Allocation(
        2, 3072, 7200, 0, account="lab", partition="cpu"
    )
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
        AttemptSummary("main", time.time(), 0, job=str(job), ending="interrupted") for job in range(times)
    ]
    objection = Kills(sweep, Resources(sweep), True).objection(
        next(sweep.runs()), State(attempts=attempts), attempts
    )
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


def test_a_container_gets_the_jobs_gpus_by_uuid():
    gpus = [Gpu("GPU-a", "A100"), Gpu("GPU-b", "A100")]
    assert gpu_options({}, gpus) == ['--gpus="device=GPU-a,GPU-b"']
    assert gpu_options(PODMAN, gpus[1:]) == ["--device=nvidia.com/gpu=GPU-b"]


def test_under_rootless_docker_the_user_is_the_containers_root():
    assert user_options({"SecurityOptions": ["name=seccomp", "name=rootless"]}) == ["--user=0:0"]
