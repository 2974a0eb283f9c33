"""Runs EvoSci with the prompt from standard input, and adds to its events what they lack.

Its own have no thread id, which LangChain tells a callback. The first Python starts this file again in the
one that EvoSci is installed in. The first argument holds the model's limits, for which it has no settings.
"""

import atexit
import gc
import json
import os
import shlex
import shutil
import sys
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

_INSIDE = "--inside"
_LEAST_THINKING = 1024


def start_again() -> None:
    # The first two are the workspace's, where nothing may stand in for it.
    program = shutil.which("EvoSci", path=os.environ["PATH"].split(os.pathsep, 2)[-1])
    if not program:
        sys.exit("EvoSci: command not found")
    python = [str(Path(program).resolve().with_name("python"))]
    if not os.path.exists(python[0]):
        python = shlex.split(Path(program).read_text().partition("\n")[0].removeprefix("#!"))
    os.execv(python[0], [*python, "-P", __file__, _INSIDE, *sys.argv[1:]])


def emit(kind: str, **fields: Any) -> None:
    # In one write, since EvoSci writes to the same pipe from another thread. It may have half a line out.
    os.write(1, f"\n{json.dumps({'type': kind} | fields)}\n".encode())


def watch_requests() -> None:
    base: Any = import_module("langchain_core.callbacks").BaseCallbackHandler

    class Watcher(base):  # type: ignore[misc]
        run_inline = True

        def on_chat_model_start(self, *_: Any, metadata: Any = None, **__: Any) -> None:
            emit("request", thread_id=(metadata or {}).get("thread_id"))

    watcher = ContextVar("watcher", default=Watcher())  # noqa: B039
    import_module("langchain_core.tracers.context").register_configure_hook(watcher, inheritable=True)


def tune_models(window: int | None, output: int | None, timeout: float, may_think: bool) -> None:
    models: Any = import_module("EvoScientist.llm.models")
    configure = models._apply_auto_config
    create = models.init_chat_model

    def configure_as_if_direct(*arguments: Any, **options: Any) -> None:
        """Hides the gateway's address, since behind one on the loopback it turns Claude's thinking off."""
        with patch.dict(os.environ, {"ANTHROPIC_BASE_URL": ""}):
            configure(*arguments, **options)

    def create_tuned(**options: Any) -> Any:
        # Google's client has no timeout, and counts the first try among its retries.
        is_google = options["model_provider"] == "google-genai"
        patient = {"max_retries": 0, "timeout": timeout, "stream_chunk_timeout": timeout}
        # It knows how full the window is only from the usage, for which it would not ask every server.
        options |= {"max_retries": 1} if is_google else patient | {"stream_usage": True}
        model = create(**(limited(options, output) if output else options))
        if window:
            model.profile = {**(model.profile or {}), "max_input_tokens": window}
        return model

    models.init_chat_model = create_tuned
    if may_think:
        models._apply_auto_config = configure_as_if_direct


def limited(options: dict[str, Any], output: int) -> dict[str, Any]:
    """Limits the output, and the thinking within it, since Anthropic wants room for an answer."""
    options = options | {"max_tokens": output}
    if options.get("thinking", {}).get("budget_tokens", 0) >= output:
        thinking = options.pop("thinking")
        if output // 2 >= _LEAST_THINKING:
            options["thinking"] = thinking | {"budget_tokens": output // 2}
    return options


def main() -> None:
    # Its imports make many objects that last, which the collector would go through again and again,
    # and several more times at the exit.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # It would read the first .env above the workspace, which holds every agent's keys.
    vars(import_module("dotenv"))["find_dotenv"] = lambda *_, **__: ""
    # It reads this variable once, and the agent's commands must not inherit it.
    import_module("EvoScientist.paths")
    del os.environ["XDG_CONFIG_HOME"]
    watch_requests()
    tune_models(**json.loads(sys.argv[2]))
    sys.argv = ["EvoSci", *sys.argv[3:], "--prompt", sys.stdin.read()]
    sys.exit(import_module("EvoScientist.cli").main())


if __name__ == "__main__":
    if sys.argv[1] == _INSIDE:
        main()
    else:
        start_again()
