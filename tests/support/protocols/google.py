"""Google's generateContent."""

import json
from email.message import Message

from support.protocols.common import (
    CACHE_READ_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Call,
    Fail,
    Request,
    Response,
    Say,
    Shell,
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
_THOUGHT_TOKENS = 2  # of OUTPUT_TOKENS, and reported apart


class Google:
    @staticmethod
    def parse(headers: Message, body: dict) -> Request:
        request = Request("google", body["model"], credential(headers), None, body)
        groups = body.get("tools", ())
        request.tools = [tool["name"] for group in groups for tool in group.get("functionDeclarations", ())]
        for part in (part for turn in body["contents"] if turn["role"] != "model" for part in turn["parts"]):
            request.awaiting = "functionResponse" in part
            if request.awaiting:
                request.tool_outputs.append(json.dumps(part["functionResponse"]["response"]))
            else:
                request.prompts += texts([part])
        return request

    @staticmethod
    def answer(request: Request, reply: Say | Shell | Call, billed: bool) -> Response:
        if isinstance(reply, Say):
            part = {"text": reply.text}
        else:
            name, arguments = request.use(reply)
            part = {"functionCall": {"name": name, "args": arguments}}
        usage = {
            "promptTokenCount": (INPUT_TOKENS + CACHE_READ_TOKENS) * billed,
            "cachedContentTokenCount": CACHE_READ_TOKENS * billed,
            "candidatesTokenCount": (OUTPUT_TOKENS - _THOUGHT_TOKENS) * billed,
            "thoughtsTokenCount": _THOUGHT_TOKENS * billed,
            "totalTokenCount": (INPUT_TOKENS + CACHE_READ_TOKENS + OUTPUT_TOKENS) * billed,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": request.model}
        return data_stream(body) if request.body["stream"] else json_response(200, body)

    @staticmethod
    def refuse(failure: Fail) -> Response:
        status, name, message = GOOGLE_ERRORS[failure.kind]
        return json_response(status, {"error": {"code": status, "message": message, "status": name}})
