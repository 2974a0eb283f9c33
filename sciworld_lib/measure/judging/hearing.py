"""Asks the judge. A request is journalled before it is sent, and a usable answer is paid for once."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sciworld_lib.config.credentials import variables
from sciworld_lib.config.judge import about_the_judge
from sciworld_lib.config.pins import short_digest
from sciworld_lib.config.sweep import Sweep
from sciworld_lib.errors import ProviderError
from sciworld_lib.gateway.chat import CAP_ENDINGS, Answer, Chat, Endpoint, EndpointError, Expenses, Message
from sciworld_lib.gateway.prices import has_price, priced
from sciworld_lib.gateway.routes import upstream_of
from sciworld_lib.gateway.upstream import Upstream
from sciworld_lib.measure.judging.answers import Malformed, object_in
from sciworld_lib.records.attempt import Attempt
from sciworld_lib.records.events import JudgeRequest, Settings
from sciworld_lib.records.state import JUDGE_FAILED
from sciworld_lib.records.turns import Usage
from sciworld_lib.text import one_line

_Read = TypeVar("_Read")
_TRIES = 3
_PATIENCE = 120.0
_CHARACTERS_A_TOKEN = 4


class Hearing:
    """The judge's requests for one record, which share its caps."""

    def __init__(self, sweep: Sweep, attempt: Attempt, pin: Settings) -> None:
        assert sweep.judge
        self._sweep = sweep
        self._judge = sweep.judge
        self._attempt = attempt
        self._pin = pin
        self._judge_id = short_digest(json.dumps(pin, sort_keys=True), 12)
        self.served_by: set[str] = set()  # These models gave the answers that were used.

    def ask(self, prompt: Path, material: dict[str, Any], read: Callable[[dict[str, Any]], _Read]) -> _Read:
        """Returns what `read` makes of the answer, or raises ProviderError. `read` raises Malformed.

        The instructions are the system prompt. All else is `material`, which is sent as one JSON value, so
        that no text in it can end its own place or pose as another.
        """
        return self._ask(prompt, material, read, "")

    def try_on(self, prompt: Path, material: dict[str, Any], read: Callable[[dict[str, Any]], None]) -> None:
        """Asks a question whose answer is known. It is asked anew once the judge's address or key changes."""
        upstream = self._upstream()
        self._ask(prompt, material, read, json.dumps([upstream.address, upstream.variables], sort_keys=True))

    def _ask(
        self, prompt: Path, material: dict[str, Any], read: Callable[[dict[str, Any]], _Read], access: str
    ) -> _Read:
        system = prompt.read_text("utf-8")
        asked = Message("user", json.dumps(material, ensure_ascii=False, indent=1))
        question = short_digest(json.dumps([self._judge_id, access, system, asked.text]))
        for earlier in self._requests():
            if earlier["question"] == question and "answer" in earlier and "failure" not in earlier:
                return self._used(earlier, read)
        messages = [asked]
        for _ in range(_TRIES):
            request, answer = self._send(question, prompt.stem, system, messages)
            request["answer"] = answer.text
            try:
                if answer.is_cut_off:
                    raise Malformed("it was cut off at judge.max_output")
                found = self._used(request, read)
            except Malformed as flaw:
                request["failure"] = one_line(str(flaw), 300)
            self._attempt.append(request)
            if "failure" not in request:
                return found
            objection = f"That answer can't be used, as {request['failure']}. Give the whole answer again."
            messages = [asked, Message("assistant", answer.text.strip() or "..."), Message("user", objection)]
        raise self._failure(
            f"gave {_TRIES} answers that can't be used; the last because {request['failure']}"
        )

    def _used(self, request: JudgeRequest, read: Callable[[dict[str, Any]], _Read]) -> _Read:
        found = read(object_in(request["answer"]))
        self.served_by.add(request.get("served_by") or self._judge.model)
        return found

    def _requests(self) -> list[JudgeRequest]:
        return [one for one in self._attempt.state.judge_requests.values() if one["judge"] == self._judge_id]

    def _send(
        self, question: str, step: str, system: str, messages: list[Message]
    ) -> tuple[JudgeRequest, Answer]:
        """Sends one request, and returns its event, which is yet to be journalled with the answer."""
        self._attempt.check()
        judge = self._judge
        endpoint = self._endpoint()
        characters = len(system) + sum(len(message.text) for message in messages)
        estimate = priced(judge.agent, Usage(input=characters // _CHARACTERS_A_TOKEN, requests=1))
        request: JudgeRequest = {
            "event": "judge_request",
            "number": 0,
            "judge": self._judge_id,
            "model": judge.model,
            "prompts": self._pin["prompts"],
            "step": step,
            "question": question,
            "usage": estimate.counts(),
        }
        # The workers of a search are threads.
        with self._attempt.lock:
            request["number"] = len(self._attempt.state.judge_requests) + 1
            self._attempt.append({**request, "is_estimate": True})
        expenses = Expenses(endpoint, {}, lambda _: None)
        patience = min(self._sweep.recovery.longest_wait, _PATIENCE)
        try:
            with Chat(endpoint, expenses, patience=patience, on_retry=self._attempt.log.note) as chat:
                answer = chat.ask(
                    system, messages, max_tokens=judge.max_output, temperature=judge.temperature
                )
        except EndpointError as error:
            failure = "it has reached judge.usd" if error.kind in CAP_ENDINGS else one_line(str(error), 500)
            self._attempt.append({**request, "usage": expenses.stored["usage"], "failure": failure})
            raise self._failure(f"failed: {failure.rstrip('.')}") from None
        request["usage"] = expenses.stored["usage"]
        if expenses.stored["estimated_requests"]:
            request["is_estimate"] = True
        if answer.served_by:
            request["served_by"] = one_line(answer.served_by, 200)
        return request, answer

    def _endpoint(self) -> Endpoint:
        """Returns the judge's endpoint, with what is left of its cap, or raises if nothing is."""
        judge = self._judge
        agent = judge.agent
        spent = [Usage(**one["usage"]) for one in self._requests()]
        left = judge.usd - sum(usage.usd or 0.0 for usage in spent)
        if left <= 0:
            raise self._failure(f"has spent the ${judge.usd:g} of judge.usd here. Raise that to go on")
        if sum(usage.requests for usage in spent) >= judge.requests:
            raise self._failure(f"has used the {judge.requests} of judge.requests here. Raise that to go on")
        upstream = self._upstream()
        provider = "anthropic" if agent.served.api == "anthropic" else "openai"
        usd = left if has_price(agent) else None
        model = agent.served.model or ""
        return Endpoint(provider, model, upstream.address, usd, agent, upstream)

    def _upstream(self) -> Upstream:
        upstream = upstream_of(self._judge.agent, variables(self._sweep.project), {})
        if problem := upstream.problem():
            raise self._failure(f"can't be asked: {about_the_judge(problem).rstrip('.')}")
        return upstream

    def _failure(self, what: str) -> ProviderError:
        return ProviderError(f"the judge {self._judge.model} {what}", cause=JUDGE_FAILED, retry=False)
