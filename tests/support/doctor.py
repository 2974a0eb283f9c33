"""Asking sw doctor."""

FILE = ("--configfile", "sweep.yaml")


def troubles(project, status=1):
    findings = project.sw_json("doctor", *FILE, status=status)
    assert all(bool(finding["fix"]) == (finding["status"] != "ok") for finding in findings)
    return {f["check"]: f"{f['message']} {f['fix']}" for f in findings if f["status"] == "problem"}
