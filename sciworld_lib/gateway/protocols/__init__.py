"""The providers' protocols: which requests are allowed, and what an answer says and costs."""

from sciworld_lib.gateway.protocols.anthropic import Messages
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.protocols.chat import Completions
from sciworld_lib.gateway.protocols.gemini import Gemini
from sciworld_lib.gateway.protocols.responses import Responses

_PROTOCOLS = (Messages, Responses, Completions, Gemini)


def protocol_at(path: str) -> type[Request] | None:
    return next((one for one in _PROTOCOLS if one.path_pattern.fullmatch(path)), None)
