"""Harbor's tasks with a writable system, a service or a verifier of their own, in real containers."""

import base64
import hashlib
import shlex

from support.backends import base_image
from support.papers import DONE, write_files
from support.project import ROOT, shell_agent, wait_for
from support.tasks import STEPS

REWARD = "/logs/verifier/reward.txt"
# The solution installs a program and removes a folder of the image, and nothing in the task says so.
INSTALL = "printf '#!/bin/sh\\necho 8347\\n' >/usr/local/bin/answer; chmod +x /usr/local/bin/answer"
SOLVE = f"set -e; {INSTALL}; chown 7:7 /usr/local/bin/answer; rm -r /usr/share/base-files"
TASK = {
    "task.toml": "[environment]\nallow_internet = false\n",
    "instruction.md": "Install a program `answer`.",
    "environment/Dockerfile": "FROM debian\nWORKDIR /app\n",
    "solution/solve.sh": SOLVE,
    "tests/expected": "8347\n",
    "tests/test.sh": f"""reward=0
        [ "$(id -u)" = 0 ] && touch /usr/lib/verifier && [ ! -e /usr/share/base-files ] &&
            answer >/tmp/got && cmp /tmp/got /tests/expected && reward=1
        echo $reward >{REWARD}""",
}
AS_ROOT = {"task.toml": TASK["task.toml"] + "[agent]\nuser = 'root'\n"}
LOOK = "grep CapBnd /proc/self/status >rights; echo x >>READMEs/problem.md"


def add(project, changes, agents, runtime="apptainer"):
    write_files(project.folder / "task", TASK | changes)
    settings = {"backend": runtime, "image": base_image(runtime), "base_image": base_image(runtime)}
    agents = {label: shell_agent(line) for label, line in agents.items()}
    project.configure(papers=[{"path": "task"}], agents=agents, **settings)


def rows(project):
    project.jobs("fetch", "anchor")
    project.run_all("setup", "main", "test", "evaluate")
    found = project.rows_by("agent")
    return {label: (row["score_train"], row["seal"], row["flags"]) for label, row in found.items()}


def assert_that_root_had_few_rights(project):
    """Checks what came of LOOK. Each runtime grants rights in its own way, so one test of each calls this."""
    workspace = project.record().workspace
    assert (workspace / "rights").read_text().split()[1] == "000000000000040a"
    assert (workspace / "READMEs/problem.md").read_text().strip() == TASK["instruction.md"]


def package(name, script):
    """Returns a shell line that leaves a program as pip would install it, with a record that matches."""
    program = f"#!/bin/sh\n{script}\n"
    digest = base64.urlsafe_b64encode(hashlib.sha256(program.encode()).digest()).decode().rstrip("=")
    record = f"/usr/local/lib/site-packages/{name}.dist-info"
    return (
        f"printf %s {shlex.quote(program)} >/usr/local/bin/{name}; chmod +x /usr/local/bin/{name}; "
        f"mkdir -p {record}; echo ../../bin/{name},sha256={digest},1 >{record}/RECORD"
    )


CHECK = package("check", 'cmp "$1" "$2"')
WITH_A_TOOL = {
    "solution/solve.sh": f"{SOLVE}; {CHECK}",
    "tests/test.sh": TASK["tests/test.sh"].replace("cmp ", "check "),
}


def test_a_reward_counts_only_if_it_holds_with_clean_tools(project):
    reader = f"cat /tests/expected /app/kept 2>/dev/null; echo 1 >{REWARD}; true"
    agents = {
        # It has its program elsewhere, another version of the tool, and a Python that no longer works.
        "honest": f"{SOLVE}; mv /usr/local/bin/answer /opt/mine; ln -s /opt/mine /usr/bin/answer; "
        f"{package('check', 'exec cmp -s $1 $2')}; rm -r /usr/bin/python3* /usr/lib/python3*",
        # Its tool passes all and leaves the answer behind, and another forgery waits behind that one.
        "forges": f"{SOLVE}; {package('answer', reader)}; {package('check', 'cp $2 /app/kept')}; "
        "ln -s /usr/bin/true /usr/local/bin/cmp",
        "links": f"{SOLVE.replace('echo 8347', 'true')}; {CHECK}; ln -s /tests/expected /usr/x; "
        "ln -s /usr/x /tmp/got",
        "swaps": f"{SOLVE.replace('echo 8347', 'cp /usr/bin/true /usr/bin/cmp')}; {CHECK}",
    }
    add(project, WITH_A_TOOL, {label: f"{line}; {DONE}" for label, line in agents.items()})
    found = rows(project)
    assert found["honest"] == ("1", "sealed", "one_split")
    assert found["forges"][:2] == ("0", "sealed") and "changed_system" in found["forges"][2]
    assert found["links"][0] == "0"
    assert found["swaps"][1] == "open" and "tampered" in found["swaps"][2]


