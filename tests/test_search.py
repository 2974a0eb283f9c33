"""Linear and tree search, through the real jobs."""

import json
import re
import shutil
import sys
import tarfile

import pytest
from support.equipment import DESCRIPTION, equipped
from support.model_server import Fail, Say, ScriptedModel, Shell
from support.papers import HELD_OUT, METHOD, make_paper
from support.project import KEY, ROOT, shell_agent, wait_for
from support.scientist import AGENTS, DOLLARS, PRICE, answered, connect

from sciworld_lib.config.loading import load_sweep
from sciworld_lib.config.model import Run, Sweep
from sciworld_lib.config.writing import sweep_values
from sciworld_lib.errors import UserError
from sciworld_lib.workflow.configuring import read_sweep

PLAN = """python - <<'END'
import json, os, random
draws = random.Random(os.environ["SCIWORLD_MOVE"])
plans = [{"plan": f"Add {draws.randint(-3, 5)}", "prior": draws.random()} for _ in range(3)]
json.dump({"plans": plans}, open(".search/plans.json", "w"))
END"""
# It adds to what it finds, so a step that was done twice would show.
ADD = """step=$(cut -c5- .search/plan.md 2>/dev/null || echo $((SCIWORLD_MOVE * 7 % 9 - 3)))
echo $(($(cat method/mine.txt 2>/dev/null || echo 10) + step)) >next && mv next method/mine.txt
[ $((SCIWORLD_MOVE % 5)) != 4 ] || echo broken >method/mine.txt"""
ADDER = shell_agent(f'if [ "$SCIWORLD_ROLE" = reflector ]; then\n{PLAN}\nelse\n{ADD}\nfi')


def by_move(*commands):
    cases = "".join(f"{number}) {command};;\n" for number, command in enumerate(commands, 1))
    return shell_agent(f"case $SCIWORLD_MOVE in\n{cases}esac")


def searching(project, agent, strategy, turns, **values):
    return project.configure(
        agents={"a": agent | {"strategy": strategy}}, budget={"run": {"turns": turns}}, **values
    )


def moves(project, run=None):
    return list(project.state(run).moves.values())


def prompt(project, turn):
    return project.record().turn_prompt(turn).read_text()


def test_linear_keeps_what_is_better_reverts_the_rest_and_freezes_the_winner(project, backend):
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
    searching(project, by_move(cheat), "linear", 1).jobs("fetch", "setup", "main")
    assert moves(project)[0].values == [3]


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
    assert not record.worker_workspace(1).exists() and project.jobs("test", "evaluate")["fni"] == 300
    assert any("You are worker 2 of 2" in prompt(project, turn) for turn in (1, 2))


@pytest.mark.parametrize(
    "strategy",
    [
        "linear",
        {"name": "linear", "workers": 2},
        *({"name": "tree", "selection": rule} for rule in ("bavt", "uct", "greedy", "random")),
    ],
    ids=str,
)
def test_a_search_that_is_killed_again_and_again_ends_like_an_undisturbed_one(project, strategy):
    agent = ADDER | {"strategy": strategy}
    project.configure(agents={"calm": agent, "killed": agent}, budget={"run": {"turns": 7}})
    calm, killed = (Run("toy", label, "improve", 0) for label in ("calm", "killed"))
    project.jobs("fetch", "setup", "main", run=calm)
    project.job("setup", killed)
    job = ("stored.json", "main", *map(str, killed))
    project.finish(project.spawn(sys.executable, ROOT / "tests/support/killer.py", str(strategy), *job))

    def course(run):
        files = (project.record(run).workspace / "method/mine.txt").read_text()
        return files, [(m.role, m.node, m.start, m.plans, m.values, m.score) for m in moves(project, run)]

    assert course(killed) == course(calm) and len(moves(project, calm)) >= 6
    state = project.state(killed)
    assert len(state.attempts) > 4
    assert all(sum(t.ending == "finished" for t in state.turns_of(move)) == 1 for move in state.moves)


def test_a_search_goes_on_from_its_candidates_when_the_workspace_is_purged(project):
    agent = by_move("echo 4 >method/mine.txt", "echo waiting; sleep 600")
    searching(project, agent, "linear", 2).jobs("fetch", "setup")
    record, job = project.record(), project.start_job("main")
    wait_for(lambda: "waiting" in record.log.read_text() if record.log.exists() else False)
    job.terminate()
    project.finish(job, status=None)
    shutil.rmtree(record.workspace)
    project.add_program("sleep", "cp method/mine.txt found; echo 5 >method/mine.txt")
    project.job("main")
    shutil.rmtree(record.workspace)
    project.sweep()
    assert project.table()[0]["fni"] == "300" and (record.workspace / "found").read_text() == "4\n"


