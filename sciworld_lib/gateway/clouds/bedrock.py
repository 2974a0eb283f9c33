"""Amazon Bedrock, and Anthropic's own platform on AWS."""

import asyncio
import base64
import configparser
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from sciworld_lib.config.providers import COMPATIBLE, ON_BEDROCK, dated, maker_of
from sciworld_lib.gateway.clouds import base
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.upstream import Outgoing, Unsendable


class _Endpoint(NamedTuple):
    service: str  # The name of the service for which a request is signed.
    address: str
    variable: str  # The variable that overrides the address.
    switch: str = ""  # The X of CLAUDE_CODE_USE_X and CLAUDE_CODE_SKIP_X_AUTH.
    keys: tuple[str, ...] = ("AWS_BEARER_TOKEN_BEDROCK",)


_RUNTIME = "https://bedrock-runtime.{}.amazonaws.com"
_MANTLE_HOST = "https://bedrock-mantle.{}.api.aws"
_INVOKE = _Endpoint("bedrock", _RUNTIME, "ANTHROPIC_BEDROCK_BASE_URL", "BEDROCK")
_MANTLE = _Endpoint(
    "bedrock-mantle",
    f"{_MANTLE_HOST}/anthropic",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "MANTLE",
    ("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AWS_API_KEY"),
)
_PLATFORM = _Endpoint(
    "aws-external-anthropic",
    "https://aws-external-anthropic.{}.api.aws",
    "ANTHROPIC_AWS_BASE_URL",
    "ANTHROPIC_AWS",
    ("ANTHROPIC_AWS_API_KEY",),
)
_OPENAI_RUNTIME = _Endpoint("bedrock", f"{_RUNTIME}/openai/v1", "AWS_BEDROCK_BASE_URL")
_OPENAI_MANTLE = _Endpoint("bedrock-mantle", f"{_MANTLE_HOST}/openai/v1", "AWS_BEDROCK_BASE_URL")
# Mantle's names have neither an area nor a version.
_ON_MANTLE = re.compile(r"(anthropic|openai)\.(?!.*-v\d)[^:]*")
_AREAS = {"us-gov-": "us-gov", "us-": "us", "eu-": "eu", "ap-": "apac"}
# No later model has a profile for the area apac.
_IN_APAC = re.compile(r"claude-(3|sonnet-4-\d{8})")
_LOGINS = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_WORKSPACE = "ANTHROPIC_AWS_WORKSPACE_ID"
_LEAST_OUTPUT = 1024

_FRAMED_STREAM = "application/vnd.amazon.eventstream"
# An exception in a stream has the status that it would have had by itself, and Anthropic's type for that.
_EXCEPTIONS = {
    "validationexception": (400, "invalid_request_error"),
    "throttlingexception": (429, "rate_limit_error"),
    "serviceunavailableexception": (503, "overloaded_error"),
}
_OTHER_EXCEPTION = (502, "api_error")