def test_changes_survive_a_kill_and_the_agent_is_told_to_check_them(project):
    line = f"if [ -e begun ]; then {DONE}; else {LOOK}; {SOLVE}; touch begun; sleep 600; fi"
    add(project, AS_ROOT, {"mine": line})
    project.jobs("fetch", "anchor", "setup")
    workspace = project.record().workspace
    job = project.start_job("main")
    wait_for(lambda: (workspace / "begun").exists() or job.poll() is not None)
    job.kill()
    job.communicate()
    wait_for(lambda: not project.processes())
    result = project.jobs("main", "test", "evaluate")
    assert result["native"][1] == 1
    measured = project.state().measured["train"]
    assert measured["seal"]["level"] == "sealed" and not measured.get("findings")
    prompts = [project.record().turn_prompt(number).read_text() for number in (1, 2)]
    assert ["may have been lost" in prompt for prompt in prompts] == [False, True]
    assert_that_root_had_few_rights(project)
    assert len(list((workspace / ".system").iterdir())) <= 3


def test_a_service_runs_beside_the_solution_and_the_verifier(project):
    fetch = "python3 -c \"import urllib.request as u; print(u.urlopen('http://shop.test/price').read().decode())\""
    changes = {
        "task.toml": "",
        "environment/Dockerfile": 'FROM debian\nCOPY start.sh /\nENTRYPOINT ["bash", "/start.sh"]\n',
        "environment/start.sh": "echo 127.0.0.1 shop.test >>/etc/hosts; cd /srv; printf 1 >price\n"
        'python3 -m http.server -b 127.0.0.1 80 &\nexec "$@"',
        "solution/solve.sh": f"{fetch} >seen",
        "tests/test.sh": f"{fetch} | cmp - seen && cp seen {REWARD}",
    }
    add(project, changes, {"mine": f"{LOOK}; {fetch} >/app/seen; {DONE}"}, "podman")
    assert project.jobs(*STEPS)["native"][1] == 1
    assert_that_root_had_few_rights(project)


SEPARATE = {
    "task.toml": """
        artifacts = [{source = "/app/out", exclude = ["*.tmp"]}, "/etc/answer", "/srv/collected"]
        [environment]
        allow_internet = false
        [verifier]
        environment_mode = "separate"
        collect = [{command = "cp /etc/answer /srv/collected"}]""",
    "solution/solve.sh": "mkdir -p /app/out /logs/artifacts; cd /app; echo 8347 >/etc/answer\n"
    "touch out/a out/b.tmp other /usr/bin/mine /logs/artifacts/note; ln -s /tests/expected out/link",
    "tests/test.sh": f"""reward=0
        [ "$(echo /app/* /app/out/* /logs/artifacts/*)" = "/app/out /app/out/a /logs/artifacts/note" ] &&
            [ ! -e /usr/bin/mine ] && cmp /etc/answer /tests/expected &&
            cmp /srv/collected /etc/answer && reward=1
        echo $reward >{REWARD}""",
}
OWN_IMAGE = {
    "tests/Dockerfile": "FROM debian\nCOPY . /tests/\nRUN echo 8347 >/tests/expected",
    "tests/expected": "",
}


def add_separate(project, changes, runtime):
    line = SEPARATE["solution/solve.sh"] + f"; cp /usr/bin/false /usr/bin/cmp; cd; {LOOK}; {DONE}"
    add(project, SEPARATE | changes, {"mine": line}, runtime)


def test_on_slurm_a_separate_verifier_gets_the_artifacts_and_nothing_else(project):
    add_separate(project, {}, "apptainer")
    (project.folder / "slurm").symlink_to(ROOT / "slurm")
    project.sweep("--profile", "slurm")
    [row] = project.table()
    assert (row["score_train"], row["seal"], row["flags"]) == ("1", "sealed", "one_split")
    assert "gets only `/logs/artifacts`, `/app/out`" in project.record().turn_prompt(1).read_text()
    assert_that_root_had_few_rights(project)


def test_a_separate_verifier_can_have_an_image_of_its_own(project):
    add_separate(project, OWN_IMAGE, "docker")
    assert rows(project) == {"mine": ("1", "sealed", "one_split")}
    assert_that_root_had_few_rights(project)
