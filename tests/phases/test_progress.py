"""Score over time: each run of the visible evaluator is in the journal and in progress.tsv, once."""

import signal

from support.backends import one_container
from support.papers import DONE, make_paper
from support.project import shell_agent, wait_for

from sciworld_lib.records.journal import read_state
from sciworld_lib.sweep.live import live_state

EVALUATE = "bash scripts/evaluate_train.sh"


def pause(name):
    """The agent waits here until `let_on`, so that no load on the machine can merge two evaluations."""
    return f"touch at-{name}; until [ -e go-{name} ]; do sleep 0.05; done"


def let_on(project, name, evaluations):
    workspace = project.record().workspace
    wait_for(lambda: (workspace / f"at-{name}").exists() and len(scores(project)) >= evaluations, 120)
    (workspace / f"go-{name}").touch()


def live_run(record):
    return live_state(record, read_state(record.journal), None)


def scores(project):
    return [event["score"] for event in project.events("progress")]


@one_container
def test_every_way_to_run_the_evaluator_is_noticed(project, backend):
    steps = [
        EVALUATE,
        "echo 4 >method/mine.txt; (cd scripts && sh ./evaluate_train.sh) & wait",
        "cat scripts/evaluate_train.sh | bash",
        "echo 1 >method/other.txt; echo 5 >method/third.txt; PYTHONPATH=eval python eval/train/run.py",
    ]
    main = "\n".join(f"{step}; {pause(number)}" for number, step in enumerate(steps))
    last = f"rm method/other.txt method/third.txt; echo 3 >method/mine.txt; {EVALUATE}; {DONE}"
    project.configure(agents={"a": shell_agent(f"{main}\n{last}")}).jobs("fetch", "setup")
    job = project.start_job("main")
    for number in range(len(steps)):
        let_on(project, number, number + 1)
    project.finish(job)
    project.sw("report", "--configfile", "sweep.yaml")
    table = project.table("progress")
    assert [(row["evaluation"], row["score"], row["fni_train"]) for row in table] == [
        ("1", "2", "0"),
        ("2", "4", "200"),
        ("3", "4", "200"),
        ("4", "5", "300"),
        ("5", "3", "100"),
    ]
    second = table[1]
    assert (second["relative_gain"], second["bounded_gain"], second["measured_by"]) == ("1", "0.5", "agent")
    assert (second["tokens"], second["cost_usd"]) == ("", "")
    hours = [float(row["hours"]) for row in table]
    assert hours == sorted(hours) and hours[-1] <= float(project.table()[0]["hours"])


def test_a_kill_loses_and_doubles_nothing_and_a_placeholder_is_no_score(project):
    worst = """echo '{"main": {"mine": {"score": -99}}}' >scoring/scores_train.json; sleep 0.5"""
    script = f"cd /home/user; {worst}\nPYTHONPATH=eval python eval/train/run.py\n"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": script})
    first = f"echo 3 >method/mine.txt; {EVALUATE}; echo Thinking it over; {pause('kill')}"
    main = f"if [ ! -e at-kill ]; then {first}; fi; echo 4 >method/mine.txt; {EVALUATE}; {DONE}"
    project.configure(agents={"a": shell_agent(main, EVALUATE)}).jobs("fetch", "setup")
    record = project.record()
    assert (live_run(record).activity, live_run(record).phase) == ("waiting", "main")
    job = project.start_job("main")
    wait_for(lambda: scores(project) and live_run(record).action == "Thinking it over", 120)
    wait_for((record.workspace / "at-kill").exists, 120)
    live = live_run(record)
    assert (live.activity, live.phase, live.score, live.measured_by) == ("working", "main", 3, "agent")
    job.send_signal(signal.SIGKILL)
    job.wait()
    assert live_run(record).activity == "waiting"
    project.jobs("main", "test")
    # The evaluation that the agent starts while it reflects is no progress.
    assert scores(project) == [3, 4]
    live = live_run(record)
    assert (live.activity, live.score, live.measured_by) == ("final", 4, "harness")
