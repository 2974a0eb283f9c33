"""A FIRE-Bench task: a folder of benchmark/papers/ in the user's checkout."""

import ast
import os
from functools import lru_cache
from pathlib import Path

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.extras.fire_bench.claims import CONCLUSION, EXPERIMENT, METRIC, MOST_CHARACTERS, ROW
from sciworld_lib.files.atomic import write_text
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.tasks.formats import base
from sciworld_lib.tasks.sources.source import Source, evaluator

_HERE = Path(__file__).absolute().parent
_INSTRUCTION = "instruction/instruction.txt"
_DATA_NOTE = "dataset.txt"
# These count from the root of the checkout.
_TASKS = "benchmark/papers"
_ANSWERS = "eval/RAGChecker/utils.py"
_UTILS = "utils"
_HELPER = "llm_inference.py"
# The helper asks Gemini at a fixed address, which would pass the gateway by.
_FIXED_ADDRESS = 'f"https://generativelanguage.googleapis.com'
_GATEWAYS_ADDRESS = "f\"{os.environ['GOOGLE_GEMINI_BASE_URL']}"


class FireBench(base.Format):
    name = "FIRE-Bench"
    rank = 5
    signs = (_INSTRUCTION,)
    has_method = False

    @classmethod
    def suite_at(cls, folder: Path) -> list[Path]:
        return sorted(path.parents[1] for path in folder.glob(f"{_TASKS}/[!.]*/{_INSTRUCTION}"))

    def spec(self) -> Spec:
        self._instruction()
        judged = {"name": "claims", "question": self._answer("query"), "truth": self._answer("gt")}
        return Spec(
            self.name,
            # The true conclusion is no program, so an admission would have nothing to try.
            {"admit": False},
            is_sealed=True,
            given=["data", _UTILS],
            judged=judged,
            is_scored_by_judge=True,
            has_experiments=True,
            hides_scores=True,
        )

    def convert(self, target: Path) -> Spec:
        spec = self.spec()
        data = self._data()
        self.copy("data", data, target / "data")
        self._copy_utils(target / _UTILS)
        (target / "method").mkdir()
        base.add_script(target, evaluator("train"), "echo", "Only the sweep's judge scores this task.")
        has_note = (self.folder / _DATA_NOTE).is_file()
        base.add_pages(
            target,
            _HERE / "pages.md",
            instruction=self._instruction(),
            has_data=bool(data),
            data_note=read_text(self.folder / _DATA_NOTE).strip() if has_note else "",
            conclusion=CONCLUSION,
            most=f"{MOST_CHARACTERS:,}",
        )
        base.add_contract(target, [EXPERIMENT], ROW, METRIC, has_method=self.has_method)
        return spec

    def imported(self) -> list[str]:
        """Lists the task's own files, and those of the checkout that all tasks share."""
        own = [_INSTRUCTION, *self.files(_DATA_NOTE), *(f"data/{path}" for path in self._data())]
        shared = [_ANSWERS, *(f"{_UTILS}/{path}" for path in self._utils())]
        root = os.path.relpath(self._checkout, self.folder.resolve())
        return own + [f"{root}/{path}" for path in shared if (self._checkout / path).is_file()]

    @property
    def _checkout(self) -> Path:
        return (self.folder.resolve() / "../../..").resolve()

    def _instruction(self) -> str:
        if not (text := read_text(self.need(_INSTRUCTION, "it states the question")).strip()):
            raise UserError(f"{self.folder / _INSTRUCTION} is empty, so the agent would have no task")
        return text

    def _data(self) -> list[str]:
        return [path for path in self.files("data") if not _is_hidden(path)]

    def _utils(self) -> list[str]:
        files = Source(self._checkout / _UTILS).files()
        return [path for path in files if path.endswith(".py") and not _is_hidden(path)]

    def _copy_utils(self, target: Path) -> None:
        """Copies the helpers, and makes their requests go to the gateway."""
        texts = {path: read_text(self._checkout / _UTILS / path) for path in self._utils()}
        if _HELPER in texts:
            texts[_HELPER] = texts[_HELPER].replace(_FIXED_ADDRESS, _GATEWAYS_ADDRESS)
        for path, text in texts.items():
            write_text(target / path, text)
        ours = (_HERE / "programs/package.py").read_text("utf-8")
        write_text(target / "__init__.py", ours + texts.get("__init__.py", ""))

    def _answer(self, name: str) -> str:
        """Returns this task's entry in one of the dicts of the benchmark's evaluation."""
        file = self._checkout / _ANSWERS
        if not file.is_file():
            raise UserError(
                f"{file} is missing: it has the true conclusions. Keep the task in a whole checkout"
            )
        task = self.folder.resolve().name
        try:
            text = _dicts(read_text(file)).get(name, {}).get(task)
        except (SyntaxError, ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{file} can't be read without running it: {error}") from None
        if not isinstance(text, str) or not text.strip():
            raise UserError(f"{file} has no text for {task} in its dict `{name}`")
        return text.strip()


def _is_hidden(path: str) -> bool:
    """Tells whether a name in the path begins with a dot, as that of a file with keys does."""
    return "/." in f"/{path}"


@lru_cache(maxsize=1)
def _dicts(code: str) -> dict[str, dict[object, object]]:
    """Reads the questions and the true conclusions from a module, which is never run."""
    found: dict[str, dict[object, object]] = {}
    for statement in ast.parse(code).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="query" | "gt" as name)], value=ast.Dict() as value):
                found[name] = ast.literal_eval(value)
    return found
