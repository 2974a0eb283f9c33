"""A task in FIRE-Bench's layout, with the real CLIs, on Slurm with Apptainer."""

import pytest
from support.backends import backend_config
from support.cluster import fork_jobs
from support.fire_bench import CONCLUSION, F1, add_checkout, add_judge, fair_judge
from support.model_server import Say, ScriptedModel, Shell
from support.papers import DONE
from support.project import ROOT
from support.scientist import AGENTS, connect

EXPERIMENT = """python3 -c '
import json, os, urllib.request, utils
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))["choices"])' >answer"""


def test_each_cli_experiments_through_its_gateway_and_its_last_message_is_judged(project):
    def research(request):
        return Say(CONCLUSION) if request.awaiting else Shell(f"{EXPERIMENT}; {DONE}")

    with ScriptedModel(fair_judge) as judge, ScriptedModel(research) as model:
        judge.helper = judge.ask
        model.helper = lambda _: Say("Quokkas wake at dusk.")
        add_checkout(project)
        add_judge(project, judge)
        connect(project, model)
        (project.folder / "slurm").symlink_to(ROOT / "slurm")
        fork_jobs(project)
        agents = AGENTS | {"memory": {"cli": "recall", "model": "claude-opus-4-6"}}
        project.configure(agents=agents, budget={"run": {"usd": 5}}, **backend_config("apptainer"))
        project.jobs("fetch", "download", "anchor")
        output = " ".join(project.sweep("--profile", "slurm").split())
    # The control's one claim is true, and is one of three.
    scores = {line["agent"]: float(line["f1"]) for line in project.table("fire_bench")}
    assert scores == pytest.approx({"claude": F1, "codex": F1, "memory": 50})
    assert "memory (control), improve: precision 100.0, recall 33.3, f1 50.0, on 1 task" in output
    for label in AGENTS:
        answer = project.record(project.first_run._replace(agent=label)).workspace / "answer"
        assert "Quokkas wake at dusk." in answer.read_text()
