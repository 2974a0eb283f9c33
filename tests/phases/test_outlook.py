"""sw plan and sw doctor."""

import pytest
from support.checkpoints import paid_model, paying
from support.doctor import FILE, troubles
from support.exports import copy_run
from support.papers import make_paper, submit
from support.project import KEY, shell_agent
from support.scientist import AGENTS

from sciworld_lib.config.run import Run


def test_a_plan_before_anything_has_run(project):
    make_paper(
        project.folder / "bare", {f"normalization/coeffs_improve_{s}.json": None for s in ("train", "test")}
    )
    project.configure(
        papers=[{"path": "toy", "gpus": 2, "evaluator_time": "30min"}, {"path": "bare"}, "2502.13759"],
        agents={
            "claude": AGENTS["claude"] | {"budget": {"usd": 70}},
            "codex": AGENTS["codex"],
            "p": {"cli": "paper"},
        },
        seeds=2,
        budget={"run": {"usd": 20, "hours": 4}},
    )
    before, plan = project.contents(), project.sw_json("plan", *FILE)
    assert (plan["runs"], plan["states"]["codex"]) == (18, {"pending": 6})
    assert plan["usd"] == {"used": 0, "most": 70 + 6 * 20, "forecast": None, "cap": None}
    assert plan["gpu_hours"]["most"] == 6 * 2 * (4 + 2 * 0.5)
    assert [entry["paper"] for entry in plan["without_fni"]] == ["bare", "2502.13759"]
    output = project.sw("plan", *FILE)
    assert "190.00" in output and "bare (improve): it has no coefficients" in output
    assert project.contents() == before
    assert "no limit" in project.configure(budget={}, agents=AGENTS).sw("plan", *FILE)


def test_a_plan_knows_which_agents_are_paid_and_where_they_pause(project):
    own = {"cli": "command", "command": ["true"]}
    agents = {"free": own, "paid": own | {"model": "anthropic/mine"}, "p": {"cli": "paper"}}
    project.configure(agents=agents, seeds=2, budget={"run": {"usd": 1}})
    refusal = project.sw("plan", *FILE, status=1)
    assert "Set agents.paid.price" in refusal and "1.00" not in refusal
    output = project.configure(budget={}).sw("plan", *FILE)
    assert "each of 4 runs pauses at $100 or 24 hours" in output and "dollars of paid are not" in output
    agents["paid"]["price"] = {"input": 1, "output": 1}
    plan = project.configure(budget={"run": {"usd": 1}}).sw_json("plan", *FILE)
    assert (plan["usd"]["most"], plan["pause"], plan["without_price"]) == (2, None, [])


@pytest.mark.long
def test_a_forecast_from_the_runs_that_are_final(project):
    with paid_model() as model:
        agent = paying(project, model, f"spend; {submit()}")
        project.configure(agents={"a": agent}, budget={"run": {"usd": 5}}).jobs()
    plan = project.configure(seeds=3).sw_json("plan", *FILE)
    assert plan["states"] == {"a": {"finished": 1, "pending": 2}}
    assert plan["usd"] == pytest.approx({"used": 1, "forecast": 3, "most": 1 + 2 * 5, "cap": None})
    [disk] = plan["disk"]
    record = project.record()
    files = sum(len(list(folder.rglob("*"))) for folder in (record.folder, record.workspace))
    assert disk["forecast_files"] == disk["files"] + 2 * files


def test_a_pilot_says_what_a_larger_sweep_detects_and_is_left_as_it_was(project):
    def papers(number):
        return [{"path": "toy", "id": f"p{n}", "admit": False} for n in range(number)]

    agents = {"mine": shell_agent(submit(2)), "same": shell_agent(submit(2))}
    project.configure(papers=papers(3), agents=agents, data_dir="pilot").run_all("fetch")
    project.jobs()
    first = project.first_run
    # The FNI of `mine` is 0, 100 and 200 on the pilot's papers, and that of `same` is 0.
    copy_run(project, first, first._replace(agent="same"))
    for paper, factor in (("p1", 1.5), ("p2", 2)):
        copy_run(project, first, Run(paper, "mine", "improve", 0), factor)
        copy_run(project, first, Run(paper, "same", "improve", 0))
    project.configure(papers=papers(8), data_dir="data", results_dir="new")
    before = project.contents()
    output = " ".join(project.sw("plan", *FILE, "--pilot", "pilot", "--usd", 0).split())
    assert "by the pilot's runs on 3 papers, a lead varies by 100.0 between papers" in output
    assert "noisy" in output and "Chosen: 8 of the 8 papers" in output and "not the catalogue's" in output
    assert project.contents() == before


def test_the_doctor_names_each_problem_and_its_fix_but_no_secret(project):
    project.env["ANTHROPIC_API_KEY"] = KEY
    project.add_program("claude", "echo 9.8.7")
    for program in ("codex", "sbatch", "sinfo"):
        project.add_program(program, "exit 1")
    project.env["SSL_CERT_FILE"] = "/no/ca.pem"
    project.configure(agents=AGENTS, site={"before_job": ["false"], "min_free": "900P", "temp_dir": "$TYPO"})
    found, output = troubles(project), project.sw("doctor", *FILE, status=1)
    assert set(found) == {"site", "cli", "credentials", "disk"} and "OPENAI_API_KEY" in found["credentials"]
    assert "claude 9.8.7" in output and "claude has ANTHROPIC_API_KEY" in output and KEY not in output
    assert "/no/ca.pem, which is no file" in output and "$TYPO, and that variable is not set" in output
