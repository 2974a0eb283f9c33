"""The rules of the searches, without an agent: selection, the tree, the score, and candidates' files."""

import json
import math
import os
import random
import stat
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sciworld_lib.config.agent import Strategy
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.state import EXECUTOR, REFLECTOR, Move, State, winner
from sciworld_lib.scoring.scores import Anchor, Cell, Contract
from sciworld_lib.search.briefing import PLANS, assignment, read_plans
from sciworld_lib.search.candidates import Candidates
from sciworld_lib.search.linear import Linear
from sciworld_lib.search.policies import policy_of
from sciworld_lib.search.rounds import gain_over, score_of, why_no_move
from sciworld_lib.search.tree import RULES, Option, Tree, alpha, probabilities

SHARES = st.floats(-0.5, 1)
UNIT = st.floats(0, 1)
WORKING = st.builds(Option, st.floats(1e-9, 1), st.integers(1, 50), UNIT)
FAILED = st.builds(Option, st.just(0.0), st.integers(1, 50), UNIT)
UNRUN = st.builds(Option, st.just(0.0), st.just(0), UNIT)
SEARCHES = [*(Strategy("tree", {"selection": rule}) for rule in RULES), Strategy("linear")]
SEARCHES += [Strategy("linear", {"workers": 3}), Strategy("tree", {"m": 2, "repeats": 2, "delta": 0})]


@pytest.mark.parametrize(
    ("share_left", "expected"),
    [(1, [0.392, 0.339, 0.268]), (1 / 3, [0.508, 0.329, 0.163]), (0.1, [0.795, 0.188, 0.018])],
)
def test_bavt_gives_the_worked_example(share_left, expected):
    children = [Option(0.62, 1, 0.5), Option(0, 0, 0.8), Option(0, 0, 0.5)]
    found = probabilities("bavt", Option(0.6, 2, 0.5), children, share_left)
    assert [round(probability, 3) for probability in found] == expected


def test_alpha_grows_as_the_budget_goes_and_stops_at_ten():
    assert [alpha(share) for share in (1, 0.5, 0.1, 0.01, 0, -1)] == [1, 2, 10, 10, 10, 10]


def test_uct_tries_every_child_and_then_weighs_doubt_and_greedy_does_not():
    parent, sure, doubtful = Option(0.6, 10, 1), Option(0.7, 8, 0), Option(0.5, 1, 0)
    assert probabilities("uct", parent, [sure, Option(0, 0, 0.1), Option(0, 0, 0.2)], 1) == [0, 0, 1]
    assert probabilities("uct", parent, [sure, doubtful], 1) == [0, 1]
    assert probabilities("greedy", parent, [sure, doubtful, Option(0, 0, 1)], 1) == [1, 0, 0]
    assert probabilities("random", parent, [sure, doubtful], 0) == [0.5, 0.5]


@pytest.mark.parametrize("rule", RULES)
@given(WORKING | FAILED, st.lists(WORKING | FAILED | UNRUN, min_size=1, max_size=6), SHARES)
def test_a_failed_node_never_outweighs_a_working_one(rule, parent, children, share_left):
    found = probabilities(rule, parent, children, share_left)
    assert math.isclose(sum(found), 1) and min(found) >= 0
    failed = [p for p, child in zip(found, children, strict=True) if child.visits and not child.q]
    assert len(failed) == len(children) or not any(failed)


def search(strategy, turns, seed, outcomes, stored=lambda events: events):
    """With made-up results. Every step begins from the events alone, as a new job would."""
    events, state = [], State()
    while (left := turns - len(state.moves)) > 0:
        if not (moves := policy_of(strategy, state).next_moves(seed, left / turns, left)):
            break
        events.append({"event": "moves", "moves": list(map(asdict, moves))})
        for move in moves:
            draws = random.Random(f"{outcomes}/{move.number}")
            ended = {"score": draws.choice([0, draws.random(), draws.uniform(0.45, 0.6)])}
            if move.role == REFLECTOR:
                given_plans = draws.choice([move.wanted] * 4 + [1, 0])
                ended = {"plans": [{"plan": "x", "prior": draws.random()} for _ in range(given_plans)]}
            events.append({"event": "move_ended", "move": move.number} | ended)
        state = State()
        for event in stored(events):
            state.apply(event)
    return list(state.moves.values())


