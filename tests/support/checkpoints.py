"""An agent whose every request costs one dollar, and that waits for the harness after each evaluation."""

from support.chat_model import ChatModel
from support.model_server import Say, Tokens
from support.papers import DONE
from support.project import KEY, shell_agent, wait_for

EVALUATE = "bash scripts/evaluate_train.sh"
_SPEND = """spend() {
printf '{"model": "%s", "messages": [{"role": "user", "content": "Go on."}]}' "$SCIWORLD_MODEL" |
curl -fsS -H "authorization: Bearer $SCIWORLD_MODEL_KEY" -d @- "$OPENAI_BASE_URL/chat/completions" >/dev/null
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
        # The sleep puts the edit and the scores into different ticks of the kernel's clock.
        f"spend; {edit}; sleep 0.03; {_until(f'paid{number}')}; {EVALUATE}; {_until(number)}"
        for number, edit in enumerate(edits, 1)
    )
    return paying(project, model, "\n".join([*steps, "spend", last, DONE]))


def _until(name):
    """A file in .git makes no two checkpoints differ."""
    return f"until [ -e .git/go-{name} ]; do sleep 0.05; done"


def _wait(project, job, kind, number, field="event"):
    wait_for(lambda: sum(field in one for one in project.events(kind)) >= number or job.poll() is not None)


def let_on(project, job, evaluations, points):
    """Lets the agent evaluate once its dollar is counted, and go on once any copy is made."""
    for number in range(1, evaluations + 1):
        _wait(project, job, "usage", number, "request")
        (project.record().workspace / f".git/go-paid{number}").touch()
        _wait(project, job, "checkpoint_kept" if number <= max(points) else "progress", number)
        (project.record().workspace / f".git/go-{number}").touch()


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
