"""Binds each credential to the origin (scheme, host and port) that it was configured with."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

CREDENTIAL_NAME = re.compile(
    r"(?:^|[_-]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(?:api)?keys?|key_?id|token|secret|passw(?:or)?d|auth(?:orization)?|credentials?)$"
)
"""Finds the suffix of a field or variable that conventionally holds a credential."""
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class DefaultKey:
    """A key that a team file need not name. It is sent only to its service's default endpoint."""

    secret_name: str
    url_variable: str
    fallback_url: str

    def get_default_url(self, environ: Mapping[str, str]) -> str:
        return environ.get(self.url_variable, "").strip() or self.fallback_url

    def applies_to(self, configured_url: str | None, environ: Mapping[str, str]) -> bool:
        return not configured_url or is_same_origin(configured_url, self.get_default_url(environ))


OPENAI_KEY = DefaultKey("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1")
ANTHROPIC_KEY = DefaultKey("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com")
SEARCH_KEY = DefaultKey("SERPER_API_KEY", "COTERIE_SEARCH_URL", "https://google.serper.dev")
DEFAULT_KEY_NAMES = (OPENAI_KEY.secret_name, ANTHROPIC_KEY.secret_name, SEARCH_KEY.secret_name)


def is_same_origin(first_url: str, second_url: str) -> bool:
    """A malformed URL matches no other. The client that connects to it reports the error."""
    try:
        return _parse_origin(first_url) == _parse_origin(second_url)
    except ValueError:
        return False


def has_credential(value: Any) -> bool:
    """Return whether a JSON value has a field, at any depth, that is named like a credential."""
    if isinstance(value, dict):
        return any(CREDENTIAL_NAME.search(str(key)) or has_credential(value[key]) for key in value)
    return isinstance(value, list) and any(map(has_credential, value))


def _parse_origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    port = _DEFAULT_PORTS.get(parts.scheme) if parts.port is None else parts.port
    return parts.scheme, parts.hostname, port