@pytest.mark.parametrize("strategy", SEARCHES, ids=lambda strategy: str(list(strategy.settings.values())))
@given(st.integers(2, 25), st.integers(0, 99), st.integers())
def test_a_search_keeps_its_rules(strategy, turns, seed, outcomes):
    moves = search(strategy, turns, seed, outcomes)
    assert moves == search(strategy, turns, seed, outcomes, lambda events: json.loads(json.dumps(events)))
    assert [move.number for move in moves] == list(range(1, len(moves) + 1)) and len(moves) <= turns
    for move in moves:
        assert move.start < move.number and (not move.start or moves[move.start - 1].score > 0)
    assert (best := winner(moves)) is None or best.score == max(move.score for move in moves)
    if strategy.name == "linear":
        assert len(moves) == turns
        for move in moves:
            before = moves[: move.number - 1 - move.worker]
            assert move.start == (winner(before).number if winner(before) else 0)
        return
    tree = Tree(strategy, moves)
    assert len(moves) < turns or moves[-1].role == EXECUTOR
    assert len(tree.top.children) <= 1 and not any(root.is_pruned for root in tree.top.children)
    for node in list(tree.nodes.values())[1:]:
        assert len(node.live) <= tree.options.m and len(node.candidates) <= tree.options.repeats
        assert not node.children or (node.is_evaluated and not node.is_pruned)
        below = [n for n in tree.nodes.values() if node in n.lineage() and n.is_evaluated and not n.is_pruned]
        assert node.visits == len(below) and node.q * node.visits == pytest.approx(
            sum(n.score for n in below)
        )
    # A candidate's files are deleted once it is not among `starts`.
    for done in range(len(moves)):
        kept = {0, *Tree(strategy, moves[:done]).starts()}
        assert all(move.start in kept or move.start > done for move in moves[done:])


def test_draws_follow_the_seed():
    strategy = Strategy("tree")
    assert len({repr(search(strategy, 20, seed, 1)) for seed in range(5)}) > 1


def test_a_child_is_pruned_below_its_parent_s_mean_and_its_place_is_filled_again():
    def plans(number, node, wanted):
        return Move(number, REFLECTOR, node=node, plans=[{"plan": "x", "prior": 0.5}] * wanted)

    moves = [plans(1, "", 1), Move(2, EXECUTOR, node="1.1", score=0.5), plans(3, "1.1", 3)]
    moves += [
        Move(3 + n, EXECUTOR, 2, f"3.{n}", score=score) for n, score in ((1, 0.7), (2, 0.56), (3, 0.53))
    ]
    tree = Tree(Strategy("tree"), moves)
    assert [tree.verdict(move) for move in moves[3:]] == ["kept", "kept", "pruned"]
    assert tree.nodes["1.1"].q == pytest.approx((0.5 + 0.7 + 0.56) / 3)
    assert tree.next_moves(0, 1, 9) == [Move(7, REFLECTOR, 2, "1.1", wanted=1)]


def test_the_score_is_the_weighted_gain_over_the_first_candidate_and_ignores_the_paper():
    metrics = {"up": {"coefficient": 3}, "down": {"higher_is_better": False}}
    contract = Contract({"experiments": {"e": {"metrics": metrics}}})
    for paper in (1.0, 99.0):
        anchor = Anchor({"train": {Cell("e", "theirs", name): paper for name in metrics}}, contract)
        assert gain_over([10, 4], [12, 5], anchor) == pytest.approx((3 * 0.2 - 0.25) / 4)
    assert [gain_over([0, 1], [up, 1], anchor) for up in (1, 50)] == [0.75, 37.5]
    assert gain_over([1e-9, 1], [1e308, 1], anchor) is None
    assert [score_of(gain) for gain in (None, -0.1, 0, 0.1, 0.9)] == pytest.approx([0, 0.25, 0.5, 0.75, 0.95])


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1e-3, 1e3))
def test_a_working_candidate_scores_above_a_failure_and_more_gain_never_less(gain, more):
    assert 0 < score_of(gain) <= score_of(gain + more) + 1e-15 and score_of(gain) <= 1


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["plans", "plan", "prior"]), inner),
)


