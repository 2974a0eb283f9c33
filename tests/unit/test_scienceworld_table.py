"""The table of ScienceWorld scores across models."""

import pytest

from sciworld_lib.errors import UserError
from sciworld_lib.extras.scienceworld import comparison, results, tasks
from sciworld_lib.records.turns import Usage

pytest.importorskip("scienceworld")
CASES = tasks.choose(["boil"], "test", 4)


def play(root, name, scores, steps=100, max_tokens=1024):
    """Stores an episode for each score. None stands for one that outgrew the context."""
    settings = results.Settings(f"openai:{name}", "", "test", steps, "", max_tokens, None)
    (root / name).mkdir()
    store = results.Store(root / name, settings, "")
    with store.held():
        for case, score in zip(CASES, scores, strict=False):
            failure = "ADAPTER_ERROR" if score is None else None
            store.save(results.Played(*case, score, failure, usage=Usage(usd=0.5)))


def test_models_are_ranked_on_the_episodes_that_all_have_scored(tmp_path, capsys):
    # Over its own episodes, `more` would lead with 0.6.
    play(tmp_path, "more", [20, 20, 100, 100])
    play(tmp_path, "fewer", [100, -100, None], max_tokens=4096)
    play(tmp_path, "unreachable", [None])
    (table,) = comparison.compare([tmp_path], [], None)
    figures = ("score", "score_se", "gap", "gap_se", "pass_rate", "cost_usd")
    assert [row["model"] for row in table["models"]] == ["openai:fewer", "openai:more"]
    assert [table["models"][0][name] for name in figures] == pytest.approx([0.5, 0.5, 0, 0, 0.5, 1])
    assert [table["models"][1][name] for name in figures] == pytest.approx([0.2, 0, -0.3, 0.5, 0, 1])
    comparison.print_tables([table])
    printed = capsys.readouterr().out
    for words in ("2 shared episodes", "-0.300 ± 0.500", "max_tokens differs", "1 episode ended in an error"):
        assert words in printed
    assert "unreachable has no scored episode" in printed and "more: 2 scored episodes" in printed


def test_another_game_has_its_own_table(tmp_path):
    play(tmp_path, "short", [10], steps=30)
    play(tmp_path, "long", [90])
    tables = comparison.compare([tmp_path, tmp_path / "long"], [], None)
    assert [(table["game"]["steps"], len(table["models"])) for table in tables] == [(100, 1), (30, 1)]


def test_models_without_a_shared_episode_are_not_ranked(tmp_path):
    play(tmp_path, "a", [10])
    play(tmp_path, "b", [None, 90])
    (table,) = comparison.compare([tmp_path], [], None)
    assert not table["models"] and "No episode has a score from every model" in table["warnings"][0]
    with pytest.raises(UserError, match="holds no output"):
        comparison.compare([tmp_path / "c"], [], None)
