"""Microsoft Foundry for Claude, and Azure's v1 API for the models that speak as OpenAI's do."""

import re
from pathlib import Path

from sciworld_lib.gateway.clouds import base
from sciworld_lib.gateway.protocols.base import Request
from sciworld_lib.gateway.upstream import Outgoing

_FOUNDRY_URL = "ANTHROPIC_FOUNDRY_BASE_URL"
_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_TOKENS = ("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN")


class Azure(base.Cloud):
    name = "azure"
    library = "azure.identity"
    own_variables = (
        r"(ANTHROPIC_FOUNDRY|AZURE_(OPENAI|CLIENT|TENANT|FEDERATED|AUTHORITY|TOKEN|CONFIG))_\w+"
        r"|AZURE_(USERNAME|PASSWORD)"
    )

    async def outgoing(self, request: Request) -> Outgoing:
        model = self._asked(request)
        path = request.path
        if self._api != "anthropic":
            path = path.removeprefix("/v1")
        elif model not in (self._agent.served.model, *self._agent.env.values()):
            # Unless its owner renames it, a deployment has its model's name without the date.
            model = re.sub(r"-\d{8}$", "", model)
        headers = self._headers(request) | await self._signature()
        url = request.with_query(self.address + path)
        return Outgoing(url, headers, base.content_for(model, request))

    async def _signature(self) -> dict[str, str]:
        if self._needs_grant():
            return {"authorization": f"Bearer {(await self._grant()).key}"}
        if not self._key:
            return {}
        if self._key_name in _TOKENS:
            return {"authorization": f"Bearer {self._key}"}
        if self._api == "anthropic":
            return {"api-key": self._key, "x-api-key": self._key}
        return {"api-key": self._key}

    def _address(self) -> str:
        if self._api == "anthropic":
            usual = f"https://{self._setting(_RESOURCE)}.services.ai.azure.com/anthropic"
            return self._setting(_FOUNDRY_URL) or usual
        # The portal shows the endpoint with or without the API's path.
        resource = re.sub(r"(/openai(/.*)?|/)$", "", self._setting(_ENDPOINT))
        return f"{resource}/openai/v1"

    def _key_names(self) -> tuple[str, ...]:
        if self._api != "anthropic":
            return ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
        of_the_signer = ("ANTHROPIC_AUTH_TOKEN",) if self._is_behind_a_signer() else ()
        return ("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY", *of_the_signer)

    def _sign_in_arguments(self) -> list[str]:
        audience = "ai" if self._api == "anthropic" else "cognitiveservices"
        return [self.name, f"https://{audience}.azure.com/.default"]

    def _is_behind_a_signer(self) -> bool:
        return self._skips_auth("FOUNDRY") and _FOUNDRY_URL in self._settings

    def _missing_setting(self) -> str | None:
        if self._api != "anthropic":
            return None if _ENDPOINT in self._settings else f"{_ENDPOINT}, as https://NAME.openai.azure.com,"
        has_address = _FOUNDRY_URL in self._settings or re.fullmatch(r"[\w-]+", self._setting(_RESOURCE))
        return None if has_address else f"{_RESOURCE}, the bare name of its resource,"

    def _missing_login(self) -> str | None:
        folder = Path(self._setting("AZURE_CONFIG_DIR") or self._home / ".azure")
        if self._first_set("AZURE_CLIENT_ID", "AZURE_TOKEN_CREDENTIALS") or folder.is_dir():
            return None
        key = "ANTHROPIC_FOUNDRY_API_KEY" if self._api == "anthropic" else "AZURE_OPENAI_API_KEY"
        return f"Run `az login`, or put {key} in .env."
