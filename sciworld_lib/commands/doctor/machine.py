"""The checks of the machine that this runs on: a login node, or a job's."""

import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sciworld_lib.agents.access import Credentials
from sciworld_lib.agents.adapters import ADAPTERS
from sciworld_lib.agents.conversation import cli_version
from sciworld_lib.cluster import site
from sciworld_lib.commands.doctor.findings import Finding, from_preflight, ok, problem, warning
from sciworld_lib.config.agent import Agent
from sciworld_lib.config.paper import Paper
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import require_room
from sciworld_lib.files.folders import nearest_existing
from sciworld_lib.gateway.upstream import KeyedServer, Upstream
from sciworld_lib.images.image import Image
from sciworld_lib.records.layout import DataFolder, Record
from sciworld_lib.runs.phases.dispatch import require_git
from sciworld_lib.sandboxes.attendants import REFEREES
from sciworld_lib.sandboxes.backends import BACKENDS
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.confinement import probe
from sciworld_lib.sandboxes.network import CERTIFICATES
from sciworld_lib.sandboxes.rehearsal import rehearse
from sciworld_lib.sweep import preflight, storage
from sciworld_lib.sweep.follow_ups import follow_ups
from sciworld_lib.tasks.formats.registry import spec_of


def site_settings(sweep: Sweep) -> Iterator[Finding]:
    """Applies the site's settings to this process, and yields what is wrong with them."""
    try:
        site.enter(sweep)
    except (HarnessError, OSError) as error:
        yield problem("site", f"{error}.", "Mend that under `site` in the sweep file.")
    for name in CERTIFICATES:
        if (file := os.environ.get(name)) and not os.path.isfile(file):
            yield problem("site", f"{name} is {file}, which is no file.", "Mend the path, or unset it.")


def runtime(sweep: Sweep) -> Iterator[Finding]:
    if not BACKENDS[sweep.backend].has_image:
        yield from confinement(sweep)
        return
    image = Image.of(sweep)
    if found := preflight.runtime_problem(image):
        yield from_preflight("runtime", found)
        return
    yield ok("runtime", f"{shutil.which(image.runtime)}")
    if image.exists():
        yield ok("image", image.name)
    elif sweep.image:
        yield problem("image", f"{image.name} is not there.", "Get it, or remove `image` to build one.")
    else:
        may_build = os.geteuid() == 0 or not image.name.endswith(".sif") or _has_fakeroot()
        doubt = "" if may_build else ", and you have neither root nor fakeroot"
        fix = "The first sweep builds it." if may_build else "If the build fails, see docs/sandboxes.md."
        yield warning("image", f"It is not built yet{doubt}.", fix)


def confinement(sweep: Sweep) -> Iterator[Finding]:
    """Checks the confinement of a backend that runs on this machine's own programs."""
    if not sweep.confine:
        message = "With `confine: false` an agent can read and change all that you can."
        yield warning("confinement", message, "Remove that key, or use a container backend.")
    elif refusal := preflight.confinement_problem(sweep):
        found = from_preflight("confinement", refusal)
        has_only_controls = all(agent.is_control for agent in sweep.members)
        yield found._replace(status="warning") if has_only_controls else found
    else:
        name, _, obstacles = probe.mechanism()
        yield ok("confinement", f"{name} on {os.uname().nodename}" + (f" ({obstacles})" if obstacles else ""))


def can_start_sandbox(sweep: Sweep) -> bool:
    image = Image.of(sweep)
    return not BACKENDS[sweep.backend].has_image or (not preflight.runtime_problem(image) and image.exists())


@contextmanager
def trial_sandbox(sweep: Sweep, gpus: int = 0) -> Iterator[Sandbox]:
    """Makes a sandbox with an empty workspace and no credentials."""
    folder = Path(tempfile.mkdtemp(prefix="sciworld-doctor-"))
    mask = Credentials.find(sweep, Agent("paper", "paper")).mask
    is_online = all(paper.hosts is None and paper.test_network for paper in sweep.papers.values())
    paper = Paper("doctor", gpus=gpus, network=is_online, test_network=is_online)
    try:
        yield BACKENDS[sweep.backend](sweep, paper, Record(folder).key, folder, folder, mask)
    finally:
        guarded.remove(folder)


