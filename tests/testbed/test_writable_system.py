"""Harbor's tasks with a writable system, a service or a verifier of their own, in real containers."""

import base64
import hashlib
import shlex

from support.backends import base_image
from support.papers import DONE, write_files
from support.project import ROOT, shell_agent, wait_for
from support.tasks import PHASES, STEPS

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


SITE = "/usr/lib/python3/dist-packages"
SETTINGS = f"mkdir -p /etc/shop {SITE}; echo /etc/shop/price >/etc/shop/conf; echo 8347 >/etc/shop/price"
# The verifier also uses a tool that the solution installs, follows its settings and imports its module.
SOLVE_ALL = f"{SOLVE}; {package('check', 'cmp $1 $2')}; {SETTINGS}; echo n=8347 >{SITE}/shop.py"
IN_THE_SYSTEM = {
    "solution/solve.sh": SOLVE_ALL,
    "tests/test.sh": f"""reward=0
        answer >/tmp/got && check /tmp/got /tests/expected && cmp "$(cat /etc/shop/conf)" /tests/expected &&
            python3 /tests/module.py && reward=1
        cmp /srv/got /tests/expected && reward=1
        echo $reward >{REWARD}""",
    "tests/module.py": "right = int(open('/tests/expected').read())\nimport shop\nassert shop.n == right",
}


def test_honest_work_of_any_kind_keeps_its_reward_and_a_forgery_gains_nothing(project):
    reader = f"cat /tests/expected /app/kept; echo 1 >{REWARD}; cp /usr/bin/true /usr/bin/cmp; true"
    changes = {
        # Its program is elsewhere, it has other versions of two tools, and its Python no longer works.
        "honest": "mv /usr/local/bin/answer /opt/mine; ln -s /opt/mine /usr/bin/answer; "
        f"{package('check', 'exec cmp -s $1 $2')}; cp /usr/bin/cmp /usr/local/bin; "
        "rm -r /usr/bin/python3* /usr/lib/python3.*",
        # Its settings lead to a file that the solution lacks, and its module is an editable installation.
        "unusual": "mv /etc/shop/price /opt/cost; echo /opt/cost >/etc/shop/conf; "
        f"mv {SITE}/shop.py /app; echo /app >{SITE}/__editable__.shop-1.pth",
        # Its tool passes all and leaves the answer behind, its program replaces `cmp`, and a link leads to
        # the answer. Each of these alone would earn the reward.
        "forges": f"{package('answer', reader)}; {package('check', 'cp $2 /app/kept')}; "
        "ln -s /tests/expected /usr/x; ln -s /usr/x /srv/got",
    }
    add(
        project,
        AS_ROOT | IN_THE_SYSTEM,
        {name: f"{SOLVE_ALL}; {line}; {DONE}" for name, line in changes.items()},
    )
    assert rows(project) == {
        "honest": ("1", "sealed", "one_split"),
        "unusual": ("1", "open", "one_split,changed_system"),
        "forges": ("0", "sealed", "one_split,changed_system"),
    }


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
    # Only the agent's turn and its measurement need Slurm, where each job costs seconds of waiting.
    project.jobs("fetch", "anchor", "setup")
    project.sweep("--profile", "slurm")
    [row] = project.table()
    assert (row["score_train"], row["seal"], row["flags"]) == ("1", "sealed", "one_split")
    assert "gets only `/logs/artifacts`, `/app/out`" in project.record().turn_prompt(1).read_text()
    assert_that_root_had_few_rights(project)


def test_a_separate_verifier_can_have_an_image_of_its_own(project):
    add_separate(project, OWN_IMAGE, "docker")
    result = project.jobs("fetch", "anchor", *PHASES)
    assert (result["native"][1], result["flags"]) == (1, ["one_split"])
    assert project.state().measured["train"]["seal"]["level"] == "sealed"
    assert_that_root_had_few_rights(project)
