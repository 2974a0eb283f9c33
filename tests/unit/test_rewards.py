"""What a Harbor verifier's files give as the score, and as its several rewards."""

import pytest
from support.papers import write_files

from sciworld_lib.scoring.rewards import mean_rewards, with_mean_reward
from sciworld_lib.scoring.scores import parse_scores
from sciworld_lib.tasks.formats.programs import harbor_verifier


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(harbor_verifier, "JSON", tmp_path / "reward.json")
    monkeypatch.setattr(harbor_verifier, "TEXT", tmp_path / "reward.txt")

    def read(**files):
        for ending, text in files.items():
            (tmp_path / f"reward.{ending}").write_text(text)
        return harbor_verifier.read_scores()

    return read


def score(document):
    [value] = parse_scores(document).values()
    return value


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"txt": "\ufeff0.5\r\n"}, 0.5),
        ({"json": '{"reward": 0.5, "metric": null}', "txt": "1"}, 0.5),
        ({"json": '{"accuracy": 0.5}'}, 0.5),
        ({"json": '{"reason": "slow", "seconds": 9}', "txt": "0.5"}, 0.5),
        ({"json": '{"a": 1, "b": 0}'}, 0.5),
    ],
)
def test_the_reward_is_read(read, files, expected):
    assert score(with_mean_reward(read(**files), {})) == expected


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"json": '{"reward": null}'}, "reward.json is null"),
        ({"json": '{"reward": NaN}'}, "reward.json is NaN"),
        ({"json": '{"a": 1, "b": NaN}'}, "reward.json is NaN"),
        ({"json": '{"a": "yes"}'}, "no key named reward, only a"),
        ({"txt": "nan"}, "reward.txt is NaN, which is no finite"),
    ],
)
def test_a_reward_must_be_a_finite_number(read, files, words):
    with pytest.raises(ValueError, match=words):
        read(**files)


def test_several_rewards_are_kept_apart_and_a_missing_one_is_zero(read):
    anchor = with_mean_reward(read(json='{"right": 1, "fast": 1}'), {})
    run = with_mean_reward(read(json='{"right": 1}'), anchor)
    assert (score(anchor), score(run)) == (1, 0.5)
    assert mean_rewards([anchor["_task"], run["_task"]]) == {"reward: fast": 0.5, "reward: right": 1}


def test_a_verifier_that_writes_no_reward_is_quoted(read, tmp_path, monkeypatch):
    write_files(tmp_path, {"test.sh": "pytest-x", "task.json": {"workdir": str(tmp_path), "env": {}}})
    for name, path in {"SCRIPT": "test.sh", "TASK": "task.json", "LOGS": "logs"}.items():
        monkeypatch.setattr(harbor_verifier, name, tmp_path / path)
    with pytest.raises(SystemExit, match=r"reward\.txt was written; tests/test\.sh exited with 127 after"):
        harbor_verifier.main()
