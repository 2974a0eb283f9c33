"""Checks a sweep's jobs: whether Slurm would take them, and what an agent would meet in one.

This is also the program of the trial job, with the arguments CONFIG GPUS OUTPUT.
"""

import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sciworld_lib.agents.access import Credentials
from sciworld_lib.cluster import sbatch, slurm
from sciworld_lib.cluster.queries import ask, chosen_clusters, own_accounts
from sciworld_lib.cluster.servers.launchers import server_request
from sciworld_lib.cluster.submission import controller_request
from sciworld_lib.commands.doctor import machine
from sciworld_lib.commands.doctor.findings import Finding, ok, problem, warning
from sciworld_lib.config.site import Allocation, allocation
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.files.atomic import read_json, write_json, write_text
from sciworld_lib.runs.phases.dispatch import require_gpus
from sciworld_lib.sandboxes.base import Command, Sandbox
from sciworld_lib.sandboxes.indexes import default_python_index
from sciworld_lib.sandboxes.network import mirror_variables
from sciworld_lib.text import count, one_line, say

# For a refusal that has these words, this is the likely mend.
_MENDS = {
    r"gres|gpu|generic resource": "Set site.gpu_option or site.gpu_type as your site asks.",
    r"--mem|memory": "Set site.memory_option as your site asks, or lower the job's memory.",
    r"cpus-per": "Set site.cpu_option as your site asks.",
}
_OTHER_MEND = "Change its resources, or its account, qos, constraint or sbatch_options under `site`."
_PROBE = Path(__file__).resolve().with_name("probe.py")


class _Partition(NamedTuple):
    name: str
    is_default: bool
    state: str
    time_limit: str
    has_gpus: bool


def scheduler(sweep: Sweep, partitions: list[_Partition] | None) -> Iterator[Finding]:
    """Checks that Slurm would take each kind of job."""
    if partitions is None:
        yield problem("slurm", "sinfo gives no answer.", "Run this on a login node, while Slurm is up.")
        return
    requests = _requests(sweep)
    yield from _accounts({request.asked.account or os.environ.get("SBATCH_ACCOUNT") for request in requests})
    for request, job in requests.items():
        yield _dry_submission(request, job, partitions)


def list_partitions() -> list[_Partition] | None:
    """Asks sinfo, and returns None if it gives no answer."""
    found = []
    for cluster in chosen_clusters():
        where = [f"--clusters={cluster}"] if cluster else []
        if (listing := ask("sinfo", "--all", "--noheader", "--format=%P|%a|%l|%G", *where)) is None:
            return None
        for name, state, limit, resources in re.findall(
            r"^(\S+)\|(\w+)\|(\S+)\|(.*)$", listing, re.MULTILINE
        ):
            found.append(_Partition(name.rstrip("*"), name.endswith("*"), state, limit, "gpu" in resources))
    return found


def _requests(sweep: Sweep) -> dict[sbatch.Request, str]:
    """Returns each different request, with the first job that makes it."""
    jobs: dict[Allocation, str] = {}
    for paper in sweep.papers.values():
        kinds = ["main", "test"]
        if paper.gpus or sweep.writeup:
            kinds.append("reflect")
        for kind in kinds:
            jobs.setdefault(allocation(sweep.site, kind, paper), f"{kind} job of {paper.id}")
    for kind in ("fetch", "download", "image"):
        if not sweep.site.is_local(kind):
            jobs.setdefault(allocation(sweep.site, kind), f"{kind} job")
    requests = {sbatch.Request(asked, sweep.project, "sciworld-doctor"): job for asked, job in jobs.items()}
    for name, server in sweep.servers.items():
        requests[server_request(sweep, server.allocation(sweep.site))] = f"job of the server {name}"
    return requests | {controller_request(sweep): "controller job"}


def _accounts(wanted: set[str | None]) -> Iterator[Finding]:
    if not (own := own_accounts()):
        return
    for account in wanted:
        if account is None and len(own) > 1:
            yield warning(
                "account", "Jobs are charged to your default one.", f"Set site.account: {' or '.join(own)}."
            )
        elif account is None or account.lower() in own:
            yield ok("account", account or own[0])
        else:
            yield problem("account", f"You are not in the account {account}.", f"Use {' or '.join(own)}.")


