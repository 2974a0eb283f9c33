"""No paid run starts on a paper that is not admitted, and `sw check` shares the sweep's work."""

import pytest
from support.papers import METHOD, make_paper, submit
from support.project import KEY, shell_agent
from support.published import CONTROL, evaluators_that_need

BROKEN = evaluators_that_need("python -c 'import absent_package'", ["test"])


@pytest.mark.long
def test_no_model_is_called_on_a_paper_that_fails_and_the_others_go_on(project):
    make_paper(
        project.folder / "broken", BROKEN | {"scripts/method.sh": f"echo ran >>{project.shared}/count"}
    )
    make_paper(project.folder / "waved", BROKEN)
    project.add_program("claude", f"echo $HOME >>{project.shared}/called; exit 1")
    project.env["ANTHROPIC_API_KEY"] = KEY
    papers = [{"path": "broken"}, {"path": "toy"}, {"path": "waved", "admit": False}]
    project.config["recovery"] |= {"failures": 1}
    project.configure(agents={"model": {"cli": "claude-code", "model": "claude-opus-4-6"}}, papers=papers)
    for _ in range(2):
        project.sweep(status=1)
        row = project.rows_by("paper")["broken"]
        assert row["outcome"] == "environment_error" and "absent_package" in row["reason"]
    called = (project.shared / "called").read_text()
    assert "/toy/" in called and "/waved/" in called and "/broken/" not in called
    assert (project.shared / "count").read_text() == "ran\n"


@pytest.mark.long
def test_a_check_lists_every_bad_cell_and_its_work_serves_the_sweep(project):
    count = f"echo $0 >>{project.shared}/count"
    scripts = dict.fromkeys(("scripts/method.sh", "scripts/download.sh", "environment/setup.sh"), count)
    make_paper(project.folder / "toy", scripts | {f"method/{METHOD}.txt": "2.1"})
    project.configure(agents={"a": shell_agent(submit()), "paper": CONTROL})
    said = project.sw("check", "--configfile", "sweep.yaml", status=1)
    assert f"score of {METHOD} in main is 2.1 on the visible split, and should be 2\n" in said
    assert f"score of {METHOD} in main is 21 on the held-out split, and should be 20\n" in said
    [result] = project.sw_json("check", "--configfile", "sweep.yaml", "--tolerance", "0.1")
    assert set(result["checks"].values()) == {"ok"}
    project.sweep()
    assert [row["flags"] for row in project.table()] == ["not_reproduced"] * 2
    assert sorted((project.shared / "count").read_text().split()) == sorted(scripts)


def test_a_run_that_no_cap_covers_does_not_wait_for_ever_for_its_papers_data(project):
    make_paper(project.folder / "toy", {"scripts/download.sh": "mkdir -p data; touch data/one"})
    project.add_program("claude", "exit 1")
    project.env["ANTHROPIC_API_KEY"] = KEY
    agents = {"a": shell_agent(submit()), "model": {"cli": "claude-code", "model": "claude-opus-4-6"}}
    budget = {"run": {"usd": 10}, "sweep": {"usd": 1}}
    project.configure(agents=agents, budget=budget, papers=[{"path": "toy", "admit": False}])
    project.jobs("fetch", "download", "setup", "main")
    project.finish(project.spawn("rm", "-rf", project.record().paper.downloads))
    project.finish(project.start(), status=1, seconds=120)
    assert "unreserved" in project.rows_by("agent")["a"]["reason"]
