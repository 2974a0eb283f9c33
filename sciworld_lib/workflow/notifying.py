"""Tells the user, through Apprise, what they would otherwise find in the morning."""

from collections.abc import Iterator

from sciworld_lib.config.credentials import variables
from sciworld_lib.config.equipment import VARIABLE
from sciworld_lib.config.model import Sweep
from sciworld_lib.text import one_line, say


def problems(sweep: Sweep) -> Iterator[str]:
    """Without the addresses, which hold tokens."""
    for index, address in enumerate(sweep.notify):
        from apprise import Apprise

        if unset := [name for name in VARIABLE.findall(address) if name not in variables(sweep.project)]:
            yield f"notify[{index}] needs {unset[0]}, which is not set. Export it, or put it in .env."
        elif not Apprise().add(_expanded(sweep, address)):
            yield f"notify[{index}] is no URL that Apprise can use. Write one such as slack://A/B/C or ntfy://TOPIC."


class Notifier:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._sent = sweep, set[str]()

    def send(self, title: str, body: str) -> None:
        """Each title once in a call. A failure is a warning, since the sweep matters more."""
        if title in self._sent:
            return
        self._sent.add(title)
        for index, address in enumerate(self._sweep.notify):
            from apprise import Apprise, NotifyFormat

            heading = one_line(f"Sciworld Sweep in {self._sweep.project.name}: {title}", 200)
            target = Apprise(_expanded(self._sweep, address))
            if not target.notify(body, heading, body_format=NotifyFormat.TEXT):
                say(f"notify[{index}] could not be reached, and misses this: {title}.")


def _expanded(sweep: Sweep, address: str) -> str:
    known = variables(sweep.project)
    return VARIABLE.sub(lambda found: known.get(found[1], ""), address)
