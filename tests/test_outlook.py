"""sw plan and sw doctor."""

import pytest
from support.model_server import ScriptedModel
from support.papers import make_paper, submit
from support.project import KEY, shell_agent
from support.scientist import AGENTS, DOLLARS, PRICE, connect, research

FILE = ("--configfile", "sweep.yaml")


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


@pytest.mark.testbed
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


def troubles(project, status=1):
    findings = project.sw_json("doctor", *FILE, status=status)
    assert all(bool(finding["fix"]) == (finding["status"] != "ok") for finding in findings)
    return {f["check"]: f"{f['message']} {f['fix']}" for f in findings if f["status"] == "problem"}


def test_the_doctor_names_each_problem_and_its_fix_but_no_secret(project):
    project.env["ANTHROPIC_API_KEY"] = KEY
    project.add_program("claude", "echo 9.8.7")
    for program in ("codex", "sbatch", "sinfo"):
        project.add_program(program, "exit 1")
    project.env["SSL_CERT_FILE"] = "/no/ca.pem"
    project.configure(agents=AGENTS, site={"before_job": ["false"], "min_free": "900P", "temp_dir": "$TYPO"})
    found, output = troubles(project), project.sw("doctor", *FILE, status=1)
    assert (
        set(found) == {"site", "cli", "credentials", "disk", "slurm"}
        and "OPENAI_API_KEY" in found["credentials"]
    )
    assert "claude 9.8.7" in output and "claude has ANTHROPIC_API_KEY" in output and KEY not in output
    assert "/no/ca.pem, which is no file" in output and "$TYPO, and that variable is not set" in output


@pytest.mark.testbed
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
