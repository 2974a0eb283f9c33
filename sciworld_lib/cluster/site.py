"""Gives this process the variables that the site's settings call for."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sciworld_lib.cluster.claims import Claims
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import HarnessError
from sciworld_lib.sandboxes.network import adopt_network, network_variables, proxies
from sciworld_lib.text import one_line

_TIME_LIMIT = 600
# The harness goes on in its own Python, whichever a module names.
_KEPT = ("PYTHONHOME", "PYTHONPATH", "_", "SHLVL", "PWD", "OLDPWD")
# The variables that name the GPUs of this job's claim. They outrank what `before_job` exports.
_claimed: dict[str, str] = {}


def join_claim(sweep: Sweep, job: Sequence[str]) -> None:
    """Holds what a local controller has set aside for this job, which is given as its rule and wildcards."""
    claims = Claims(sweep)
    if claim := claims.join(claims.name_of(job)):
        _claimed.update(claim.variables)


def jobs_env(sweep: Sweep) -> dict[str, str]:
    """Returns the variables that a job would have here. If `before_job` fails, each job reports that."""
    env = {**os.environ, **network_variables(sweep.project)}
    if sweep.site.before_job:
        with suppress(HarnessError):
            after = _variables_after(sweep.site.before_job, sweep.project, env)
            kept = {name: env[name] for name in _KEPT if name in env}
            return {name: value for name, value in after.items() if name not in _KEPT} | kept
    return env


def enter(sweep: Sweep) -> None:
    """Sets this process's variables, before it fetches, builds an image or starts a sandbox."""
    site = sweep.site
    adopt_network(sweep.project)
    if site.before_job:
        after = _variables_after(site.before_job, sweep.project, dict(os.environ))
        for name in os.environ.keys() - after.keys() - {*_KEPT}:
            del os.environ[name]
        os.environ |= {name: value for name, value in after.items() if name not in _KEPT}
    os.environ |= proxies() | _claimed
    if cache := _folder("cache_dir", site.cache_dir, sweep.project):
        os.environ["XDG_CACHE_HOME"] = str(cache)
        os.environ |= dict.fromkeys(("APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR"), str(cache / "apptainer"))
    if temp := _folder("temp_dir", site.temp_dir, sweep.project):
        os.environ |= dict.fromkeys(("TMPDIR", "APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"), str(temp))
    tempfile.tempdir = None


def _variables_after(commands: list[str], project: Path, env: dict[str, str]) -> dict[str, str]:
    with tempfile.NamedTemporaryFile() as dump, tempfile.TemporaryFile() as output:
        # Each command is checked by itself, since a site's start-up files don't survive `set -e`.
        lines = [
            f"{{ {command}\n}} || {{ echo; echo {index}; exit 1; }}" for index, command in enumerate(commands)
        ]
        argv = ["bash", "-c", "\n".join([*lines, '/usr/bin/env -0 >"$0"']), dump.name]
        try:
            subprocess.run(
                argv,
                cwd=project,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise HarnessError(f"site.before_job did not end in {_TIME_LIMIT // 60} minutes") from None
        if entries := os.fsdecode(dump.read()).split("\0")[:-1]:
            return dict(entry.partition("=")[::2] for entry in entries)
        output.seek(0)
        said, _, last = output.read().decode(errors="replace").rstrip().rpartition("\n")
    failed = dict(enumerate(commands)).get(int(last)) if last.isdecimal() else None
    what = f"`{failed}` in site.before_job" if failed else "site.before_job"
    words = one_line((said if failed else f"{said} {last}")[-300:])
    raise HarnessError(f"{what} failed on {os.uname().nodename}: {words or 'it printed nothing'}")


def _folder(key: str, given: str | None, project: Path) -> Path | None:
    """Makes a folder that `site` names. Outside a job, one such as $SLURM_TMPDIR gives None."""
    if not given:
        return None
    path = os.path.expanduser(os.path.expandvars(given))
    if "$" in path:
        if "SLURM_JOB_ID" in os.environ:
            raise HarnessError(
                f"site.{key} is {given}, and that variable is not set on {os.uname().nodename}"
            )
        return None
    (project / path).mkdir(parents=True, exist_ok=True)
    return project / path
