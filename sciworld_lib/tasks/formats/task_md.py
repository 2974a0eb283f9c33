"""Agentic Scientist's tasks: task.md, evaluate.py, program_0/, and evaluate_final.py if there is one."""

import ast
import posixpath
from functools import cached_property
from pathlib import Path

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_json
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.tasks.formats import base, task_contract
from sciworld_lib.tasks.formats.rubrics import read_rubrics, section
from sciworld_lib.tasks.sources.source import DOWNLOAD, is_within

BRIEF = "task.md"
EVALUATOR = "evaluate.py"
FINAL = "evaluate_final.py"
PROGRAM = "program_0"
PROGRAM_SPEC = f"{PROGRAM}/program_spec.toml"
_REQUIREMENTS = "requirements.txt"
_DRAFT = "; `sw draft` has an agent write it"
_NOT_THE_EVALUATORS = (PROGRAM, "normalization")


def defines_handle(program: bytes) -> bool:
    """Tells whether a Python program defines, assigns or imports `handle` at its top level."""
    try:
        statements = ast.parse(program).body
    except (SyntaxError, ValueError):
        # The task's Python may be newer than this one.
        return b"def handle(" in program
    for statement in statements:
        match statement:
            case ast.FunctionDef(name="handle") | ast.AnnAssign(target=ast.Name(id="handle")):
                return True
            case ast.Assign(targets=[ast.Name(id="handle")]):
                return True
            case ast.ImportFrom(names=names) if any((one.asname or one.name) == "handle" for one in names):
                return True
    return False


class TaskMd(base.Format):
    name = "task.md"
    rank = 2
    signs = (BRIEF,)

    def spec(self) -> Spec:
        self.need(EVALUATOR, f"a task needs an evaluator{_DRAFT}")
        brief = self.brief()
        rubrics = read_rubrics(self.folder, brief)
        entry = self._entry_point()
        in_prose = [one for one in rubrics if one["description"] and one.keys() == {"id", "description"}]
        judged = {"name": "rubrics", "brief": brief, "entry": entry, "rubrics": in_prose}
        self._contract.require_evaluators(EVALUATOR, FINAL)
        self._contract.final_terms()  # This refuses terms that are wrong.
        return Spec(
            self.name,
            judged=judged if in_prose else {},
            answerer=f"method/{entry}" if self._answers_requests(entry) else "",
            notes=self._contract.notes(),
        )

    def convert(self, target: Path) -> Spec:
        spec = self.spec()
        self._contract.check_hashes()
        brief = self.brief()
        entry = self._entry_point()
        files = self.imported()
        program = [path.removeprefix(f"{PROGRAM}/") for path in files if is_within(path, PROGRAM)]
        self.copy(PROGRAM, program, target / "method")
        files = [path for path in files if not is_within(path, *_NOT_THE_EVALUATORS)]
        self.copy(".", (path for path in files if not self.is_held_out(path)), target / "eval/train/task")
        base.add_program("task_md_evaluator.py", target / "eval/train/evaluate.py")
        rubrics = read_rubrics(self.folder, brief)
        write_json(target / "eval/train/task.json", {"program": f"method/{entry}", "rubrics": rubrics})
        base.add_evaluator(target, "train", "train")
        if FINAL in files:
            self.copy(".", filter(self.is_held_out, files), target / "eval/test/task")
            base.add_evaluator(target, "test", "test")
            if self._contract.file.is_file():
                write_json(target / "eval/test/terms.json", self._contract.final_terms())
            if spec.answerer:
                base.add_program("candidate_proxy.py", target / "eval/test/candidate_proxy.py")
        if _REQUIREMENTS in files:
            base.add_script(target, DOWNLOAD, "python3", "-I", "eval/train/evaluate.py", "packages")
        base.add_pages(
            target,
            "task_md.md",
            brief=brief,
            entry=entry,
            rubrics=rubrics,
            answers_requests=bool(spec.answerer),
            has_packages=_REQUIREMENTS in files,
            constraints=section(brief, "Constraints").strip(),
        )
        base.add_contract(target, ["task"], "program", "combined_score")
        return spec

    @cached_property
    def _contract(self) -> task_contract.TaskContract:
        return task_contract.TaskContract.read(self.folder)

    def brief(self) -> str:
        if not (text := read_text(self.need(BRIEF, "it states the problem")).strip()):
            raise UserError(f"{self.folder / BRIEF} is empty, so the agent would have no task")
        return text

    def imports(self, name: str) -> bool:
        return super().imports(name) and name != "results"

    def imported(self) -> list[str]:
        """Lists the task's files without .env and its like, which no agent may see."""
        files = [path for path in super().imported() if "/." not in path]
        return base.without_ignored(files, self.folder / ".agentic_task_ignore", at_any_depth=True)

    def is_held_out(self, path: str) -> bool:
        """Tells whether only the held-out evaluator gets the file."""
        if path == task_contract.NAME:
            # The contract has the final random streams, so it is shown only to an evaluator that reads it.
            file = self.folder / EVALUATOR
            return not file.is_file() or path.encode() not in file.read_bytes()
        is_final_data = is_within(path, "resources/final", self._contract.final_root)
        # An editor's backup of the final evaluator is held out too.
        return is_final_data or path.lstrip("#").startswith(Path(FINAL).stem)

    def _answers_requests(self, entry: str) -> bool:
        """Tells whether the final evaluation keeps the program apart, and asks it through `handle`."""
        if not all((self.folder / name).is_file() for name in (task_contract.NAME, FINAL)):
            return False
        return self._contract.asks_by_requests or defines_handle((self.folder / PROGRAM / entry).read_bytes())

    def _entry_point(self) -> str:
        """Returns the path of the program's entry point, below program_0/."""
        values = self.toml(PROGRAM_SPEC, f"it names the entry point of the program to improve on{_DRAFT}")
        match values.get("code_root", "src"), values.get("entrypoint"):
            case str(root), {"path": str(path)}:
                entry = posixpath.normpath(f"./{root}/{path}")
            case _:
                raise UserError(
                    f"{self.folder / PROGRAM_SPEC} has no entry point; set path under [entrypoint]"
                )
        if entry.startswith("..") or not (self.folder / PROGRAM / entry).is_file():
            raise UserError(
                f"{self.folder / PROGRAM_SPEC} names the entry point {entry}, which is not in {PROGRAM}/"
            )
        return entry
