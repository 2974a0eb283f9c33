"""The `site` key of a sweep file."""

from typing import Any

from sciworld_lib.config import validation
from sciworld_lib.config.allocation import PLACEMENT
from sciworld_lib.config.model import Site


def load_site(values: dict[str, Any]) -> Site:
    fields: dict[str, Any] = {
        key: values[key] for key in ("before_job", "cache_dir", "temp_dir") if key in values
    }
    if "max_queued" in values:
        fields["max_queued"] = int(values["max_queued"])
    if "min_free" in values:
        fields["min_free_mb"] = validation.megabytes(values["min_free"])
    jobs = {kind: _load_job(job) for kind, job in values.get("jobs", {}).items()}
    return Site(**fields, jobs=jobs | {"all": _load_job(values)})


def site_values(site: Site) -> dict[str, Any]:
    """What `load_site` makes `site` of."""
    jobs = {kind: _job_values(job) for kind, job in site.jobs.items() if kind != "all"}
    plain = {key: getattr(site, key) for key in ("before_job", "cache_dir", "temp_dir", "max_queued")}
    given = {key: value for key, value in plain.items() if value}
    return given | site.jobs.get("all", {}) | {"min_free": f"{site.min_free_mb}M", "jobs": jobs}


def _load_job(values: dict[str, Any] | str) -> dict[str, Any]:
    if isinstance(values, str):
        return {"local": True}
    job = {key: values[key] for key in PLACEMENT if key in values}
    job |= {"cpus": int(values["cpus"])} if "cpus" in values else {}
    job |= {"memory_mb": validation.megabytes(values["memory"])} if "memory" in values else {}
    return job | ({"seconds": validation.seconds(values["time"])} if "time" in values else {})


def _job_values(job: dict[str, Any]) -> dict[str, Any] | str:
    if "local" in job:
        return "local"
    values = {key: job[key] for key in (*PLACEMENT, "cpus") if key in job}
    values |= {"memory": f"{job['memory_mb']}M"} if "memory_mb" in job else {}
    return values | ({"time": f"{job['seconds']:f}s"} if "seconds" in job else {})