def test_a_broken_evaluator_stops_the_search_at_once_and_costs_no_candidate(project):
    evaluator = f"[ -e {project.folder}/mended ] && PYTHONPATH=eval python eval/train/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": evaluator})
    searching(project, by_move("echo 4 >method/mine.txt", ":"), "linear", 2).jobs("fetch", "setup")
    assert "fails on the paper's own method too" in project.job("main", status=1)
    assert project.state().attempts[-1].outcome == "environment_error"
    (project.folder / "mended").touch()
    assert project.jobs("main", "test", "evaluate")["fni"] == 200 and len(project.state().turns) == 2


@pytest.mark.parametrize(
    ("script", "strategy", "turns", "reason"),
    [
        ("exit 1", "linear", 3, "the agent crashed 3 times in a row"),
        ("echo x >method/mine.txt", "linear", 4, "no candidate worked: scoring/scores_train.json was not"),
        (
            "echo [ >.search/plans.json",
            "tree",
            2,
            "the reflector gave no plan: .search/plans.json is not valid",
        ),
    ],
)
def test_a_search_without_a_working_candidate_has_no_scores(project, script, strategy, turns, reason):
    result = searching(project, shell_agent(script), strategy, 4).jobs()
    assert (result["outcome"], len(project.state().turns)) == ("no_scores", turns) and reason in result[
        "reason"
    ]


def test_no_candidate_can_block_the_search(project):
    evaluator = "[ ! -e greedy ] || kill -9 $$\nPYTHONPATH=eval python eval/train/run.py"
    scripts = {"scripts/evaluate_train.sh": evaluator, "scripts/download.sh": "[ ! -e spoilt ]"}
    make_paper(project.folder / "toy", scripts)
    agent = by_move(
        "echo 3 >method/mine.txt", "touch greedy", "touch spoilt", "kill -9 $$", "echo 4 >method/mine.txt"
    )
    result = searching(project, agent, "linear", 5, papers=[{"path": "toy", "share_data": False}]).jobs()
    assert result["fni"] == 200
    assert [move.failure.partition(";")[0] for move in moves(project)[1:4]] == [
        "twice, scripts/evaluate_train.sh was ended by SIGKILL",
        "twice, scripts/download.sh exited with 1",
        "twice, the agent was ended by SIGKILL",
    ]


def test_a_candidate_that_needs_its_worker_s_folder_does_not_win(project):
    evaluator = "[ ! -e binary ] || [ -d $(tr -d '\\0' <binary) ] && PYTHONPATH=eval python eval/train/run.py"
    make_paper(project.folder / "toy", {"scripts/evaluate_train.sh": evaluator})
    agent = by_move("echo 3 >method/mine.txt", "echo 9 >method/mine.txt; printf '%s\\0' $HOME >binary")
    assert searching(project, agent, {"name": "linear", "workers": 2}, 2).jobs()["fni"] == 100


def test_the_tuner_plans_and_executes_and_the_report_draws_the_search(project):
    paper = {"path": str(ROOT / "examples/bin-packing")}
    searching(project, {"cli": "tuner"}, "tree", 6, papers=[paper], modes=["innovate"]).sweep()
    _, start, planning, child, *_ = moves(project)
    assert start.score == 0.5 and len(planning.plans) == 3 and child.values != start.values
    assert child.summary == " ".join(planning.plans[int(child.node[-1]) - 1]["plan"].split())
    assert project.table("fni")[0]["control"] == "true"
    page = (project.folder / "results/runs/bin-packing/a-innovate-s0.html").read_text()
    assert page.count("<rect") == 1 + sum(len(move.plans) for move in moves(project)[1:])
    assert page.count('<rect class="won"') == 1 and "Best score against budget spent" in page


def scientist(request):
    """One command and one word for each move."""
    text = "".join(request.prompts)
    if request.awaiting:
        return Say("Done.")
    if "plans only" in text:
        plans = [{"plan": f"Use <b>{value}</b>.", "prior": value / 10} for value in (3, 5, 4)]
        return Shell(f"echo '{json.dumps({'plans': plans})}' >.search/plans.json")
    return Shell(f"echo {re.findall(r'Use <b>(.)', text)[-1]} >method/mine.txt; env >leaked")


