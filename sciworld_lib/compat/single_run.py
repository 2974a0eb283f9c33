"""Sets up what `sw research` was asked for: a sweep of one run, its workspace and its launch.sh.

Everything is checked before anything is changed.
"""

import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from sciworld_lib.agents.access import Credentials
from sciworld_lib.compat import sessions
from sciworld_lib.compat.settings import PROMPT_FILES, compute_text, read_instruction
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.binds import Bind, distinct
from sciworld_lib.config.budget import Budget, Recovery
from sciworld_lib.config.loader import image_name
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.plugins import abilities_of, default_clis, model_clis, runtimes
from sciworld_lib.config.providers import CLOUDS, KNOWN_PROVIDERS, cloud_problem, served
from sciworld_lib.config.run import Run
from sciworld_lib.config.settings import Settings, load_settings, settings_dir
from sciworld_lib.config.sweep import DEFAULT_BACKEND, Sweep
from sciworld_lib.errors import UserError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_text
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.gateway.providers import access_of
from sciworld_lib.images.image import Image
from sciworld_lib.records.layout import DataFolder, Record, archive, archive_path
from sciworld_lib.records.turns import Usage
from sciworld_lib.runs.phases.runner import run_phase
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.hardware import GPU_VARIABLES
from sciworld_lib.sandboxes.network import adopt_network
from sciworld_lib.sweep import preflight
from sciworld_lib.tasks.catalogue import Catalogue
from sciworld_lib.tasks.sources import copies
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.tasks.workspace import build_workspace
from sciworld_lib.text import say

_UNKNOWN_COMPUTE = (
    "See what this machine offers with `nproc` and `nvidia-smi`, and leave room for other people."
)
_SCRIPT = """\
#!/usr/bin/env bash
# Works on one run until it is final. Run it again to carry on after any interruption.
# Exit status: 0 finished, 1 not finished, 75 someone else has the run, 128+N signal N.
record={record}
# The variables that `sw research` handed over. Credentials stay on disk no longer than this.
if [ -f "$record/launch.env" ]; then
    . "$record/launch.env"
    rm -f "$record/launch.env"
fi
# Last come the names of those variables, which every later start needs too.
exec {python} -P -m sciworld_lib.launching.launcher "$record/launch.sh" {turns} {names}
"""
# These variables describe one shell or terminal, or have names that a shell can't export.
_OF_A_SHELL = re.compile(r"_|(OLD)?PWD|SHLVL|TERM|TMUX\w*|STY|WINDOW|BASH\w*|SHELLOPTS|E?UID|PPID|.*\W.*")


