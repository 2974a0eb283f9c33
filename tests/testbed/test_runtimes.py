"""The real container runtimes, set up as some sites have them."""

import os
import re
import shutil
import socket
from pathlib import Path

from support.backends import base_image
from support.doctor import troubles
from support.machines import move_to
from support.papers import submit, write_files
from support.project import shell_agent
from support.published import evaluators_that_need


def use(project, backend, main=":", **values):
    agents = {"a": shell_agent(f"{main}; {submit()}")}
    project.configure(agents=agents, backend=backend, image=base_image(backend), **values)


def configure_apptainer(project, *lines):
    """Gives the project the test bed's configuration, with these lines in place of those for their keys."""
    text = Path(os.environ["SCIWORLD_TESTBED"], "conda/etc/apptainer/apptainer.conf").read_text()
    for key in {line.partition(" = ")[0] for line in lines} - {"bind path"}:
        text = re.sub(rf"(?m)^{key} = .*", "", text)
    write_files(project.folder, {"apptainer.conf": "\n".join([text, *lines, ""])})
    project.env["APPTAINER_CONFIG_FILE"] = str(project.folder / "apptainer.conf")


def configure_podman(project, *lines):
    testbed = Path(os.environ["SCIWORLD_TESTBED"])
    text = (testbed / "podman/containers.conf").read_text()
    write_files(
        project.folder, {"containers.conf": text.replace("[engine]", "\n".join([*lines, "[engine]"]))}
    )
    wrapper = (testbed / "bin/podman").read_text()
    project.add_program(
        "podman", wrapper.replace(f"{testbed}/podman/containers", f"{project.folder}/containers")
    )


def seen(project):
    return (project.record().workspace / "seen").read_text()


def refusal(project):
    project.jobs("fetch", "setup")
    output = project.job("main", status=1)
    assert not project.state().turns
    return output


def test_without_network_namespaces_nothing_is_paid_unless_the_papers_evaluator_may_go_online(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"(: >/dev/tcp/127.0.0.1/{server.getsockname()[1]})"
        write_files(project.folder / "toy", evaluators_that_need(connect, ["test"]))
        use(project, "apptainer", papers=[{"path": "toy", "network": True}])
        project.jobs("fetch", "setup")
        move_to(project, "no network namespaces")
        assert "can't take a sandbox off its network" in project.job("main", status=1)
        assert not project.state().turns
        assert "`test_network: true`" in troubles(project)["sandbox"]
        project.configure(papers=[{"path": "toy", "network": True, "test_network": True}])
        assert project.jobs("setup", "main", "test", "evaluate")["fni_test"] == 100


def test_a_runtime_that_passes_over_the_option_for_the_network_is_refused(project):
    program = shutil.which("apptainer")
    drop = 'for word; do shift; [[ $word =~ ^(--net|--network|none)$ ]] || set -- "$@" "$word"; done'
    project.add_program("apptainer", f'{drop}\nexec {program} "$@"')
    use(project, "apptainer")
    assert "kept the host's" in refusal(project)


def test_a_site_that_forbids_binds_is_found_first(project):
    configure_apptainer(project, "user bind control = no")
    use(project, "apptainer")
    assert "sandbox did not start" in refusal(project)


def test_a_container_that_shares_the_hosts_processes_is_refused(project):
    # Root needs this capability to see what any other user would.
    use(project, "docker", container_args=["--pid=host", "--cap-add=SYS_PTRACE"])
    assert "sees the host's processes" in refusal(project)


def test_the_sites_mounts_and_variables_show_nothing_of_the_host(project):
    configure_apptainer(project, "mount hostfs = yes", f"bind path = {project.folder}:/project")
    project.env |= {"APPTAINER_BIND": f"{project.folder}:/a", "SINGULARITY_BINDPATH": f"{project.folder}:/b"}
    look = "ls -d /mnt/file /project/toy /a/toy /b/toy; grep -o ' /etc/[hl][a-z]*' /proc/self/mountinfo"
    use(project, "apptainer", f"({look}) >seen")
    project.jobs("fetch", "setup")
    # This is one more file system of the host's, which only the test's own processes have.
    mounted = 'mount -t tmpfs tmpfs /mnt && touch /mnt/file && exec "$@"'
    project.prefix = ["unshare", "--mount", "sh", "-c", mounted, "sh"]
    plain = ["apptainer", "exec", "--containall", base_image("apptainer"), "sh", "-c", look]
    assert {"/mnt/file", "/a/toy"} <= set(project.finish(project.spawn(*plain), None).splitlines())
    project.job("main")
    assert "/etc/hosts" in seen(project) and all(path.startswith("/etc/") for path in seen(project).split())


def test_podmans_defaults_show_no_secret_of_the_host(project):
    volumes = f'volumes = ["{project.folder}:/site"]'
    configure_podman(project, volumes, 'pidns = "host"', "env_host = true")
    project.env["SSH_AUTH_SOCK"] = "of-the-host"
    write_files(project.folder, {"home/notes": "x", "lib/libsite.so": "x"})
    look = "cd /site; find data/envs toy home lib -type f; echo $SSH_AUTH_SOCK; echo $$"
    use(project, "podman", f"({look}) >seen")
    project.jobs("fetch", "setup", "main")
    assert re.fullmatch(r"lib/libsite.so\n\n\d{1,2}\n", seen(project))


def test_a_default_mount_of_the_home_folder_is_refused(project):
    configure_podman(project, f'volumes = ["{project.home}:/site"]')
    use(project, "podman")
    assert f"shows an agent {project.home}, at /site" in refusal(project)
