"""The terminal of `sw attach`: the run's lines scroll above a line in which the user types."""

import asyncio

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.patch_stdout import patch_stdout

from sciworld_lib.errors import UserError
from sciworld_lib.runs import steering
from sciworld_lib.sweep.watch import Watch
from sciworld_lib.text import printable

_HELP = (
    "Type a message, and Enter sends it. That flags the run `steered`. Ctrl-D leaves, and the run goes on."
)


def chat(watch: Watch, seconds_between_looks: float) -> None:
    """Returns when the run is final or the user leaves. After Ctrl-C it raises KeyboardInterrupt."""
    print(_HELP)
    is_interrupted = asyncio.run(_chat(watch, seconds_between_looks))
    if not watch.is_final:
        print(f"You have left {watch.record.name}. That does not stop it.")
    if is_interrupted:
        raise KeyboardInterrupt


async def _chat(watch: Watch, seconds_between_looks: float) -> bool:
    with patch_stdout():
        listening = asyncio.create_task(_listen(watch))
        lines: list[str] = []
        while not listening.done() and not watch.is_final:
            if lines:
                print("\n".join(lines))
            await asyncio.wait([listening], timeout=seconds_between_looks)
            # A slow disk must not hold up the typing.
            lines = await asyncio.to_thread(watch.news)
        listening.cancel()
        await asyncio.wait([listening])
    # What is printed while the prompt is ending would be lost.
    if lines:
        print("\n".join(lines))
    return not listening.cancelled() and listening.result()


async def _listen(watch: Watch) -> bool:
    """Sends what the user types, until they leave. Returns whether they left with Ctrl-C."""
    session = PromptSession[str](
        lambda: FormattedText([("reverse", watch.status), ("", "\n> ")]),
        key_bindings=_keys(),
        refresh_interval=1,
        erase_when_done=True,
    )
    unsent = ""
    while True:
        try:
            text = await session.prompt_async(default=unsent)
        except EOFError:
            return False
        except KeyboardInterrupt:
            return True
        unsent = "" if not text.strip() or _is_sent(watch, text) else text


def _is_sent(watch: Watch, text: str) -> bool:
    try:
        when = steering.tell(watch.record, text)
    except (UserError, OSError) as error:
        print(printable(str(error)))
        return False
    print(printable(f"> {text.strip()}\n{when}"))
    return True


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send_unless_pasted(event: KeyPressEvent) -> None:
        # Not every terminal marks a pasted text. In one, more keys are already waiting after a line's end.
        if any(press.key != Keys.CPRResponse for press in event.app.key_processor.input_queue):
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    return keys
