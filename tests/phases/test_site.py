"""What a site's settings and hardware do to a job."""

import pytest
from support.papers import submit, write_files
from support.project import shell_agent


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


# Docker and Podman share their code, and only Podman passes this machine's proxy on by itself.
@pytest.mark.parametrize(
    "backend",
    ["venv", *(pytest.param(name, marks=pytest.mark.testbed) for name in ("apptainer", "podman"))],
    indirect=True,
)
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
    # With less than the whole network, an agent's proxy is the harness.
    project.config["papers"] = [{"path": "toy", "network": True}]
    project.configure(agents={"a": shell_agent(f"{show} >agent-saw; {submit()}")}).jobs("fetch", "download")
    project.jobs("setup", "main", "test")
    seen = {
        name: (project.record().workspace / f"{name}-saw").read_text()
        for name in ("agent", "download", "evaluator")
    }
    assert seen["agent"] == seen["download"] == "http://127.0.0.1:9 http://127.0.0.1:9 2\n"
    assert "127.0.0.1:9" not in seen["evaluator"]


def test_a_job_with_too_few_gpus_fails_before_the_first_turn(project):
    project.add_gpus(4)
    project.env["CUDA_VISIBLE_DEVICES"] = "3"
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 2}]).jobs(
        "fetch", "setup"
    )
    output = project.job("main", status=1)
    assert "asks for 2 GPUs" in output and "shows 1 among CUDA_VISIBLE_DEVICES=3" in output
    assert not project.state().turns


def test_a_gpu_that_the_sandbox_cannot_reach_is_found_before_the_first_turn(project):
    # This stands for a driver that answers the job, and not its sandbox.
    project.add_program("nvidia-smi", '[ -n "$SCIWORLD_RUN_KEY" ] || echo "GPU-0, A100, 0, 0"')
    project.configure(agents={"a": shell_agent(submit())}, papers=[{"path": "toy", "gpus": 1}])
    project.jobs("fetch", "setup")
    assert "has the paper's GPUs, but in the sandbox" in project.job("main", status=1)
    assert not project.state().turns


def test_a_node_without_git_is_found_before_the_first_turn(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs("fetch", "setup")
    project.configure(site={"before_job": ["export PATH=/nowhere"]}, confine=False)
    assert "git is not on PATH" in project.job("main", status=1)
    assert not project.state().turns


def test_the_variables_that_choose_gpus_reach_the_agent(project):
    given = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "HIP_VISIBLE_DEVICES": "1", "CUDA_MPS_PIPE_DIRECTORY": "/mps"}
    project.env |= given
    project.configure(agents={"a": shell_agent(f"env >seen; {submit()}")}).jobs("fetch", "setup", "main")
    seen = (project.record().workspace / "seen").read_text().splitlines()
    assert {f"{name}={value}" for name, value in given.items()} <= set(seen)