def _dry_submission(request: sbatch.Request, job: str, partitions: list[_Partition]) -> Finding:
    """Lets Slurm judge the job's own line. A site may send a job to a partition that it did not name."""
    asked = request.asked
    check = "gpus" if asked.gpus else "partition"
    try:
        done = sbatch.call(replace(request, options=(*request.options, "--test-only")), "true")
    except sbatch.Refusal as refusal:
        mends = (mend for words, mend in _MENDS.items() if re.search(words, refusal.said, re.IGNORECASE))
        plain = problem(check, f"For the {job}, {refusal}.", next(mends, _OTHER_MEND))
        return _wrong_partition(asked, job, partitions) or plain
    placed = re.search(r" in partition (\S+)", done.stderr)
    chosen = [one for one in partitions if placed and one.name == placed[1]]
    wants = (
        f"{count(asked.cpus, 'CPU')}, {count(asked.gpus, 'GPU')}, {asked.memory_mb:,} MB, {asked.minutes} min"
    )
    taken = ok(check, f"{asked.partition or 'The default partition'} takes the {job} ({wants})")
    return _never_starts(asked, job, chosen) or taken


def _wrong_partition(asked: Allocation, job: str, partitions: list[_Partition]) -> Finding | None:
    """Explains a refusal by the job's partition, where that can."""
    named = asked.partition or os.environ.get("SBATCH_PARTITION")
    if named:
        own = [one for one in partitions if one.name in named.split(",")]
    else:
        own = [one for one in partitions if one.is_default]
    if not own:
        message = f"There is no partition {named or 'by default'}."
        return problem("partition", message, f"Use one of {_names(partitions)}.")
    if asked.gpus and not any(one.has_gpus for one in own):
        with_gpus = _names([one for one in partitions if one.has_gpus])
        fix = f"Set site.jobs.gpu.partition to one of {with_gpus}." if with_gpus else "Leave such papers out."
        return problem("gpus", f"The {job} asks for a GPU, and {_names(own)} has none.", fix)
    return _never_starts(asked, job, own)


def _never_starts(asked: Allocation, job: str, own: list[_Partition]) -> Finding | None:
    """Finds a partition that is down or too short for the job, which Slurm may take and never start."""
    if not own:
        return None
    if not any(one.state == "up" for one in own):
        return problem("partition", f"{_names(own)} is {own[0].state}.", "Wait, or use another.")
    if all((slurm.seconds_in(one.time_limit) or asked.seconds) < asked.seconds for one in own):
        message = f"The {job} asks for {asked.minutes} minutes, and {_names(own)} allows {own[0].time_limit}."
        return problem("partition", message, "Lower its `time`. A run goes on in the next job.")
    return None


def _names(partitions: list[_Partition]) -> str:
    return ", ".join(dict.fromkeys(one.name for one in partitions))


def _trial_allocation(sweep: Sweep) -> Allocation:
    """Asks for a job where the agents will run, but a small and short one."""
    paper = max(sweep.papers.values(), key=lambda paper: paper.gpus)
    asked = allocation(sweep.site, "main", paper)
    return replace(
        asked,
        cpus=1,
        seconds=min(asked.seconds, 600),
        memory_mb=min(asked.memory_mb, 2048),
        gpus=min(asked.gpus, 1),
    )


def submitted(sweep: Sweep) -> list[Finding]:
    asked = _trial_allocation(sweep)
    sweep.records_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=sweep.records_dir) as folder:
        config, output, log = (Path(folder, name) for name in ("config.json", "findings.json", "log"))
        write_text(config, sweep.dumps())
        script = shlex.join([sys.executable, "-P", "-m", __name__, str(config), str(asked.gpus), str(output)])
        say("Waiting for one short job ...")
        try:
            request = sbatch.Request(asked, sweep.project, "sciworld-doctor", log, options=("--wait",))
            sbatch.call(request, script)
            failure = "it wrote nothing"
        except HarnessError as error:
            failure = one_line(log.read_text(errors="replace")[-300:]) if log.exists() else str(error)
        # Listing the folder makes NFS look again.
        found = read_json(output).get("findings") if output in Path(folder).iterdir() else None
    fix = "Compute nodes must see the project, records_dir and this installation."
    return [Finding(*one) for one in found] if found else [problem("job", f"The job failed: {failure}.", fix)]


