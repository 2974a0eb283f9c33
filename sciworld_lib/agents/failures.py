"""The kind of a provider's failure, for the CLIs that pass on only its status and its message."""

import re

from sciworld_lib.agents.base import Ending

# Words come first: an empty balance is a 400 or a 429, and Google's bad key a 400.
_BY_WORDS = {
    "billing": r"credit balance|insufficient[_ ](quota|credits|balance)|credits are depleted"
    r"|billing (is|must be) (not )?enabled|exceeded your current quota(?!.*(gemini|google|retry in))",
    "usage_limit": r"usage[_ ]limit|daily quota|per ?day",
    "context_full": r"prompt is too long|context[_ ](length|window)|token count.{0,30} exceeds"
    r"|ContextOverflow|too large to compact",
    "auth": r"API key (not valid|expired)|API_KEY_INVALID|authentication_error|invalid[_ ](x-)?api.key"
    r"|ProviderAuthError|No API key",
    "unknown_model": r"model[_ ]?not[_ ]?found|not a valid model|is not found for API version",
}
_BY_STATUS = {401: "auth", 402: "billing", 403: "auth", 404: "unknown_model", 429: "rate_limit"}
_STATUS = re.compile(r'(?:^|\(|"code\\?": ?|code:? )([45]\d\d)\b')


def provider_failure(message: str, status: object = None) -> Ending:
    """`message` must come from an error's own field, never from what the model or a tool said."""
    if not isinstance(status, int):
        status = int(found[1]) if (found := _STATUS.search(message)) else 0
    kinds = (kind for kind, words in _BY_WORDS.items() if re.search(words, message, re.I | re.DOTALL))
    return Ending(next(kinds, _BY_STATUS.get(status, "outage")), message)
