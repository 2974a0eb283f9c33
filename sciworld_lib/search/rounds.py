"""The main phase as a search: moves until a cap is reached, and then the winner's files.

Each step is journalled before the next begins, and the policy follows from the journal alone. So a
search that was killed goes on as it would have.
"""

import time
from typing import cast

from sciworld_lib.agents.conversation import MOST_BAD_TURNS, Conversation
from sciworld_lib.errors import PaperError, Pause
from sciworld_lib.files import guarded
from sciworld_lib.files.atomic import write_json
from sciworld_lib.gateway.caps import share_spent
from sciworld_lib.measure.evaluators import Killed
from sciworld_lib.measure.submission import method_values, named_row
from sciworld_lib.records.events import MoveEnded, NewMove
from sciworld_lib.records.state import EXECUTOR, HANDED_OVER, OUT_OF_MEMORY, REFLECTOR, Move, winner
from sciworld_lib.scoring.scores import Anchor, gain, number
from sciworld_lib.search import briefing
from sciworld_lib.search.control import measure_method, scores_the_paper
from sciworld_lib.search.policies import Policy, policy_of
from sciworld_lib.search.workers import Worker, side_by_side
from sciworld_lib.tasks.workspace import options_of
from sciworld_lib.text import count, one_line

_HALF_WAY = 0.1  # This gain scores 0.75.
_LEAST_SCORE = 1e-9  # A score of 0 is for failure alone.
_ZERO = 1e-12
_LARGEST_GAIN = 1e12


def score_candidate(worker: Worker, move: Move, *, has_whole_job: bool) -> MoveEnded:
    """Measures a candidate on the visible split, and returns the event with its score.

    The score never depends on the paper's own values, so it can't give them away. `has_whole_job` says that
    the attempt has done nothing before.
    """
    run = worker.run
    anchor = run.source.measurable_anchor()
    began = time.monotonic()
    earlier = [one for one in run.attempt.state.moves.values() if one.is_candidate]
    first = next((one for one in earlier if one.score), None)
    values: list[float] = []
    failure = "its measurement needs more than one job's time"
    seconds = None
    try:
        values, failure = _measured_with_care(worker, move, is_first=not first)
        seconds = time.monotonic() - began
        # This is checked once, before a broken evaluator can use up the budget. The candidate is kept.
        is_doubtful = not values and not first and not any(one.seconds for one in earlier)
        if is_doubtful and not scores_the_paper(run, anchor, "train"):
            raise PaperError(f"the evaluator fails on the paper's own method too: {failure}", retry=False)
    except Pause as pause:
        # An evaluator starts from nothing each time, so the next job would get no further.
        if pause.ending != "handed_over" or not has_whole_job:
            raise
    base = first.values if first else values
    change = gain_over(base, values, anchor) if values else None
    if values and change is None:
        failure = "its values are too large to compare"
    return MoveEnded(
        event="move_ended",
        move=move.number,
        failure=one_line(failure),
        seconds=round(seconds or time.monotonic() - began, 3),
        values=values,
        gain=change,
        score=score_of(change),
    )


def _measured_with_care(worker: Worker, move: Move, *, is_first: bool) -> tuple[list[float], str]:
    """Measures again after a kill. A second kill is the candidate's doing, and must not block the search."""
    try:
        return _measured(worker, move)
    except Killed as error:
        # Until a candidate works, the job may simply be too small. The next one has more memory.
        has_more = any(end.cause == OUT_OF_MEMORY for end in worker.run.attempt.state.attempts[-2:])
        if is_first and error.cause == OUT_OF_MEMORY and not has_more:
            raise
    try:
        return _measured(worker, move)
    except Killed as error:
        return [], f"twice, {error}"


def _measured(worker: Worker, move: Move) -> tuple[list[float], str]:
    run = worker.run
    worker.candidates.check_out(move.number)
    named = named_row(worker.sandbox.workspace)
    options = options_of(run.attempt.state)
    measurement = measure_method(
        run.attempt, worker.sandbox, "train", options, run.credentials.passed_through
    )
    if tampering := measurement.tampering:
        return [], f"it tampered with the evaluator: {tampering}"
    if measurement.scores is None:
        return [], measurement.reason
    write_json(worker.candidates.scores_file(move.number), measurement.scores)
    return method_values(measurement.scores, run.source.anchor(), named)