class Bedrock(base.Cloud):
    name = "bedrock"
    library = "botocore"
    own_variables = r"(AWS|ANTHROPIC_AWS|ANTHROPIC_BEDROCK)_\w+"
    _has_imported = False

    async def outgoing(self, request: Request) -> Outgoing:
        if not self._has_imported:
            # The import takes long enough to hold up other streams.
            await asyncio.to_thread(import_module, "botocore.auth")
            self._has_imported = True
        model = self._spelt(self._asked(request))
        if self._endpoint is not _PLATFORM and (found := ON_BEDROCK.match(model)):
            request.answer.terms.vendor = "aws"
            request.answer.terms.prefix = found["prefix"]
        plain = self._invocation(model, request) if self._endpoint is _INVOKE else self._plain(model, request)
        if self._needs_grant():
            return self._signed(plain, await self._grant())
        if not self._key:
            return plain
        is_bearer = self._endpoint is not _PLATFORM or self._is_behind_a_signer()
        signature = {"authorization": f"Bearer {self._key}"} if is_bearer else {"x-api-key": self._key}
        return plain._replace(headers=plain.headers | signature)

    def decoder(self, content_type: str) -> Callable[[bytes], bytes] | None:
        return Frames() if content_type == _FRAMED_STREAM else None

    def token_count(self, content: bytes) -> bytes:
        match json.loads(content):
            case {"inputTokens": tokens}:
                return base.encoded({"input_tokens": tokens})
        return content

    @cached_property
    def _endpoint(self) -> _Endpoint:
        name = self._agent.served.on_cloud.removesuffix("[1m]")
        is_named_for_mantle = bool(_ON_MANTLE.fullmatch(name))
        if self._api != "anthropic":
            is_on_mantle = self._api != COMPATIBLE and bool(is_named_for_mantle or maker_of(name))
            # A request is signed for the service at which it arrives, whatever the model's name suggests.
            if host := re.search(r"[/.]bedrock-(mantle|runtime)\b", self._setting(_OPENAI_MANTLE.variable)):
                is_on_mantle = host[1] == "mantle"
            return _OPENAI_MANTLE if is_on_mantle else _OPENAI_RUNTIME
        chosen = [
            one for one in (_INVOKE, _MANTLE, _PLATFORM) if f"CLAUDE_CODE_USE_{one.switch}" in self._switches
        ]
        if is_named_for_mantle and (not chosen or _MANTLE in chosen):
            return _MANTLE
        return chosen[0] if chosen else _INVOKE

    @cached_property
    def _region(self) -> str:
        in_arn = re.match(r"arn:[^:]*:bedrock:([^:]+):", self._agent.served.on_cloud)
        region = in_arn[1] if in_arn else self._setting("AWS_REGION", "AWS_DEFAULT_REGION")
        # Claude Code has this default, so an agent with one of its switches may rely on it.
        return region or self._profiles_region() or ("us-east-1" if self._switches else "")

    def _profiles_region(self) -> str:
        path = Path(self._setting("AWS_CONFIG_FILE") or self._home / ".aws/config").expanduser()
        profile = self._setting("AWS_DEFAULT_PROFILE", "AWS_PROFILE") or "default"
        config = configparser.RawConfigParser(strict=False)
        try:
            config.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeDecodeError):
            return ""
        sections = (f"profile {profile}", profile)
        return next(filter(None, (config.get(one, "region", fallback="") for one in sections)), "")

    def _address(self) -> str:
        named = self._setting(self._endpoint.variable)
        if not named and self._endpoint is _INVOKE:
            named = self._setting("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        return named or self._endpoint.address.format(self._region)

    def _key_names(self) -> tuple[str, ...]:
        return ("ANTHROPIC_AUTH_TOKEN",) if self._is_behind_a_signer() else self._endpoint.keys

    def _is_behind_a_signer(self) -> bool:
        return self._skips_auth(self._endpoint.switch) and self._endpoint.variable in self._settings

    def _needs_library(self) -> bool:
        """botocore is needed even with a key, since it also decodes the stream."""
        return True

    def _missing_setting(self) -> str | None:
        if not re.fullmatch(r"[a-z0-9-]+", self._region):
            return "AWS_REGION, such as us-east-1,"
        needs_workspace = self._endpoint is _PLATFORM and not self._is_behind_a_signer()
        return _WORKSPACE if needs_workspace and _WORKSPACE not in self._settings else None

    def _missing_login(self) -> str | None:
        uses_the_machine = self._setting("AWS_EC2_METADATA_DISABLED").lower() == "false"
        if uses_the_machine or self._first_set(*_LOGINS) or (self._home / ".aws").is_dir():
            return None
        key = self._endpoint.keys[0]
        return f"Run `aws configure`, or put {key}, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in .env."

    def _for_claude_code(self, passed_through: Mapping[str, str]) -> dict[str, str]:
        """Sets nothing for the platform, which has the models and the betas of Anthropic's own API."""
        return {} if self._endpoint is _PLATFORM else super()._for_claude_code(passed_through)

    def _spelt(self, name: str) -> str:
        """Returns Bedrock's name for a model that is named as its maker does. Any other name is kept."""
        maker = maker_of(name)
        if not maker or self._endpoint is _PLATFORM:
            return name
        undated = re.sub(r"-\d{8}$", "", name)
        if self._endpoint in (_MANTLE, _OPENAI_MANTLE):
            return f"{maker}.{undated}"
        name = dated(name)
        # Only the models up to Opus 4.6 have a version in their name.
        version = "-v1:0" if undated != name else {"claude-opus-4-6": "-v1"}.get(name, "")
        return f"{self._area(name)}.{maker}.{name}{version}"

    def _area(self, name: str) -> str:
        own = ON_BEDROCK.match(self._agent.served.on_cloud)
        if own and own["area"]:
            return own["area"].removesuffix(".")
        if chosen := self._setting("ANTHROPIC_BEDROCK_REGION_PREFIX"):
            return chosen
        area = next((area for start, area in _AREAS.items() if self._region.startswith(start)), "global")
        return "global" if area == "apac" and not _IN_APAC.match(name) else area

    def _plain(self, model: str, request: Request) -> Outgoing:
        """Addresses a request to an endpoint that speaks a maker's protocol as it is."""
        headers = self._headers(request)
        content = base.content_for(model, request)
        if self._endpoint is _MANTLE:
            headers = base.with_known_betas(headers)
            content = base.encoded(base.with_plain_tools(request.body) | {"model": model})
        if self._endpoint is _PLATFORM and _WORKSPACE in self._settings:
            headers["anthropic-workspace-id"] = self._settings[_WORKSPACE]
        path = request.path if self._api == "anthropic" else request.path.removeprefix("/v1")
        return Outgoing(request.with_query(self.address + path), headers, content)

    def _invocation(self, model: str, request: Request) -> Outgoing:
        """Wraps a request of Anthropic's protocol for Bedrock's InvokeModel API."""
        if not request.path.startswith("/v1/messages"):
            raise Unsendable("rejected", "Bedrock serves this model only by Anthropic's /v1/messages.")
        headers = self._headers(request) | {"accept": "application/json"}
        fields = base.with_plain_tools(base.with_cache_on_a_block(request.body))
        body = {key: value for key, value in fields.items() if key not in ("model", "stream")}
        body["anthropic_version"] = base.take_version(headers, "bedrock-2023-05-31")
        if betas := base.take_betas(headers):
            own = body.get("anthropic_beta")
            own = own if isinstance(own, list) else []
            body["anthropic_beta"] = own + [beta for beta in betas if beta not in own]
        action = "invoke-with-response-stream" if request.is_streamed else "invoke"
        if request.is_free:
            action = "count-tokens"
            body = _to_be_counted(body)
            model = _without_area(model)
        return Outgoing(
            f"{self.address}/model/{quote(model, safe=':')}/{action}", headers, base.encoded(body)
        )

    def _signed(self, plain: Outgoing, grant: base.Grant) -> Outgoing:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import ReadOnlyCredentials

        request = AWSRequest("POST", plain.url, plain.headers, plain.content)
        credentials = ReadOnlyCredentials(grant.key, grant.secret, grant.session_token or None)
        SigV4Auth(credentials, self._endpoint.service, self._region).add_auth(request)
        return plain._replace(headers={name.lower(): value for name, value in request.headers.items()})


def _to_be_counted(body: dict[str, Any]) -> dict[str, Any]:
    """Wraps a body for CountTokens.

    Bedrock counts only a request that it could answer, so it needs room after the thinking.
    """
    match body:
        case {"thinking": {"budget_tokens": int(budget)}}:
            room = max(budget + 1, _LEAST_OUTPUT)
        case _:
            room = _LEAST_OUTPUT
    wrapped = base64.b64encode(base.encoded({"max_tokens": room} | body))
    return {"input": {"invokeModel": {"body": wrapped.decode()}}}


def _without_area(model: str) -> str:
    """Drops a prefix such as `us.`, since Bedrock counts tokens for a model and not for an area's profile."""
    found = ON_BEDROCK.match(model)
    return model[found.end("area") :] if found and found["area"] else model


class Frames:
    """Turns Bedrock's binary event stream into the server-sent events that it wraps."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def __call__(self, chunk: bytes) -> bytes:
        """Returns the events that the chunk completes. Raises ValueError for a damaged frame."""
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            events = [_event_in(frame.headers, frame.payload) for frame in self._buffer]
            lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events if event]
        except (ParserError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"Bedrock's stream is damaged: {error}") from error
        return "".join(lines).encode()


def _event_in(headers: dict[str, str], payload: bytes) -> dict[str, Any] | None:
    match headers.get(":message-type"):
        case "exception":
            fields = json.loads(payload or "{}")
            message = fields.get("message") or fields.get("Message") or fields.get("originalMessage")
            return _error(headers[":exception-type"], message or "")
        case "error":
            return _error(headers.get(":error-code", ""), headers.get(":error-message", ""))
    if headers.get(":event-type") != "chunk":
        return None
    event: dict[str, Any] = json.loads(base64.b64decode(json.loads(payload)["bytes"]))
    return event if "type" in event else None


def _error(name: str, message: str) -> dict[str, Any]:
    status, kind = _EXCEPTIONS.get(name.lower(), _OTHER_EXCEPTION)
    return {"type": "error", "error": {"type": kind, "code": status, "message": f"{name}: {message}"}}
