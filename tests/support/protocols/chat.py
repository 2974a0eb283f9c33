"""OpenAI's chat completions, as vLLM and most gateways serve them."""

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
    fresh_id,
    json_response,
    texts,
)
from support.protocols.openai import OPENAI_ERRORS


class Chat:
    @staticmethod
    def parse(headers: Message, body: dict) -> Request:
        request = Request("chat", body["model"], credential(headers), None, body)
        request.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        for message in body["messages"]:
            if message["role"] == "tool":
                request.tool_outputs.append("\n".join(texts(message["content"])))
                request.awaiting = True
            elif message["role"] == "user":
                request.prompts += texts(message["content"])
                request.awaiting = False
        return request

    @staticmethod
    def answer(request: Request, reply: Say | Shell | Call, billed: bool) -> Response:
        if isinstance(reply, Say):
            message, reason = {"role": "assistant", "content": reply.text}, "stop"
        else:
            name, arguments = request.use(reply)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": fresh_id("call"), "type": "function", "function": function}
            message, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        usage = {
            "prompt_tokens": (INPUT_TOKENS + CACHE_READ_TOKENS) * billed,
            "prompt_tokens_details": {"cached_tokens": CACHE_READ_TOKENS * billed},
            "completion_tokens": OUTPUT_TOKENS * billed,
            "total_tokens": (INPUT_TOKENS + CACHE_READ_TOKENS + OUTPUT_TOKENS) * billed,
        }
        chunk = {"id": fresh_id("chatcmpl"), "created": 0, "model": request.model}
        if not request.body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return json_response(200, chunk | {"choices": [choice], "usage": usage})
        # As in the real API, a stream has usage only on request.
        is_asked = request.body.get("stream_options", {}).get("include_usage")
        stream = data_stream(
            chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
            *([chunk | {"choices": [], "usage": usage}] if is_asked else []),
        )
        stream.text += "data: [DONE]\n\n"
        return stream

    @staticmethod
    def refuse(failure: Fail) -> Response:
        status, code, message = OPENAI_ERRORS[failure.kind]
        return json_response(status, {"error": {"type": code, "code": code, "message": message}})
