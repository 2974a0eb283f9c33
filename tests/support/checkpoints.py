"""An agent whose every request costs one dollar, and that waits for the harness after each evaluation."""

from support.chat_model import ChatModel
from support.model_server import Say, Tokens
from support.papers import DONE
from support.project import KEY, shell_agent, wait_for

EVALUATE = "bash scripts/evaluate_train.sh"
_SPEND = """spend() { python - <<'END'
import json, os, urllib.request
body = {"model": os.environ["SCIWORLD_MODEL"], "messages": [{"role": "user", "content": "Go on."}]}
headers = {"authorization": "Bearer " + os.environ["SCIWORLD_MODEL_KEY"], "content-type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
END
}"""


def paid_model():
    return ChatModel(lambda request: Say("Yes.", tokens=Tokens(1000, 0)))


def paying(project, model, script):
    """Returns an agent that has the shell function `spend`."""
    project.env["OPENAI_API_KEY"] = KEY
    settings = {"model": "gpt-4o", "base_url": f"{model.url}/v1", "price": {"input": 1000, "output": 0}}
    return shell_agent(f"{_SPEND}\n{script}") | settings | {"api_key_env": "OPENAI_API_KEY"}


def stepping(project, model, *edits, last=":"):
    """Spends a dollar, makes an edit and evaluates, for each edit. It then spends one more, and ends."""
    steps = (
        f"spend; {edit}; {EVALUATE}; until [ -e {project.shared}/go{number} ]; do sleep 0.05; done"
        for number, edit in enumerate(edits, 1)
    )
    return paying(project, model, "\n".join([*steps, "spend", last, DONE]))


def let_on(project, job, evaluations, points):
    """Lets the agent go on after each evaluation, once the copy that a point may need is made."""
    for number in range(1, evaluations + 1):
        kind = "checkpoint_kept" if number <= max(points) else "progress"
        wait_for(lambda: len(project.events(kind)) >= number or job.poll() is not None)  # noqa: B023
        (project.shared / f"go{number}").touch()


def work(project, model, points, *edits, last=":", **values):
    """Does the run up to the end of its main phase."""
    agent = stepping(project, model, *edits, last=last)
    project.configure(agents={"a": agent}, checkpoints={"usd": points}, **values).jobs("fetch", "setup")
    job = project.start_job("main")
    let_on(project, job, len(edits), points)
    project.finish(job)


def value(number):
    return f"echo {number} >method/mine.txt"


def readings(project, *columns):
    project.sw("report", "--configfile", "sweep.yaml")
    return [tuple(row[column] for column in columns) for row in project.table("checkpoints")]
