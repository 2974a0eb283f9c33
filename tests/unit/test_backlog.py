"""What enters the DAG of a call that plans in waves, and when. No job runs: the tests say how each ends."""

import random

import pytest

from sciworld_lib.cluster.resources import Resources
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.records.turns import Usage
from sciworld_lib.report.rows import Row
from sciworld_lib.scoring.assessment import Basis
from sciworld_lib.sweep import backlog
from sciworld_lib.sweep.gate import Gate
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.sweep.steps import Decision, Step

MODEL = {"cli": "codex", "model": "gpt-5.5"}
SIZE = 3


def ids(count):
    return [f"2501.{number + 1:05}" for number in range(count)]


class Call:
    """Stands in for the scheduler. `waiting` has the steps that have entered, and `running` those at work."""

    def __init__(self, folder, papers, **values):
        values = {"papers": ids(papers), "agents": {"a": MODEL, "b": MODEL}, "modes": ["improve"]} | values
        self.plan = Plan.make(load_sweep(values, folder), "it")
        self.gate = Gate(self.plan, Resources(self.plan.sweep), False, 0, print, wave_size=SIZE)
        self.waiting = []
        self.running = []
        self.entered = []

    def fill(self):
        while steps := self.gate.intake.next_wave(self.waiting, self.running):
            self.waiting += steps
            self.entered += (step.run for step in steps if step.rule == "main")

    def start(self, step):
        self.waiting.remove(step)
        self.running.append(step)
        self.gate.intake.backlog.launched(step)

    def end(self, step, *, has_finished=True):
        (self.running if step in self.running else self.waiting).remove(step)
        self.gate.intake.left(step, has_finished=has_finished)

    def work(self, may_start=lambda step: True, may_end=lambda step: True):
        """Starts and ends steps until none is left that may."""
        self.fill()
        while step := next(filter(may_start, self.waiting), None):
            self.start(step)
            if may_end(step):
                self.end(step)
            self.fill()


@pytest.fixture
def no_head_start(monkeypatch):
    monkeypatch.setattr(backlog, "_HEAD_START_SECONDS", 0)


def test_the_first_agent_waits_for_one_paper_only(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "_HEAD_START_SECONDS", 10**6)
    call = Call(tmp_path, 50, seeds=3)
    call.work(lambda step: not step.run)
    assert call.entered == list(call.plan.open)[:2] and len(call.waiting) == 8
    call.start(Step("main", call.entered[0]))
    call.fill()
    assert len(call.entered) > 2 and any(step.rule == "fetch" for step in call.waiting)


def test_a_fetch_waits_for_the_setup_of_an_earlier_run_only(tmp_path):
    call = Call(tmp_path, 3, seeds=2, site={"min_free": "1M"})
    fetch = Step("fetch", None, ids(3)[1])
    for seed, decision in ((0, Decision.HOLD), (1, Decision.START)):
        setup = Step("setup", Run(ids(3)[0], "a", "improve", seed))
        assert call.gate.decide([fetch, setup], []) == {fetch: decision, setup: Decision.START}


@pytest.mark.parametrize("offered", ["main", "test"])
@pytest.mark.parametrize(
    ("at_work", "starts"), [([], 2), (["main"], 1), (["main", "test"], 0), (["setup"], 2)]
)
def test_max_parallel_limits_an_agents_main_and_test_jobs_together(tmp_path, offered, at_work, starts):
    agents = {"a": {"cli": "command", "command": ["true"], "max_parallel": 2}}
    call = Call(tmp_path, 1, agents=agents, seeds=5, site={"min_free": "1M"}, resources={"memory": "1M"})
    runs = list(call.plan.open)
    running = [Step(rule, runs.pop()) for rule in at_work]
    decisions = call.gate.decide([Step(offered, run) for run in runs], running)
    assert list(decisions.values()).count(Decision.START) == starts


def test_every_slot_is_filled_although_no_run_ends(tmp_path, no_head_start):
    call = Call(tmp_path, 20, seeds=10)
    call.work(lambda step: step.rule not in ("test", "evaluate"), lambda step: step.rule != "main")
    assert len(call.running) == 400


def test_a_held_agent_fills_only_its_own_lane(tmp_path, no_head_start):
    call = Call(tmp_path, 30)
    call.work(lambda step: not step.run or step.run.agent == "b")
    assert [run.agent for run in call.entered].count("b") == 30 and len(call.waiting) == 4 * SIZE


def test_slow_papers_hold_up_no_other(tmp_path, no_head_start):
    slow = ids(60)[:50]
    call = Call(tmp_path, 60)
    call.work(may_end=lambda step: step.rule != "admit" or step.paper_id not in slow)
    assert {run.paper for run in call.entered} == set(ids(60)[50:])


def test_papers_that_wait_for_their_turn_do_not_pile_up(tmp_path, no_head_start):
    call = Call(tmp_path, 200)
    call.work(lambda step: step.rule == "fetch")
    assert len({step.paper_id for step in call.waiting}) == 8 * SIZE


def test_later_runs_that_are_held_keep_no_earlier_one_out(tmp_path, no_head_start):
    first = ids(1)[0]
    call = Call(tmp_path, 20)
    call.work(lambda step: not step.run, lambda step: step.paper_id != first)
    assert len(call.entered) == 2 * SIZE
    for step in list(call.running):
        call.end(step)
    call.fill()
    assert [run.paper for run in call.entered[2 * SIZE :]] == [first, first]


