"""How a tree search sharpens as its budget goes."""

import pytest

from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.errors import UserError
from sciworld_lib.gateway.caps import share_spent
from sciworld_lib.records.state import EXECUTOR, REFLECTOR, Move
from sciworld_lib.records.turns import Usage
from sciworld_lib.search.tree import Tree, alpha


def sweep_with(folder, **options):
    agent = {"cli": "codex", "model": "gpt-5.5", "strategy": {"name": "tree", **options}}
    caps = {"fresh_tokens": 1_500_000, "turns": 1000, "hours": 1000}
    return load_sweep({"papers": ["2502.13759"], "agents": {"a": agent}, "budget": {"run": caps}}, folder)


def test_only_another_alpha_max_changes_the_pins(tmp_path):
    released = {"name": "tree", "m": 3, "delta": 0.05, "selection": "bavt", "repeats": 1}
    assert sweep_with(tmp_path).pinned_agent("a")["strategy"] == released
    assert sweep_with(tmp_path, alpha_max=10).pinned_agent("a")["strategy"] == released
    exported = load_sweep(sweep_values(sweep_with(tmp_path, alpha_max=0)), tmp_path)
    assert exported.pinned_agent("a")["strategy"] == released | {"alpha_max": 0}
    with pytest.raises(UserError, match="no use for it"):
        sweep_with(tmp_path, alpha_max=3, selection="uct")


@pytest.mark.parametrize(("options", "least", "most"), [({}, 195, 200), ({"alpha_max": 0}, 75, 125)])
def test_alpha_max_bounds_how_strongly_the_better_plan_is_preferred(tmp_path, options, least, most):
    plans = [{"plan": "good", "prior": 1.0}, {"plan": "poor", "prior": 0.05}]
    moves = [
        Move(1, REFLECTOR, 0, "", plans=plans[:1]),
        Move(2, EXECUTOR, 0, "1.1", score=0.5),
        Move(3, REFLECTOR, 2, "1.1", plans=plans),
    ]
    tree = Tree(sweep_with(tmp_path, **options).agents["a"].strategy, moves)
    assert least <= sum(tree.next_moves(seed, 0.01, 9)[0].node == "3.1" for seed in range(200)) <= most


def test_the_share_left_follows_fresh_tokens_and_not_the_cache(tmp_path):
    sweep = sweep_with(tmp_path)
    usage = Usage(input=700_000, output=50_000, cache_read=16_000_000)
    assert alpha(1 - share_spent(sweep.budget, sweep.agents["a"], usage, 5 * 3600, 20)) == 2
