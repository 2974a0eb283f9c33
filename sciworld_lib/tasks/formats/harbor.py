"""Harbor's tasks, and so AutoLab's: task.toml, instruction.md, environment/, tests/ and solution/."""

import posixpath
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from sciworld_lib.config.user_files import read_text
from sciworld_lib.errors import UserError
from sciworld_lib.files.atomic import write_json, write_text
from sciworld_lib.images import dockerfile
from sciworld_lib.sandboxes.spec import CONTEXT, VERIFIERS_CONTEXT, Spec
from sciworld_lib.tasks.formats import base
from sciworld_lib.tasks.formats.harbor_container import Container
from sciworld_lib.tasks.formats.settings import Settings
from sciworld_lib.tasks.sources.source import Source

_CONFIG = "task.toml"
_INSTRUCTION = "instruction.md"
_VERIFIER = "tests/test.sh"
_SOLUTION = "solution/solve.sh"
_APP = "/app"
_HARBORS_OWN = {"/tests": "eval/train/tests", "/solution": "scripts/solution", "/logs": "logs"}
_TAKEN = ("/tmp", "/proc", "/sys", "/dev", "/home/user", *_HARBORS_OWN)
_ALWAYS_AN_ARTIFACT = "/logs/artifacts"
_MAY_HOLD_WORK = ("/root", "/opt", "/srv", "/mnt", "/media")
_VERIFIER_SECONDS = 600  # This is Harbor's default.
_COLLECT_SECONDS = 60  # So is this.
_LEAST_MAX_MEMORY = 8192  # In megabytes. The agent's CLI shares the task's memory.
# In a spec, this stands for the hash of a Dockerfile's folder until `convert` has copied that folder.
_UNHASHED = "due"
_NETWORK_KEYS = ("network_mode", "allowed_hosts")
_KNOWN_KEYS = {
    "agent": ("timeout_sec", "user", *_NETWORK_KEYS),
    "verifier": ("timeout_sec", "user", "env", "environment", "environment_mode", "collect", *_NETWORK_KEYS),
    "solution": ("env",),
}
# A script that does one of these needs a writable system. The anchor finds out about any other that does.
_CHANGES_THE_SYSTEM = re.compile(
    r"(?m)^[^#\n]*(\b(apt-get|apt|dpkg|apk|yum|dnf)\s[^\n&|;]*\b(install|add)\b|\b(curl|wget)\b.*\|\s*(ba)?sh\b)"
)
# The harness's own programs need these in a verifier's image.
_WITH_PYTHON = """
USER root
RUN command -v bash && command -v python3 || \\
    { apt-get update && apt-get install -y --no-install-recommends python3; }
"""


