"""Importing this package points the SDKs of OpenAI, Anthropic and Google at the run's gateway."""

import os

if "SCIWORLD_EXPERIMENT_URL" in os.environ:
    _url = os.environ["SCIWORLD_EXPERIMENT_URL"]
    os.environ.update(OPENAI_BASE_URL=f"{_url}/v1", ANTHROPIC_BASE_URL=_url, GOOGLE_GEMINI_BASE_URL=_url)
    for _name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY"):
        os.environ[_name] = os.environ["SCIWORLD_EXPERIMENT_TICKET"]
