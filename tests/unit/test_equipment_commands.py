"""`sw skills` and `sw mcp` on a sweep file, and skills by their addresses on GitHub."""

import json
import shlex

import pytest
from support.equipment import SKILL
from support.git_server import as_github
from support.papers import git, write_files
from typer.testing import CliRunner

from sciworld_lib.commands.application import app
from sciworld_lib.config.file_values import sweep_values
from sciworld_lib.config.user_files import read_yaml
from sciworld_lib.errors import UserError
from sciworld_lib.sweep.sweep_file import whole_sweep

FILE = """\
# Our sweep
papers: ["2502.13759"]
agents:
    a:   # the first
        cli: codex
        model: 'gpt-5.5'

    paper: { cli: paper }
seeds: 3  # for now
"""
SECRET = "k9Zq2LmX7vB4nR8tW1yC5dF3"
REPOSITORY = "https://github.com/lab/skills"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return write_files(tmp_path, {"config/config.yaml": FILE, "mine/SKILL.md": SKILL}) / "config/config.yaml"


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    """A repository whose branch `work/new` and tag `work` differ from `main`. Yields the commits."""
    root = tmp_path_factory.mktemp("github")
    folder = root / "lab/skills.git"
    plotting = SKILL.replace("tuning", "plotting")
    write_files(folder, {"skills/tuning/SKILL.md": SKILL, "skills/my plots/SKILL.md": plotting})
    (folder / "away").symlink_to(write_files(root / "private", {"SKILL.md": SKILL}))
    git(folder, "init", "-q", "-b", "main")
    commits = {}
    for branch in ("main", "work/new"):
        git(write_files(folder, {"skills/tuning/notes.md": branch}), "checkout", "-qB", branch)
        git(folder, "add", ".")
        git(folder, "commit", "-qm", branch)
        commits[branch] = git(folder, "rev-parse", "HEAD")
    git(folder, "checkout", "-q", "main")
    git(folder, "tag", "work")
    with as_github(root) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield commits


def sw(line, stdin=None):
    done = CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def planned(file, skill):
    values = read_yaml(file)
    values["agents"]["a"]["skills"] = [skill]
    return whole_sweep(values, file.parents[1])


@pytest.mark.parametrize(
    ("address", "branch", "folder"),
    [
        (f"{REPOSITORY}/tree/main/skills/tuning", "main", "tuning"),
        (f"{REPOSITORY}/tree/work/new/skills/tuning/?tab=readme#top", "work/new", "tuning"),
        ("www.github.com/lab/skills/blob/work/skills/tuning/SKILL.md?plain=1", "main", "tuning"),
        (f"{REPOSITORY}/blob/HEAD/skills/tuning/notes.md", "main", "tuning"),
        (f"{REPOSITORY}/tree/COMMIT/skills/my%20plots", "work/new", "my%20plots"),
        (
            "https://raw.githubusercontent.com/lab/skills/refs/heads/work/new/skills/tuning/SKILL.md?token=T",
            "work/new",
            "tuning",
        ),
    ],
)
def test_a_folders_address_is_pinned_to_its_commit(file, github, address, branch, folder):
    sweep = planned(file, address.replace("COMMIT", github[branch][:8]))
    [skill] = sweep.agents["a"].skills
    assert (skill.git, skill.commit) == (
        f"{REPOSITORY}/tree/{github[branch]}/skills/{folder}",
        github[branch],
    )
    # Another lab has no pins, and gets the same files.
    elsewhere = sweep_values(sweep) | {"data_dir": "other"}
    assert whole_sweep(elsewhere, sweep.project).agents == sweep.agents


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("main/skills", "holds the skills plotting, tuning"),
        ("mian/skills/tuning", "no branch or tag mian"),
        ("main/skills/none", "has no skills/none"),
        ("main/away", "has no away"),
        ("main/%2E%2E", r"has no \.\."),
    ],
)
def test_an_address_that_names_no_one_skill_is_refused(file, github, path, words):
    with pytest.raises(UserError, match=words):
        planned(file, f"{REPOSITORY}/tree/{path}")


def test_skills_are_tried_added_listed_and_removed(file, github):
    with pytest.raises(UserError, match="2 skills: plotting and tuning"):
        sw(f"skills add {REPOSITORY}/tree/main/skills")
    shown = sw(f"skills try {REPOSITORY}/tree/main/skills --name tuning")
    assert SKILL in shown and "notes.md" in shown and not (file.parents[1] / "data").exists()
    sw(f"skills add {REPOSITORY}.git?tab=readme --name tuning")
    sw(f"skills add '{REPOSITORY}/tree/main/skills/my plots'")
    assert read_yaml(file)["agents"]["a"]["skills"] == [
        {"git": f"{REPOSITORY}.git", "name": "tuning", "commit": github["main"]},
        f"{REPOSITORY}/tree/{github['main']}/skills/my%20plots",
    ]
    assert [row["name"] for row in json.loads(sw("skills list --json"))] == ["tuning", "plotting"]
    assert SKILL in sw("skills try tuning")
    with pytest.raises(UserError, match="already has a skill tuning"):
        sw("skills add mine")
    sw("skills remove tuning")
    sw("skills remove plotting")
    assert file.read_text() == FILE
    assert "Added plotting and tuning" in sw(f"skills add {REPOSITORY}/tree/main --all")