def gain_over(first: list[float], values: list[float], anchor: Anchor) -> float | None:
    """Returns the weighted relative gain, or None if it overflows. Both lists follow the visible cells."""
    cells = list(anchor.scored("train"))
    contract = anchor.contract
    weights = list(map(contract.weight, cells))
    weights = weights if sum(weights) else [1.0] * len(cells)
    # A gain from 0 is the change itself, so that a larger one still ranks higher.
    gains = (
        gain(value, base, contract.higher_is_better(cell)) / (abs(base) if abs(base) >= _ZERO else 1)
        for cell, base, value in zip(cells, first, values, strict=True)
    )
    return number(
        sum(weight * one for weight, one in zip(weights, gains, strict=True) if weight) / sum(weights)
    )


def score_of(change: float | None) -> float:
    """Maps a gain to a score between 0 and 1, in which no gain is 0.5."""
    if change is None:
        return 0.0
    change = max(min(change, _LARGEST_GAIN), -_LARGEST_GAIN)
    return max(0.5 + 0.5 * change / (abs(change) + _HALF_WAY), _LEAST_SCORE)


def why_no_move(moves: list[Move]) -> str:
    """Says why a search ends whose policy asks for nothing after these moves."""
    if moves and moves[-1].role == REFLECTOR and not moves[-1].plans:
        return f"the reflector gave no plan: {moves[-1].failure}"
    return "the strategy has no further move"


def _as_begun(move: Move) -> NewMove:
    return cast(NewMove, {key: getattr(move, key) for key in NewMove.__annotations__})


