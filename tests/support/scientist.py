"""Scripts for the model server that do research on the toy paper, and the agents that ask it."""

from support.model_server import Say, Shell
from support.papers import submit
from support.project import KEY
from support.protocols import common as server

PRICE = {"input": 10, "output": 1000, "cache_read": 1, "cache_write": 100}
AGENTS = {
    "claude": {"cli": "claude-code", "model": "claude-opus-4-6"},
    "codex": {"cli": "codex", "model": "gpt-5.5"},
}
MORE_AGENTS = {
    "gemini": {"cli": "gemini", "model": "gemini-3.1-pro-preview"},
    "opencode": {"cli": "opencode", "model": "anthropic/claude-sonnet-4-6"},
    "pi": {"cli": "pi", "model": "anthropic/claude-sonnet-4-6"},
    "evoscientist": {"cli": "evoscientist", "model": "anthropic/claude-sonnet-4-6"},
}
EVERY_AGENT = AGENTS | MORE_AGENTS
ACP_AGENTS = {
    "qwen": {"cli": "qwen", "model": "anthropic/claude-sonnet-4-6"},
    "kimi": {"cli": "kimi", "model": "anthropic/claude-sonnet-4-6"},
}
_SHARED = server.INPUT_TOKENS + server.CACHE_READ_TOKENS + server.OUTPUT_TOKENS
# These are the tokens of one request, and its dollars at PRICE.
TOKENS = {"claude": _SHARED + server.CACHE_WRITE_TOKENS, "codex": _SHARED}
DOLLARS = {"claude": 0.010, "codex": 0.009}
for _label, _like in {
    "gemini": "codex",
    "opencode": "claude",
    "pi": "claude",
    "evoscientist": "claude",
}.items():
    TOKENS[_label] = TOKENS[_like]
    DOLLARS[_label] = DOLLARS[_like]


def connect(project, model):
    project.env |= {"ANTHROPIC_BASE_URL": model.url, "OPENAI_BASE_URL": f"{model.url}/v1"}
    project.env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY[::-1]}
    project.env |= {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": KEY}


def is_reflecting(request):
    return any("The research is over" in prompt for prompt in request.prompts)


def research(*commands):
    """Runs the commands, submits, and reflects: four requests, and one for each command.

    It goes by what the conversation shows as done, so a step that was cut short is asked for again.
    """
    steps = [*commands, submit()]

    def script(request):
        if is_reflecting(request):
            return Say("Reflected.") if request.awaiting else Shell("echo It went well. >reflection.md")
        for number, command in enumerate(steps):
            if not any(f"step {number} is over" in output for output in request.tool_outputs):
                return Shell(f"{command}; echo step {number} is over")
        return Say("Submitted.")

    return script


def score_without_reflecting(project):
    """Runs the phases after `main` under a spent cap, which spares the CLI a start. Returns result.json."""
    return project.configure(budget={"run": {"requests": 1}}).jobs("test", "evaluate")


def answered(model):
    """Lists the requests that the model has answered in full, including those of helpers."""
    return [request for request in model.bill.requests if request.answered]