def test_a_file_keeps_its_link_mode_and_line_ends(file):
    real = file.with_name("real.yaml")
    real.write_bytes(content := FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    real.chmod(0o640)
    file.unlink()
    file.symlink_to(real)
    sw("skills add ./mine/SKILL.md")
    assert real.read_bytes() == content.replace(b"5'\r\n", b"5'\r\n        skills:\r\n          - mine\r\n")
    assert file.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    (file.parents[1] / "mine/SKILL.md").unlink()
    sw("skills remove mine")
    assert real.read_bytes() == content


def test_an_anchor_carries_no_change_to_an_agent_that_was_not_named(file):
    file.write_text(text := FILE.replace("a:  ", "a: &a").replace("seeds", "    b: {<<: *a}\nseeds"))
    with pytest.raises(UserError, match="which agent"):
        sw("skills add mine")
    with pytest.raises(UserError, match=r"carry the change to agents\.b"):
        sw("skills add mine --agent a")
    assert file.read_text() == text
    sw("skills add mine --agent a --agent b")
    assert file.read_text().count("mine") == 1
    sw("skills remove tuning --agent b")
    sw("mcp add --agent a --as c https://mcp.lab.example/mcp")
    agents = read_yaml(file)["agents"]
    assert (agents["a"]["skills"], agents["b"]["skills"]) == (["mine"], [])
    assert agents["c"] == agents["a"] | {"mcp": {"lab": {"url": "https://mcp.lab.example/mcp"}}}


NPX = {"command": ["npx", "-y", "notes"]}
URL = "https://mcp.notes.example/mcp"
JSON = '{"command": "npx", "args": ["-y", "notes"]}'


@pytest.mark.parametrize(
    ("words", "entry"),
    [
        ("notes -- npx -y notes", NPX),
        ("notes npx -y notes", NPX),
        ("notes 'npx -y notes'", NPX),
        ("claude mcp add -s user notes -- npx -y notes", NPX),
        ("'claude mcp add notes \\\n -- npx -y notes' --agent a", NPX),
        (f"claude mcp add-json notes '{JSON}'", NPX),
        (f"""'{{"mcpServers": {{"notes": {JSON},}}}}'""", NPX),
        (f"""'"notes": {JSON},'""", NPX),
        ("-", NPX),
        ("notes shared.json", NPX),
        ("notes -e A=1 B=x -- npx -y notes", NPX | {"env": {"A": "1", "B": "x"}}),
        (
            "notes -- docker run -e A -v x --agent b",
            {"command": ["docker", "run", "-e", "A", "-v", "x", "--agent", "b"]},
        ),
        (f"{URL} --tool 'read_*'", {"url": URL, "tools": ["read_*"]}),
        ("https://notes.example/sse", {"url": "https://notes.example/sse", "transport": "sse"}),
        (
            f"--transport http notes {URL} --header 'Authorization: Bearer {SECRET}'",
            {"url": URL, "transport": "http", "headers": {"Authorization": "Bearer ${NOTES_TOKEN}"}},
        ),
        (f"{URL} -H 'X-Api-Key: $MINE'", {"url": URL, "headers": {"X-Api-Key": "${MINE}"}}),
        (f"'{URL}?api_key=hunter2'", {"url": URL + "?api_key=${NOTES_API_KEY}"}),
        (f"{URL}/{SECRET}/x", {"url": URL + "/${NOTES_TOKEN}/x"}),
        (f"notes -e LAB={SECRET} -- s", {"command": ["s"], "env": {"LAB": "${LAB}"}}),
        ("notes -e X=exported-secret -- s", {"command": ["s"], "env": {"X": "${LAB_TOKEN}"}}),
        (
            "notes -e OPENAI_API_KEY=xxx -- s",
            {"command": ["s"], "env": {"OPENAI_API_KEY": "${NOTES_OPENAI_API_KEY}"}},
        ),
        (f"notes -- s --api-key {SECRET}", {"command": ["s", "--api-key", "${NOTES_API_KEY}"]}),
        (f"notes -- s --token={SECRET}", {"command": ["s", "--token=${NOTES_TOKEN}"]}),
        (f"notes -- uvx s@{'a1' * 20}", {"command": ["uvx", f"s@{'a1' * 20}"]}),
    ],
)
def test_a_server_as_people_share_it(file, monkeypatch, words, entry):
    monkeypatch.setenv("LAB_TOKEN", "exported-secret")
    write_files(file.parents[1], {"shared.json": f'{{"servers": {{"notes": {JSON}, "other": {JSON}}}}}'})
    said = sw(f"mcp add {words}", stdin=f'{{"notes": {JSON}}}')
    assert read_yaml(file)["agents"]["a"]["mcp"] == {"notes": entry}
    assert SECRET not in said
    sw("mcp remove notes")
    assert file.read_text() == FILE


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mcp add notes", "Give a name and then"),
        ("mcp add notes docker run -e A", "-e may be meant for the server"),
        ("mcp add db -- s postgres://me:hunter2@db/x", "holds a password"),
        (f"mcp add notes {URL} -e A=1", "takes no env"),
        (f"mcp add '{JSON}'", "has no name"),
        ("mcp add '{\"notes\": '", "Copy it again"),
        (f"mcp add {URL} --agent paper", "takes no mcp"),
        (f"mcp add {URL} --as 'two words'", "Nothing was changed"),
        ("mcp remove notes", "It has none"),
        ("skills add https://me:hunter2@github.com/lab/skills", "holds a login"),
    ],
)
def test_a_change_that_makes_no_sense_changes_nothing(file, line, words):
    with pytest.raises(UserError, match=words) as error:
        sw(line)
    assert file.read_text() == FILE and "hunter2" not in str(error.value)


def test_servers_that_were_pasted_as_json_are_edited_in_their_place(file):
    pasted = f'        mcp: {{"mcpServers": {{"my_notes": {JSON}}}}}\n'
    file.write_text(FILE.replace("5'\n", f"5'\n{pasted}"))
    sw(f"mcp add {URL}")
    sw("mcp remove my-notes")
    assert [(row["name"], row["url"]) for row in json.loads(sw("mcp list --json"))] == [("notes", URL)]
