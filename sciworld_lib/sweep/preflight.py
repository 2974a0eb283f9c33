"""What would waste money or fail every run, found before the first job."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sciworld_lib.agents.access import Credentials, named_variables
from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.budget import Budget
from sciworld_lib.config.credentials import pasting_problem, variables
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError, PaperError, UserError
from sciworld_lib.gateway.caps import SAFETY, described
from sciworld_lib.gateway.prices import has_price
from sciworld_lib.images.image import Image
from sciworld_lib.images.task_image import image_for
from sciworld_lib.records.layout import DataFolder
from sciworld_lib.runs.admission.verdict import failed_checks
from sciworld_lib.sandboxes import runtime
from sciworld_lib.sandboxes.attendants import REFEREES
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sweep import judged_tasks, notices, storage
from sciworld_lib.sweep.channel import supervision
from sciworld_lib.sweep.follow_ups import agents_of, follow_ups
from sciworld_lib.sweep.plan import Plan
from sciworld_lib.tasks import software
from sciworld_lib.tasks.formats.registry import format_of
from sciworld_lib.tasks.home_paths import SAFE_PATH
from sciworld_lib.tasks.sources.ownership import ownership
from sciworld_lib.tasks.sources.source import Source
from sciworld_lib.text import one_line, some

_SCRIPT = re.compile(r"[\w./~-]+\.(py|sh|js|mjs|ts|rb|pl|jl|R)")
_IN_WORKSPACE = ("scripts/", "method/", "baseline/", "/home/user/")


def config_problems(plan: Plan) -> Iterator[str]:
    """Finds the problems that would hold on any machine."""
    sweep = plan.sweep
    for folder, key in {sweep.records_dir: "records_dir", sweep.data_dir: "data_dir"}.items():
        if set(str(folder)) & set("{}"):
            yield f"{key} is {folder}, and Snakemake reads braces as a wildcard. Choose another."
        elif _working(plan) and (problem := folder_problem(sweep.backend, folder)):
            yield f"{key} is {folder}, and {problem}. Choose another."
    yield from storage.folder_problems(sweep)
    yield from price_problems(plan)
    yield from search_problems(plan)
    yield from judged_tasks.config_problems(plan)
    for name, spec in plan.specs.items():
        if spec.mounts and not BACKENDS[sweep.backend].remaps_paths:
            yield f"{name} is a {spec.format} task, whose paths are mounted. Set a container as the backend."
    for paper in sweep.papers.values():
        if paper.path and sweep.records_dir.is_relative_to(paper.path) and format_of(Path(paper.path)):
            yield f"The task {paper.path} holds the sweep's own data. Give the task a folder of its own."
    for agent in _working(plan):
        commands = {f"mcp.{name}.command": server.command for name, server in agent.mcp.items()}
        for key, command in ({"command": agent.command} | commands).items():
            if script := _missing_script(sweep, command):
                yield f"agents.{agent.label}.{key} names {script}, which does not exist. Mend the path."


def price_problems(plan: Plan) -> Iterator[str]:
    """Finds the caps that can't hold, because a model's price is unknown or an agent has no meter."""
    sweep = plan.sweep
    for follow_up in follow_ups():
        for agent in agents_of(plan.chains_of(follow_up)):
            if agent.is_unmetered and follow_up.cap(sweep):
                yield f"A {follow_up.noun} has a dollar cap, but {_no_meter(agent)}. Cap its hours instead."
            if agent.has_model and follow_up.cap(sweep) and not (has_price(agent) or agent.is_free):
                model = agent.model or f"the default model of {agent.cli}"
                yield (
                    f"A {follow_up.noun} has a dollar cap, but {model} has no known price. "
                    "Set its `price`, or no cap."
                )
    # A request without a price would leave the whole cost of such a run unknown.
    paying = {one.label for agent in sweep.agents.values() if agent.costs_dollars for one in agent.members}
    has_metered_agents = any(one.has_model for one in sweep.members)
    # An agent without a meter may work beside those that the caps bind, if the hours bind it.
    are_caps_for_others = has_metered_agents and sweep.budget.hours
    for agent in _working(plan):
        if agent.is_unmetered and not are_caps_for_others and (caps := caps_on_requests(sweep.budget)):
            mend = "Give it a `model`, or set" if agent.abilities.runs_command else "Set"
            place = "too" if has_metered_agents else "in its place"
            yield (
                f"budget.run.{caps[0]} can't be enforced, as {_no_meter(agent)}. "
                f"{mend} budget.run.hours {place}, which does bind it."
            )
        is_exempt = agent.is_free and agent.label not in paying
        if agent.has_model and sweep.budget.usd and not (has_price(agent) or is_exempt):
            yield (
                f"budget.run.usd is {sweep.budget.usd}, but the price of agents.{agent.label}.model "
                f"({agent.model}) is unknown, so the cap can't be enforced. Set agents.{agent.label}.price, "
                "in dollars per million tokens: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}."
            )


def caps_on_requests(budget: Budget) -> list[str]:
    """Lists the caps that are set, and that only the gateway can enforce."""
    return [name for name in described(budget) if name != "hours"]


def _no_meter(agent: Agent) -> str:
    return f"the gateway can't see what {agent.label} spends"


def machine_problems(plan: Plan, is_local: bool) -> Iterator[str]:
    """Finds what this machine lacks. `is_local` says that the agents run on it."""
    sweep = plan.sweep
    agents = _working(plan)
    if plan.open:
        yield from notices.problems(sweep)
        yield from judged_tasks.machine_problems(plan)
    if plan.open or plan.chains:
        yield from supervision.problems(sweep)
    # With `before_job`, only a job knows what is on its PATH, and says so before it spends anything.
    knows_path = not sweep.site.before_job
    for agent in _working(plan, with_imported=False):
        if problem := credentials_problem(sweep, agent):
            yield problem
        if knows_path and (problem := program_problem(sweep, agent)):
            yield problem
    # A sweep that has controls starts for their sake, and each job of another agent then refuses.
    is_for_agents = agents and not sweep.only_admits and not any(agent.is_control for agent in agents)
    if is_local and is_for_agents and (problem := confinement_problem(sweep)):
        yield problem
    if agents and BACKENDS[sweep.backend].has_image:
        yield from _image_problems(plan, is_local, knows_path)
    if is_local and knows_path:
        for spec in plan.specs.values():
            if spec.referee and (problem := REFEREES[spec.referee["name"]](spec.referee, None, None).failure):
                yield problem


def _image_problems(plan: Plan, is_local: bool, knows_path: bool) -> Iterator[str]:
    sweep = plan.sweep
    image = Image.of(sweep)
    is_engine = BACKENDS[sweep.backend].is_engine
    if is_engine and not knows_path:
        return
    is_used_here = is_local or is_engine or (sweep.site.is_local("image") and not image.exists())
    if is_used_here and knows_path and (problem := runtime_problem(image)):
        yield problem
    elif sweep.image and not image.exists():
        yield f"image is {sweep.image}, which is not here. Get it, or remove the key to build one."
    else:
        for paper in (sweep.papers[paper_id] for paper_id in plan.working):
            if paper.image and not image_for(sweep, paper, None).exists():
                yield f"The image of {paper.id} is {paper.image}, which is not here. Mend the name."


def credentials_problem(sweep: Sweep, agent: Agent) -> str | None:
    for name, key in named_variables(agent).items():
        if name not in variables(sweep.project):
            return f"agents.{agent.label}.{key} needs {name}, which is not set. Export it, or put it in .env."
    for name in sweep.servers[agent.server].passthrough_env if agent.server else ():
        if name not in variables(sweep.project):
            return f"servers.{agent.server} needs {name}, which is not set. Export it, or put it in .env."
    upstream = Credentials.find(sweep, agent).upstream
    names = [*named_variables(agent), *sweep.passthrough_env, *(upstream.variables if upstream else ())]
    return pasting_problem(sweep.project, names) or (upstream.problem() if upstream else None)


def program_problem(sweep: Sweep, agent: Agent) -> str | None:
    program = ADAPTERS[agent.cli].program
    if agent.abilities.runs_command and not (sweep.binds or "PATH" in agent.env or "/" in agent.command[0]):
        program = agent.command[0]
    if program and not BACKENDS[sweep.backend].has_image and not shutil.which(program):
        return f"The agent {agent.label} needs `{program}`, which is not on PATH. Install it."
    return None


def confinement_problem(sweep: Sweep) -> str | None:
    refusal = BACKENDS[sweep.backend].refusal(sweep)
    return refusal and f"{refusal[0].upper()}{refusal[1:]}."


def runtime_problem(image: Image) -> str | None:
    if not shutil.which(image.runtime):
        return f"The backend is {image.runtime}, which is not on PATH. Load its module, or install it."
    if not BACKENDS[image.runtime].is_engine and (problem := runtime.version_problem(image.runtime)):
        return problem
    try:
        image.exists()
    except HarnessError as error:
        return f"{image.runtime} is not working ({one_line(str(error), 300)}). Start it, or get access to it."
    return None


def folder_problem(backend: str, folder: Path) -> str | None:
    """Says what keeps a backend from having workspaces in the folder."""
    is_mounted = BACKENDS[backend].remaps_paths
    if not is_mounted and not SAFE_PATH.fullmatch(str(folder)):
        allowed = "ASCII letters, digits and _./+@%-"
        return f"the {backend} backend writes it into scripts, so it can hold only {allowed}"
    if is_mounted and set(str(folder)) & set(':,"'):
        return "a mount's path can't hold a colon, comma or quote"
    return None


def warnings(plan: Plan, most_papers: int | None = None) -> Iterator[str]:
    """Yields what the user should know. Only the scripts of the first `most_papers` are read for it."""
    sweep = plan.sweep
    if agents := _working(plan):
        if not (sweep.confine or BACKENDS[sweep.backend].is_container or sweep.only_admits):
            yield "With `confine: false` an agent can read and change all that you can, and reach any host."
        yield from _bind_warnings(sweep)
        for agent in agents:
            yield from _agent_warnings(plan, agent)
        for name in sweep.passthrough_env:
            if name not in variables(sweep.project):
                yield f"passthrough_env names {name}, which is not set."
    yield from _failed_checks(plan)
    yield from _undecided_files(plan, most_papers)
    yield from _task_warnings(plan)
    yield from judged_tasks.warnings(plan)
    for follow_up in follow_ups():
        if chains := plan.chains_of(follow_up):
            yield from follow_up.warnings(sweep, chains)
    if BACKENDS[sweep.backend].has_image:
        yield from _changed_images(plan)


def _agent_warnings(plan: Plan, agent: Agent) -> Iterator[str]:
    sweep = plan.sweep
    budget = sweep.budget
    if agent.is_unmetered:
        pause = "" if budget.hours else f" A run pauses at {described(SAFETY)['hours']}."
        yield (
            f"{agent.label} holds its own key, and its cost is unknown. Only the caps on hours and turns "
            f"bind it, and no cap on dollars counts it, so set a spending limit with its provider.{pause}"
        )
    if agent.abilities.is_users_program and not agent.has_model and caps_on_requests(budget):
        yield (
            f"What {agent.label} spends can't be seen, so only the caps on hours and turns bind it. "
            "Give it a `model`."
        )
    is_researcher = any(
        agent.label == member.label for one in sweep.agents.values() for member in one.members
    )
    if agent.runs_for_free and agent.label in sweep.agents and not budget.hours:
        pause = f"pauses at {described(SAFETY)['hours']}"
        yield f"{agent.label} costs no dollars, so with no cap on time a run {pause}. Set budget.run.hours."
    elif agent.has_model and not agent.is_free and is_researcher and not (budget.usd or budget.hours):
        pause = when_it_pauses(agent)
        yield f"With no cap on money or time, a run of {agent.label} {pause}. Set budget.run.usd."
    if agent.web_search and any(sweep.papers[paper_id].hosts is not None for paper_id in plan.working):
        yield (
            f"{agent.label} can search the web, but a page that its CLI fetches itself is refused unless "
            "the paper's `network` has that host, or is true."
        )


def when_it_pauses(agent: Agent) -> str:
    """Words the limits at which an agent that has no cap is paused."""
    limits = described(SAFETY)
    if has_price(agent) and not agent.is_free:
        return f"pauses at {limits['usd']} or {limits['hours']}"
    return f"pauses at {limits['hours']}"


def _failed_checks(plan: Plan) -> Iterator[str]:
    data = DataFolder(plan.sweep.records_dir)
    for paper_id in dict.fromkeys(run.paper for run, state in plan.open.items() if not state.tested):
        if paper_id in plan.blank:
            continue
        failed = failed_checks(data.paper(paper_id), plan.sweep.modes) or {}
        for name, problem in failed.items():
            yield one_line(f"{paper_id} failed `sw check` ({name}): {problem}")


def _changed_images(plan: Plan) -> Iterator[str]:
    sweep = plan.sweep
    begun = {
        (run.paper, state.setup["run"]["pinned"]["image"])
        for run, state in plan.open.items()
        if state.setup and state.has_begun
    }
    for paper_id, before in begun:
        paper_folder = DataFolder(sweep.records_dir).paper(paper_id)
        build = software.Build.read(software.folder_of(sweep, paper_folder, paper_id))
        now = image_for(sweep, sweep.papers[paper_id], paper_folder.source).short_name
        if before not in (now, build and build.image):
            yield f"Some runs began in the image {before} and will carry on in {now}."


def _bind_warnings(sweep: Sweep) -> Iterator[str]:
    for bind in sweep.binds:
        if not Path(bind.host).exists():
            yield f"bind_paths names {bind.host}, which is not here. A job that can't see it fails."
        elif bind.needs_mount and not BACKENDS[sweep.backend].remaps_paths:
            yield f"{bind.host} is also at {bind.inside} only on a node that confines with namespaces."


def _undecided_files(plan: Plan, most_papers: int | None) -> Iterator[str]:
    """Warns of files whose owner is in doubt. It skips papers with a final run, to keep later calls quick."""
    sweep = plan.sweep
    begun = {run.paper for run in plan.final}
    names = [name for name in plan.working if name not in begun and not sweep.only_admits]
    for name in names[:most_papers]:
        paper = sweep.papers[name]
        source = Source(
            Path(paper.path or DataFolder(sweep.records_dir).paper(name).source), paper.submission
        )
        try:
            if source.exists:
                ownership(source).require_decided()
        except PaperError as error:
            yield one_line(f"No agent will start on {name}, as {error}.")


def task_notices(plan: Plan) -> Iterator[str]:
    """Names each imported task that is refused, and what is passed over in the others."""
    sweep = plan.sweep
    for name in sorted(plan.anchoring - plan.specs.keys()):
        try:
            if task := format_of(Path(sweep.papers[name].path or "")):
                task.spec()
        except UserError as error:
            yield one_line(f"{name} can't run: {str(error).rstrip('.')}.", 1000)
    noted: dict[str, list[str]] = {}
    for name, spec in sorted(plan.specs.items()):
        for note in spec.notes:
            noted.setdefault(note, []).append(name)
    for note, names in noted.items():
        yield f"In {some(names, len(names))}, {one_line(note)}."
    if sweep.checkpoints:
        from sciworld_lib.sweep.checkpoint_notices import checkpoint_notices

        yield from checkpoint_notices(plan, sweep.checkpoints)


def search_problems(plan: Plan) -> Iterator[str]:
    """Finds the open runs whose agent has a strategy that their task can't serve."""
    for name, spec in plan.specs.items():
        if not spec.search_refusal:
            continue
        labels = {run.agent for run in plan.open if run.paper == name}
        if searching := sorted(label for label in labels if plan.sweep.agents[label].strategy):
            yield f"The strategy of {some(searching)} can't work on {name}: {spec.search_refusal}."


