"""The choice of papers for a budget, against trying every set of them."""

import random
import tempfile
from collections import Counter
from itertools import combinations

import pytest

from sciworld_lib.errors import UserError
from sciworld_lib.sweep.designs.packing import Offer, pack


def fits(offers, limits):
    return all(sum(one.amounts[place] for one in offers) <= most + 1e-9 for place, most in enumerate(limits))


def worth(offers, fewest):
    sizes = Counter(table for one in offers for table in one.tables).values()
    return sum(size for size in sizes if size >= fewest)


@pytest.mark.parametrize("seed", range(25))
def test_no_set_of_papers_is_better(seed):
    draw = random.Random(seed)
    offers = {
        f"p{number}": Offer(
            (draw.choice([0, 10, 10, 20, draw.uniform(1, 40)]), draw.choice([0, 0, 4, 16]) / 3),
            draw.choice([("a",), ("b",), ("a", "b")]),
            draw.random() < 0.1,
        )
        for number in range(9)
    }
    limits = (draw.randrange(10, 90, 10), draw.choice([0, 4, 12]))
    fewest = draw.randint(0, 6)
    kept = {name for name, offer in offers.items() if offer.is_kept}
    sets = (names for size in range(10) for names in combinations(offers, size) if kept <= set(names))
    possible = [some for names in sets if fits(some := [offers[name] for name in names], limits)]
    packing = pack(offers, limits, fewest)
    assert bool(packing) == bool(possible)
    if packing:
        chosen = [offers[name] for name in packing.papers]
        assert fits(chosen, limits) and kept <= set(packing.papers) and packing.is_best
        counted_from = fewest if any(worth(some, fewest) for some in possible) else 0
        assert worth(chosen, counted_from) == max(worth(some, counted_from) for some in possible)


def test_the_solvers_tolerance_passes_no_budget():
    offers = {f"p{number}": Offer((1000.0,), ("a",)) for number in range(20)}
    assert len(pack(offers, [10_000], 6).papers) == 10
    assert len(pack(offers, [9999.9999], 6).papers) == 9


def test_the_order_of_the_file_decides_nothing(tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "my files"))
    offers = {f"p{number:03}": Offer((1.0,), ("a",)) for number in range(1000)}
    chosen = pack(offers, [100], 6).papers
    assert chosen == pack(dict(reversed(offers.items())), [100], 6).papers[::-1]
    assert chosen != list(offers)[:100]


def test_a_missing_solver_is_named(monkeypatch):
    monkeypatch.setattr("pulp.apis.coin_api.pulp_cbc_path", "/no/cbc")
    with pytest.raises(UserError, match="solver does not run here"):
        pack({name: Offer((1.0,), ("a",)) for name in "pq"}, [1], 0)