@pytest.mark.testbed
@pytest.mark.parametrize(("executor", "reflector"), [("claude", "codex"), ("codex", "claude")])
def test_a_tree_search_with_real_clis_is_charged_for_both_and_stops_at_the_cap(project, executor, reflector):
    strategy = {"name": "tree", "selection": "greedy", "reflector": AGENTS[reflector] | {"price": PRICE}}
    strategy["reflector"] |= equipped(project, "stdio")
    cap = 4 * (DOLLARS[executor] + DOLLARS[reflector]) + 0.001
    agent = AGENTS[executor] | {"price": PRICE, "strategy": strategy}
    with ScriptedModel(scientist) as model:
        connect(project, model)
        project.configure(agents={"a": agent}, budget={"run": {"usd": cap}}).sweep("--quiet")

    row, found = project.table()[0], moves(project)
    assert (row["outcome"], row["fni"]) == ("out_of_budget", "300") and "candidate 4 won" in row["reason"]
    assert [(m.role[0], m.node) for m in found[:4]] == [("r", ""), ("e", "1.1"), ("r", "1.1"), ("e", "3.2")]
    dollars = {"anthropic": DOLLARS["claude"], "openai": DOLLARS["codex"]}
    spent = sum(dollars[request.protocol] for request in answered(model))
    assert float(row["cost_usd"]) == pytest.approx(spent) and cap <= spent <= cap + max(dollars.values())
    for request in model.requests:
        is_planning = "plans only" in "".join(request.prompts)
        assert request.model == AGENTS[reflector if is_planning else executor]["model"]
        assert (DESCRIPTION in str(request.body)) == is_planning
        assert ("mcp__critic" in str(request.body)) == is_planning
    assert len({request.conversation for request in model.requests}) == len(found)
    assert row["served_model"] == AGENTS[executor]["model"]
    assert project.files_holding(KEY, "data") == project.files_holding(KEY[::-1], "data") == []
    page = (project.folder / "results/runs/toy/a-improve-s0.html").read_text()
    assert "Use &lt;b&gt;5" in page and "Use <b>" not in page

    project.sw("export", "handed-on")
    shutil.rmtree(project.folder / "tuning")
    export = project.folder / "handed-on"
    again = read_sweep([export / "config/config.yaml"], {}, export, "the export").pinned_agent("a")
    assert again == project.state().setup["run"]["pinned"]["agent"]


@pytest.mark.testbed
def test_a_killed_move_goes_on_in_its_own_conversation_and_a_refusal_costs_no_move(project):
    def script(request):
        if refusing:
            return Fail("billing")
        if "cut short" in "".join(request.prompts):
            return Say("Done.") if request.awaiting else Shell("cp half method/mine.txt")
        return Shell("echo 5 >half; sleep 600")

    refusing = True
    with ScriptedModel(script) as model:
        connect(project, model)
        searching(project, AGENTS["claude"], "linear", 1).jobs("fetch", "setup")
        project.job("main", status=1)
        refusing, job = False, project.start_job("main")
        wait_for(lambda: (project.record().workspace / "half").exists() or job.poll() is not None)
        wait_for(lambda: project.state().usage.requests)
        job.kill()
        wait_for(lambda: not project.processes())
        assert project.jobs("main", "test", "evaluate")["fni"] == 300
    assert len({request.conversation for request in answered(model)}) == 1 and len(answered(model)) == 3


CODEX = AGENTS["codex"]


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            CODEX | {"strategy": "tre"},
            "strategy is 'tre'. Expected single, linear or tree. Did you mean tree?",
        ),
        (CODEX | {"strategy": {"name": "linear", "m": 2}}, "the strategy linear takes no m"),
        (CODEX | {"strategy": {"name": "tree", "selection": "best"}}, "Expected bavt, uct, greedy or random"),
        (
            CODEX | {"strategy": {"name": "tree", "reflector": "b"}},
            "reflector is 'b', which is no agent's label",
        ),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "codex"}}}, "reflector.model is missing"),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "cdex"}}}, "Did you mean codex?"),
        (CODEX | {"strategy": {"name": "tree", "reflector": {"cli": "paper"}}}, "can't plan"),
        (
            CODEX | {"strategy": {"name": "tree", "reflector": CODEX | {"strategy": "tree"}}},
            "has no strategy",
        ),
        ({"cli": "paper", "strategy": "linear"}, "cli paper only submits"),
        ({"cli": "tuner", "strategy": "linear", "trials": 3}, "Set budget.run.turns instead"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(project, agent, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_sweep(project.config | {"agents": {"a": agent}}, project.folder)


def test_a_strategy_is_pinned_stored_and_written_back_and_single_is_as_none(project):
    agents = {"plain": CODEX, "single": CODEX | {"strategy": "single"}}
    agents["a"] = {"cli": "tuner", "strategy": {"name": "tree", "m": 2, "reflector": "plain"}}
    sweep = load_sweep(project.config | {"agents": agents}, project.folder)
    assert sweep.pinned_agent("single") == sweep.pinned_agent("plain")
    assert set(sweep.pinned_agent("plain")) == {"cli", "model", "effort", "trials", "command"}
    assert sweep.agents["a"].is_paid and not sweep.agents["a"].is_control
    (stored := project.folder / "stored.json").write_text(sweep.dumps())
    assert Sweep.load(stored) == sweep
    assert load_sweep(sweep_values(sweep), project.folder).pinned_agent("a") == sweep.pinned_agent("a")

    searching(project, ADDER, "linear", 1).jobs("fetch", "setup", "main")
    assert "agents.a.strategy was {'name': 'linear'" in searching(project, ADDER, "tree", 2).sweep(status=1)
