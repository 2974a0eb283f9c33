"""`sw attach` in tmux."""

from support.papers import submit
from support.project import BIN, shell_agent, wait_for

from testbed.test_terminal import Terminal

PASTED = "Two lines,\nand five"
AGENT = rf"""if grep -q five; then {submit(5)}; else
printf '\033]0;owned\007\033[2Jearlier words\nMessage 1 was delivered.\n'
until [ -e speak ]; do sleep 0.1; done; echo "later words $HF_TOKEN"
until [ -e go ]; do sleep 0.1; done; fi"""


def test_a_run_is_watched_told_and_left(project):
    project.env["HF_TOKEN"] = "hf_4f9d2c7a1b6e8053aa"
    project.configure(
        agents={"a": shell_agent(AGENT)}, passthrough_env=[*project.config["passthrough_env"], "HF_TOKEN"]
    )
    project.jobs("fetch", "setup")
    record = project.record()
    job = project.start_job("main")
    wait_for(lambda: record.log.exists() and "earlier words" in record.log.read_text())
    attach = "sw attach --data-dir data a-improve-s0"
    terminal = Terminal(project, f"{attach}; echo first $?; {BIN}/{attach}; echo second $?; {BIN}/{attach}")

    screen = terminal.on("\n>")
    assert "earlier words" in screen and "| Message 1 was delivered." in screen and "main: working" in screen
    assert "owned" not in terminal.tmux("display-message", "-p", "#T")
    (record.workspace / "speak").touch()
    terminal.on("later words ****", "keep it small", "Enter")
    terminal.on("Message 1 is waiting.")
    # The first paste is marked as one, and the second is only typed quickly.
    terminal.tmux("set-buffer", PASTED, ";", "paste-buffer", "-p")
    terminal.on("and five", "Enter")
    terminal.on("Message 2 is waiting.")
    terminal.tmux("set-buffer", "Plain\npaste\n", ";", "paste-buffer")
    terminal.on("Message 3 is waiting.", "C-c")
    wait_for(lambda: terminal.on("first 130").rstrip().endswith("\n>"))
    terminal.on("first 130", "C-d")
    # The agent must work on until the third `sw attach` is ready, or that would find the work over.
    wait_for(lambda: terminal.on("second 0").rstrip().endswith("\n>"))
    assert job.poll() is None

    (record.workspace / "go").touch()
    project.finish(job)
    terminal.on("Message 3 was delivered.")
    assert project.jobs("test", "evaluate")["fni"] == 300
    assert "final: finished" in terminal.on("status 0")
    assert list(project.state().messages.values()) == ["keep it small", PASTED, "Plain\npaste"]
