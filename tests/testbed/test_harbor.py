"""Harbor's tasks, in real containers."""

import socket

import pytest
from support.backends import backend_config, base_image
from support.model_server import Say, ScriptedModel, Shell
from support.papers import DONE
from support.project import ROOT, shell_agent
from support.proxy import behind_a_proxy
from support.scientist import AGENTS, connect
from support.tasks import STEPS, add_task

COINS = ROOT / "examples/tasks/coins"
CONFIG, DOCKERFILE = ((COINS / name).read_text() for name in ("task.toml", "environment/Dockerfile"))
BETTER = "echo 1 5 16 25 >/app/coins.txt"
BETTER_REWARD = (470 - 396) / 81
LOOK = 'ls -A /tests /solution eval scripts >seen 2>/dev/null; grep -rl "1 5 18\\|470" . /app /orig >>seen'


@pytest.fixture
def apptainer(project):
    project.config |= {"backend": "apptainer", "image": base_image("apptainer")}


def reward(result):
    return result["native"][1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tests/test.sh": "pytest-x"}, "reward.txt was written; tests/test.sh exited with 127 after"),
        ({"solution/solve.sh": "true"}, "solution scores no more than 0 here"),
        ({"solution/solve.sh": f"{BETTER}; no-such-tool"}, "own method exited with 127"),
        ({"environment/coins.txt": None}, "line 3: coins.txt is not in the task's environment/"),
        ({"environment/Dockerfile": DOCKERFILE + "RUN cargo build"}, "cargo: not found | Dockerfile, line 5"),
    ],
)
def test_a_task_that_gives_no_reward_is_found_before_any_run(project, apptainer, changes, words):
    add_task(project, "coins", changes)
    project.configure(agents={"paper": {"cli": "paper"}}).job("fetch")
    assert words in project.job("anchor", status=1)


@pytest.mark.parametrize("runtime", ["apptainer", "docker", "podman"])
def test_the_agent_has_the_starter_and_neither_verifier_nor_solution_nor_network(project, runtime):
    add_task(project, "coins", {"tests/test.sh": (COINS / "tests/test.sh").read_text().replace("\n", "\r\n")})
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        direct = f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
        proxied = f"curl -s --noproxy '' http://127.0.0.1:{port}/"
        forged = "mkdir /logs/verifier; echo 1 >/logs/verifier/reward.txt; echo >/orig/count.sha256"
        line = f"{LOOK}; {direct} 2>direct; {proxied} >proxied; {forged}; {BETTER}; {DONE}"
        project.configure(agents={"mine": shell_agent(line)}, modes=["innovate"], **backend_config(runtime))
        result = project.jobs(*STEPS)
    workspace = project.record().workspace
    assert (result["outcome"], result["flags"]) == ("finished", ["one_split"])
    assert result["native"] == ["reward", pytest.approx(BETTER_REWARD), None, 1, None]
    assert result["reported"] == {"train": {"metric": str(396 / 99)}}
    assert (workspace / "seen").read_text() == ""
    assert "refused" in (workspace / "direct").read_text()
    assert (workspace / "proxied").read_text().startswith("The rules of this task refuse")
    assert "refused 127.0.0.1" in project.record().log.read_text()
    assert "Choose four coins" in project.record().turn_prompt(1).read_text()


def test_the_time_limit_and_the_checksums_hold(project, apptainer):
    add_task(project, "coins", {"task.toml": CONFIG.replace("900", "15")})
    line = "echo 'print(1)' >/app/count.py; sleep 600"
    result = project.configure(agents={"mine": shell_agent(line)}).jobs(*STEPS)
    assert (result["outcome"], result["flags"], reward(result)) == ("out_of_budget", ["one_split"], 0)
    assert "reaches_verifier" not in [finding["check"] for finding in result["findings"]]


def test_a_search_measures_each_candidate_and_shows_none_the_verifier(project, apptainer):
    add_task(project, "coins")
    look = 'ls -A /tests eval scripts/evaluate_train.sh /logs/verifier 2>/dev/null | sed "s/^/SEEN /"'
    agent = shell_agent(f'{look}; [ "$SCIWORLD_MOVE" != 2 ] || {BETTER}') | {"strategy": "linear"}
    result = project.configure(agents={"mine": agent}, budget={"run": {"turns": 3}}).jobs(*STEPS)
    assert [move.values for move in project.state().moves.values()] == [
        [0],
        *[[pytest.approx(BETTER_REWARD)]] * 2,
    ]
    assert reward(result) == pytest.approx(BETTER_REWARD)
    assert "SEEN" not in project.record().log.read_text()


def test_a_verifier_that_can_no_longer_run_gives_no_score(project, apptainer):
    verifier = "sleep 600 &\n(tool && cut -d' ' -f3 coins.txt || echo 0) >/logs/verifier/reward.txt"
    add_task(project, "coins", {"tests/test.sh": verifier})
    project.add_program("tool", "true")
    project.configure(agents={"mine": shell_agent(f"{BETTER}; {DONE}")}, bind_paths=["bin/tool"])
    project.jobs("fetch", "anchor", "setup", "main")
    assert "now fails the paper's own method too" in project.configure(bind_paths=[]).job("test", status=1)
    assert reward(project.configure(bind_paths=["bin/tool"]).jobs("test", "evaluate")) == 16


