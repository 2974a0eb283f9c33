"""What the tables, the pages and the commands make of the gateway's meter and caps."""

import json
import shlex
import sys

import pytest
from support.chat_model import ChatModel, in_turn
from support.exports import sum_again
from support.model_server import Say, Tokens
from support.papers import make_repository, submit, write_files
from support.project import KEY, OWNER, shell_agent
from support.protocols.common import json_response
from support.writeups import FILE, RUN

from sciworld_lib.config.run import Run
from sciworld_lib.extras.writeup.records import Histories

BODY = {
    "model": "%s",
    "max_tokens": 9,
    "messages": [{"role": "user", "content": "?"}],
    "tools": [{"name": "Bash", "input_schema": {}}],
}
ASK = f"""printf '{json.dumps(BODY)}' "$SCIWORLD_MODEL" |
curl -fsS --noproxy '*' -H "x-api-key: $SCIWORLD_MODEL_KEY" -d @- "$SCIWORLD_MODEL_URL/v1/messages" >/dev/null
"""
LAUNCHER = """import sciworld
import sys
from sciworld_lib.compat.launcher import main
sys.exit(main(*sys.argv[1:]))"""
PRICE = {"input": 10, "output": 1000, "cache_read": 1, "cache_write": 100}
COUNTS = (
    "turns",
    "requests",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "estimated_requests",
    "tokens",
)
COSTLY = Say("That took long.", tokens=Tokens(output=101_000))


@pytest.fixture
def model(project):
    with ChatModel(lambda request: Say("Try a three.")) as model:
        project.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": KEY}
        yield model


def asking(main, test=":", **settings):
    return shell_agent(main, test) | {"model": "anthropic/mine", "price": PRICE} | settings


def counts(row):
    return [row[name] for name in COUNTS]


def page(project):
    return (project.folder / "results/runs/toy/mine-improve-s0.html").read_text()


@pytest.mark.long
def test_a_programs_requests_are_in_the_tables_its_page_and_the_export(project, model):
    uncounted = json_response(
        200, {"model": "other", "content": [{"type": "text", "text": "x" * 40}], "stop_reason": "end_turn"}
    )
    model.script = in_turn(Say("Try a three."), Say("Still three."), uncounted)
    agents = {"mine": asking(f"{ASK}{ASK}echo printed-7; {submit()}", ASK), "blind": shell_agent(submit())}
    printed = project.configure(agents=agents).run_all()
    rows = project.rows_by("agent")
    guessed = project.state().turns[2].usage
    assert guessed.input > 0 and guessed.output == 10
    expected = [2, 3, 220 + guessed.input, 2000, 24, 1, 2244 + guessed.input]
    assert counts(rows["mine"]) == list(map(str, expected))
    assert float(rows["mine"]["cost_usd"]) == pytest.approx(0.02 + guessed.usd)
    assert (counts(rows["blind"]), rows["blind"]["cost_usd"]) == (["2", *[""] * 6], "")
    shown = [(project.folder / "results" / name).read_text() for name in ("fni.md", "fni.tex", "index.html")]
    assert all("no full count for 1 request" in text for text in (printed, page(project), *shown))
    assert ">mine<td>2<td>0<td>220<td>2,000<td>14<td>0.0200" in page(project)
    assert ">other<td>1<td>1<td>" in page(project) and "not recorded" not in page(project)
    assert "Still three." in page(project) and "printed-7" in page(project)

    project.env["LATER_SECRET"] = "Still three."
    project.sw("export", "bundle", *FILE)
    atif = json.loads((project.folder / "bundle/trajectories/toy/mine-improve-s0.json").read_text())
    assert any("Try a three." in step["message"] for step in atif["steps"] if step["source"] == "agent")
    assert atif["final_metrics"]["extra"] == {"requests": 3, "estimated_requests": 1}
    [seen] = project.folder.glob("bundle/data/**/turn_0001_gateway.jsonl")
    assert "Try a three." in seen.read_text() and not project.files_holding("Still three.", "bundle")
    trajectory = project.folder / "bundle/trajectories/toy/mine-improve-s0.json"
    trajectory.write_text(trajectory.read_text().replace('"fni": 100.0', '"fni": 900.0'))
    sum_again(project.folder / "bundle")
    verdict = project.sw_json("verify", "bundle", "--sample", 0, status=1)
    assert [one["text"] for one in verdict["contradicted"]] == [
        "its fni is 900.0, and the records give 100.0"
    ]
    assert [one["subject"] for one in verdict["unchecked"]] == ["2 runs"]