def rehearsal(sandbox: Sandbox) -> list[Finding]:
    """Returns what a job would refuse here before its first turn."""
    writeup = sandbox.sweep.writeup
    has_analysis = bool(writeup and "analysis" in writeup.stages)
    try:
        require_git()
        rehearse(sandbox, is_offline=has_analysis or not sandbox.is_always_online)
    except HarnessError as error:
        message, _, fix = str(error).partition(". ")
        fix = fix or "Check the runtime, container_args and bind_paths"
        return [problem("sandbox", f"A job would refuse here, as {message}.", f"{fix}.")]
    return []


def clis(sweep: Sweep, sandbox: Sandbox) -> Iterator[Finding]:
    for program in sorted(filter(None, {ADAPTERS[agent.cli].program for agent in sweep.members})):
        if version := cli_version(sandbox, program):
            yield ok("cli", f"{program} {version}")
        elif sandbox.is_container:
            yield problem(
                "cli", f"`{program}` does not run in the image.", "Build the image from envs/agent.def."
            )
        else:
            yield problem("cli", f"`{program}` is not on PATH, or does not run.", "Install it.")


def credentials(sweep: Sweep) -> Iterator[Finding]:
    """Checks that each agent has credentials. A finding names them, and never shows a value."""
    for agent in sweep.members:
        if missing := preflight.credentials_problem(sweep, agent):
            yield from_preflight("credentials", missing)
        elif agent.server:
            yield ok("credentials", f"{agent.label} gets the key that the sweep makes for {agent.server}")
        elif upstream := Credentials.find(sweep, agent).upstream:
            yield ok("credentials", f"{agent.label} has {source_of(upstream)}")
        elif agent.is_unmetered:
            message = f"{agent.label} holds its own key, which is not tried here, and its cost is unknown."
            yield warning("credentials", message, "Set a spending limit with its provider.")
    for name in sweep.passthrough_env:
        if name not in Credentials.find(sweep, Agent("paper", "paper")).passed_through:
            yield warning(
                "credentials", f"passthrough_env names {name}, which is not set.", "Put it in .env."
            )


def source_of(upstream: Upstream) -> str:
    """Names what the upstream signs in with."""
    if upstream.file:
        return f"the {'login' if upstream.is_login else 'key'} in {upstream.file}"
    secrets = {secret.strip() for secret in upstream.secrets}
    if names := [name for name, value in upstream.variables.items() if value.strip() in secrets]:
        return ", ".join(names)
    return "no key" if isinstance(upstream, KeyedServer) else "the credentials of its cloud"


def disk(sweep: Sweep) -> Iterator[Finding]:
    if shortage := storage.shortage(sweep):
        yield problem("disk", f"{shortage}.", "Make room, for instance with `sw clean`.")
    for folder in dict.fromkeys((sweep.data_dir, sweep.records_dir, Path(tempfile.gettempdir()))):
        megabytes, files = storage.free_room(folder)
        try:
            require_room(nearest_existing(folder))
        except OSError as error:
            yield problem(
                "disk",
                f"Nothing can be written to {folder}: {error.strerror}.",
                "Check the path and your quota.",
            )
        else:
            counted = "" if files is None else f" and {files:,} files"
            yield ok("disk", f"{folder} has {megabytes / 1024:,.0f} GB{counted} free")
    if "scratch" in str(sweep.records_dir.resolve()).lower():
        fix = "Set records_dir to storage that is kept."
        yield warning("disk", f"The records are in {sweep.records_dir}, which looks as if it is purged.", fix)


def _has_fakeroot() -> bool:
    with suppress(OSError):
        owners = {line.partition(":")[0] for line in Path("/etc/subuid").read_text().splitlines()}
        return bool(owners & {getpass.getuser(), str(os.getuid())})
    return False


def programs(sweep: Sweep) -> Iterator[Finding]:
    """Checks the programs that the harness itself runs, outside the sandbox."""
    for follow_up in follow_ups():
        for name, found, fix in follow_up.programs(sweep):
            yield warning(name, found, fix) if fix else ok(name, found)
    for paper in sweep.papers.values():
        if settings := spec_of(paper.path, DataFolder(sweep.records_dir).paper(paper.id).source).referee:
            lack = REFEREES[settings["name"]](settings, None, None).failure
            yield from_preflight("referee", lack) if lack else ok("referee", f"{settings['name']} can start.")