def _task_warnings(plan: Plan) -> Iterator[str]:
    sweep = plan.sweep
    yield from task_notices(plan)
    for name in plan.specs.keys() - plan.anchoring:
        source = Source(DataFolder(sweep.records_dir).paper(name).source)
        if software.is_anchor_of_other_software(sweep, sweep.papers[name], source):
            yield f"{name} was anchored in {source.spec.anchored_in}, and its runs use another image."
    sealed = [name for name, spec in plan.specs.items() if spec.is_sealed]
    if sealed and len(sweep.modes) > 1:
        yield f"Both modes give an agent the same task on {some(sealed, 1)}. One mode would cost half."
    if sealed and sweep.prompts.keys() & set(sweep.modes):
        yield f"A mode's prompt is not used on {some(sealed, 1)}, whose own instruction takes its place."
    if sweep.base_image and (built := sorted(plan.building & plan.specs.keys())):
        yield f"base_image replaces the base of the Dockerfile of {some(built, 1)}."


def _missing_script(sweep: Sweep, command: list[str]) -> str | None:
    """Returns a command's script if it is missing. That would pass for the agent's crash, which is final."""
    script = next((word for word in command[:2] if _SCRIPT.fullmatch(word)), None)
    if script is None or (sweep.project / script).exists() or shutil.which(script):
        return None
    has_own_files = BACKENDS[sweep.backend].has_image and (sweep.image or sweep.bind_paths)
    may_be_in_image = has_own_files and script.startswith("/")
    return None if may_be_in_image or script.startswith(_IN_WORKSPACE) else script


def _working(plan: Plan, with_imported: bool = True) -> list[Agent]:
    """Lists the agents that have work left, with their reflectors and those of follow-ups.

    An imported run has only to be measured, so it needs no program and no key.
    """
    sweep = plan.sweep
    labels = {
        run.agent
        for run, state in plan.open.items()
        if not state.tested and (with_imported or not state.imported)
    }
    agents = [agent for label, agent in sweep.agents.items() if label in labels or sweep.only_admits]
    members = [member for agent in agents for member in agent.members]
    return list({member.label: member for member in (*members, *agents_of(plan.chains))}.values())