@given(
    JSON | st.fixed_dictionaries({"plans": st.lists(st.fixed_dictionaries({"plan": JSON, "prior": JSON}))})
)
def test_any_answer_of_a_reflector_gives_plans_or_a_reason(tmp_path, document):
    guarded.write(tmp_path, PLANS, json.dumps(document).encode())
    plans, problem = read_plans(tmp_path, 3, Mask())
    assert bool(plans) != bool(problem) and len(plans) <= 3
    assert all(isinstance(plan["plan"], str) and 0 <= plan["prior"] <= 1 for plan in plans)


def listing(root):
    def content(path, mode):
        return os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and (path.read_bytes(), mode)

    return {name: content(root / name, facts.st_mode) for name, facts in guarded.walk(root)}


PATHS = st.lists(st.sampled_from(["a", "b", "c d", "é\n"]), min_size=1, max_size=3).map("/".join)
EDITS = st.lists(
    st.tuples(PATHS, st.sampled_from(["one", "two", "", "link", "folder", "run", "gone"])), max_size=6
)


@given(st.lists(st.tuples(st.integers(0, 9), EDITS), min_size=1, max_size=5), st.randoms())
def test_every_candidate_comes_back_as_it_was_stored(tmp_path_factory, steps, draws):
    folder = tmp_path_factory.mktemp("candidates")
    (workspace := folder / "workspace").mkdir()
    (outside := folder / "outside").mkdir()
    candidates, expected = Candidates(folder / "store", workspace, Mask(), ("", "")), [{}]
    candidates.store(0, None)
    for start, edits in steps:
        candidates.check_out(start % len(expected))
        for name, edit in edits:
            path = guarded.clear(workspace, name)
            if edit == "link":
                path.symlink_to(outside)
            elif edit == "folder":
                path.mkdir()
            elif edit != "gone":
                guarded.write(workspace, name, edit.encode(), 0o755 if edit == "run" else 0o644)
        candidates.store(len(expected), start % len(expected))
        expected.append(listing(workspace))
        guarded.write(outside, "a", b"not the workspace's")
    for number in draws.sample(range(len(expected)), len(expected)):
        candidates.check_out(number)
        assert listing(workspace) == expected[number]
    assert (outside / "a").read_bytes() == b"not the workspace's"


def test_a_candidate_stores_only_its_changes_and_no_secret_and_damage_is_noticed(tmp_path):
    secret, workspace, store = "sk-dummy-0123456789abcdef", tmp_path / "workspace", tmp_path / "store"
    guarded.write(tmp_path, "workspace/weights", os.urandom(2**20))
    candidates = Candidates(store, workspace, Mask([secret]), ("", ""))
    candidates.store(0, None)
    (workspace / secret).write_text(f"KEY={secret}")
    candidates.store(1, 0)
    assert (store / "1.pack").read_bytes() == b"KEY=" + b"*" * len(secret)
    assert secret not in (store / "1.json").read_text()
    (workspace / "weights").unlink()
    os.truncate(store / "0.pack", 5)
    with pytest.raises(HarnessError, match=r"0\.pack is missing or changed"):
        candidates.check_out(1)


def test_a_strategy_may_go_on_from_a_failed_candidate_and_its_plans_are_no_candidates():
    anchor = Anchor({"train": {Cell("e", "theirs", "up"): 1.0}}, Contract({}))
    failed = Move(2, EXECUTOR, is_ended=True, failure="it has no row")
    policy = Linear(Strategy("linear"), [Move(1, REFLECTOR, is_ended=True), failed])
    text = assignment(policy, Move(3, EXECUTOR, start=2), "Work.", anchor)
    assert "It holds candidate 2. It failed (it has no row)." in text and "Candidate 1" not in text


def test_the_reflector_is_blamed_for_the_end_of_a_search_only_if_it_gave_no_plan():
    assert why_no_move([Move(1, REFLECTOR, failure="no file")]) == "the reflector gave no plan: no file"
    for moves in ([], [Move(1, EXECUTOR, failure="no row")]):
        assert why_no_move(moves) == "the strategy has no further move"