class Harbor(base.Format):
    name = "Harbor"
    rank = 1
    signs = (_CONFIG, _INSTRUCTION)

    def spec(self) -> Spec:
        self._refuse_unsupported()
        self.need(_INSTRUCTION, "it is what the agent is told")
        self.need(_VERIFIER, "a task needs a verifier, which writes its reward")
        main = self._main
        named = {_APP, *(main.steps.folders if main.steps else ())}
        spec = Spec(
            self.name,
            self._settings(),
            is_sealed=True,
            floor=0.0 if (self.folder / _SOLUTION).is_file() else None,
            env=main.env,
            mounts={self._work_folder or _APP: "method"} | _HARBORS_OWN,
            recipe=_UNHASHED if main.steps or main.image else "",
            folders=sorted(named - {self._work_folder or _APP, *_HARBORS_OWN}),
            service=main.service(self._workdir),
            verifier=self._separate_verifier(),
            notes=self._notes(),
        )
        is_needed = spec.service or spec.verifier or self._shows_a_need_for_root()
        return spec.with_writable_system() if is_needed else spec

    def convert(self, target: Path) -> Spec:
        spec = self.spec()
        self._copy_environment(target / CONTEXT)
        self._copy_verifier(target)
        if spec.floor is not None:
            self.copy("solution", self.files("solution"), target / _HARBORS_OWN["/solution"])
            env = (f"{name}={value}" for name, value in self._config.variables("solution.env").items())
            solve = ("env", f"--chdir={self._workdir}", *env, "bash", "/solution/solve.sh")
            base.add_script(target, "scripts/method.sh", *solve)
        base.add_pages(
            target,
            "harbor.md",
            instruction=self._instruction,
            workdir=self._workdir,
            kept=self._work_folder or _APP,
            has_writable_system=spec.has_writable_system,
            skills=self._main.value("skills_dir", str),
        )
        base.add_contract(target, ["task"], "solution", "reward")
        verifier = spec.verifier
        if self._verifiers_container:
            verifier = verifier | {"recipe": Source(target / VERIFIERS_CONTEXT).content_hash()}
        return replace(
            spec,
            recipe=spec.recipe and Source(target / CONTEXT).content_hash(),
            off_limits=["/logs/verifier", *(f"/tests/{path}" for path in self.files("tests"))],
            verifier=verifier,
        )

    def _copy_environment(self, context: Path) -> None:
        self.copy_whole("environment", context, ".dockerignore")
        if self._main.steps:
            text = read_text(self._main.folder / dockerfile.NAME)
        else:
            text = f"FROM {self._main.image or 'scratch'}\nWORKDIR {self._workdir}\n" + "".join(
                f'COPY ["{path.name}", "{path.name}"]\n' for path in sorted(context.iterdir())
            )
        write_text(context / dockerfile.NAME, text)

    def _copy_verifier(self, target: Path) -> None:
        self.copy("tests", self.files("tests"), target / _HARBORS_OWN["/tests"])
        base.add_program("harbor_verifier.py", target / "eval/train/evaluate.py")
        task = {"workdir": self._verifiers_workdir, "env": self._config.variables("verifier.env")}
        write_json(target / "eval/train/task.json", task)
        base.add_evaluator(target, "train")
        if own := self._verifiers_container:
            self.copy_whole("tests", target / VERIFIERS_CONTEXT, ".dockerignore")
            text = f"FROM {own.image}\n" if own.image else read_text(own.folder / dockerfile.NAME)
            write_text(target / VERIFIERS_CONTEXT / dockerfile.NAME, text + _WITH_PYTHON)

    @cached_property
    def _config(self) -> Settings:
        return Settings(self.folder / _CONFIG, self.toml(_CONFIG, "it has the task's limits"))

    @cached_property
    def _instruction(self) -> str:
        return read_text(self.folder / _INSTRUCTION).strip()

    @cached_property
    def _main(self) -> Container:
        return Container(self.folder / "environment", self._config, "environment")

    @cached_property
    def _is_separate(self) -> bool:
        mode = self._config.value("verifier.environment_mode", str)
        has_settings = self._config.value("verifier.environment", dict) is not None
        if mode not in (None, "separate", "shared") or (mode == "shared" and has_settings):
            expected = (
                "separate, since there is a [verifier.environment]" if has_settings else "separate or shared"
            )
            raise self._config.wrong("verifier.environment_mode", expected)
        return mode == "separate" or has_settings

    @cached_property
    def _of_tests(self) -> Container:
        return Container(self.folder / "tests", self._config, "verifier.environment")

    @cached_property
    def _verifiers_container(self) -> Container | None:
        """A separate verifier's container, if that has an image of its own and not the task's."""
        has_image = self._is_separate and (self._of_tests.image or self._of_tests.steps)
        return self._of_tests if has_image else None

    @property
    def _verifiers_section(self) -> str:
        """The section of task.toml that describes the container in which the verifier runs."""
        has_own = self._config.value("verifier.environment", dict) is not None
        return "verifier.environment" if has_own else "environment"

    @property
    def _verifiers_workdir(self) -> str:
        if given := self._config.value(f"{self._verifiers_section}.workdir", str):
            return posixpath.join("/", given)
        return self._verifiers_container.workdir if self._verifiers_container else self._workdir

    def _separate_verifier(self) -> dict[str, Any]:
        if not self._is_separate:
            return {}
        own = self._verifiers_container
        hooks = self._config.tables("verifier.collect", short_for="command")
        return {
            "artifacts": self._artifacts(),
            "collect": [
                {
                    "command": hook.values["command"],
                    "timeout_sec": hook.number("timeout_sec") or _COLLECT_SECONDS,
                }
                for hook in hooks
            ],
            "collected_in": self._workdir,
            "env": (own.compose.env if own else {})
            | self._config.variables(f"{self._verifiers_section}.env"),
            "service": own.service(self._verifiers_workdir) if own else {},
            "recipe": _UNHASHED if own else "",
        }

    def _artifacts(self) -> list[dict[str, Any]]:
        artifacts: dict[str, list[str]] = {_ALWAYS_AN_ARTIFACT: []}
        for entry in self._config.tables("artifacts", short_for="source"):
            source = posixpath.normpath(posixpath.join(self._workdir, entry.values["source"]))
            artifacts[source] = list(map(str, entry.value("exclude", list) or []))
        return [{"source": source, "exclude": patterns} for source, patterns in artifacts.items()]

    def _shows_a_need_for_root(self) -> bool:
        users = (self._config.value(f"{section}.user", object) for section in ("agent", "verifier"))
        if any(str(user) in ("root", "0") for user in users) or not self._work_folder:
            return True
        scripts = (self.folder / path for path in (_VERIFIER, _SOLUTION))
        texts = (file.read_bytes().decode(errors="replace") for file in scripts if file.is_file())
        return any(map(_CHANGES_THE_SYSTEM.search, texts))

    def _notes(self) -> list[str]:
        notes = self._main.notes()
        if self._is_separate:
            notes += self._of_tests.notes()
        elif self._config.value("verifier.collect", list):
            notes.append("`verifier.collect` is passed over, as the verifier shares the agent's files")
        if not self._instruction:
            notes.append(f"{_INSTRUCTION} is empty, so an agent is given no task")
        if self._main.value("skills_dir", str):
            notes.append("the skills of `skills_dir` are named in the prompt, and not installed in the CLI")
        for section, known in _KNOWN_KEYS.items():
            keys = self._config.value(section, dict) or {}
            notes += (f"`{section}.{key}` is passed over" for key in keys if key not in known)
            if str(keys.get("user", "root")) not in ("root", "0"):
                notes.append(f"`{section}.user` is passed over")
        if isinstance(self._network("verifier"), list):
            notes.append("the verifier gets the whole network in place of its list of hosts")
        return list(dict.fromkeys(notes))

    @cached_property
    def _workdir(self) -> str:
        return _APP if self._main.workdir == "/" else self._main.workdir

    @property
    def _work_folder(self) -> str | None:
        """The folder on which the workspace's method/ is mounted. It is None for one of the system's own."""
        path = PurePosixPath(self._workdir)
        top = f"/{path.parts[1]}"
        is_taken = any(map(path.is_relative_to, _TAKEN))
        if is_taken or not re.fullmatch(r"(/\w[\w.-]*)+", self._workdir):
            raise UserError(f"{self.folder} works in {self._workdir}, which can't be mounted; use {_APP}")
        if self._workdir in dockerfile.SYSTEM_FOLDERS and top not in _MAY_HOLD_WORK:
            return None
        return self._workdir if top in dockerfile.SYSTEM_FOLDERS else top

    def _refuse_unsupported(self) -> None:
        if self._config.value("steps", object):
            raise UserError(f"{self._config.file} asks for several steps (steps), which a sweep can't give")
        self._main.refuse_unsupported()
        if self._is_separate:
            self._of_tests.refuse_unsupported()

    def _settings(self) -> dict[str, Any]:
        config = self._config
        settings: dict[str, Any] = {
            "network": self._network("agent"),
            "test_network": bool(self._network("verifier")),
            "evaluator_time": f"{config.amount('verifier.timeout_sec') or _VERIFIER_SECONDS}s",
        }
        if seconds := config.amount("agent.timeout_sec"):
            settings["agent_time"] = f"{seconds}s"
        # One job runs both containers, so it gets the larger of their limits.
        sections = ("environment", self._verifiers_section)
        if cpus := max(config.amount(f"{one}.cpus") or 0 for one in sections):
            settings["cpus"] = cpus
        gpus = [config.amount(f"{one}.gpus") for one in sections] + [self._main.compose.gpus or None]
        if any(count is not None for count in gpus):
            settings["gpus"] = max(count or 0 for count in gpus)
        sizes = (config.amount(f"{one}.memory_mb") or config.size(f"{one}.memory") or 0 for one in sections)
        if memory := max(sizes):
            settings |= {"memory": f"{memory}M", "max_memory": f"{max(4 * memory, _LEAST_MAX_MEMORY)}M"}
        return settings

    def _network(self, phase: str) -> bool | list[str]:
        container = self._verifiers_section if phase == "verifier" else "environment"
        for section in (phase, container):
            match self._config.value(f"{section}.network_mode", str):
                case "public":
                    return True
                case "no-network":
                    return False
                case "allowlist":
                    hosts = self._config.value(f"{section}.allowed_hosts", list)
                    return list(map(str, hosts)) if hosts else False
                case str():
                    raise self._config.wrong(f"{section}.network_mode", "public, no-network or allowlist")
        return self._config.value(f"{container}.allow_internet", bool) is not False