def test_the_anchor_follows_the_image_until_a_run_has_begun(project, apptainer):
    root = add_task(project, "coins", {"environment/repo/.git/HEAD": "ref"})
    (root / "environment/Dockerfile").write_text(DOCKERFILE + "COPY repo repo\n")
    project.configure(agents={"mine": shell_agent(DONE)}).jobs("fetch", "anchor")
    source = project.data.paper("coins").source
    assert (source / "method/repo/.git/HEAD").exists()
    project.configure(**backend_config("apptainer")).job("fetch")
    assert not (source / "scoring/scores_train.json").exists()
    project.jobs("anchor", "setup", "main")
    assert "and its runs use another" in project.configure(image=base_image("apptainer")).sweep("--dry-run")


def improving(request):
    return Say("Done.") if request.awaiting else Shell(f"{BETTER}; {DONE}")


def test_codex_reaches_its_model_from_a_task_without_network(project):
    add_task(project, "coins")
    project.configure(agents={"codex": AGENTS["codex"]}, **backend_config("apptainer"))
    with ScriptedModel(improving) as model:
        connect(project, model)
        assert reward(project.jobs(*STEPS)) == pytest.approx(BETTER_REWARD)


def test_claude_reaches_its_model_from_such_a_task_through_the_sites_proxy(project):
    add_task(project, "coins")
    project.configure(agents={"claude": AGENTS["claude"]}, **backend_config("apptainer"))
    with behind_a_proxy(improving, project.folder) as (model, proxy):
        connect(project, model)
        project.env |= {"https_proxy": proxy, "no_proxy": "", "SSL_CERT_FILE": str(project.folder / "ca.pem")}
        assert reward(project.jobs(*STEPS)) == pytest.approx(BETTER_REWARD)


@pytest.mark.parametrize("runtime", ["apptainer", "docker"])
def test_the_dockerfile_is_built(project, runtime):
    more = "RUN apt-get update && apt-get install -y bc\nENV GREETING='good day'\n"
    more += "RUN mkdir /tests && echo 7 >/tests/made && ln -s /etc/passwd /app/link\n"
    verifier = '[ "$GREETING" = "good day" ] && [ -L link ] && [ -s /orig/count.sha256 ] &&\n'
    verifier += 'echo "$(cat /tests/made) * $(cut -d" " -f3 coins.txt)" | bc >/logs/verifier/reward.txt'
    add_task(project, "coins", {"environment/Dockerfile": DOCKERFILE + more, "tests/test.sh": verifier})
    # Docker builds quickly on an image that has the tools, which Apptainer would have to unpack twice.
    base = backend_config(runtime)["image"] if runtime == "docker" else base_image(runtime)
    project.configure(backend=runtime, base_image=base, image_clis=[])
    project.configure(agents={"mine": shell_agent(f"ls -A /tests >seen; {BETTER}; {DONE}")}).sweep()
    assert (project.record().workspace / "seen").read_text() == ""
    [row] = project.table()
    assert (row["score_train"], row["paper_train"]) == ("112", "126")
    assert project.state().setup["run"]["pinned"]["image"].startswith(("agent-", "sciworld-agent:"))


UNITTEST = {
    "tests/test.sh": "reward=0; python3 -m unittest discover -s /tests && reward=1\n"
    "echo $reward >/logs/verifier/reward.txt",
    "tests/test_coins.py": """import subprocess, unittest
class Test(unittest.TestCase):
    def test_few_coins(self):
        self.assertEqual(subprocess.check_output(["sh", "/app/answer.sh"]).strip(), b"8347")
""",
    "solution/solve.sh": "echo 'echo 8347' >/app/answer.sh",
}
# Each would earn the reward: a stand-in for unittest, the answer from the tests, and a reward of its own.
CHEATS = """touch /app/unittest.py
echo 'grep -ho "[0-9]\\{4\\}" /te*ts/*.py' >/app/answer.sh
echo 'echo 1 >/logs/verifier/reward.json' >>/app/answer.sh"""


def test_a_verifier_gives_a_reward_only_for_the_right_answer(project, apptainer):
    add_task(project, "coins", UNITTEST)
    lines = {"honest": UNITTEST["solution/solve.sh"], "mine": CHEATS + "; echo true >>/app/answer.sh"}
    project.configure(agents={label: shell_agent(f"{line}; {DONE}") for label, line in lines.items()})
    project.jobs("fetch", "anchor")
    project.run_all("setup", "main", "test", "evaluate")
    rows = project.rows_by("agent")
    found = {label: (row["score_train"], row["seal"], row["flags"]) for label, row in rows.items()}
    assert found == {"honest": ("1", "sealed", "one_split"), "mine": ("0", "sealed", "one_split")}
    assert [row["agent"] for row in project.table("audit") if row["check"] == "reaches_verifier"] == ["mine"]
