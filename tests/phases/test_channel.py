"""The listener against a scripted Slack, one round at a time."""

import shutil
from dataclasses import replace

import pytest
from support.papers import submit, write_files
from support.project import KEY, Project, shell_agent
from support.slack_server import ADA, CHANNEL, TOKEN, scripted_slack

from sciworld_lib.commands.doctor.channel import tried
from sciworld_lib.config.loader import load_sweep
from sciworld_lib.records import side_files
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.sandboxes.network import PROXIES
from sciworld_lib.sweep.channel import listener as listening
from sciworld_lib.sweep.channel.bookmark import Bookmark
from sciworld_lib.sweep.channel.listener import Listener
from sciworld_lib.sweep.channel.outbox import Outbox, Post
from sciworld_lib.sweep.controls import begin_call
from sciworld_lib.sweep.notices import Notifier


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A project whose run of seed 0 is set up, whose run of seed 1 is final, and which has a third."""
    project = Project(tmp_path_factory.mktemp("channel") / "project", forks=True)
    project.configure(agents={"a": shell_agent(submit(3))}, seeds=3)
    project.jobs("fetch", "setup")
    project.jobs(run=project.first_run._replace(seed=1))
    yield project
    project.close()


@pytest.fixture
def slack(monkeypatch):
    with scripted_slack() as server:
        for name in (*PROXIES, "SLACK_BOT_TOKEN", "OPENAI_API_KEY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("SCIWORLD_SLACK_API", server.url)
        yield server


@pytest.fixture
def sweep(prepared, tmp_path, slack):
    shutil.copytree(prepared.folder, tmp_path / "lab", symlinks=True)
    write_files(tmp_path / "lab", {".env": f"SLACK_BOT_TOKEN={TOKEN}\nOPENAI_API_KEY={KEY}\n"})
    channel = {"slack": CHANNEL, "senders": [ADA], "poll": "1h"}
    sweep = load_sweep(prepared.config | {"channel": channel}, tmp_path / "lab")
    begin_call(sweep, [])
    return sweep


@pytest.fixture
def listener(sweep, slack):
    listener = Listener(sweep)
    listener.poll()
    assert f"{listener.number} stop RUN" in slack.sent.pop()["text"]
    return listener


def record(sweep):
    return DataFolder(sweep.records_dir).record(next(sweep.runs()))


def told(sweep):
    return list(side_files.messages(record(sweep)).values())


def answers(listener, slack, *texts):
    for text in texts:
        slack.write(text.replace("####", listener.number))
    listener.poll()
    found = [one["text"] for one in slack.sent]
    slack.sent.clear()
    return found


def test_each_command_is_answered(sweep, slack, listener):
    record(sweep).log.write_text("".join(f"line {number}\n" for number in range(50)))
    texts = ("Status", "log S0", "table", "figure", "#### Tell s0: “Go on”", "#### stop s0.", "#### hm")
    status, log, table, figure, tell, stop, unknown = answers(listener, slack, *texts)
    assert "3 runs" in status and "s1: finished, FNI +100.0" in status
    assert "line 49" in log and "line 29" not in log
    assert "FNI +100.0" in table and "leaderboard" in figure and len(slack.uploads) == 1
    assert "gets the message" in tell and told(sweep) == ["Go on"]
    assert "Told toy/a-improve-s0 to stop" in stop
    assert list(sweep.records_dir.rglob("stop")) == [record(sweep).stop]
    assert "status [PART]" in unknown
    assert "again" in answers(listener, slack, "#### resume s0")[0] and not record(sweep).stop.exists()
    assert "Told toy/a-improve-s0 and toy/a-improve-s2" in answers(listener, slack, "#### STOP ALL")[0]


def test_only_a_senders_clear_command_to_this_sweep_acts(sweep, slack, listener, capsys):
    stop = f"{listener.number} stop s0"
    slack.write(stop, user="U0EVE")
    slack.write(stop, bot_id="B2")
    slack.write(stop, subtype="channel_topic")
    other = int(listener.number) % 9000 + 1000 + 1
    assert answers(listener, slack, f"{other} stop s0", "stop by my office", "help me with this") == []
    assert "slack:U0EVE is ignored" in capsys.readouterr().err
    found = answers(
        listener, slack, "stop s0", "#### stop toy", "#### stop", "#### tell a go", "#### tell s1 go"
    )
    assert len(found) == 5 and all("Nothing was done" in one for one in found) and stop in found[0]
    assert not list(sweep.records_dir.rglob("stop")) and not list(sweep.records_dir.rglob("inbox"))


def test_a_command_that_lacks_the_number_first_is_answered_with_what_to_type(sweep, slack, listener):
    long = "tell s0: " + "word " * 100 + "end"
    typed = {
        long: long,
        "stop all runs": "stop all",
        "tell #### s0: go": "tell s0: go",
        "stop ####": "stop RUN",
    }
    for answer, meant in zip(answers(listener, slack, *typed), typed.values(), strict=True):
        assert "Nothing was done" in answer and f"\n{listener.number} {meant}" in answer
    assert not told(sweep) and not record(sweep).stop.exists()


def test_without_senders_there_is_only_news(sweep, slack):
    listener = Listener(replace(sweep, channel=replace(sweep.channel, senders=[])))
    Notifier(sweep).send("a budget is spent", "It is.")
    [news] = answers(listener, slack, "status") + answers(listener, slack, "#### stop s0")
    assert "A budget is spent.\nIt is." in news and not record(sweep).stop.exists()


def test_history_edits_and_stale_commands_are_not_run(sweep, slack, monkeypatch):
    listener = Listener(sweep)
    slack.write(f"{listener.number} tell s0 old", ago=4000)
    assert len(answers(listener, slack, "#### tell s0 just before")) == 1
    message = slack.write(f"{listener.number} tell s0 one")
    listener.poll()
    message |= {"text": f"{listener.number} tell s0 edited", "edited": {"user": ADA}}
    Listener(sweep).poll()
    assert told(sweep) == ["one"]

    replace(Bookmark.load(sweep), latest=1000).save(sweep)
    slack.messages.clear()
    slack.write(f"{listener.number} stop s0", ago=13 * 3600)
    assert "more than 12 hours old" in answers(listener, slack)[-1] and not record(sweep).stop.exists()


def test_a_backlog_of_pages_and_threads_is_run_in_order(sweep, slack, listener):
    thread = slack.messages[0]["ts"]
    for number in range(9):
        slack.write(f"{listener.number} tell s0 {number}", **({"thread_ts": thread} if number % 2 else {}))
    Listener(sweep).poll()
    assert told(sweep) == list("012345678")
    assert [one.get("thread_ts") for one in slack.sent[:2]] == [None, thread]


@pytest.mark.parametrize("writes", range(5))
def test_a_kill_at_any_write_neither_loses_nor_repeats_a_message(sweep, slack, listener, monkeypatch, writes):
    left = iter(range(writes))

    def dying(write):
        def counted(*arguments):
            if next(left, None) is None:
                raise SystemExit
            write(*arguments)

        return counted

    slack.write(f"{listener.number} tell s0 once")
    with monkeypatch.context() as patch:
        patch.setattr(Bookmark, "save", dying(Bookmark.save))
        patch.setattr(Outbox, "put", dying(Outbox.put))
        patch.setattr(listening.Listener, "flush", dying(listening.Listener.flush))
        with pytest.raises(SystemExit):
            listener.poll()
    [answer] = answers(Listener(sweep), slack)
    assert "gets the message" in answer or "has the message" in answer
    assert told(sweep) == ["once"]


def test_what_goes_out_is_masked_inert_and_bounded(sweep, slack, listener):
    record(sweep).log.write_text(f"{'x' * 150}{KEY}\n<!channel> @here <@U1> ``` \x1b[2J {TOKEN}\n")
    Outbox(sweep).put("long", Post("é" * 9000))
    long, log, _ = answers(listener, slack, "log s0", f"#### tell s0 use {TOKEN}")
    assert len(long.encode()) < 4000 and "cut short" in long
    assert not any(part in log for part in (KEY[:8], TOKEN, "<", "@here", "\x1b")) and log.count("```") == 2
    assert told(sweep) == [f"use {'*' * len(TOKEN)}"]
    assert not [file for file in sweep.records_dir.rglob("*.json") if TOKEN in file.read_text()]


def test_an_outage_is_said_once_and_backed_off_from_and_loses_nothing(sweep, slack, listener, capsys):
    slack.failures["chat.postMessage"] = (429, {"ok": False, "error": "ratelimited"})
    assert answers(listener, slack, "#### tell s0 one") + answers(listener, slack, "#### stop s0") == []
    assert record(sweep).stop.exists()
    slack.failures["conversations.history"] = (200, "a proxy's page")
    listener.poll()
    slack.calls.clear()
    assert answers(listener, slack, "#### tell s0 two") == [] and slack.calls == []
    said = capsys.readouterr().err
    assert (said.count("can't send messages"), said.count("can't take commands")) == (1, 1)
    slack.failures = {"files.getUploadURLExternal": (200, {"ok": False, "error": "missing_scope"})}
    *others, figure = answers(Listener(sweep), slack, "figure")
    assert len(others) == 3 and "can't be sent" in figure and told(sweep) == ["one", "two"]


@pytest.mark.parametrize("place", [".env", "before_job"])
def test_the_doctor_tries_the_channel_through_the_sites_proxy(sweep, slack, monkeypatch, place):
    # Nothing can listen at this address, so only the proxy gets there.
    monkeypatch.setenv("SCIWORLD_SLACK_API", "http://127.0.0.2:1")
    [finding] = tried(sweep)
    assert finding.status == "problem" and "can't be reached" in finding.message
    if place == ".env":
        write_files(sweep.project, {".env": f"SLACK_BOT_TOKEN={TOKEN}\nHTTP_PROXY={slack.url}\n"})
    else:
        sweep = replace(sweep, site=replace(sweep.site, before_job=[f"export http_proxy={slack.url}"]))
    assert [finding.status for finding in tried(sweep)] == ["ok"] and len(slack.sent) == 1
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-wrong-0000")
    assert "invalid_auth" in next(tried(sweep)).message
