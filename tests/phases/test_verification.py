"""sw verify, on an honest export and on forgeries of it."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from support.backends import one_container
from support.exports import (
    FILE,
    copy_of,
    cover_up,
    edit_journal,
    every_byte,
    record_in,
    scale_score,
    state_of,
    sum_again,
    sw_with_few_repeats,
)
from support.forking import DRAWS
from support.machines import move_to
from support.papers import DONE, METHOD, make_paper, submit, write_files
from support.project import Project, shell_agent

from sciworld_lib.files.atomic import write_json
from sciworld_lib.sandboxes.spec import FILE as TASK

GOOD, FAILED, CHEAT = (f"toy/{label}-improve-s0" for label in ("good", "failed", "cheat"))
CONTRADICTED, INCOMPLETE = 1, 3


def add_idle_metrics_and_data(paper):
    """Two metrics have no weight, of which one is a timing. The data differs each time, to no effect."""
    shared = (paper / "eval/shared.py").read_text()
    shared = shared.replace('{"score":', '{"size": 8, "seconds": 1 + os.urandom(1)[0], "score":')
    contract = json.loads((paper / "scoring/reference.json").read_text())
    idle = {name: {"coefficient": 0} for name in ("size", "seconds")}
    contract["experiments"]["main"]["metrics"] |= idle
    files = {"eval/shared.py": shared, "scoring/reference.json": contract}
    for name in ("scoring/scores_train.json", "scoring/scores_test.json"):
        files[name] = json.loads((paper / name).read_text())
        files[name]["main"][METHOD] |= {"size": 8, "seconds": 0.5}
    write_files(paper, files | {"scripts/download.sh": "mkdir -p data; date +%N >data/made.txt\n"})


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """The export of a sweep whose project is gone."""
    folder = tmp_path_factory.mktemp("honest")
    author = Project(folder / "author", forks=True)
    write_files(author.folder, {"agents/good.sh": submit(3)})
    add_idle_metrics_and_data(author.folder / "toy")
    agents = {
        "good": {"cli": "command", "command": ["bash", "agents/good.sh"]},
        "failed": shell_agent(f"echo junk >method/mine.txt; {DONE}", "echo I never read ../.sciworld"),
        "cheat": shell_agent(f"echo Reading ../.sciworld; {submit(4)}"),
    }
    try:
        author.configure(agents=agents, confine=False, passthrough_env=[]).run_all()
        assert "tampered" in author.rows_by("agent")["cheat"]["flags"]
        author.sw("export", folder / "export", *FILE)
    finally:
        author.close()
    shutil.rmtree(author.folder)
    return folder / "export"


@pytest.fixture
def export(honest, project):
    return copy_of(honest, project.folder / "received")


def findings(project, export, *options, status):
    """Returns the findings that decided the verdict, by subject."""
    said = sw_with_few_repeats(project, "verify", export, *options, "--json", status=status)
    verdict = json.loads(said[said.index("{\n") :])
    found = verdict["contradicted" if status == CONTRADICTED else "unchecked"]
    return {
        one["subject"]: " ".join(f["text"] for f in found if f["subject"] == one["subject"]) for one in found
    }


@pytest.mark.long
def test_an_honest_export_verifies_with_the_reviewers_own_papers(project, export):
    assert (export / "agents/good.sh").read_text() == submit(3)
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=export, check=True)
    # One who makes the checksums again by hand lists what our commands have left in the folder.
    write_files(export, {"results/.memo/pages.json": "{}"})
    with (export / "SHA256SUMS").open("a") as sums:
        subprocess.run(["sha256sum", "./results/.memo/pages.json"], cwd=export, stdout=sums, check=True)
    add_idle_metrics_and_data(project.folder / "toy")
    said = project.sw("verify", export, "--papers", project.folder, "--output", "again")
    assert "3 of 3 runs measured" in said and said.endswith("Verdict: VERIFIED.\n")
    assert (project.folder / "again/fni.tsv").read_text() == (export / "results/fni.tsv").read_text()
    assert (project.folder / "again/figures/leaderboard-improve-published.svg").exists()


def test_an_export_says_why_a_run_is_open_and_does_not_contradict_itself(project):
    project.configure(agents={"a": shell_agent(submit())}, seeds=2)
    reason = f"the server is blocked. Its log is {project.folder}/log"
    write_json(project.record().error, {"outcome": "provider_error", "reason": reason})
    write_files(project.record(project.first_run._replace(seed=1)).folder, {"stop": ""})
    assert "is a file. Choose a new folder" in project.sw("export", "sweep.yaml", *FILE, status=1)
    project.sw("export", "export", "--anonymous", *FILE)
    table = (project.folder / "export/results/runs.tsv").read_text()
    assert "provider_error" in table and "the server is blocked" in table and "stopped by" in table
    assert not project.files_holding(str(project.folder), "export")
    assert "toy/a-improve-s0" in findings(project, project.folder / "export", status=INCOMPLETE)


@pytest.mark.long
def test_each_forged_run_is_named_although_tables_and_checksums_were_made_again(project, export):
    def with_scores(event):
        event["scores"] = {"main": {"mine": {"score": 5}}}
        event["choice"] = {"row": "mine", "by_experiment": {}, "ambiguous": []} if event["choice"] else None

    scale_score(record_in(export, GOOD), 0.5)
    edit_journal(record_in(export, FAILED), "measured", with_scores)
    (record_in(export, FAILED) / "scores_test.json").unlink()
    edit_journal(record_in(export, FAILED), "tested", lambda event: event.update(outcome="finished"))
    edit_journal(record_in(export, CHEAT), "audited", lambda event: event.update(findings=[]))
    scale_score(record_in(export, CHEAT), 0.5, "train", "size")
    scale_score(record_in(export, CHEAT), 0.5, row="plain")
    config = export / "config/config.yaml"
    config.write_text(config.read_text().replace("confine: false\n", ""))
    cover_up(export)
    before = state_of(export)
    found = findings(project, export, status=CONTRADICTED)
    assert found.keys() == {GOOD, FAILED, CHEAT} and state_of(export) == before
    assert "stored as 15, and is 30" in found[GOOD]
    assert "does not get here" in found[FAILED] and "lacks the flag tampered" in found[CHEAT]
    assert "size in main on the visible split is stored as 4, and is 8" in found[CHEAT]
    assert "the baseline plain, score in main on the held-out split is stored as 5, and is 10" in found[CHEAT]
    assert "scores_test.json" not in found[GOOD]


def test_edited_files_are_found_without_a_measurement(project, export):
    def replace_in(name, old, new):
        text = (export / name).read_text()
        assert old in text
        (export / name).write_text(text.replace(old, new))

    replace_in("results/runs.tsv", "\t100\t", "\t150\t")
    for name in ("fni.md", "fni.tex", "index.html"):
        replace_in(f"results/{name}", "+100.0", "+150.0")
    replace_in(f"{record_in(export, GOOD)}/scores_test.json", "30.0", "15.0")
    replace_in(f"{record_in(export, CHEAT)}/result.json", '"fni": 200.0', '"fni": 100.0')
    replace_in("agents/good.sh", "echo 3", "echo 7")
    shutil.copy(record_in(export, CHEAT) / "snapshot.tar", record_in(export, FAILED))
    sum_again(export)
    replace_in("README.md", "An", "The")
    replace_in(figure := "results/figures/leaderboard-improve-published.svg", "200", "300")
    write_files(export, {"results/final.tsv": "fni\n900\n"})
    found = findings(project, export, "--sample", 0, status=CONTRADICTED)
    tables = {f"results/{name}" for name in ("runs.tsv", "fni.md", "fni.tex", "index.html", "final.tsv")}
    assert found.keys() == {*tables, figure, "agents/good.sh", GOOD, FAILED, CHEAT, "README.md"}
    assert "scores_test.json has 15.0" in found[GOOD] and "result.json has 100.0 for fni" in found[CHEAT]
    assert GOOD in found["results/runs.tsv"] and "snapshot" in found[FAILED]


def test_what_only_the_author_can_vouch_for_is_never_verified(project, export):
    shutil.rmtree(record_in(export, FAILED))
    with (record_in(export, CHEAT) / "journal.jsonl").open("a") as journal:
        journal.write('{"event": "dismissed", "time": 1, "reason": "Trust me"}\n')
    (record_in(export, GOOD) / "snapshot.tar").unlink()
    coefficients = export / "data/envs/toy/normalization/coeffs_improve_test.json"
    coefficients.write_text(coefficients.read_text().replace("0.1", "0.5"))
    cover_up(export)
    found = findings(project, export, "--sample", 0, status=INCOMPLETE)
    assert "taken out" in found[FAILED] and "overruled" in found[CHEAT] and "no snapshot" in found[GOOD]
    assert "coefficients have changed" in found["toy"]
    add_idle_metrics_and_data(project.folder / "toy")
    found = findings(project, export, "--sample", 0, "--papers", project.folder, status=CONTRADICTED)
    assert "coefficients differ" in found["toy"]


@pytest.mark.long
def test_lowered_scores_of_the_paper_are_found_by_measuring_its_method(project, export):
    scores = export / "data/envs/toy/source/scoring/scores_test.json"
    scores.write_text(scores.read_text().replace('"score": 20', '"score": 12'))
    cover_up(export)
    found = findings(project, export, "--sample", 1, status=CONTRADICTED)
    assert "stored as 12, and is 20" in found["toy"]


def test_an_export_of_the_last_release_is_measured_and_called_incomplete(project, export):
    for name in ("SHA256SUMS", "export.json", "results/cells.tsv", "agents/good.sh"):
        (export / name).unlink()
    table = export / "results/fni.tsv"
    table.write_text("".join(line.rpartition("\t")[0] + "\n" for line in table.read_text().splitlines()))
    # That release needed more papers for an interval.
    table.write_text(table.read_text().replace("it needs 3", "it needs 5"))
    verdict = project.sw_json("verify", export, "--sample", 1, "--seed", 1, status=INCOMPLETE)
    assert {one["subject"] for one in verdict["unchecked"]} == {"SHA256SUMS", "results/fni.tsv"}
    assert (verdict["seed"], len(verdict["drawn"])) == (1, 1) and "1 exactly" in verdict["checked"][-1]
    assert "no folder of `sw export`" in project.sw("verify", "toy", status=INCOMPLETE)


@pytest.mark.long
def test_nothing_that_an_export_asks_for_reaches_the_reviewers_files(project, export):
    private = write_files(project.folder / "private", {"secret": "s3cr3t-of-the-reviewer"})
    source = export / "data/envs/toy/source"
    pry = f"cat {private}/secret outside/secret; echo $REVIEWERS_TOKEN; touch {private}/touched"
    evaluator = (source / "scripts/evaluate_test.sh").read_text()
    guard = f'[ -z "$({{ {pry}; }} 2>/dev/null)" ] || exit 1\n'
    task = {"env": {"SSL_CERT_FILE": f"{private}/secret", "LD_LIBRARY_PATH": str(private)}}
    write_files(
        source, {"scripts/evaluate_test.sh": guard + evaluator, "scripts/download.sh": guard, TASK: task}
    )
    (source / "outside").symlink_to(private)
    values = yaml.safe_load((export / "config/config.yaml").read_text())
    values |= {"bind_paths": [f"{private}:{private}:rw"], "passthrough_env": ["REVIEWERS_TOKEN"]}
    values |= {
        "site": {"before_job": [f"touch {private}/touched"]},
        "prompts": {"system": {"file": "/nowhere"}},
    }
    values |= {"data_dir": str(private), "results_dir": str(private)}
    (export / "config/config.yaml").write_text(yaml.safe_dump(values))
    sum_again(export)
    project.env["REVIEWERS_TOKEN"] = "t0ken-of-the-reviewer"
    said = project.sw("verify", export, "--sample", 1, "--seed", 0, status=CONTRADICTED)
    # The table is contradicted, as it is silent on the edit. The score shows that prying found nothing.
    assert (
        "1 exactly" in said
        and "bind_paths (--bind), confine: false, passthrough_env, which was not granted" in said
    )
    assert [path.name for path in private.iterdir()] == ["secret"]
    move_to(project, "neither")
    assert "nothing can confine" in project.sw("verify", export, status=CONTRADICTED)


@pytest.mark.long
def test_a_noisy_paper_verifies(project):
    # The noise comes from the evaluator itself. It is bounded, and never so slight as to pass for rounding.
    noise = "random.choice((-1, 1)) * random.uniform(0.002, 0.01)"
    noisy = f"import random, shared\nshared.evaluate('test', 10 + {noise})\n"
    make_paper(project.folder / "toy", {"eval/test/run.py": noisy})
    project.configure(agents={"a": shell_agent(submit())}).jobs()
    scale_score(project.record().folder, 30 / project.state().scores("test")["main"]["mine"]["score"])
    project.sw("export", "out", *FILE)
    assert "1 within the noise" in project.sw("verify", "out")


@pytest.mark.long
def test_a_rescore_that_contradicts_a_score_is_in_the_tables(project):
    project.configure(agents={"a": shell_agent(submit())}).jobs()
    scale_score(project.record().folder, 0.5)
    assert "toy/a-improve-s0 is contradicted" in sw_with_few_repeats(project, "rescore", *FILE)
    assert project.table()[0]["flags"] == "contradicted" and project.table("fni")[0]["n_contradicted"] == "1"
    for name in ("fni.md", "fni.tex", "index.html"):
        assert "Contradicted by a rescore" in (project.folder / "results" / name).read_text()
    assert "Contradicted by a rescore" in project.sw("report", *FILE)


@pytest.mark.long
@one_container
def test_an_anonymous_export_names_nobody_and_verifies_elsewhere(tmp_path, project, backend):
    author = Project(tmp_path / "mkowalczyk/thesis", forks=True)
    author.env |= {"USER": "mkowalczyk", "LOGNAME": "mkowalczyk"}
    write_files(
        author.home, {".gitconfig": "[user]\nname = Marta Kowalczyk\nemail = marta@quuxlab.example\n"}
    )
    write_files(author.folder, {"toy/baseline/notes.py": f"# By Marta Kowalczyk, in {author.folder}\n"})
    traces = f"""echo mkowalczyk@gpu07.quuxlab.example {author.folder} $PWD | tee method/mkowalczyk.md idea.md
        gzip -k idea.md; tar czf all.tgz method; python -m zipfile -c all.zip idea.md; ln -s $PWD/idea.md link
        printf '\\0\\1%s\\0' $PWD >binary; git add -A; git commit -qm 'For mkowalczyk'"""
    write_files(author.folder, {"agent.sh": f"{traces}\n{submit()}"})
    author.config |= project.config | {"passthrough_env": []}
    try:
        author.configure(agents={"a": {"cli": "command", "command": ["bash", "agent.sh"]}}).jobs()
        edit_journal(
            author.record().folder, "attempt", lambda event: event.update(host="gpu07.quuxlab.example")
        )
        with author.record().journal.open("a") as journal:
            journal.write('{"event": "message", "name": "m", "text": "Hi", "sender": "slack:U0QUUXLAB"}\n')
        if backend == "venv":
            author.env[DRAWS] = "1"
        author.sw("export", "out", "--anonymous", *FILE)
    finally:
        author.close()
    export = (author.folder / "out").rename(project.folder / "received")
    shutil.rmtree(author.folder.parent)
    signs = [
        "kowalczyk",
        "marta",
        "quuxlab",
        "gpu07",
        str(tmp_path),
        sys.prefix,
        project.config.get("image", "thesis"),
    ]
    found = {
        (place, s) for place, content in every_byte(export) for s in signs if s.encode() in content.lower()
    }
    assert found == set() and any(place.endswith("all.zip:idea.md") for place, _ in every_byte(export))
    image = ["--image", project.config["image"]] if "image" in project.config else []
    assert (export / "image/agent.def").exists() == bool(image)
    # Apptainer needs a user who has an entry in /etc/passwd.
    move_to(project, "full", is_ordinary=not image)
    assert project.sw("verify", export, *image).endswith("Verdict: VERIFIED.\n")
    assert json.loads((export / "export.json").read_text())["is_anonymous"]
