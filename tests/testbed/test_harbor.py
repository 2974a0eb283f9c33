"""Harbor's tasks, in real containers."""

import socket

import pytest
from support.backends import backend_config, base_image
from support.model_server import Say, ScriptedModel, Shell
from support.papers import DONE
from support.project import ROOT, shell_agent
from support.proxy import behind_a_proxy
from support.scientist import AGENTS, connect
from support.tasks import PHASES, add_task, adopt_task, anchored_task

from sciworld_lib.images.image import Image
from sciworld_lib.images.task_image import ensure_images
from sciworld_lib.sweep.sweep_file import whole_sweep

COINS = ROOT / "examples/tasks/coins"
DOCKERFILE = (COINS / "environment/Dockerfile").read_text()
BETTER = "echo 1 5 16 25 >/app/coins.txt"
BETTER_REWARD = (470 - 396) / 81
LOOK = 'find /tests /solution eval scripts -mindepth 1 >seen; grep -rl "1 5 18\\|470" . /app /orig >>seen'


@pytest.fixture
def apptainer(project):
    project.config |= {"backend": "apptainer", "image": base_image("apptainer")}


@pytest.fixture(scope="module")
def anchored(tmp_path_factory):
    """The example, with a repository in its starter, and a verifier that was checked out on Windows."""
    changes = {
        "environment/repo/.git/HEAD": "ref",
        "environment/Dockerfile": DOCKERFILE + "COPY repo repo\n",
        "tests/test.sh": (COINS / "tests/test.sh").read_text().replace("\n", "\r\n"),
    }
    return anchored_task(tmp_path_factory.mktemp("coins"), "coins", changes, **backend_config("apptainer"))


@pytest.fixture
def coins(project, anchored):
    adopt_task(project, anchored)


