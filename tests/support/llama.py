"""A real llama.cpp server with SmolLM2-135M, which tests/testbed/model-install has put in the test bed."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.project import KEY, ROOT, wait_for

MODEL = "smollm2-135m"
_TEMPLATE = ROOT / "tests/testbed/model-template.jinja"
# After each answer, the log has the fresh input, the output, and all tokens but the answer's last.
_ANSWERED = re.compile(
    r"prompt eval time =.* / +(\d+) tokens.*\n.* eval time =.* / +(\d+) tokens.*\n"
    r".*total time = .*\n.*stop processing: n_tokens = (\d+)"
)


def command(window: int, *, is_slow: bool = False) -> list[str]:
    """It answers one request at a time, on one core."""
    testbed = Path(os.environ["SCIWORLD_TESTBED"])
    # MKL reads the prompts, and takes no notice of --threads.
    words = ["/usr/bin/env", "MKL_NUM_THREADS=1", testbed / "bin/llama-server"]
    words += ["--model", testbed / "model.gguf", "--alias", MODEL, "--fit", "off", "--no-warmup"]
    words += ["--host", "127.0.0.1", "--port", "$PORT", "--offline"]
    words += ["--threads", "1", "--threads-batch", "1", "--parallel", "1", "--flash-attn", "off"]
    # This build converts half-precision numbers in software, which would take most of its time.
    if not is_slow:
        words += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
    return list(map(str, [*words, "--ctx-size", window, "--jinja", "--chat-template-file", _TEMPLATE]))


@contextmanager
def started(log: Path, window: int) -> Iterator[str]:
    """Runs the server as a user would for `base_url`, with `KEY`, and yields its address."""
    argv = [word.replace("$PORT", "0") for word in command(window)]
    with log.open("wb") as output:
        env = {"HOME": str(log.parent), "LLAMA_API_KEY": KEY}
        process = subprocess.Popen(argv, env=env, stdout=output, stderr=output)

    def addresses():
        assert process.poll() is None, log.read_text()
        return re.findall(r"listening on (http://127\.0\.0\.1:\d+)\n", log.read_text())

    with process:
        try:
            yield f"{wait_for(addresses)[0]}/v1"
        finally:
            process.kill()


def has_begun_a_request(log: str) -> bool:
    return "processing task" in log


def overflows(log: str) -> int:
    return len(re.findall(r"send_error: .* exceeds the available context size", log))


def counts(log: str) -> dict[str, int]:
    """Counts the requests that it has answered and their tokens, under the column names of runs.tsv."""
    answers = [list(map(int, numbers)) for numbers in _ANSWERED.findall(log)]
    return {
        "requests": len(answers),
        "input_tokens": sum(fresh for fresh, _, _ in answers),
        "cached_tokens": sum(held + 1 - fresh - output for fresh, output, held in answers),
        "output_tokens": sum(output for _, output, _ in answers),
    }
