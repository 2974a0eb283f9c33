"""The line that a job is submitted with, whatever the site, the profile and the environment say."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from sciworld_lib.cluster import sbatch
from sciworld_lib.cluster.resources import with_profile
from sciworld_lib.config.file_values import place_values, sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.site import Allocation, allocation
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import UserError

PAPER = {"path": "toy", "gpus": 2, "cpus": 7, "memory": "6G"}
SETTINGS = {"qos": None, "requeue": False, "no_requeue": False, "reservation": None}
ASKED = Allocation(7, 6144, 600, 2, partition="gpu")


def sweep_at(project, site):
    values = {"agents": {"a": {"cli": "paper"}}, "papers": [PAPER], "site": site}
    return load_sweep(project.config | values, project.folder)


def size_of(asked):
    """Gives the options after those that name the job."""
    return " ".join(sbatch.Request(asked, Path("/p"), "name").line()[7:])


@pytest.mark.parametrize(
    ("site", "options"),
    [
        ({}, "--cpus-per-task=7 --gpus=2 --mem=6144"),
        ({"gpu_type": "a100"}, "--cpus-per-task=7 --gpus=a100:2 --mem=6144"),
        ({"gpu_option": "gres", "memory_option": "none"}, "--cpus-per-task=7 --gres=gpu:2"),
        (
            {"gpu_option": "gres", "gpu_type": "1g.5gb", "sbatch_options": ["--gres=lscratch:9"]},
            "--cpus-per-task=7 --gres=lscratch:9,gpu:1g.5gb:2 --mem=6144",
        ),
        (
            {"gpu_option": "gpus-per-node", "memory_option": "mem-per-cpu"},
            "--cpus-per-task=7 --gpus-per-node=2 --mem-per-cpu=878",
        ),
        (
            {"jobs": {"gpu": {"cpu_option": "cpus-per-gpu", "memory_option": "mem-per-gpu"}}},
            "--cpus-per-gpu=4 --gpus=2 --mem-per-gpu=3072",
        ),
        ({"cpu_option": "none", "gpu_option": "none"}, "--mem=6144"),
    ],
)
def test_a_job_is_asked_for_in_the_sites_words(project, site, options):
    sweep = sweep_at(project, site)
    asked = allocation(sweep.site, "main", sweep.papers["toy"])
    assert size_of(asked) == f"--nodes=1 --ntasks=1 {options} --time=10"
    assert load_sweep(sweep_values(sweep) | place_values(sweep), project.folder) == sweep
    (project.folder / "stored").write_text(sweep.dumps())
    assert allocation(Sweep.load(project.folder / "stored").site, "main", sweep.papers["toy"]) == asked


def test_a_job_without_gpus_has_the_common_options_and_its_own(project):
    site = {"gpu_type": "a100", "cpu_option": "cpus-per-gpu", "memory_option": "mem-per-gpu"}
    site["sbatch_options"] = ["--exclude=n1"]
    site["jobs"] = {"gpu": {"sbatch_options": ["--exclusive"]}, "controller": {"sbatch_options": ["--nice"]}}
    assert size_of(allocation(sweep_at(project, site).site, "controller")) == (
        "--exclude=n1 --nice --nodes=1 --ntasks=1 --cpus-per-task=2 --mem=4096 --time=720"
    )


@pytest.mark.parametrize(
    ("option", "mend"),
    [
        ("--nodes=2", "one task on one node"),
        ("--ntask=2", "one task on one node"),
        ("--mem-per-cpu=500", "site.memory_option"),
        ("--gres=tmp:1,gpu:1", "site.gpu_option"),
        ("--partition=gpu", "a key of its own"),
        ("--signal=TERM@60", "time decides"),
        ("--wait", "sets that itself"),
        ("-N2", "one long option"),
        ("--reservation course", "one long option"),
    ],
)
def test_an_option_that_contradicts_the_sweep_is_refused(project, option, mend):
    with pytest.raises(UserError) as refusal:
        sweep_at(project, {"jobs": {"gpu": {"sbatch_options": [option]}}})
    assert "site.jobs.gpu.sbatch_options" in str(refusal.value) and mend in str(refusal.value)


@pytest.mark.parametrize(
    "resources",
    [
        {"mem_mb_per_cpu": 500},
        {"mem_mb": 100},
        {"runtime": 1},
        {"nodes": 2},
        {"tasks": 4},
        {"tasks_per_gpu": 1},
        {"cpus_per_gpu": 1},
        {"mpi": "srun"},
        {"gres": "gpu:1"},
        {"slurm_extra": "-N 2"},
        {"slurm_extra": "--gpus-per-node 1"},
        {"slurm_extra": "--time-min=1"},
    ],
)
def test_a_profile_cannot_resize_a_job(resources):
    asked, unused = with_profile(ASKED, resources, SimpleNamespace(**SETTINGS, exclude_failed_nodes=None))
    assert asked == ASKED and len(unused) == 1


def test_a_profile_fills_in_what_the_sweep_file_leaves_open():
    resources = {"slurm_partition": "cpu", "slurm_account": 17, "gpu_model": "a100", "mem_mb": 6144}
    resources |= {"clusters": "b", "gres": "tmp:9", "slurm_extra": "--mail-type END -x n2"}
    settings = SimpleNamespace(**SETTINGS | {"reservation": "r"}, exclude_failed_nodes=None)
    asked, unused = with_profile(ASKED, resources, settings)
    assert not unused and size_of(asked) == (
        "--account=17 --partition=gpu --reservation=r --clusters=b --mail-type=END -xn2 --nodes=1 --ntasks=1 "
        "--cpus-per-task=7 --gpus=a100:2 --gres=tmp:9 --mem=6144 --time=10"
    )


def test_only_variables_that_agree_with_the_line_reach_sbatch(project, monkeypatch):
    project.add_program("sbatch", "env")
    kept = ["SBATCH_ACCOUNT", "SBATCH_RESERVATION", "SBATCH_WAIT_ALL_NODES", "SLURM_CLUSTERS", "SLURM_CONF"]
    dropped = ["SBATCH_GPUS_PER_NODE", "SBATCH_GRES", "SBATCH_MEM_PER_CPU", "SBATCH_ARRAY_INX", "SBATCH_WAIT"]
    dropped += ["SBATCH_SIGNAL", "SBATCH_OVERCOMMIT", "SLURM_JOB_ID", "SLURM_MEM_PER_CPU"]
    monkeypatch.setenv("PATH", project.env["PATH"])
    for name in kept + dropped:
        monkeypatch.setenv(name, "1")
    lines = sbatch.call(sbatch.Request(ASKED, project.folder, "name"), "true").stdout.splitlines()
    assert [name for name in kept + dropped if f"{name}=1" in lines] == kept


def test_a_percent_sign_in_a_folder_is_no_pattern():
    assert "--output=/50%%j/%j.log" in sbatch.Request(ASKED, Path("/"), "n", Path("/50%j/%j.log")).line()