@dataclass(frozen=True)
class Request:
    """Describes one run. `prompts` has its own texts, by their names in a sweep file, and `compute`."""

    paper_id: str
    agent: str
    mode: str
    settings: Settings
    model: str | None = None
    tag: str | None = None
    path: Path | None = None
    env: str | None = None
    turns: int = 1
    prompts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.agent, self.mode, self.tag)))

    @property
    def run(self) -> Run:
        return Run(self.paper_id, self.agent, self.mode, 0)

    @property
    def record(self) -> Record:
        if self.path:
            return Record.beside(self.path)
        return Record(DataFolder(self.settings.data_folder()).paper(self.paper_id).records / self.name)

    def check_agent(self, *, setup_only: bool) -> None:
        """Refuses a CLI or a model that can't run. A workspace alone may be named after any agent."""
        cli = self.agent
        if not (cli in model_clis() or (setup_only and cli and clean_tag(cli) == cli)):
            raise UserError(f"The agent is {cli!r}. Expected one of {', '.join(model_clis())}.")
        if self.model and self.model.startswith("-"):
            raise UserError(f"The model is {self.model!r}. Expected a name such as claude-opus-4-6.")
        if setup_only:
            return
        found = served(cli, self.model, has_base_url=False)
        if not abilities_of(cli).is_metered(self.model):
            return
        if found.cloud:
            if problem := cloud_problem(cli, found):
                raise UserError(f"The model is {self.model!r}, but {problem}")
        elif not abilities_of(cli).provider and not (found.model and found.api in KNOWN_PROVIDERS):
            providers = ", ".join((*KNOWN_PROVIDERS, *CLOUDS))
            raise UserError(f"{cli} needs --model PROVIDER/MODEL, with one of {providers}.")

    def sweep(self) -> Sweep:
        settings = self.settings
        backend = _choose_backend(self.env or settings.container, settings)
        data_dir = _images_home(settings)
        has_image = BACKENDS[backend].has_image
        stored = {name: read_instruction(file) for name, file in PROMPT_FILES.items()}
        prompts = {name: text for name, text in (stored | self.prompts).items() if text is not None}
        binds = distinct(list(_present_binds(settings.bind_paths)))
        network = [settings.network] if isinstance(settings.network, str) else settings.network
        return Sweep(
            project=Path.cwd(),
            data_dir=data_dir,
            records_dir=data_dir,
            results_dir=data_dir,
            papers={self.paper_id: Paper(self.paper_id, self_report=True, network=network)},
            agents={self.agent: Agent(self.agent, self.agent, self.model)},
            modes=[self.mode],
            seeds=[0],
            backend=backend,
            image=Image.for_single_runs(backend, data_dir, self.agent).default if has_image else None,
            base_image=None,
            budget=settings.capped(Budget(turns=sys.maxsize)),
            usd=None,
            recovery=Recovery(),
            compute=prompts.pop("compute", "") or compute_text() or _UNKNOWN_COMPUTE,
            prompts=prompts,
            org=settings.org,
            bind_paths={bind.inside: bind.host for bind in binds},
            writable_binds=[bind.inside for bind in binds if bind.is_writable],
            confine=settings.confine,
            container_args=settings.container_args,
            passthrough_env=settings.passthrough_env,
        )


def require_price(sweep: Sweep, spent: Usage) -> None:
    """Refuses a dollar cap that has no price to count by.

    The price of a CLI's default model is known only once the model has answered.
    """
    [agent] = sweep.agents.values()
    if agent.is_unmetered and (caps := preflight.caps_on_requests(sweep.budget)):
        raise UserError(
            f"The setting {caps[0]} can't be enforced, as the gateway can't see what {agent.cli} spends. "
            f"Take that cap away with `sw config set {caps[0]}`, and give `sw config set hours AMOUNT`."
        )
    if not sweep.budget.usd or spent.usd or has_price(agent):
        return
    model = agent.model or f"the default model of {agent.cli}"
    raise UserError(
        f"The setting usd is {sweep.budget.usd:g}, but the price of {model} is unknown, so the cap can't be "
        "enforced. Start a run whose --model has a list price, or take the cap away with `sw config set usd` "
        "and give `sw config set hours AMOUNT`."
    )


def _present_binds(entries: list[str]) -> Iterator[Bind]:
    for bind in (Bind.parse(entry, Path.cwd()) for entry in entries):
        if os.path.exists(bind.host):
            yield bind
        else:
            say(f"bind_paths names {bind.host}, which does not exist. It is left out.")


def build_image(env: str | None, base: str | None = None, *, force: bool = False, agent: str = "") -> str:
    """Builds the image unless it is there, makes it the one that single runs use, and returns its name."""
    settings = load_settings()
    backend = _choose_backend(env or settings.container or DEFAULT_BACKEND, settings)
    if not BACKENDS[backend].has_image:
        raise UserError(f"The {backend} backend has no image. Give --env with a container backend.")
    base = image_name(backend, base, Path.cwd())
    image = Image.for_single_runs(backend, _images_home(settings), agent, base)
    if problem := preflight.runtime_problem(image):
        raise UserError(problem)
    if force or not image.exists():
        say(f"Building {image.name}, which takes some minutes. Its log is {image.log}.")
        adopt_network(Path.cwd())
        image.build()
    image.make_default()
    return image.name


