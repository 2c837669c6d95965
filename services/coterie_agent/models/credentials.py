"""Reads a model's credential, and describes how to correct it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from coterie.errors import InvalidInput
from coterie.team.model_routes import ModelRoute
from coterie.team.models import AzurePrincipal, ModelSettings

if TYPE_CHECKING:
    from coterie_agent.models.azure_tokens import AzureTokenProvider

_AZURE_EXAMPLE_URL = "https://RESOURCE.openai.azure.com/openai/v1"


@dataclass(frozen=True, slots=True)
class Credential:
    hint: str
    """Names the credential and its fix, for when the endpoint rejects it."""
    api_key: str = ""
    token_provider: "AzureTokenProvider | None" = None


def load_credential(
    route: ModelRoute, environ: Mapping[str, str], team_settings: ModelSettings
) -> Credential:
    settings, key_name = route.settings, route.key_name
    is_hosted_default = not settings.base_url and route.url == route.service.fallback_url
    if settings.azure:
        if is_hosted_default:
            raise InvalidInput(f"model.azure requires model.base_url, such as {_AZURE_EXAMPLE_URL}")
        return Credential(
            "the service principal; assign it a role on the resource",
            token_provider=_create_token_provider(settings.azure, environ),
        )
    if key_name and (
        settings.api_key_secret or is_hosted_default or environ.get(key_name, "").strip()
    ):
        return Credential(
            f"the API key in {key_name}; check its value", _read_api_key(key_name, environ)
        )
    return Credential(f"a request without an API key; {_describe_key_fix(route, team_settings)}")


def _describe_key_fix(route: ModelRoute, team_settings: ModelSettings) -> str:
    if not route.settings.base_url:
        return f"set {route.service.secret_name}"
    secret_name = team_settings.api_key_secret or route.service.secret_name
    fix = f"add `api_key_secret: {secret_name}`"
    if team_settings.azure:
        fix = "repeat the team's `azure`"
    return (
        f"a credential goes only to the host that it was configured with, so {fix} beside this "
        "base_url, or name the secret that holds this host's key"
    )


def _read_secret(secret_name: str, environ: Mapping[str, str]) -> str:
    if value := environ.get(secret_name, "").strip():
        return value
    raise InvalidInput(
        f"the model requires the secret {secret_name}; set it in the environment or in .env"
    )


def _read_api_key(secret_name: str, environ: Mapping[str, str]) -> str:
    api_key = _read_secret(secret_name, environ)
    if re.fullmatch(r"\$\{\w+\}", api_key):
        raise InvalidInput(f"{secret_name} is the literal {api_key}; in .env, use double quotes")
    if match := re.search(r"[^ -~]", api_key):
        raise InvalidInput(
            f"{secret_name} contains a non-printable or non-ASCII character "
            f"at index {match.start()}"
        )
    return api_key


def _create_token_provider(
    principal: AzurePrincipal, environ: Mapping[str, str]
) -> "AzureTokenProvider":
    try:
        from coterie_agent.models.azure_tokens import AzureTokenProvider
    except ImportError:
        raise InvalidInput(
            "model.azure requires the azure extra: pip install 'coterie[azure]'"
        ) from None
    return AzureTokenProvider(principal, _read_secret(principal.client_secret, environ), environ)
