"""sw plan, sw doctor, sw check and sw export, with Slurm and the real CLIs."""

import json

import pytest
from support.doctor import FILE, troubles
from support.model_server import ScriptedModel
from support.papers import submit
from support.project import KEY, shell_agent
from support.scientist import AGENTS, DOLLARS, PRICE, connect, research

PAPER = {"paper": {"cli": "paper"}}


def test_harbor_accepts_the_trajectories_of_both_clis(project):
    with ScriptedModel(research("env")) as model:
        connect(project, model)
        project.configure(agents=AGENTS).run_all()
    project.sw("export", "out", "--only-trajectories")
    assert project.files_holding(KEY, "out") == []
    for label in AGENTS:
        file = project.folder / f"out/trajectories/toy/{label}-improve-s0.json"
        project.finish(project.spawn("validate-atif", file))
        steps = (document := json.loads(file.read_text()))["steps"]
        assert [step["source"][0] for step in steps] == list("uaaauaa") and "Your task" in steps[0]["message"]
        assert "step 0 is over" in steps[1]["observation"]["results"][0]["content"]
        assert document["final_metrics"]["total_completion_tokens"] == 5 * 7
    file.write_text(json.dumps(document | {"steps": steps[1:]}))
    project.finish(project.spawn("validate-atif", file), status=1)


def test_a_forecast_from_the_runs_that_are_final(project):
    with ScriptedModel(research()) as model:
        connect(project, model)
        project.configure(
            agents={"codex": AGENTS["codex"] | {"price": PRICE}}, budget={"run": {"usd": 1}}
        ).jobs()
    plan, one = project.configure(seeds=3).sw_json("plan", *FILE), 4 * DOLLARS["codex"]
    assert plan["states"] == {"codex": {"finished": 1, "pending": 2}}
    assert plan["usd"] == pytest.approx({"used": one, "forecast": 3 * one, "most": one + 2, "cap": None})
    [disk], record = plan["disk"], project.record()
    files = sum(len(list(folder.rglob("*"))) for folder in (record.folder, record.workspace))
    assert disk["forecast_files"] == disk["files"] + 2 * files


@pytest.mark.parametrize(
    ("values", "check", "cause"),
    [
        ({"site": {"account": "test", "partition": "gpu"}}, None, ""),
        ({"site": {"account": "nobody"}}, "account", "not in the account nobody"),
        (
            {"site": {"jobs": {"fetch": {"partition": "dtn"}}}},
            "partition",
            "no partition dtn. Use one of cpu, gpu",
        ),
        (
            {"site": {"partition": "short"}, "resources": {"time": "2d"}},
            "partition",
            "short allows 1-00:00:00",
        ),
        ({"resources": {"gpus": 99}}, "gpus", "Slurm refused"),
        ({"backend": "apptainer", "image": "none.sif"}, "image", "none.sif is not there"),
    ],
)
def test_the_doctor_asks_slurm(project, values, check, cause):
    project.configure(agents={"a": shell_agent(submit())}, **values)
    found = troubles(project, status=int(bool(check)))
    assert cause in found[check] if check else not found
