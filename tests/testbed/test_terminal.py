"""The wizard, the picker and the live displays, in tmux."""

import json
import subprocess

from support.interpreters import spare_drawing
from support.papers import make_repository, submit
from support.project import BIN, shell_agent, wait_for


class Terminal:
    def __init__(self, project, command):
        self.project = project
        script = f"{BIN}/{command}; echo status $?; sleep 600"
        self.tmux("new-session", "-d", "-x", "120", "-y", "30", "bash", "-c", f"trap : INT; {script}")

    def tmux(self, *arguments):
        command = ["tmux", "-u", *arguments]
        return subprocess.check_output(command, env=self.project.env, cwd=self.project.folder, text=True)

    def on(self, text, *keys):
        """Types the keys once the text shows, and returns the screen."""
        screen = wait_for(lambda: text in (shown := self.tmux("capture-pane", "-p")) and shown)
        for key in keys:
            self.tmux("send-keys", key)
        return screen


def test_the_wizard(project):
    terminal = Terminal(project, "sw init")
    terminal.on("Folder for papers", "C-u", "~/my runs", "Enter")
    terminal.on("» apptainer", "Up", "Enter")
    terminal.on("» tmux", "Down", "Down", "Enter")
    terminal.on("This machine", "4 H100s", "Enter")
    terminal.on("status 0")
    stored = json.loads((project.home / ".sciworld/config.json").read_text())
    assert stored == stored | {"data_dir": f"{project.home}/my runs", "container": "venv", "session": "nohup"}
    assert project.sw("config", "get", "compute") == "4 H100s\n"


def test_a_cancelled_wizard_changes_nothing(project):
    terminal = Terminal(project, "sw init")
    terminal.on("Folder for papers", "Enter")
    terminal.on("Agents run in", "C-c")
    assert "Cancelled" in terminal.on("status 0") and list(project.home.iterdir()) == []


def test_a_prompt_is_edited(project):
    project.env["EDITOR"] = "sed -i s/invent/devise/"
    terminal = Terminal(project, "sw config")
    terminal.on("Change what?", *["Down"] * 5, "Enter")
    terminal.on("Which mode?", "Down", "Enter")
    terminal.on("Edit it", "Enter")
    terminal.on("status 0")
    assert project.sw("config", "get", "mode_innovate").startswith("# Your task: devise a method")


def test_the_picker_searches_a_thousand_papers(project, github):
    for number in range(1000):
        github.add(f"2501.{number:05}", description="FULL: Proteins")
    github.add("2502.13759", make_repository(project.folder / "upstream"), "NONE: Graph <b>nets</b>")
    project.sw("init", "--data-dir", "D")
    terminal = Terminal(project, "sw select")
    terminal.on("2501.00001 Proteins", "graphs", "Enter")
    assert "Proteins" not in terminal.on("Nothing matches 'graphs'", "BSpace")
    terminal.on("» 2502.13759 Graph <b>nets</b>", "Enter")
    terminal.on("status 0")
    assert (project.folder / "D/envs/2502.13759/source/briefing/problem.md").exists()


def test_a_sweeps_progress(project):
    project.configure(agents={"a": shell_agent(f"until [ -e go ]; do sleep 0.2; done; {submit()}")})
    spare_drawing(project.configure(papers=[{"path": "toy", "admit": False}]))
    terminal = Terminal(project, "sw sweep --configfile sweep.yaml")
    terminal.on("0/1 runs final, 1 researching")
    (project.record().workspace / "go").touch()
    screen = terminal.on("status 0")
    assert screen.count("runs final") == 1 and "+100.0" in screen
