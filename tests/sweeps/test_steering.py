"""What passes between people and sweeps, and between sweeps: notify and memory."""

import time

import pytest
import yaml
from support.model_server import ScriptedModel
from support.papers import make_paper, submit
from support.project import shell_agent, wait_for
from support.scientist import PRICE, research

from sciworld_lib.config.run import Run

MESSAGE = "Try $(five) `now`,\n<b>please</b> {{ 5 }}"


@pytest.mark.long
def test_a_message_gets_a_turn_even_from_an_agent_that_is_done_and_flags_the_run(project):
    script = f"""if grep -q five; then {submit(5)}; else
touch began; until [ -e go ]; do sleep 0.1; done; {submit(3)}; fi"""
    project.configure(agents={"a": shell_agent(script), "paper": {"cli": "paper"}}).jobs("fetch", "setup")
    project.job("setup", Run("toy", "paper", "improve", 0))
    record, job, tell = project.record(), project.start_job("main"), ("tell", "--data-dir", "data")
    wait_for((record.workspace / "began").exists)
    assert "at its next turn" in project.sw(*tell, "a-improve-s0", MESSAGE)
    assert "reads no prompt" in project.sw(*tell, "toy/paper-improve-s0", "Hello", status=1)
    assert "is empty" in project.sw(*tell, record.name, " ", status=1)
    assert "There is no run named toy/b" in project.sw(*tell, "toy/b", "Hello", status=1)
    (record.workspace / "go").touch()
    project.finish(job)
    assert "Steered by hand" in project.sweep()

    assert MESSAGE in record.turn_prompt(2).read_text() and MESSAGE not in record.turn_prompt(3).read_text()
    row, line = project.rows_by("agent")["a"], project.table("fni")[0]
    assert (row["outcome"], row["fni"], row["flags"]) == ("finished", "300", "steered")
    assert (line["fni"], line["n_steered"]) == ("300", "1")
    assert "is over" in project.sw("tell", record.name, "Too late", status=1)


def learner(lessons):
    return shell_agent(
        f"printf '{lessons}' >lessons.md; {submit()}", "echo From the test phase. >>lessons.md"
    )


@pytest.mark.long
def test_lessons_reach_other_papers_only_and_never_come_from_the_test_phase(project):
    for name in ("other", "third"):
        make_paper(project.folder / name, {"briefing/problem.md": name})
    make_paper(project.folder / "renamed")
    cheat = shell_agent(f"echo Cheat. >lessons.md; echo git clone github.com/ScientistWorld/toy; {submit()}")
    agents = {
        "a": learner("# Lessons\\n- Toy first {{ 1 }}.\\n- Toy second,\\n  at length.\\n"),
        "cheat": cheat,
    }
    project.configure(agents=agents, papers=[{"path": "toy", "network": True}]).sweep()
    output = project.sw("memory", "collect")
    assert "has 2 lessons from 1 run. Left out: 1 run tampered." in output
    assert "memory.json exists" in project.sw("memory", "collect", status=1)
    assert "test phase" not in (project.folder / "memory.json").read_text()

    def briefings(memory, data_dir, *papers):
        agent = learner("Learnt elsewhere.") | {"memory": memory}
        project.configure(
            agents={"a": agent},
            papers=[{"path": p} for p in papers],
            data_dir=data_dir,
            results_dir=f"{data_dir}-results",
        ).sweep()
        return [project.state(Run(p, "a", "improve", 0)).setup["prompts"]["main"] for p in papers]

    own, copy, other = briefings("memory.json", "second", "toy", "renamed", "other")
    assert "- Toy first {{ 1 }}." in other and "at length" in other
    assert "Toy" not in own + copy and "test phase" not in other and "Cheat" not in other

    project.sw("export", "handed-on", "--no-snapshots")
    exported = yaml.safe_load((project.folder / "handed-on/config/config.yaml").read_text())["agents"]["a"]
    assert "Toy first" in (project.folder / "handed-on" / exported["memory"]).read_text()
    assert not exported["memory"].startswith("/")

    # What `other` wrote may repeat what it was told of `toy`.
    project.sw("memory", "collect", "next.json", "--paper", "other")
    file = project.folder / "memory.json"
    file.write_text(file.read_text().replace("first", "1st"))
    assert "agents.a.memory was" in project.sweep(status=1)
    own, third = briefings("next.json", "again", "toy", "third")
    assert "Learnt elsewhere." in third and "Learnt" not in own


@pytest.mark.long
def test_the_end_is_sent_once_and_an_address_that_fails_only_warns(project, notices):
    project.config["notify"].insert(0, project.env["HOOK"].replace("json:", "jsons:")[:-18])
    output = project.configure(agents={"a": shell_agent(submit())}).sweep()
    assert "notify[0] could not be reached" in output
    project.sweep()
    [(title, runs, seals, line)] = map(str.splitlines, notices)
    assert (title, runs) == ("Sciworld Sweep in project: the sweep has ended", "Runs: 1 finished.")
    assert seals.startswith("Seals: ") and line == "a, improve: FNI +100.0 on 1 paper"
    assert project.files_holding("token-5e1f0c9a77b3", "data", "results") == []


def test_an_address_that_cannot_work_stops_the_sweep_before_it_starts(project):
    project.configure(agents={"a": shell_agent(submit())}, notify=["${HOOK}", "slak://secret-token"])
    output = project.sweep(status=1)
    assert (
        "notify[0] needs HOOK" in output and "notify[1] is no URL" in output and "secret-token" not in output
    )
    assert not project.record().journal.exists()


@pytest.mark.long
def test_the_living_controller_starts_a_resumed_run_again_on_the_dollars_reserved_for_it(project):
    agent = shell_agent(f"echo >>starts; until [ -e go ]; do sleep 0.1; done; {submit()}")
    a, b = (project.record(Run("toy", label, "improve", 0)) for label in "ab")
    with ScriptedModel(research()) as model:
        agent |= {"model": "lab/m", "base_url": f"{model.url}/v1", "price": PRICE}
        project.configure(agents={"a": agent, "b": agent}, budget={"run": {"usd": 1}, "sweep": {"usd": 2}})
        sweep = project.start("--cores", "2")
        wait_for(lambda: all((record.workspace / "starts").exists() for record in (a, b)))
        assert "No run of the sweep that matches is stopped" in project.sw("resume")
        project.sw("stop", a.name)
        wait_for(lambda: "paused: stopped" in sweep.log.read_text())
        # A round of the gate must have declined it by now, or the test would show less.
        time.sleep(2)
        assert "The controller starts 1 run again" in project.sw("resume", "--agent", "a")
        wait_for(lambda: (a.workspace / "starts").read_text() == "\n\n")
        for record in (a, b):
            (record.workspace / "go").touch()
        project.finish(sweep)
    assert [(row["outcome"], row["flags"]) for row in project.table()] == [("finished", "")] * 2
