"""A scripted model for plain chat, and the scripts with which it plays ScienceWorld."""

import json

from support.model_server import PROTOCOLS, Handler, ScriptedModel
from support.protocols.common import Fail, Request, Response, Say, Stall

from sciworld_lib.scienceworld.engine import Engine


class ChatHandler(Handler):
    def do_POST(self):
        length = int(self.headers["content-length"])
        data = self.rfile.read(length)
        if len(data) < length:  # the client was killed while sending
            return
        if not (protocol := PROTOCOLS.get(self.path)):
            self.send_error(404)
            return
        request = protocol.parse(self.headers, json.loads(data))
        match reply := self.server.model.ask(request):
            case Say():
                self.respond(protocol.answer(request, reply, billed=True))
            case Fail():
                self.respond(protocol.refuse(reply))
            case Response():
                self.respond(reply)
            case Stall():
                self.server.model.closed.wait()


class ChatModel(ScriptedModel):
    """Its script gets the requests that offer no tools, and may also return a Response to send as it is."""

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = ChatHandler
        return self

    def ask(self, request: Request):
        self.requests.append(request)
        try:
            return self.script(request)
        except Exception as error:
            self._errors.append(error)
            return Fail("billing")


def turn_of(request: Request) -> int:
    """From 0."""
    return sum(message["role"] == "assistant" for message in request.body["messages"])


class GoldPlayer:
    """Replays the simulator's own solutions.

    It knows an episode by its task and the room it starts in. Those that share both get the first's solution.
    """

    def __init__(self, engine: Engine, cases):
        self.paths = {}
        for case in cases:
            path = engine.gold_path(*case)
            description, observation = engine.begin(*case)
            self.paths.setdefault((description, observation.partition(".")[0]), path)

    def __call__(self, request: Request) -> Say:
        [path] = (path for signs, path in self.paths.items() if all(s in request.prompts[0] for s in signs))
        turn = turn_of(request)
        return Say(path[turn] if turn < len(path) else "look around")


def in_turn(*replies):
    waiting = iter(replies)
    return lambda request: next(waiting)