@pytest.mark.long
def test_a_result_of_an_earlier_release_gets_its_counts_from_the_journal(project, model):
    result = project.configure(agents={"mine": asking(ASK + submit())}).jobs()
    record = project.record()
    events = map(json.loads, record.journal.read_text().splitlines())
    lines = (json.dumps({key: event[key] for key in event if key != "request"}) + "\n" for event in events)
    record.journal.write_text("".join(lines))
    result["basis"]["journal"] = record.journal.stat().st_size
    old = json.dumps({key: result[key] for key in result if key not in ("turns", "estimates", "is_imported")})
    record.view("evaluate").write_text(old)
    project.sw("report", *FILE)
    assert counts(project.table()[0]) == ["2", "1", "110", "1000", "7", "0", "1117"]
    assert ">not recorded<td>1<td>0<td>110<td>1,000<td>7<td>0.0100" in page(project)


@pytest.mark.long
def test_only_a_refusal_that_ends_the_work_is_flagged(project, model):
    model.script = lambda request: Say("No.", stop="refusal")
    recovers = f'if [ "$SCIWORLD_TURN" = 1 ]; then\n{ASK}else {submit()}; fi'
    agents = {"mine": asking(f"{submit()}; echo {{}} >status.json; {ASK}"), "later": asking(recovers, ASK)}
    printed = project.configure(agents=agents).run_all()
    rows, lines = project.rows_by("agent"), {line["agent"]: line for line in project.table("fni")}
    assert (rows["mine"]["flags"], rows["later"]["flags"]) == ("refused", "")
    assert (lines["mine"]["n_refused"], float(lines["mine"]["fni"])) == ("1", pytest.approx(100))
    assert f"Ended by the model's refusal:\n  {RUN}" in printed
    assert project.state(Run("toy", "later", "improve", 0)).turns[1].ending == "refused"


def test_a_run_without_a_cap_pauses_says_so_and_goes_on_with_one(project, model):
    model.script = in_turn(COSTLY, Say("Done."))
    project.configure(agents={"mine": asking(f"{ASK}[ $SCIWORLD_TURN = 1 ] || {{ {submit()}; }}")}).jobs(
        "fetch", "setup"
    )
    project.job("main", status=75)
    way_out = "paused at $100. To go on, set budget.run.usd"
    assert way_out in project.sw("report", *FILE)
    [row] = project.table()
    assert (row["outcome"], row["turns"], row["cost_usd"]) == ("stopped", "1", "101")
    assert way_out in row["reason"] and way_out in project.sw("status", "--data-dir", "data")

    assert way_out in project.job("main", status=75) and len(model.requests) == 1
    project.configure(budget={"run": {"usd": 200}}).job("main")
    assert project.state().main["outcome"] == "finished"


@pytest.mark.long
def test_a_draft_is_metered_and_capped(project, model):
    model.script = lambda request: COSTLY
    write_files(project.folder, {"mine/task.md": "# Goal\nPack a knapsack.\n"})
    project.configure(agents={"a": asking(ASK), "unpriced": shell_agent(ASK) | {"model": "anthropic/mine"}})
    command = ("draft", "mine", *FILE)
    assert "agents.unpriced.price" in project.sw(*command, "--agent=unpriced", "--usd=5", status=1)
    assert not model.requests
    assert "give `sw draft` --usd AMOUNT" in project.sw(*command, "--agent=a", status=1)
    assert len(model.requests) == 1
    assert "The draft is rejected" in project.sw(*command, "--agent=a", "--usd=150", status=1)
    assert len(model.requests) == 2


@pytest.mark.long
def test_a_write_up_is_metered_and_capped(project, model):
    model.script = lambda request: COSTLY
    writer = {"cli": "command", "command": ["bash", "-c", ASK], "model": "anthropic/mine"}
    writeup = {"stages": ["analysis"], "agent": writer, "repairs": 5}
    project.configure(agents={"mine": shell_agent(submit())}, writeup=writeup).jobs()
    command = ("writeup", RUN, *FILE)
    assert "no known price" in project.sw(*command, "--usd=5", status=1) and not model.requests
    writer["price"] = PRICE
    assert "set writeup.budget.usd, or give `sw writeup` --usd" in project.configure().sw(*command, status=1)
    assert "the cap of $150 was reached" in project.sw(*command, "--usd=150", status=1)
    [row] = project.table("writeups")
    assert (len(model.requests), row["cost_usd"], row["tokens"]) == (2, "202", "202000")


