"""What a move is told of the search so far, and the files in which it answers."""

from pathlib import Path

from sciworld_lib.files import guarded
from sciworld_lib.files.masks import Mask
from sciworld_lib.records.events import Plan
from sciworld_lib.records.state import HANDED_OVER, REFLECTOR, Move, winner
from sciworld_lib.scoring.scores import Anchor, number
from sciworld_lib.search.policies import Policy
from sciworld_lib.search.tree import Node, Tree
from sciworld_lib.text import count, one_line, printable

FOLDER = ".search"
PLAN = f"{FOLDER}/plan.md"
PLANS = f"{FOLDER}/plans.json"
CHANGE = f"{FOLDER}/change.md"
_MOST_CANDIDATES = 10
_MOST_LISTED = 40  # This holds for nodes and for cells.
_SUMMARY_LENGTH = 400
_PLAN_LENGTH = 10_000


def assignment(policy: Policy, move: Move, prompt: str, anchor: Anchor) -> str:
    """Writes a move's assignment, which begins with the run's stored `prompt` for the move's role."""
    parts = [prompt]
    if move.start != HANDED_OVER:
        start = policy.moves[move.start - 1]
        parts.append(f"## The workspace\nIt holds candidate {start.number}. {_result(start, anchor)}")
    if isinstance(policy, Tree) and move.role == REFLECTOR:
        parts += _for_reflector(policy, move)
    elif plan := policy.plan(move):
        parts.append(f"## Your plan\n{plan}")
    else:
        parts += _history(policy, move)
    return "\n\n".join(parts)


def read_summary(workspace: Path, mask: Mask) -> str:
    text = guarded.read_note(workspace, CHANGE) or guarded.read_note(workspace, "idea.md")
    is_placeholder = text.startswith("<!--") and text.strip().endswith("-->")
    return "" if is_placeholder else one_line(mask.text(text), _SUMMARY_LENGTH)


def read_plans(workspace: Path, wanted: int, mask: Mask) -> tuple[list[Plan], str]:
    """Returns the reflector's plans, or why there is none. A prior that is no number counts as 0.5."""
    try:
        listed = guarded.read_object(workspace, PLANS).get("plans")
    except FileNotFoundError:
        return [], f"{PLANS} was not written"
    except guarded.Refused as refusal:
        return [], str(refusal)
    plans: list[Plan] = []
    entries = listed if isinstance(listed, list) else []
    for entry in entries:
        match entry:
            case {"plan": str(text)} if text.strip():
                prior = number(entry.get("prior"))
                prior = 0.5 if prior is None else min(max(prior, 0.0), 1.0)
                plans.append({"plan": mask.text(printable(text)).strip()[:_PLAN_LENGTH], "prior": prior})
    return plans[:wanted], "" if plans else f"{PLANS} holds no plan"


def _result(candidate: Move, anchor: Anchor) -> str:
    if not candidate.score:
        return f"It failed ({candidate.failure})."
    # The row's name is left out, since in innovate mode it would give away the paper's method.
    cells = list(zip(anchor.scored("train"), candidate.values, strict=True))
    lines = [f"- {cell.experiment}/{cell.metric}: {value:.6g}" for cell, value in cells[:_MOST_LISTED]]
    return "\n".join([f"It scored {candidate.score:.4f}, from these measurements:", *lines])


def _account_of(policy: Policy, candidate: Move) -> str:
    how = f"failed ({candidate.failure})"
    if candidate.score:
        how = f"scored {candidate.score:.4f} (gain {candidate.gain:+.2%}), {policy.verdict(candidate)}"
    return f"Candidate {candidate.number} {how}. {candidate.summary}".rstrip()


def _history(policy: Policy, move: Move) -> list[str]:
    candidates = [one for one in policy.moves if one.is_candidate]
    lines = [f"- {_account_of(policy, candidate)}" for candidate in candidates[-_MOST_CANDIDATES:]]
    parts = ["\n".join(["## The latest candidates", *lines])] if lines else []
    if (workers := policy.workers) > 1:
        parts.append(
            f"You are worker {move.worker + 1} of {workers}, and all begin with the same files. Rank your "
            f"ideas, and try number {move.worker + 1}."
        )
    return parts


def _for_reflector(tree: Tree, move: Move) -> list[str]:
    node = tree.nodes[move.node]
    parts = []
    if node is tree.top:
        task = "Nothing has run yet. Write 1 plan, for the first method."
    else:
        outcomes = [_account_of(tree, candidate) for candidate in node.candidates]
        parts.append("\n".join([f"## The plan to build on ({node.name})", node.plan, "", *outcomes]))
        others = [other for other in tree.nodes.values() if other not in (node, tree.top)]
        # Its own children come last, so that they are never the ones left out.
        others.sort(key=lambda other: other.parent is node)
        if lines := [_line(tree, other) for other in others[-_MOST_LISTED:]]:
            parts.append("\n".join(["## Other plans, which you should not repeat", *lines]))
        task = f"Write {count(move.wanted, 'plan')}. Each builds on {node.name} with a different change."
    if node.empty_tries:
        last = next(one for one in reversed(tree.moves) if (one.role, one.node) == (REFLECTOR, node.name))
        task += f" The last try gave none: {last.failure}."
    return [*parts, f"## Now\n{task}"]


def _line(tree: Tree, node: Node) -> str:
    assert node.parent
    best = winner(node.candidates) or next(reversed(node.candidates), None)
    origin = f"from {node.parent.name}" if node.parent.name else "the first"
    outcome = _account_of(tree, best) if best else "It has not run yet."
    return f"- {node.name} ({origin}): {one_line(node.plan, _SUMMARY_LENGTH)}\n  {outcome}"
