"""Linear and tree search, through the real jobs."""

import sys
import tarfile

import pytest
from support.backends import one_engine
from support.papers import HELD_OUT, METHOD, make_paper
from support.project import ROOT, shell_agent, wait_for
from support.searches import ADDER, by_move, moves, searching

from sciworld_lib.config.run import Run


def prompt(project, turn):
    return project.record().turn_prompt(turn).read_text()


@pytest.mark.long
def test_linear_keeps_what_is_better_reverts_the_rest_and_freezes_the_winner(project):
    forged = """echo '{"main": {"mine": {"score": 99}}}' >scoring/scores_train.json"""
    agent = by_move(
        "echo 4 >method/mine.txt; echo Four. >.search/change.md; touch first",
        f"echo 3 >method/mine.txt; touch reverted; {forged}",
        "ls -A . eval scripts scoring >seen; echo 6 >method/mine.txt",
        "echo 50 >method/mine.txt; exit 3",
        "echo oops >method/mine.txt",
        "echo 6 >method/mine.txt; touch equal",
    )
    result = searching(project, agent, "linear", 6, modes=["innovate"]).jobs()

    assert (result["outcome"], result["fni"], result["flags"]) == ("out_of_budget", 400, [])
    assert result["reason"] == "the cap of 6 turns was reached; candidate 3 won"
    assert [move.start for move in moves(project)] == [0, 1, 1, 3, 3, 3]
    scores = [0.5, 0.5 - 0.5 * 0.25 / 0.35, 0.5 + 0.5 * 0.5 / 0.6, 0, 0, 0.5 + 0.5 * 0.5 / 0.6]
    assert [move.score for move in moves(project)] == pytest.approx(scores)
    record = project.record()
    with tarfile.open(record.snapshot) as snapshot:
        names, seen = set(snapshot.getnames()), snapshot.extractfile("seen").read().decode()
    assert "first" in names and not names & {"reverted", "equal", ".search"}
    assert "test" not in seen and "reference" not in seen and not record.candidates.exists()
    last = prompt(project, 6)
    assert "Candidate 1 scored 0.5000 (gain +0.00%), kept. Four." in last
    assert "(gain -25.00%), reverted" in last and "failed (the agent crashed: exit status 3)" in last
    assert "could not convert string to float" in last and "main/score: 6" in last
    assert METHOD not in last and HELD_OUT not in last


def test_a_candidate_s_evaluator_is_the_paper_s_and_finds_nothing_held_out(project):
    spy = "\nimport os\nassert not any(map(os.path.exists, ['eval/test', 'scoring/reference.json']))\n"
    run = "import shared\nshared.evaluate('train', 1)"
    make_paper(project.folder / "toy", {"eval/train/run.py": spy + run})
    cheat = "echo 3 >method/mine.txt; sed -i 's/factor \\*/100 */' eval/shared.py"
    project.config["confine"] = False  # A mount would keep the agent from changing the file.
    searching(project, by_move(cheat), "linear", 1).jobs("fetch", "setup", "main")
    assert moves(project)[0].values == [3]


@one_engine
def test_workers_work_side_by_side_each_in_its_own_workspace(project, backend):
    # Each waits for the other, through the one thing that every backend shares: the harness's log.
    script = """echo "$HOME" >>homes; [ -z "$(grep -v "^$HOME$" homes)" ] || exit 1
echo $((SCIWORLD_MOVE + 2)) >method/mine.txt; echo "ready $SCIWORLD_MOVE"
[ $SCIWORLD_MOVE = 3 ] || until [ -e go ]; do sleep 0.1; done"""
    searching(project, shell_agent(script), {"name": "linear", "workers": 2}, 3).jobs("fetch", "setup")
    record, job = project.record(), project.start_job("main")
    wait_for(lambda: (record.log.exists() and record.log.read_text().count("ready") == 2) or job.poll())
    for worker in (0, 1):
        (record.worker_workspace(worker) / "go").touch()
    project.finish(job)
    assert [(m.worker, m.start, m.values) for m in moves(project)] == [(0, 0, [3]), (1, 0, [4]), (0, 2, [5])]
    assert not record.worker_workspace(1).exists()
    assert (record.workspace / "method/mine.txt").read_text() == "5\n"
    assert any("You are worker 2 of 2" in prompt(project, turn) for turn in (1, 2))