def here(sweep: Sweep, gpus: int) -> Iterator[Finding]:
    yield ok("job", f"It ran on {os.uname().nodename}")
    if not machine.can_start_sandbox(sweep):
        fix = "Mend the runtime and the image there. `sw check` builds the image, and costs nothing."
        yield problem("job", "No container can start, so the network was not tried.", fix)
        return
    try:
        require_gpus(gpus)
    except HarnessError as error:
        yield problem(
            "gpus", f"In the job, {error}.", "Check site.jobs.gpu, and the module for NVIDIA's driver."
        )
        gpus = 0
    with machine.trial_sandbox(sweep, gpus) as sandbox:
        if not sandbox.is_container:
            yield from machine.confinement(sweep)
        yield from machine.rehearsal(sandbox)
        yield from _probed(sandbox, _addresses(sweep), gpus)


def _addresses(sweep: Sweep) -> dict[str, str]:
    """Returns the addresses that a run needs, each with the name of its check."""
    found = {}
    for agent in sweep.members:
        if not agent.server and (upstream := Credentials.find(sweep, agent).upstream):
            found[upstream.address] = "model"
    index = mirror_variables().get("PIP_INDEX_URL") or default_python_index()
    return found | {f"{index.rstrip('/')}/pip/": "index"}


def _probed(sandbox: Sandbox, addresses: dict[str, str], gpus: int) -> Iterator[Finding]:
    command = Command(["python3", "-I", str(_PROBE)], stdin=json.dumps(list(addresses)), host_files=(_PROBE,))
    with sandbox.start(command) as process:
        lines = [line.text for line in process.lines() if line and not line.is_stderr]
    if process.status or not lines:
        yield problem(
            "job", f"The sandbox failed: {process.last_words}.", "Check container_args and bind_paths."
        )
        return
    report = json.loads(lines[-1])
    if gpus and report["gpus"]:
        yield ok("gpus", "The sandbox sees a GPU")
    elif gpus:
        yield problem(
            "gpus", "The job has a GPU, but the sandbox sees none.", "Ask your site what --nv needs."
        )
    for (url, check), answer in zip(addresses.items(), report["answers"], strict=True):
        yield _judged(check, urlsplit(url).netloc.rpartition("@")[2] or "The address", answer)


def _judged(check: str, host: str, answer: dict[str, Any]) -> Finding:
    proxy = answer["proxy"]
    status = answer["status"]
    error = answer["error"]
    # A proxy answers a plain request itself where it can't pass it on.
    if proxy and status == 403:
        message = f"{host} or the proxy {proxy} refuses the request (status 403)."
        return warning(check, message, "Check that the proxy allows this host.")
    if status and not (proxy and status in (407, 500, 502, 503, 504)):
        return ok(check, f"{host} answers" + (f" through the proxy {proxy}" if proxy else ""))
    if answer.get("is_untrusted"):
        fix = "Put SSL_CERT_FILE, the path of your site's CA certificate, in .env."
        return problem(check, f"The certificate of {host} is not trusted ({error}).", fix)
    if proxy:
        message = f"{host} can't be reached through the proxy {proxy} ({error or f'status {status}'})."
        return problem(check, message, "Check the proxy's address and login, and that it allows this host.")
    return problem(
        check,
        f"{host} can't be reached ({error}), and no proxy is set for it.",
        "Put HTTPS_PROXY and HTTP_PROXY in .env, or export them in site.before_job.",
    )


def main(config: str, gpus: str, output: str) -> None:
    sweep = Sweep.load(Path(config))
    findings = list(machine.site_settings(sweep)) or list(here(sweep, int(gpus)))
    write_json(Path(output), {"findings": findings})


if __name__ == "__main__":
    main(*sys.argv[1:])