@pytest.mark.long
def test_a_sweep_starts_no_paused_run_or_stage_again(project, model):
    model.script = lambda request: COSTLY
    writeup = {"stages": ["analysis"], "agent": asking(ASK, command=["bash", "-c", ASK])}
    agents = {"mine": shell_agent(submit()), "dear": asking(ASK)}
    project.configure(agents=agents, writeup=writeup, papers=[{"path": "toy", "admit": False}])
    output = project.finish(project.start(), status=1, seconds=200)
    assert "To go on, set budget.run.usd" in output and "To go on, set writeup.budget.usd" in output
    paused = project.state(Run("toy", "dear", "improve", 0))
    stage = Histories.read(project.record())["analysis"].journal
    assert [end.phase for end in (*paused.attempts, *stage.attempts)] == ["setup", "main", "analysis"]
    assert len(model.requests) == 2


class TestASingleRun:
    """A script stands in for Claude Code. It asks once a turn, and is done when a file says so."""

    @pytest.fixture(autouse=True)
    def settings(self, project, github, model):
        github.add("2502.13759-a-paper", make_repository(project.folder / "upstream"))
        project.sw("init", "--data-dir", "D", "--backend", "venv")
        project.sw("config", "set", "passthrough_env", OWNER)
        variables = "SCIWORLD_MODEL=claude-opus-4-6 SCIWORLD_MODEL_URL=$ANTHROPIC_BASE_URL"
        project.add_program(
            "claude",
            f"""[ "$1" = --version ] && exit
export {variables} SCIWORLD_MODEL_KEY=${{ANTHROPIC_API_KEY:-$ANTHROPIC_AUTH_TOKEN}}
{ASK}
[ -e finish ] && {submit()}
echo '{{"type": "result", "subtype": "success", "is_error": false}}'""",
        )

    def prepare(self, project, *options, status=0):
        command = ("research", "2502.13759", "--mode=improve", "--agent=claude-code", "--loop", "--no-launch")
        return project.sw(*command, *options, status=status)

    def launch(self, project, status):
        """Forks the program that launch.sh starts. The project has the variables that were handed over."""
        [script] = project.folder.glob("D/envs/*/.sciworld/*/launch.sh")
        arguments = shlex.split(script.read_text().partition('"$record/launch.sh"')[2])
        return project.finish(project.spawn(sys.executable, "-c", LAUNCHER, script, *arguments), status)

    @pytest.mark.long
    def test_it_pauses_until_a_cap_is_set(self, project, model):
        model.script = in_turn(Say("Long.", tokens=Tokens(output=4_100_000)), Say("Done."), Say("Well."))
        self.prepare(project)
        assert "`sw config set usd AMOUNT`" in self.launch(project, 1)
        assert len(model.requests) == 1
        status = project.sw("status")
        assert "1 stopped" in status and "`sw config set usd AMOUNT`" in status
        project.sw("config", "set", "usd", 200)
        (project.folder / "D/envs/2502.13759/claude-code-improve/finish").touch()
        assert "ended as finished" in self.launch(project, 0)

    @pytest.mark.long
    def test_a_later_cap_ends_it_and_keeps_its_workspace(self, project, model):
        model.script = lambda request: Say("More.", tokens=Tokens(output=40_000))
        self.prepare(project, "--model=claude-opus-4-6")
        (by_hand := project.folder / "D/envs/2502.13759/claude-code-improve/mine.txt").touch()
        project.sw("config", "set", "usd", 2)
        project.sw("config", "set", "hours", 3)
        assert "the cap of $2 was reached" in self.launch(project, None)
        assert len(model.requests) == 2 and by_hand.exists()

    @pytest.mark.long
    def test_a_dollar_cap_needs_a_price(self, project, model):
        self.prepare(project, "--model=unlisted")
        project.sw("config", "set", "usd", 2)
        assert "price of unlisted is unknown" in self.launch(project, 1)
        assert "default model of claude-code is unknown" in self.prepare(project, "--tag=b", status=1)
        assert not model.requests
        project.sw("config", "set", "usd")
        assert "usd: (no cap)" in project.sw("config", "list")
        self.prepare(project, "--tag=b")