def _images_home(settings: Settings) -> Path:
    return settings.data_folder() if settings.data_dir else settings_dir().absolute()


def _choose_backend(backend: str, settings: Settings) -> str:
    """Checks the name. `container` stands for the runtime of the settings, or else the first on PATH."""
    if backend == "container":
        installed = next(filter(shutil.which, runtimes()), "")
        backend = settings.container if settings.container in runtimes() else installed
        if not backend:
            raise UserError(f"None of {', '.join(runtimes())} is on PATH. Install one, or use --env venv.")
    if backend not in BACKENDS:
        problem = f"{backend} is no backend" if backend else "No backend is set"
        raise UserError(f"{problem}. Give --env with {', '.join(BACKENDS)}, or run `sw init`.")
    return backend


def clean_tag(tag: str | None) -> str | None:
    if not tag or not tag.strip():
        return None
    if not (cleaned := re.sub(r"[^\w.]", "-", tag.strip()).strip("-")):
        raise UserError(f"The tag {tag!r} has no letter or digit. Choose another.")
    return cleaned


def retry_delay() -> float:
    text = os.environ.get("SCIWORLD_RETRY_DELAY") or str(Recovery.first_wait)
    if not re.fullmatch(r"\d+(\.\d*)?", text) or not math.isfinite(float(text)):
        raise UserError(f"SCIWORLD_RETRY_DELAY is {text!r}. Set it to a number of seconds.")
    return float(text)


def build_workspace_only(request: Request, catalogue: Catalogue, *, overwrite: bool) -> None:
    """Builds a workspace for someone else to work in, with no record and no launch.sh."""
    _check_target(request.record, request.env, overwrite)
    source = _obtain_source(request, catalogue)
    _make_way(request.record)
    rewrite = request.env is not None and request.env in BACKENDS and not BACKENDS[request.env].remaps_paths
    build_workspace(source, request.record.workspace, request.mode, rewrite=rewrite, is_control=False)
    say(f"The workspace is {request.record.workspace}.")


def set_up(request: Request, catalogue: Catalogue, *, overwrite: bool, launch: bool) -> str | None:
    """Builds the workspace and launch.sh. With `launch`, it starts the run and returns its session's name."""
    record = request.record
    sweep = request.sweep()
    manager = sessions.choose_manager(request.settings.session) if launch else None
    _check_machine(sweep, is_launched=launch)
    _check_target(record, sweep.backend, overwrite)
    session = None
    if manager:
        session = sessions.session_name(request.paper_id, record, has_own_path=bool(request.path))
        if manager != "nohup" and sessions.has_session(session):
            raise UserError(f"A session named {session} already exists. End it, or choose another --tag.")
    _obtain_source(request, catalogue)
    _make_way(record)
    sweep = replace(sweep, described={"tag": request.tag, "session_manager": manager, "session": session})
    run_phase(sweep, request.run, record, "setup")
    # The user may still prepare the workspace by hand.
    record.inventory.unlink(missing_ok=True)
    _write_script(request, sweep, is_detached=launch)
    say(f"The workspace is {record.workspace}.")
    if manager and session:
        sessions.detach(record, manager, session)
        say(f"To follow it: sw logs -f {record.workspace if request.path else record.name}")
    else:
        say(f"To start it, here or in a Slurm job: bash {record.launch('sh')}")
    return session


def _obtain_source(request: Request, catalogue: Catalogue) -> Source:
    """Fetches the source unless it is there, and refuses one that no run could be measured against."""
    paper_id = request.paper_id
    source = Source(request.record.paper.source)
    if not source.exists:
        say(f"Fetching {paper_id} into {source.root} ...")
        copies.fetch(Paper(paper_id), catalogue, source.root, request.record.paper.coefficients)
    elif (other := source.origin.get("arxiv_id", paper_id)) != paper_id:
        raise UserError(f"{source.root} holds the paper {other}, not {paper_id}. Choose another --path.")
    source.measurable_anchor()
    return source


