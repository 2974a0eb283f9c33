"""Real Slurm behind a site's wrappers, with a user's profile and variables."""

import signal

import pytest
from support.cluster import (
    SQUEUE,
    WAIT,
    accounting,
    ask,
    fork_controllers,
    fork_jobs,
    queue,
    wait_until_working,
)
from support.papers import make_paper, submit, write_files
from support.project import BIN, ROOT, shell_agent, wait_for

FILE = ("--configfile", "sweep.yaml")
SLURM = ("--profile", ROOT / "slurm")
STRICT_SITE = """\
echo "$*" >>{folder}/sbatch-calls
[[ " $*" == *" --gpus"* ]] && echo 'sbatch: error: ask for GPUs with --gres' >&2 && exit 1
[[ " $*" == *" --mem="* ]] && echo 'sbatch: error: --mem is not allowed' >&2 && exit 1
echo 'Hours left for project 4711:'; echo 300
/usr/bin/sbatch "$@" && echo 'Queued at 12:30; 2 jobs wait'"""
# While the file `lying` is there, this tells one lie after another.
LYING_SQUEUE = """\
[ -e {folder}/lying ] || exec {squeue} "$@"
printf x >>{folder}/lies
case $(($(stat -c %s {folder}/lies) % 4)) in
    0) {squeue} "$@" | head -c 7 ;;
    2) printf 'squeue: warning: | busy | \\377\\n' ;;
esac"""


@pytest.fixture(autouse=True)
def cluster(project):
    project.add_gpus(16)
    yield
    project.close()
    for job in queue(project):
        ask(project, "scancel", job.id)


def test_the_doctor_tries_the_line_that_a_strict_site_then_takes(project):
    fork_controllers(project)
    fork_jobs(project)
    project.add_program("sbatch", STRICT_SITE.format(folder=project.folder))
    project.env |= {"SLURM_CLUSTERS": "testbed", "SQUEUE_PARTITION": "short", "SBATCH_GPUS": "1"}
    agent = shell_agent(f"echo $CUDA_VISIBLE_DEVICES >seen; {submit()}")
    paper = {"path": "toy", "gpus": 2, "cpus": 3, "memory": "6G", "admit": False}
    project.configure(agents={"a": agent}, papers=[paper])
    said = project.sw("doctor", *FILE, status=1)
    assert "site.gpu_option" in said and "site.memory_option" in said

    calls = project.folder / "sbatch-calls"
    calls.unlink()
    site = {"gpu_option": "gres", "gpu_type": "fake", "memory_option": "mem-per-cpu"}
    project.configure(site=site | {"partition": "hidden", "sbatch_options": ["--nice=3"]})
    project.sw("doctor", *FILE)
    project.sw("sweep", "--submit", *FILE)
    wait_for(lambda: not queue(project))
    assert project.table()[0]["fni"] == "100"
    assert len((project.record().workspace / "seen").read_text().split(",")) == 2

    naming = ("--job-name", "--output", "--comment", "--dependency", "--clusters", "--test-only")
    tried, submitted = set(), set()
    for line in calls.read_text().splitlines():
        options = tuple(word for word in line.split() if not word.startswith(naming))
        (tried if "--test-only" in line else submitted).add(options)
    # They are those of a run's job, its reflection and the controller.
    assert tried == submitted and len(tried) == 3
    for (given,) in accounting(project, "AllocTRES"):
        assert "gpu" not in given or {"gres/gpu=2", "mem=6G", "cpu=3"} <= set(given.split(","))


def test_a_users_profile_keeps_the_gate_and_the_papers_size(project):
    fork_jobs(project)
    resources = "mem_mb_per_cpu: 500, runtime: 1, gpu: 1, nodes: 2, slurm_partition: short"
    write_files(
        project.folder, {"own/config.yaml": f"executor: slurm\njobs: 9\ndefault-resources: {{{resources}}}"}
    )
    project.env |= {"SBATCH_GRES": "gpu:1", "SBATCH_ARRAY_INX": "1-2", "SBATCH_MEM_PER_CPU": "100"}
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "memory": "6G"}])
    output = project.sweep("--profile", "own")
    assert output.count("The profile's mem_mb_per_cpu is not used") == 1
    jobs = accounting(project, "Partition", "Timelimit", "AllocTRES")
    assert jobs == [["short", "00:10:00", "billing=1,cpu=1,mem=6G,node=1"]] * 2
    assert not list((project.data.sweep / "jobs").iterdir())


def test_no_lie_of_squeue_ends_or_doubles_a_job_even_across_controllers(project):
    fork_jobs(project)
    project.add_program("squeue", LYING_SQUEUE.format(folder=project.folder, squeue=SQUEUE))
    make_paper(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; echo 5 >data/n"})
    # A job that waits in the queue holds no lease.
    site = {"jobs": {"download": {"sbatch_options": ["--hold"]}}}
    project.configure(agents={"a": shell_agent(submit("$(cat data/n)"))}, site=site)
    lying, lies = project.folder / "lying", project.folder / "lies"
    first = project.start(*SLURM)
    [held] = wait_for(lambda: queue(project))
    lying.touch()
    wait_for(lambda: lies.exists() and lies.stat().st_size >= 1)
    first.kill()
    second = project.start(*SLURM)
    wait_for(lambda: lies.stat().st_size >= 3)
    assert queue(project) == [held]
    ask(project, "scontrol", "release", held.id)
    assert "Traceback" not in project.finish(second)
    assert project.table()[0]["fni"] == "300"
    assert {state for (state,) in accounting(project, "State")} <= {"COMPLETED", "RUNNING"}


def test_a_job_that_slurm_has_forgotten_is_judged_by_its_output(project):
    fork_jobs(project)
    invalid = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
    project.add_program("squeue", f'exec {SQUEUE} "${{@/--states=all/--noheader}}"')
    project.add_program("scontrol", f'[[ $* == *job* ]] || exec /usr/bin/scontrol "$@"; {invalid}')
    project.add_program("sacct", "exit 1")
    make_paper(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; echo 5 >data/n"})
    project.configure(agents={"a": shell_agent(submit("$(cat data/n)"))}, site={"jobs": {"download": {}}})
    assert project.sweep(*SLURM).count("has been submitted") == 3
    assert project.table()[0]["fni"] == "300"


def test_ctrl_c_cancels_the_jobs(project):
    project.configure(agents={"a": shell_agent(WAIT)})
    controller = project.start(*SLURM)
    wait_until_working(project, [project.first_run])
    controller.send_signal(signal.SIGINT)
    project.finish(controller, status=None)
    wait_for(lambda: not queue(project), 30)


def test_a_rule_that_a_project_adds_goes_through_the_plugin(project):
    project.add_program("sbatch", "echo 'Project 4711 has 300 left'; exec /usr/bin/sbatch \"$@\"")
    rule = 'rule own:\n    output: "own.txt"\n    shell: "echo $SLURM_JOB_ID >{output}"\n'
    write_files(project.folder, {"Snakefile": f'include: "{ROOT}/Snakefile"\n{rule}'})
    project.configure(agents={"a": shell_agent(submit())})
    output = project.finish(project.spawn(BIN / "snakemake", "own.txt", *SLURM, *FILE), status=None)
    assert f"SLURM jobid {(project.folder / 'own.txt').read_text().strip()} " in output


def test_a_group_of_the_sweeps_own_rules_is_refused(project):
    project.configure(agents={"a": shell_agent(submit())})
    output = project.sweep(*SLURM, "--groups", "main=run", "test=run", status=1)
    assert "the rule main can't be in a group" in output and "Traceback" not in output
    assert not project.record().journal.exists()
