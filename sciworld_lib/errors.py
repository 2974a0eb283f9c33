"""The failures that are reported in one message, without a traceback."""

from typing import ClassVar


class UserError(RuntimeError):
    """A mistake that the user can mend. The message names the cause and the next step."""


class RunError(Exception):
    """Ends an attempt with an outcome that is not the agent's, so the run stays open."""

    outcome: ClassVar[str]

    def __init__(self, reason: str, *, cause: str = "", retry: bool = True) -> None:
        super().__init__(reason)
        self.cause = cause
        self.retry = retry


class HarnessError(RunError):
    outcome = "harness_error"


class PaperError(RunError):
    outcome = "environment_error"


class ProviderError(RunError):
    outcome = "provider_error"


class Pause(Exception):
    """Ends an attempt that did nothing wrong. `ending` is its word in the journal."""

    def __init__(self, ending: str, reason: str, *, not_before: float = 0.0, cause: str = "") -> None:
        super().__init__(reason)
        self.ending = ending
        self.not_before = not_before
        self.cause = cause