def _check_target(record: Record, backend: str | None, overwrite: bool) -> None:
    workspace = record.workspace
    if backend and (problem := preflight.folder_problem(backend, workspace)):
        raise UserError(f"The workspace would be {workspace}, and {problem}. Choose another --path or tag.")
    if workspace in (record.paper.source, record.paper.coefficients) or workspace.name.startswith("."):
        raise UserError(f"A workspace can't be named {workspace.name}. Choose another --path.")
    if not _is_taken(record):
        return
    is_workspace = (workspace / "status.json").is_file() and (workspace / "READMEs").is_dir()
    if not is_workspace and not record.journal.exists():
        raise UserError(
            f"{workspace} exists and is no workspace. Move it, or choose another --tag or --path."
        )
    if who := sessions.holder(record):
        raise UserError(f"{workspace} is in use by {who}. Let that end or stop it, or choose another --tag.")
    if not overwrite:
        script = record.launch("sh")
        resume = f" `bash {script}` carries it on." if script.exists() and record.journal.exists() else ""
        raise UserError(f"{workspace} already exists.{resume} For a new run, give --tag or --overwrite.")


def _check_machine(sweep: Sweep, *, is_launched: bool) -> None:
    [agent] = sweep.agents.values()
    # This refuses a wrong SCIWORLD_RETRY_DELAY while the user is still here.
    retry_delay()
    require_price(sweep, Usage())
    if problem := preflight.program_problem(sweep, agent):
        raise UserError(problem)
    if BACKENDS[sweep.backend].has_image:
        image = Image.of(sweep)
        if problem := preflight.runtime_problem(image):
            raise UserError(problem)
        if not image.exists():
            own = "" if agent.cli in default_clis() else f" --agent {agent.cli}"
            raise UserError(
                f"There is no image {image.name}. Build it with `sw build --env {sweep.backend}{own}`."
            )
    # A launch.sh that is started later may run on another machine, and finds out there.
    if is_launched and (problem := preflight.confinement_problem(sweep)):
        raise UserError(f"{problem} For single runs, that is `sw config set confine false`.")
    if problem := preflight.credentials_problem(sweep, agent):
        if is_launched:
            raise UserError(problem)
        say(problem)


def _is_taken(record: Record) -> bool:
    path = record.workspace
    return record.journal.exists() or (os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())))


def _make_way(record: Record) -> None:
    if _is_taken(record) or record.folder.exists():
        archived = archive_path(record)
        archive(record, archived)
        say(f"The earlier run is now in {archived}.")


def _write_script(request: Request, sweep: Sweep, *, is_detached: bool) -> None:
    """Writes launch.sh, and beside it the sweep and the variables that it reads."""
    record = request.record
    agent = sweep.agents[request.agent]
    variables = Credentials.find(sweep, agent).variables
    script = _SCRIPT.format(
        record=shlex.quote(str(record.folder)),
        python=shlex.quote(sys.executable),
        turns=request.turns,
        names=shlex.join(variables),
    )
    lines = []
    if is_detached:
        # A tmux server has the variables of whoever started it, so a detached run is given all of ours.
        access = access_of(agent)
        lines = [f"unset {name}\n" for name in (*access.keys, access.address, *GPU_VARIABLES)]
        ours = {name: text for name, text in os.environ.items() if text and not _OF_A_SHELL.fullmatch(name)}
        variables = variables | ours
    lines += [f"export {name}={shlex.quote(text)}\n" for name, text in variables.items()]
    write_text(record.launch("json"), sweep.dumps())
    guarded.write(record.folder, "launch.env", os.fsencode("".join(lines)), 0o600)
    guarded.write(record.folder, "launch.sh", os.fsencode(script), 0o700)
