"""Google's generateContent."""

import json
from email.message import Message

from support.protocols.common import (
    Answer,
    Fail,
    Request,
    Response,
    Say,
    credential,
    data_stream,
    json_response,
    texts,
)

GOOGLE_ERRORS = {
    "auth": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "billing": (429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded."),
    "server_error": (500, "INTERNAL", "An internal error has occurred."),
    "usage_limit": (429, "RESOURCE_EXHAUSTED", "You have exhausted your daily quota on this model."),
    "context": (400, "INVALID_ARGUMENT", "The input token count (2000000) exceeds the maximum allowed."),
    "unknown_model": (404, "NOT_FOUND", "models/mystery is not found for API version v1beta."),
}
_THOUGHT_TOKENS = 2  # They are part of the output, and reported apart.
_STOPS = {"refusal": "SAFETY", "max_tokens": "MAX_TOKENS"}


class Google:
    @staticmethod
    def parse(headers: Message, body: dict) -> Request:
        request = Request("google", body["model"], credential(headers), None, body)
        request.output_limit = body.get("generationConfig", {}).get("maxOutputTokens")
        groups = body.get("tools", ())
        request.tools = [tool["name"] for group in groups for tool in group.get("functionDeclarations", ())]
        said = (turn for turn in body["contents"] if turn.get("role") != "model")
        for part in (part for turn in said for part in turn["parts"]):
            request.awaiting = "functionResponse" in part
            if request.awaiting:
                request.tool_outputs.append(json.dumps(part["functionResponse"]["response"]))
            else:
                request.prompts += texts([part])
        return request

    @staticmethod
    def answer(request: Request, reply: Answer) -> Response:
        tokens = request.tokens_of(reply)
        if isinstance(reply, Say):
            part = {"text": reply.text}
        else:
            name, arguments = request.use(reply)
            part = {"functionCall": {"name": name, "args": arguments}}
        thoughts = min(_THOUGHT_TOKENS, tokens.output)
        usage = {
            "promptTokenCount": tokens.prompt,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": tokens.prompt + tokens.output,
        }
        content = {"role": "model", "parts": [part]}
        candidate = {"content": content, "finishReason": _STOPS.get(reply.stop, "STOP")}
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": request.model}
        if not request.body["stream"]:
            return json_response(200, body)
        # As in the real API, a stream begins with a thought, and with a count of the prompt alone.
        thought = {"role": "model", "parts": [{"text": "**Planning**\nI go on.", "thought": True}]}
        so_far = {"promptTokenCount": tokens.prompt, "totalTokenCount": tokens.prompt}
        return data_stream(body | {"candidates": [{"content": thought}], "usageMetadata": so_far}, body)

    @staticmethod
    def refuse(failure: Fail) -> Response:
        status, name, message = GOOGLE_ERRORS[failure.kind]
        return json_response(status, {"error": {"code": status, "message": message, "status": name}})