def test_money_goes_to_the_first_blocks_and_a_failed_paper_hands_its_share_on(tmp_path, no_head_start):
    call = Call(tmp_path, 6, seeds=2, budget={"run": {"usd": 10}, "sweep": {"usd": 60}})
    call.fill()
    for step in [step for step in call.waiting if step.paper_id == ids(1)[0]]:
        call.end(step, has_finished=False)
    call.work()
    assert sorted(call.entered) == [Run(paper, agent, "improve", 0) for paper in ids(4)[1:] for agent in "ab"]
    unfunded = [run for run, (_, reason) in call.gate.notes.items() if "budget.sweep.usd" in reason]
    # The failed paper's runs lack more than money, so the tables give its error for them.
    assert sorted(unfunded + call.entered) == sorted(run for run in call.plan.open if run.paper != ids(1)[0])


@pytest.mark.parametrize("rule", ["image", "task_image"])
def test_no_more_runs_are_set_up_once_their_image_has_failed(tmp_path, no_head_start, rule):
    first, second = ids(2)
    call = Call(tmp_path, 2, seeds=10, backend="apptainer")
    if rule == "task_image":
        call.plan.building.add(first)
    call.work(lambda step: not step.run)
    early = set(call.entered)
    call.gate.intake.left(call.plan.image_step(first), has_finished=False)
    call.work()
    assert {run.paper for run in set(call.entered) - early} == ({second} if rule == "task_image" else set())


def test_money_that_a_run_leaves_lets_the_next_block_in(tmp_path, no_head_start):
    call = Call(tmp_path, 3, budget={"run": {"usd": 10}, "sweep": {"usd": 30}})
    call.work(may_end=lambda step: step.rule != "main")
    assert len(call.entered) == 2 and not call.gate.notes
    call.gate._ledger.settle(call.entered[0], Usage())
    call.work()
    assert len(call.entered) == 4


def test_a_stopped_run_stays_out_until_it_is_resumed(tmp_path, no_head_start):
    call = Call(tmp_path, 5)
    stopped = [run for run in call.plan.open if run.paper == ids(5)[2]]
    files = [DataFolder(tmp_path / "data").record(run).stop for run in stopped]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    call.work()
    assert len(call.entered) == 8
    files[0].unlink()
    [step] = call.gate.stops.lifted()
    call.gate.intake.resumed(step)
    # A run that has been in the DAG does not enter it again.
    call.gate.intake.resumed(Step("setup", call.entered[0]))
    call.work()
    assert call.entered[8:] == stopped[:1]


def test_jobs_of_an_earlier_controller_enter_at_once(tmp_path, no_head_start):
    call = Call(tmp_path, 200)
    last = ids(200)[-1]
    steps = call.gate.intake.backlog.take_adopted(lambda step: step.label == Step("admit", None, last).label)
    assert {step.paper_id for step in steps} == {last} and Step("admit", None, last) in steps


@pytest.mark.parametrize("seed", range(10))
def test_in_any_order_each_run_enters_once_and_a_best_write_up_after_all_of_its_runs(tmp_path, seed):
    draw = random.Random(seed)
    call = Call(tmp_path, 12, seeds=2, writeup={"runs": "best", "stages": ["paper"]})
    broken, with_failed_run = draw.sample(ids(12), 2)
    written = []
    call.fill()
    while steps := call.waiting + call.running:
        step = draw.choice(steps)
        if step.subject and step in call.waiting:
            written.append(step.paper_id)
            assert not any(
                other.run and other.run.paper == step.paper_id for other in steps if other.rule == "evaluate"
            )
        if step in call.waiting:
            call.start(step)
        else:
            fails = step.paper_id == broken or step.run == Run(with_failed_run, "b", "improve", 1)
            call.end(step, has_finished=not fails)
        call.fill()
    assert sorted(call.entered) == sorted(run for run in call.plan.open if run.paper != broken)
    assert sorted(written) == sorted(set(ids(12)) - {broken, with_failed_run})


@pytest.mark.parametrize(("labels", "papers_run"), [("ab", 10), ("abc", 20)])
def test_a_spared_run_never_enters_and_no_write_up_waits_for_it(tmp_path, monkeypatch, labels, papers_run):
    agents = dict.fromkeys(labels, MODEL)
    writeup = {"runs": "best", "stages": ["paper"]}
    call = Call(tmp_path, 20, agents=agents, writeup=writeup, stop_when_settled={"looks": 2})
    order = call.plan.sweep.stop_when_settled.ordered(ids(20))

    def read_rows(_, runs, notes):
        return [Row(run, Basis("published"), "finished", "", fni=100 * (run.agent == "a")) for run in runs]

    monkeypatch.setattr("sciworld_lib.report.settlement.read_rows", read_rows)
    call.gate.settling.look()
    written = set()
    call.fill()
    while call.waiting:
        written |= {step.paper_id for step in call.waiting if step.subject}
        step = call.waiting[0]
        call.start(step)
        call.end(step)
        call.fill()
    assert {run.paper for run in call.entered if run.agent == "a"} == set(order[:10])
    assert {run.paper for run in call.entered} == written == set(order[:papers_run])


def test_a_job_reads_only_its_own_paper_and_still_knows_where_the_others_lie(tmp_path):
    papers = [{"id": "a", "path": "x\ny"}, {"id": "ab", "git": "/srv/b", "cpus": 7}, "2501.00001"]
    sweep = load_sweep({"papers": papers, "agents": {"a": MODEL}, "compute": '\n"ab": {}\n'}, tmp_path)
    stored = tmp_path / "stored.json"
    stored.write_text(sweep.dumps())
    assert Sweep.load(stored).papers == sweep.papers
    for paper_id, paper in sweep.papers.items():
        own = Sweep.load(stored, only_paper=paper_id)
        assert own.papers == {paper_id: paper} and list(map(tuple, own.origins)) == sweep.origins
