"""The host's proxies, package indexes and certificates, in the spelling that each program reads."""

import os
import re
from pathlib import Path

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXIES = (*_PROXIES, *map(str.lower, _PROXIES))
_MIRRORS = (
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_NATIVE_TLS",
    "NPM_CONFIG_REGISTRY",
    "HF_ENDPOINT",
)
CERTIFICATES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
)
NETWORK = (*PROXIES, *_MIRRORS, *CERTIFICATES)
_SYSTEM_STORES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


def proxies() -> dict[str, str]:
    """In both cases: curl and apt read only http_proxy, and some programs only HTTP_PROXY."""
    values = {name: os.environ.get(name) or os.environ.get(name.swapcase()) for name in PROXIES}
    return {name: value for name, value in values.items() if value}


def certificates() -> bytes:
    """Each that the host trusts, once. A file with the site's alone would shut out every other host."""
    files = {*_SYSTEM_STORES, *(os.environ.get(name, "") for name in CERTIFICATES)}
    found = {pem for file in filter(os.path.isfile, files) for pem in _PEM.findall(Path(file).read_bytes())}
    return b"".join(pem + b"\n" for pem in sorted(found))


def network_env(scratch: Path) -> dict[str, str]:
    """For a command that may use the network. The certificates are written to `scratch`."""
    env = proxies() | {name: os.environ[name] for name in _MIRRORS if os.environ.get(name)}
    if "PIP_INDEX_URL" in env and "UV_INDEX_URL" not in env:
        env.setdefault("UV_DEFAULT_INDEX", env["PIP_INDEX_URL"])
    if trusted := certificates():
        (scratch / "certificates.pem").write_bytes(trusted)
        env |= dict.fromkeys(CERTIFICATES, str(scratch / "certificates.pem"))
    return env