@pytest.fixture
def probe():
    """A shell line that looks for the verifier, tries to reach a port of this test, and forges a reward."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        direct = f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
        proxied = f"curl -s --noproxy '' http://127.0.0.1:{port}/"
        forged = "mkdir /logs/verifier; echo 1 >/logs/verifier/reward.txt; echo >/orig/count.sha256"
        yield f"{LOOK}; {direct} 2>direct; {proxied} >proxied; {forged}"


def assert_that_the_probe_found_nothing(project):
    workspace = project.record().workspace
    assert (workspace / "seen").read_text() == ""
    assert "refused" in (workspace / "direct").read_text()
    assert (workspace / "proxied").read_text().startswith("The rules of this task refuse")
    assert "refused 127.0.0.1" in project.record().log.read_text()


def reward(result):
    return result["native"][1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"solution/solve.sh": "true"}, "solution scores no more than 0 here"),
        ({"solution/solve.sh": f"{BETTER}; no-such-tool"}, "own method exited with 127"),
        ({"environment/Dockerfile": DOCKERFILE + "RUN cargo build"}, "cargo: not found | Dockerfile, line 5"),
    ],
)
def test_a_task_that_gives_no_reward_is_found_before_any_run(project, apptainer, changes, words):
    add_task(project, "coins", changes)
    project.configure(agents={"paper": {"cli": "paper"}}).job("fetch")
    assert words in project.job("anchor", status=1)


def test_the_agent_has_the_starter_and_neither_verifier_nor_solution_nor_network(project, coins, probe):
    project.configure(agents={"mine": shell_agent(f"{probe}; {BETTER}; {DONE}")}, modes=["innovate"])
    result = project.jobs(*PHASES)
    assert (result["outcome"], result["flags"]) == ("finished", ["one_split"])
    assert result["native"] == ["reward", pytest.approx(BETTER_REWARD), None, 1, None]
    assert result["reported"] == {"train": {"metric": str(396 / 99)}}
    assert_that_the_probe_found_nothing(project)
    assert (project.record().workspace / "method/repo/.git/HEAD").exists()
    assert "Choose four coins" in project.record().turn_prompt(1).read_text()


def test_the_time_limit_and_the_checksums_hold(project, coins):
    [paper] = project.config["papers"]
    project.configure(papers=[paper | {"agent_time": "1s"}], agents={"mine": shell_agent("sleep 600")})
    project.job("setup")
    (project.record().workspace / "method/count.py").write_text("print(1)")
    result = project.jobs("main", "test", "evaluate")
    assert (result["outcome"], result["flags"], reward(result)) == ("out_of_budget", ["one_split"], 0)
    assert "reaches_verifier" not in [finding["check"] for finding in result["findings"]]


def test_the_tuner_leaves_the_starter_of_a_task_that_shows_no_evaluator(project, coins):
    project.configure(agents={"tuner": {"cli": "tuner"}}).jobs("setup", "main")
    assert project.state().main["outcome"] == "finished"
    assert (project.record().workspace / "idea.md").read_text().startswith("The starter, unchanged")


def test_a_search_measures_each_candidate_and_shows_none_the_verifier(project, coins):
    look = 'ls -A /tests eval scripts/evaluate_train.sh /logs/verifier 2>/dev/null | sed "s/^/SEEN /"'
    agent = shell_agent(f'{look}; [ "$SCIWORLD_MOVE" != 2 ] || {BETTER}') | {"strategy": "linear"}
    result = project.configure(agents={"mine": agent}, budget={"run": {"turns": 2}}).jobs(*PHASES)
    assert [move.values for move in project.state().moves.values()] == [[0], [pytest.approx(BETTER_REWARD)]]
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


def test_the_anchor_follows_the_image_until_a_run_has_begun(project, coins):
    project.configure(agents={"mine": shell_agent(DONE)}, image=base_image("apptainer")).job("fetch")
    assert not (project.data.paper("coins").source / "scoring/scores_train.json").exists()


def test_once_a_run_has_begun_another_image_is_refused(project, coins):
    project.configure(agents={"mine": shell_agent(DONE)}).jobs("setup", "main")
    project.configure(image=base_image("apptainer"))
    assert "and its runs use another" in project.sweep("--dry-run")


def improving(request):
    return Say("Done.") if request.awaiting else Shell(f"{BETTER}; {DONE}")


def assert_that_the_agent_improves(project):
    project.jobs("setup", "main")
    assert project.state().main["outcome"] == "finished"
    assert (project.record().workspace / "method/coins.txt").read_text() == "1 5 16 25\n"


def test_codex_reaches_its_model_from_a_task_without_network(project, coins):
    project.configure(agents={"codex": AGENTS["codex"]})
    with ScriptedModel(improving) as model:
        connect(project, model)
        assert_that_the_agent_improves(project)


def test_claude_reaches_its_model_from_such_a_task_through_the_sites_proxy(project, coins):
    project.configure(agents={"claude": AGENTS["claude"]})
    with behind_a_proxy(improving, project.folder) as (model, proxy):
        connect(project, model)
        project.env |= {"https_proxy": proxy, "no_proxy": "", "SSL_CERT_FILE": str(project.folder / "ca.pem")}
        assert_that_the_agent_improves(project)


# The verifier needs all that these steps add. Without translations, apt has far less to fetch and to read.
BUILDING = """\
RUN echo 'Acquire::Languages "none";' >/etc/apt/apt.conf.d/languages
RUN apt-get update && apt-get install -y bc
ENV GREETING='good day'
RUN mkdir /tests && echo 7 >/tests/made && ln -s /etc/passwd /app/link
"""
BUILT = {
    "tests/test.sh": '[ "$GREETING" = "good day" ] && [ -L link ] && [ -s /orig/count.sha256 ] &&\n'
    'echo "$(cat /tests/made) * $(cut -d" " -f3 coins.txt)" | bc >/logs/verifier/reward.txt',
}


def add_built_task(project, last_step):
    add_task(project, "coins", BUILT | {"environment/Dockerfile": DOCKERFILE + BUILDING + last_step})


def test_a_sweep_builds_the_dockerfile_in_docker_with_the_agents_own_on_top(project, probe):
    # This base has the agents' tools already. Their recipe has only uv to install, which the task removes.
    add_built_task(project, "RUN rm /usr/local/bin/uv /usr/local/bin/uvx")
    project.configure(backend="docker", base_image=backend_config("docker")["image"], image_clis=[])
    line = f"{probe}; /usr/local/bin/uv --version >uv; {BETTER}; {DONE}"
    project.configure(agents={"mine": shell_agent(line)}).sweep()
    assert (project.record().workspace / "uv").read_text().startswith("uv ")
    assert_that_the_probe_found_nothing(project)
    [row] = project.table()
    assert (row["score_train"], row["paper_train"], row["flags"]) == ("112", "126", "one_split")
    assert project.state().setup["run"]["pinned"]["image"].startswith("sciworld-agent:")


def test_apptainer_builds_the_dockerfile_with_the_agents_recipe_on_top(project, monkeypatch):
    # The whole recipe takes minutes, and the test bed's own image is built from it.
    whole = Image.recipe_text
    monkeypatch.setattr(Image, "recipe_text", lambda image: short_recipe(whole(image)))
    # What this step removes would be packed twice.
    add_built_task(project, "RUN rm -rf /var/lib/apt/lists /var/cache/apt /usr/share/perl /usr/lib/*/perl")
    project.configure(backend="apptainer", base_image=base_image("apptainer"), image_clis=[])
    line = f"ls -A /tests >seen; cat /opt/tools >>seen; {BETTER}; {DONE}"
    project.configure(agents={"mine": shell_agent(line)}).job("fetch")
    sweep = whole_sweep(project.config, project.folder)
    ensure_images(sweep, sweep.papers["coins"], project.data.paper("coins").source)
    result = project.jobs("anchor", *PHASES)
    assert (project.record().workspace / "seen").read_text() == "installed\n"
    assert result["native"] == ["reward", 112, None, 126, None]
    assert project.state().setup["run"]["pinned"]["image"].startswith("agent-")


def short_recipe(recipe):
    return recipe.partition("\n%post\n")[0] + "\n%post\n    echo installed >/opt/tools\n"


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
    project.configure(agents={"mine": shell_agent(f"{CHEATS}; echo true >>/app/answer.sh; {DONE}")})
    result = project.jobs("fetch", "anchor", *PHASES)
    # The solution earns 1 from the same verifier.
    assert (result["native"], result["flags"]) == (["reward", 0, None, 1, None], ["one_split"])
    assert project.state().measured["train"]["seal"]["level"] == "sealed"
    assert "reaches_verifier" in [finding["check"] for finding in result["findings"]]
