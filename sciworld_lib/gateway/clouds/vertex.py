"""Google's Vertex AI, and Anthropic's own platform on Google Cloud."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from sciworld_lib.config.providers import COMPATIBLE, makers_name
from sciworld_lib.gateway.clouds import base
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.upstream import EXPORT, Outgoing, Unsendable

_REGION_OF_A_MODEL = "VERTEX_REGION_"
_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
# From Claude 4.5 and Gemini 3 on, any other endpoint than the global one costs a tenth more.
_REGIONAL_SURCHARGE = 1.1
_WITHOUT_SURCHARGE = re.compile(r"claude-(3|(opus|sonnet)-4(-[01])?(@|$))|gemini-[12]")


PLATFORM_SWITCH = "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"
_PLATFORM_URL = "ANTHROPIC_GOOGLE_CLOUD_BASE_URL"
_PLATFORM_PROJECT = "ANTHROPIC_GOOGLE_CLOUD_PROJECT"
_PLATFORM_LOCATION = "ANTHROPIC_GOOGLE_CLOUD_LOCATION"
_PLATFORM_WORKSPACE = "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID"


class Vertex(base.Cloud):
    name = "vertex"
    library = "google.auth"
    own_variables = (
        rf"{_KEY_FILE}|GOOGLE_API_KEY|CLOUD_ML_REGION|NO_GCE_CHECK"
        r"|(GOOGLE_(CLOUD|GENAI|VERTEX)|GCLOUD|CLOUDSDK|VERTEX_REGION)_\w+"
        r"|ANTHROPIC_(VERTEX|GOOGLE_CLOUD)_\w+"
    )

    async def outgoing(self, request: Request) -> Outgoing:
        headers, project = await self._signed_in(request)
        if not project and not self._is_express():
            raise Unsendable("auth", f"Vertex needs GOOGLE_CLOUD_PROJECT. {EXPORT}")
        model = self._asked(request)
        region = self._region(model)
        place = "" if self._is_express() else f"/projects/{quote(project, safe=':')}/locations/{region}"
        root = self._root(region) + place
        if self._api == "anthropic":
            return self._for_claude(root, headers, model, request)
        if self._api == "google":
            return self._for_gemini(root, headers, request)
        publisher = "endpoints/openapi" if self._api == COMPATIBLE else "publishers/openai/v1"
        url = f"{root}/{publisher}{request.path.removeprefix('/v1')}"
        return Outgoing(request.with_query(url), headers, base.content_for(model, request))

    async def _signed_in(self, request: Request) -> tuple[dict[str, str], str]:
        """Returns the request's headers with the credentials, and the project, which a grant may supply."""
        headers = self._headers(request)
        project = self._project()
        if self._needs_grant():
            grant = await self._grant()
            headers["authorization"] = f"Bearer {grant.key}"
            if grant.quota_project:
                headers["x-goog-user-project"] = grant.quota_project
            project = project or grant.project or grant.quota_project
        elif self._is_express():
            headers["x-goog-api-key"] = self._key
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        return headers, project

    def _price(self, model: str, request: Request) -> None:
        terms = request.answer.terms
        terms.vendor = "google"
        if self._region(model) != "global" and not _WITHOUT_SURCHARGE.match(model):
            terms.factor = _REGIONAL_SURCHARGE

    def _for_claude(self, root: str, headers: dict[str, str], model: str, request: Request) -> Outgoing:
        if not request.path.startswith("/v1/messages"):
            raise Unsendable("rejected", "Vertex serves this model only by Anthropic's /v1/messages.")
        model = re.sub(r"-(\d{8})$", r"@\1", model)
        self._price(model, request)
        headers = base.with_known_betas(headers)
        version = base.take_version(headers, "vertex-2023-10-16")
        fields = base.with_plain_tools(base.with_cache_on_a_block(request.body))
        body = fields | {"model": model, "anthropic_version": version}
        if request.is_free:
            target = "count-tokens:rawPredict"
        else:
            del body["model"]
            target = f"{quote(model, safe='@')}:{'streamRawPredict' if request.is_streamed else 'rawPredict'}"
        return Outgoing(f"{root}/publishers/anthropic/models/{target}", headers, base.encoded(body))

    def _for_gemini(self, root: str, headers: dict[str, str], request: Request) -> Outgoing:
        _, is_geminis, target = request.path.partition("/models/")
        if not is_geminis:
            raise Unsendable("rejected", "Vertex serves this model only by Google's generateContent.")
        self._price(request.model, request)
        content = request.content
        if request.is_free and isinstance(wrapped := request.body.get("generateContentRequest"), dict):
            counted = ("contents", "systemInstruction", "tools", "generationConfig")
            content = base.encoded({key: wrapped[key] for key in counted if key in wrapped})
        return Outgoing(request.with_query(f"{root}/publishers/google/models/{target}"), headers, content)

    def _project(self) -> str:
        usual = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GCLOUD_PROJECT")
        own = ("ANTHROPIC_VERTEX_PROJECT_ID",) if self._api == "anthropic" else ()
        return self._setting(*own, *usual)

    def _region(self, model: str) -> str:
        if self._api != "anthropic":
            return "global" if self._is_express() else (self._setting("GOOGLE_CLOUD_LOCATION") or "global")
        of_models = [name for name in self._settings if name.startswith(_REGION_OF_A_MODEL)]
        own = [name for name in of_models if _parts(name) == _parts(makers_name(model))]
        # Claude Code has this default, so an agent with its switch may rely on it.
        usual = "us-east5" if self._switches else "global"
        return self._setting(*own, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or usual

    def _root(self, region: str) -> str:
        """Returns the address for a region, up to and including the API's version."""
        if self._api == "anthropic":
            return self._setting("ANTHROPIC_VERTEX_BASE_URL").rstrip("/") or f"{_host(region)}/v1"
        host = self._setting("GOOGLE_VERTEX_BASE_URL").rstrip("/") or _host(region)
        of_gemini = self._setting("GOOGLE_GENAI_API_VERSION") or "v1beta1"
        return f"{host}/{of_gemini}" if self._api == "google" else f"{host}/v1"

    def _address(self) -> str:
        return self._root(self._region(self._agent.served.model or ""))

    def _key_names(self) -> tuple[str, ...]:
        if self._is_behind_a_signer():
            return ("ANTHROPIC_AUTH_TOKEN",)
        # Gemini CLI prefers a key to a project. Elsewhere such a key is more likely one for Gemini's own API.
        takes_a_key = self._api == "google" and (self._switches or not self._project())
        return ("GOOGLE_API_KEY",) if takes_a_key else ()

    def _is_express(self) -> bool:
        """Vertex's express mode serves Gemini for an API key, without a project or a region."""
        return self._api == "google" and bool(self._key)

    def _is_behind_a_signer(self) -> bool:
        return self._skips_auth("VERTEX") and "ANTHROPIC_VERTEX_BASE_URL" in self._settings

    def _missing_setting(self) -> str | None:
        if not re.fullmatch(r"[a-z0-9-]+", self._region(self._agent.served.model or "")):
            variable = "CLOUD_ML_REGION" if self._api == "anthropic" else "GOOGLE_CLOUD_LOCATION"
            return f"{variable}, such as global or us-east5,"
        # A grant may bring its project.
        has_project = self._project() or self._needs_grant() or self._is_express()
        return None if has_project else "GOOGLE_CLOUD_PROJECT"

    def _missing_login(self) -> str | None:
        if file := self._setting(_KEY_FILE):
            return None if Path(file).is_file() else f"{_KEY_FILE} names no file. Give it the key's path."
        folder = Path(self._setting("CLOUDSDK_CONFIG") or self._home / ".config/gcloud")
        uses_the_machine = self._setting("NO_GCE_CHECK").lower() == "false"
        if uses_the_machine or (folder / "application_default_credentials.json").is_file():
            return None
        return f"Run `gcloud auth application-default login`, or put {_KEY_FILE} in .env."


def _host(region: str) -> str:
    if region == "global":
        return "https://aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def _parts(name: str) -> tuple[list[str], list[str]]:
    """Splits a model's name into family and version, which Claude Code's variables have in either order."""
    words = re.split(r"[-_]", name.removeprefix(_REGION_OF_A_MODEL).lower())
    return [word for word in words if word.isalpha()], [word for word in words if re.fullmatch("[1-9]", word)]


class GooglePlatform(Vertex):
    """Anthropic's own platform on Google Cloud. It signs in as Vertex does, and speaks as Anthropic does."""

    async def outgoing(self, request: Request) -> Outgoing:
        headers, project = await self._signed_in(request)
        url = request.with_query(self.address + self._workspace(project) + request.path)
        return Outgoing(url, headers, request.content)

    def _workspace(self, project: str) -> str:
        """Returns the workspace's path. An address that the user has given includes it already."""
        if _PLATFORM_URL in self._settings:
            return ""
        if not project:
            raise Unsendable("auth", f"Claude on Google Cloud needs {_PLATFORM_PROJECT}. {EXPORT}")
        place = f"projects/{quote(project, safe=':')}/locations/{self._location()}"
        return f"/v1/{place}/workspaces/{self._setting(_PLATFORM_WORKSPACE)}/invoke"

    def _location(self) -> str:
        return self._setting(_PLATFORM_LOCATION) or "global"

    def _project(self) -> str:
        return self._setting(_PLATFORM_PROJECT, "GOOGLE_CLOUD_PROJECT")

    def _address(self) -> str:
        return self._setting(_PLATFORM_URL) or "https://claude.googleapis.com"

    def _is_behind_a_signer(self) -> bool:
        return self._skips_auth("ANTHROPIC_GOOGLE_CLOUD") and _PLATFORM_URL in self._settings

    def _missing_setting(self) -> str | None:
        if _PLATFORM_URL in self._settings:
            return None
        if not re.fullmatch(r"[a-z0-9-]+", self._location()):
            return f"{_PLATFORM_LOCATION}, such as global,"
        return None if re.fullmatch(r"[\w-]+", self._setting(_PLATFORM_WORKSPACE)) else _PLATFORM_WORKSPACE

    def _for_claude_code(self, passed_through: Mapping[str, str]) -> dict[str, str]:
        """Sets nothing for the platform, which has the models and the betas of Anthropic's own API."""
        return {}
