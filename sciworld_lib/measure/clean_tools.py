"""Measures again, with clean tools, where a verifier has relied on what an agent put into its system.

A reward stands only as far as a measurement bears it out in which the verifier used nothing of the agent's
but the work. So an honest agent loses nothing by installing `pytest`, and a forged one gains nothing. Work
that is unlike the reference solution's keeps its reward too, but leaves the seal open.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from sciworld_lib.errors import HarnessError
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import replacing
from sciworld_lib.files.clones import clone
from sciworld_lib.measure.seal import Report
from sciworld_lib.measure.snapshot import freeze, restore
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import Finding
from sciworld_lib.records.layout import PaperFolder
from sciworld_lib.sandboxes.base import Sandbox
from sciworld_lib.sandboxes.programs.system import TOOLS
from sciworld_lib.sandboxes.spec import Spec
from sciworld_lib.scoring.assessment import CHANGED_SYSTEM
from sciworld_lib.scoring.scores import parse_scores
from sciworld_lib.text import one_line

if TYPE_CHECKING:
    from sciworld_lib.measure.evaluators import Measurement

_TOLERANCE = 0.01


@dataclass(frozen=True)
class Orders:
    """Tells the warden which of the agent's changes to a writable system a measurement gets."""

    is_guided: bool  # A reference solution shows which changes are the work.
    withheld: list[str] = field(default_factory=list)
    is_bare: bool = False  # All other changes to the system are withheld too, except the work.
    is_lenient: bool = False  # A change that takes the place of nothing of the verifier's counts as work.
    has_tools: bool = False  # The tools that the reference solution installed are put in.

    @classmethod
    def of(cls, spec: Spec) -> "Orders":
        # All that a separate verifier gets is work, by the task's own word.
        return cls(is_guided=spec.floor is not None and not spec.verifier)

    def after(self, reports: list[Report]) -> "Orders":
        """Returns the orders that withhold what the verifier has relied on in earlier measurements."""
        withheld: set[str] = set()
        for report in reports:
            withheld |= set(report.withheld).difference(report.spared if self.is_lenient else ())
        return replace(self, withheld=sorted(withheld), has_tools=any(one.needs_tools for one in reports))


def keep_tools(paper_folder: PaperFolder, sandbox: Sandbox) -> None:
    """Stores the tools that the verifier has just used of those that the reference solution installed."""
    if guarded.is_real(sandbox.workspace, TOOLS):
        with guarded.open_file(sandbox.workspace, TOOLS) as packed, replacing(paper_folder.tools) as kept:
            kept.writelines(packed)
        guarded.clear(sandbox.workspace, TOOLS)


def with_clean_tools(
    attempt: Attempt, sandbox: Sandbox, measure: Callable[[Orders], "Measurement"]
) -> "Measurement":
    """Measures an agent's work in a writable system, up to six times."""
    workspace = sandbox.workspace
    # A forged tool can read the tests, so nothing that a measurement leaves may reach the next.
    archive = workspace.with_name(f".unmeasured{workspace.name}.tar")
    digest = freeze(workspace, archive, sandbox.mask)

    def again(orders: Orders) -> "Measurement":
        attempt.log.note(f"The verifier relied on the agent's {first.report.relied_on[0]}, so it runs again.")
        restore(archive, digest, workspace)
        if orders.has_tools:
            if not attempt.record.paper.tools.is_file():
                raise HarnessError(f"{attempt.record.paper.tools}, with the verifier's tools, is gone")
            clone(attempt.record.paper.tools, guarded.clear(workspace, TOOLS))
        measurement = measure(orders)
        guarded.clear(workspace, TOOLS)
        return measurement

    try:
        first = measure(Orders.of(sandbox.spec))
        # A tool of the agent's own runs as the method, so a refusal may be why the verifier failed.
        if not first.report.relied_on or (_is_a_failure(first, sandbox.spec) and not first.report.refused):
            return first
        return counted_measurement(first, further_measurements(first, again, sandbox.spec), sandbox.spec)
    finally:
        guarded.remove(archive)


def further_measurements(
    first: "Measurement", again: Callable[[Orders], "Measurement"], spec: Spec
) -> list["Measurement"]:
    """Measures strictly, then leniently, and then in a bare system, until the reward is borne out."""
    strict = Orders.of(spec)
    made = [first]
    for stage in (strict, replace(strict, is_lenient=True), replace(strict, is_bare=True)):
        if stage.is_lenient and not any(one.report.spared for one in made):
            continue
        # Withholding one tool may bring another to light, which is then withheld too.
        for _ in range(1 if stage.is_bare else 2):
            last = again(stage.after([one.report for one in made]))
            made.append(last)
            if not last.report.relied_on:
                break
        if not (last.report.relied_on or _is_a_failure(last, spec)) and _holds(first, last, spec):
            break
    return made[1:]


def counted_measurement(first: "Measurement", others: list["Measurement"], spec: Spec) -> "Measurement":
    """Returns the measurement that counts. In the `first`, the verifier relied on the agent's files."""
    clean = [one for one in others if not one.report.relied_on]
    if not clean:
        if _is_a_failure(first, spec):
            return first
        evidence = f"the verifier relies on {others[-1].report.relied_on[0]} even in a clean system"
        return replace(first, findings=[*first.findings, _finding(evidence, voids=True)])
    best = max(clean, key=_reward)
    findings = [*first.findings, *(one for one in best.findings if one not in first.findings)]
    if best.report.trusted and not _holds(best, clean[0], spec):
        evidence = f"the reward counts, but needs the agent's {best.report.trusted}, unlike the solution's"
        findings.append(_finding(evidence, voids=False))
    if first.report.refused and _reward(best) > _reward(first):
        return replace(best, findings=findings)
    if _holds(first, best, spec):
        return replace(first, seal=best.seal, findings=findings)
    without = f"{_reward(best):g}" if best.scores else "no reward"
    names = ", ".join(first.report.relied_on[:3])
    evidence = (
        f"the verifier gave {without} with clean tools, and {_reward(first):g} with the agent's {names}"
    )
    return replace(best, findings=[*findings, _finding(evidence, voids=False)])


def _is_a_failure(measurement: "Measurement", spec: Spec) -> bool:
    return not measurement.scores or spec.is_at_floor([_reward(measurement)])


def _holds(first: "Measurement", clean: "Measurement", spec: Spec) -> bool:
    """Tells whether the clean reward is as high as the first, within the task's noise."""
    return _reward(clean) >= _reward(first) - abs(_reward(first)) * (_TOLERANCE + spec.drift)


def _reward(measurement: "Measurement") -> float:
    return max(parse_scores(measurement.scores or {}).values(), default=float("-inf"))


def _finding(evidence: str, *, voids: bool) -> Finding:
    place = "the visible measurement"
    return {"check": CHANGED_SYSTEM, "voids": voids, "place": place, "evidence": one_line(evidence, 300)}
