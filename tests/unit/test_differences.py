"""What the table says of runs that it compares, and that did not have the same circumstances."""

import pytest

from sciworld_lib.config.loader import load_sweep
from sciworld_lib.config.run import Run
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.circumstances import circumstances_of
from sciworld_lib.records.migration import migrated
from sciworld_lib.records.state import State
from sciworld_lib.report.differences import mixtures
from sciworld_lib.report.rows import Row
from sciworld_lib.runs import circumstances
from sciworld_lib.scoring.assessment import Basis

CODEX = {"cli": "codex", "model": "gpt-5.5"}


def row(agent, had, paper="p", seed=0):
    had = {name: value if isinstance(value, list) else [value] for name, value in had.items()}
    return Row(Run(paper, agent, "improve", seed), Basis(), "finished", "", circumstances=had)


@pytest.fixture
def given(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path), "OPENAI_API_KEY": "sk-dummy-4f9d2c7a1b6e8053"})

    def given(agent=CODEX, paper=None, **more):
        values = {
            "papers": [{"id": "2502.13759"} | (paper or {})],
            "agents": {"a": agent},
            "modes": ["improve"],
        }
        sweep = load_sweep(values | more, tmp_path)
        [run] = sweep.runs()
        found = circumstances.of_prompts(sweep, run, Mask()) | circumstances.of_config(sweep, run)
        return found | circumstances.of_servers(sweep, sweep.agents["a"])

    return given


@pytest.mark.parametrize(
    ("edit", "line"),
    [
        ({"prompts": {"improve": "Try 3."}}, 'the improve prompt was built in for a, but "Try 3." for b'),
        ({"prompts": {"system": ""}}, "the system prompt was built in for a, but none for b"),
        ({"compute": "One slow core."}, 'the compute text was built in for a, but "One slow core." for b'),
        ({"budget": {"run": {"usd": 2.5}}}, "the cap in dollars was none for a, but 2.5 for b"),
        ({"budget": {"run": {"tokens": 10**6}}}, "the cap on tokens was none for a, but 1,000,000 for b"),
        ({"backend": "docker"}, "the backend was venv for a, but docker for b"),
        ({"paper": {"network": True}}, "the network was packages for a, but all for b"),
        ({"resources": {"memory": "16G"}}, "the memory was 8G for a, but 16G for b"),
        (
            {"agent": CODEX | {"base_url": "http://node:8000/v1"}},
            "the address of the model was the provider's for a, but node:8000 for b",
        ),
        ({"prompts": {"innovate": "Try 3.", "reflect": "Why?", "executor": "Go."}}, None),
        ({"resources": {"time": "1h"}, "recovery": {"failures": 5}}, None),
    ],
)
def test_a_difference_is_named(given, edit, line):
    assert list(mixtures([row("a", given()), row("b", given(**edit))])) == ([line] if line else [])


def test_what_cannot_matter_to_a_control_or_a_plain_program_is_no_difference(given):
    more = {"prompts": {"improve": "Try 3."}, "budget": {"run": {"usd": 5, "turns": 9}}}
    rows = [
        row("a", given(**more)),
        row("paper", given({"cli": "paper"})),
        row("tuner", given({"cli": "tuner"})),
    ]
    program = given({"cli": "command", "command": ["true"]}, **more | {"budget": {"run": {"turns": 9}}})
    assert list(mixtures([*rows, row("program", program)])) == []


def test_no_secret_of_an_address_is_kept(given):
    agent = CODEX | {
        "base_url": "https://lab.example/t0ps3cret/v1",
        "env": {"DB_URL": "db://me:hunter2@h/?k=v4lue"},
    }
    kept = str(given(agent, container_args=["--env", "PASS=hunter2"]))
    assert "lab.example" in kept and not any(word in kept for word in ("t0ps3cret", "hunter2", "v4lue"))


def test_runs_are_compared_within_a_paper():
    rows = [row(agent, {"gpus": gpus}, paper) for agent in "ab" for paper, gpus in (("p", "0"), ("q", "4"))]
    assert list(mixtures(rows)) == []
    assert list(mixtures([*rows, row("b", {"gpus": "8"}, "q", seed=1)])) == [
        "the number of GPUs was 4 for a and b (seed 0), but 8 for b (seed 1) (on q)"
    ]


def state_of(*events):
    state = State()
    for event in events:
        state.apply(migrated({"time": 1.0} | event))
    return state


def test_a_cap_counts_as_it_applied():
    def attempt(number, turns, ending):
        return (
            {"event": "attempt", "format": 2, "phase": "main"},
            {"event": "conditions", "circumstances": {"turns": turns}},
            {"event": "turn", "turn": number, "phase": "main", "purpose": "work"},
            {"event": "turn_ended", "turn": number, "ending": ending},
        )

    attempts = (*attempt(1, "3", "auth"), *attempt(2, "5", "stopped"), *attempt(3, "50", "finished"))
    had = circumstances_of(state_of({"event": "setup", "run": {}, "circumstances": {}}, *attempts))
    assert list(mixtures([row("a", had), row("b", {"turns": "50"})])) == [
        "the cap on turns was 5, then 50 for a, but 50 for b"
    ]


def test_old_records_say_what_they_can(given):
    def old(prompt, backend="venv"):
        run = {"backend": backend, "agent": "codex", "pinned": {}}
        return circumstances_of(state_of({"event": "setup", "run": run, "prompts": {"main": prompt}}))

    plain, hinted = old("Work.\n## Compute\nCPUs: 2."), old("Try 3.\n## Compute\nCPUs: 2.\nYou have 2 hours.")
    assert list(mixtures([row("a", plain), row("b", plain)])) == []
    prompt, hours = mixtures([row("a", plain), row("b", hinted)])
    assert (
        prompt.startswith("the first prompt was") and hours == "the cap on hours was none for a, but 2 for b"
    )
    assert list(mixtures([row("a", old("Work.", "docker")), row("b", given())])) == [
        "the backend was docker for a, but venv for b",
        "runs of a are from a release that did not record their prompts and caps",
    ]