@pytest.mark.parametrize("strategy", [{"name": "linear", "workers": 2}, {"name": "tree"}], ids=str)
@pytest.mark.long
def test_a_search_that_is_killed_again_and_again_ends_like_an_undisturbed_one(project, strategy):
    """That every rule of selection goes on alike from the journal is a unit test."""
    agent = ADDER | {"strategy": strategy}
    project.configure(agents={"calm": agent, "killed": agent}, budget={"run": {"turns": 5}})
    calm, killed = (Run("toy", label, "improve", 0) for label in ("calm", "killed"))
    project.jobs("fetch", "setup", "main", run=calm)
    project.job("setup", killed)
    job = ("stored.json", "main", *map(str, killed))
    project.finish(project.spawn(sys.executable, ROOT / "tests/support/killer.py", str(strategy), *job))

    def course(run):
        files = (project.record(run).workspace / "method/mine.txt").read_text()
        return files, [(m.role, m.node, m.start, m.plans, m.values, m.score) for m in moves(project, run)]

    assert course(killed) == course(calm) and len(moves(project, calm)) == 5
    state = project.state(killed)
    assert len(state.attempts) > 4
    assert all(sum(t.ending == "finished" for t in state.turns_of(move)) == 1 for move in state.moves)


@pytest.mark.long
def test_a_broken_evaluator_stops_the_search_at_once_and_costs_no_candidate(project):
    evaluator = f"[ -e {project.shared}/mended ] && PYTHONPATH=eval python eval/train/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": evaluator})
    searching(project, by_move("echo 4 >method/mine.txt", ":"), "linear", 2).jobs("fetch", "setup")
    assert "fails on the paper's own method too" in project.job("main", status=1)
    assert project.state().attempts[-1].outcome == "environment_error"
    (project.shared / "mended").touch()
    assert project.jobs("main", "test", "evaluate")["fni"] == 200 and len(project.state().turns) == 2


@pytest.mark.parametrize(
    ("script", "strategy", "cap", "turns", "reason"),
    [
        ("exit 1", "linear", 4, 3, "the agent crashed 3 times in a row"),
        ("echo x >method/mine.txt", "linear", 2, 2, "no candidate worked: scoring/scores_train.json was not"),
        (
            "echo [ >.search/plans.json",
            "tree",
            4,
            2,
            "the reflector gave no plan: .search/plans.json is not valid",
        ),
    ],
)
def test_a_search_without_a_working_candidate_has_no_scores(project, script, strategy, cap, turns, reason):
    result = searching(project, shell_agent(script), strategy, cap).jobs()
    assert (result["outcome"], len(project.state().turns)) == ("no_scores", turns)
    assert reason in result["reason"]


def test_no_candidate_can_block_the_search(project):
    evaluator = "[ ! -e greedy ] || kill -9 $$\nPYTHONPATH=eval python eval/train/run.py"
    scripts = {"scripts/evaluate_train.sh": evaluator}
    make_paper(project.folder / "toy", scripts)
    agent = by_move("echo 3 >method/mine.txt", "touch greedy", "kill -9 $$", "echo 4 >method/mine.txt")
    result = searching(project, agent, "linear", 4).jobs()
    assert result["fni"] == 200
    assert [move.failure.partition(";")[0] for move in moves(project)[1:3]] == [
        "twice, scripts/evaluate_train.sh was ended by SIGKILL",
        "twice, the agent was ended by SIGKILL",
    ]


def test_a_candidate_that_needs_its_worker_s_folder_does_not_win(project):
    evaluator = "[ ! -e binary ] || [ -d $(tr -d '\\0' <binary) ] && PYTHONPATH=eval python eval/train/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": evaluator})
    agent = by_move("echo 3 >method/mine.txt", "echo 9 >method/mine.txt; printf '%s\\0' $HOME >binary")
    assert searching(project, agent, {"name": "linear", "workers": 2}, 2).jobs()["fni"] == 100


@pytest.mark.long
def test_the_tuner_plans_and_executes_and_the_report_draws_the_search(project):
    paper = {"path": str(ROOT / "examples/bin-packing")}
    searching(project, {"cli": "tuner"}, "tree", 6, papers=[paper], modes=["innovate"]).run_all()
    _, start, planning, child, *_ = moves(project)
    assert start.score == 0.5 and len(planning.plans) == 3 and child.values != start.values
    assert child.summary == " ".join(planning.plans[int(child.node[-1]) - 1]["plan"].split())
    assert project.table("fni")[0]["control"] == "true"
    page = (project.folder / "results/runs/bin-packing/a-innovate-s0.html").read_text()
    assert page.count("<rect") == 1 + sum(len(move.plans) for move in moves(project)[1:])
    assert page.count('<rect class="won"') == 1 and "Best score against budget spent" in page