class Search:
    """Works through the rounds of one run. A round is the moves that its policy asks for at once."""

    def __init__(self, run: Conversation) -> None:
        assert run.agent.strategy
        self._run = run
        self._strategy = run.agent.strategy
        self._attempt = run.attempt
        self._state = run.attempt.state
        self._sweep = run.sandbox.sweep
        self._workers = [Worker.numbered(number, run) for number in range(self._policy.workers)]

    def work(self, is_intact: bool) -> tuple[str, str]:
        """Returns the outcome, as far as this phase can tell, and its reason."""
        state = self._state
        main = self._workers[0]
        # The last attempt may have been killed together with its keepers.
        if any(not end.ending for end in state.attempts[-2:-1]):
            for worker in self._workers:
                worker.sandbox.recover()
        if not state.moves:
            main.candidates.store(HANDED_OVER, None)
        at_first = self._attempt.appended
        while not (outcome := self._begin_round()):
            moves = [move for move in state.moves.values() if not move.is_ended]
            if unworked := [move for move in moves if not move.is_worked]:
                side_by_side(self._workers, unworked, self._policy, is_intact)
            is_intact = True
            # A binary file may name its worker's folder, and such a candidate must fail now, not once frozen.
            if not main.sandbox.is_container:
                for worker in self._workers[1:]:
                    worker.clear_away()
            for move in moves:
                event = MoveEnded(event="move_ended", move=move.number)
                if move.role == EXECUTOR and not move.failure:
                    event = score_candidate(main, move, has_whole_job=self._attempt.appended == at_first)
                self._end(move, event)
            main.candidates.keep_only(self._needed())
        return self._hand_in(*outcome)

    @property
    def _policy(self) -> Policy:
        return policy_of(self._strategy, self._state)

    @property
    def _keeps_checkpoints(self) -> bool:
        return bool(self._sweep.checkpoints) and self._state.are_checkpoints_due

    def _spent(self, turns: int, more_seconds: float = 0.0) -> float:
        return share_spent(
            self._sweep.budget_on(self._run.run.paper),
            self._run.agent,
            self._state.usage,
            self._state.seconds + more_seconds,
            turns,
        )

    def _begin_round(self) -> tuple[str, str] | None:
        """Sees to it that there are open moves, or says how the search ends."""
        moves = list(self._state.moves.values())
        turns = self._sweep.budget.turns
        if not all(move.is_ended for move in moves):
            return None
        out_of_turns = "out_of_budget", f"the cap of {turns} turns was reached"
        if cap := self._run.spent_cap():
            return "out_of_budget", cap
        left = turns - len(moves)
        if left <= 0:
            return out_of_turns
        if trouble := self._repeated_crash(moves) or self._lasting_trouble(moves):
            return "finished", trouble
        policy = self._policy
        new = policy.next_moves(self._run.run.seed, 1 - self._spent(len(moves)), left)[:left]
        if not new:
            # One turn is too few for a plan and its candidate.
            return out_of_turns if policy.has_reflector and left == 1 else ("finished", why_no_move(moves))
        self._attempt.check()
        self._attempt.append({"event": "moves", "moves": list(map(_as_begun, new))})
        return None

    def _repeated_crash(self, moves: list[Move]) -> str | None:
        """Says so if the executor crashes in every move, as a broken program would for all its turns."""
        allowed = self._sweep.recovery.failures
        turns = [self._state.last_turn(move.number) for move in moves if move.role == EXECUTOR][-allowed:]
        crashes = [turn for turn in turns if turn and turn.ending in ("crashed", "idle", "killed")]
        if len(crashes) == allowed:
            return f"the agent crashed {allowed} times in a row; {crashes[-1].reason}"
        return None

    def _lasting_trouble(self, moves: list[Move]) -> str | None:
        """Says so if every move ends badly, as with a model that refuses or loops in each conversation."""
        turns = [self._state.last_turn(move.number) for move in moves[-MOST_BAD_TURNS:]]
        bad = [turn for turn in turns if turn and turn.is_bad]
        if len(bad) == MOST_BAD_TURNS:
            return f"{len(bad)} moves in a row ended badly; {bad[-1].reason}"
        return None

    def _end(self, move: Move, event: MoveEnded) -> None:
        event["spent"] = round(self._spent(move.number, event.get("seconds", 0.0)), 6)
        if self._keeps_checkpoints:
            from sciworld_lib.records.checkpoints import used_so_far

            event["used"] = used_so_far(self._state)
            event["used"]["seconds"] += event.get("seconds", 0.0)
        self._attempt.append(event)
        if move.role == EXECUTOR:
            done = f"scored {move.score:.4f}"
        else:
            done = f"gave {count(len(move.plans), 'plan')}"
        self._attempt.log.note(f"Move {move.number} {done}. {move.failure}".rstrip())

    def _chosen(self) -> Move | None:
        """Returns the winner, or without one the last candidate, which shows what went wrong."""
        moves = list(self._state.moves.values())
        return winner(moves) or next((move for move in reversed(moves) if move.is_candidate), None)

    def _needed(self) -> set[int]:
        """Returns the candidates that may still be checked out, and all that those began with."""
        needed = {HANDED_OVER, *self._policy.starts()}
        if chosen := self._chosen():
            needed.add(chosen.number)
        if self._sweep.checkpoints:
            from sciworld_lib.records import checkpoints

            needed |= checkpoints.needed(self._state, self._sweep.checkpoints.points)
        for move in reversed(self._state.moves.values()):
            if move.number in needed:
                needed.add(move.start)
        return needed

    def lay_out_winner(self) -> None:
        chosen = self._chosen()
        main = self._workers[0]
        main.check_out(chosen.number if chosen else HANDED_OVER)
        guarded.clear(main.sandbox.workspace, briefing.FOLDER)
        guarded.write(main.sandbox.workspace, "status.json", b'{"done": true}\n')
        for worker in self._workers:
            worker.clear_away()

    def _hand_in(self, outcome: str, reason: str) -> tuple[str, str]:
        if self._keeps_checkpoints:
            from sciworld_lib.search.checkpoints import keep_candidates

            keep_candidates(self._workers[0])
        self.lay_out_winner()
        chosen = self._chosen()
        if not chosen:
            return "no_scores", reason
        if not chosen.score:
            return "no_scores", f"{reason}; no candidate worked: {chosen.failure}"
        return outcome, f"{reason}; candidate {chosen.number} won"
