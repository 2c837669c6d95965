"""Decides the URL and the API key of each of an agent's models, from its settings and variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from coterie.team.credentials import (
    ANTHROPIC_KEY,
    OPENAI_KEY,
    DefaultKey,
    has_credential,
    is_same_origin,
)
from coterie.team.model_headers import list_header_secrets
from coterie.team.models import Model, ModelSettings

CONNECTION_FIELDS = ("base_url", "api", "api_key_secret", "azure")
"""A fallback that sets one of these inherits nothing from the primary model."""
ANTHROPIC_MODEL_PREFIX = "claude-"


@dataclass(frozen=True)
class ModelRoute:
    settings: ModelSettings
    model_name: str
    """Empty if the endpoint's default applies."""
    url: str
    service: DefaultKey
    """The service whose variables supply the defaults."""
    key_name: str | None
    """The secret that holds the API key. A default key is optional, and may be unset."""

    @property
    def is_anthropic(self) -> bool:
        return self.service is ANTHROPIC_KEY

    @property
    def required_secrets(self) -> list[str]:
        """The secrets that the settings name, as the credential and in headers."""
        settings = self.settings
        credential = settings.azure.client_secret if settings.azure else settings.api_key_secret
        return list(filter(None, [credential, *list_header_secrets(settings.headers)]))


class EndpointKind(Enum):
    """What a model's settings determine about its endpoint, whatever the environment is."""

    EXPLICIT = auto()
    """It has a `base_url`."""
    OPENAI = auto()
    ANTHROPIC = auto()
    CLAUDE = auto()
    """OPENAI_BASE_URL if that is set, since a gateway can serve Claude. Otherwise Anthropic's."""
    UNSPECIFIED = auto()


def classify_endpoint(fields: Mapping[str, Any]) -> EndpointKind:
    """`fields` is a `model` section, which need not have been validated."""
    if fields.get("base_url"):
        return EndpointKind.EXPLICIT
    if api := fields.get("api"):
        return EndpointKind.ANTHROPIC if api == "anthropic" else EndpointKind.OPENAI
    key_name, name = fields.get("api_key_secret"), str(fields.get("name") or "")
    if key_name == ANTHROPIC_KEY.secret_name and not fields.get("azure"):
        return EndpointKind.CLAUDE
    # An agent can inherit these and set only a name, which therefore must not redirect them.
    if key_name or fields.get("azure") or has_credential(fields.get("extra_body")):
        return EndpointKind.OPENAI
    provider = str(fields.get("provider")).lower()
    if name.startswith(ANTHROPIC_MODEL_PREFIX) or (not name and provider == "anthropic"):
        return EndpointKind.CLAUDE
    return EndpointKind.OPENAI if name or provider == "openai" else EndpointKind.UNSPECIFIED


def list_model_routes(model: Model, environ: Mapping[str, str]) -> list[ModelRoute]:
    """Return the routes of the primary model and of its fallbacks, in order."""
    primary = _resolve_route(model, model.name or _get_variable("COTERIE_MODEL", environ), environ)
    return [primary, *(_resolve_fallback(item, primary, environ) for item in model.fallbacks)]


def format_route_path(index: int) -> str:
    """Return the path in an agent's entry of the route at `index`."""
    return f"model.fallbacks.{index - 1}" if index else "model"


def has_own_connection(fallback: ModelSettings) -> bool:
    return any(getattr(fallback, name) for name in CONNECTION_FIELDS)


def _resolve_fallback(
    fallback: ModelSettings, primary: ModelRoute, environ: Mapping[str, str]
) -> ModelRoute:
    model_name = fallback.name or ""
    if not has_own_connection(fallback):
        field_names = {*CONNECTION_FIELDS, "provider", "headers"} - fallback.model_fields_set
        inherited_fields = {name: getattr(primary.settings, name) for name in field_names}
        route = _resolve_route(fallback.model_copy(update=inherited_fields), model_name, environ)
        # Without a `base_url`, the fallback's name can select the other service.
        if route.url == primary.url:
            return route
    return _resolve_route(fallback, model_name, environ)


def _resolve_route(settings: ModelSettings, name: str, environ: Mapping[str, str]) -> ModelRoute:
    services = [OPENAI_KEY, ANTHROPIC_KEY]
    if _uses_anthropic(settings, name, environ):
        services.reverse()
    # A gateway can serve one service's API at the other's default endpoint.
    default_keys = (
        service.secret_name
        for service in services
        if service.applies_to(settings.base_url, environ)
    )
    key_name = None if settings.azure else settings.api_key_secret or next(default_keys, None)
    url = settings.base_url or services[0].get_default_url(environ)
    return ModelRoute(settings, name, url, services[0], key_name)


def _uses_anthropic(settings: ModelSettings, name: str, environ: Mapping[str, str]) -> bool:
    kind = classify_endpoint(dict(settings))
    if url := settings.base_url:
        # ANTHROPIC_BASE_URL is often set for other programs, so it does not change a URL's API.
        is_hosted = is_same_origin(url, ANTHROPIC_KEY.fallback_url)
        return settings.api == "anthropic" or (
            is_hosted and not OPENAI_KEY.applies_to(url, environ)
        )
    if kind in (EndpointKind.OPENAI, EndpointKind.ANTHROPIC):
        return kind is EndpointKind.ANTHROPIC
    if _get_variable(OPENAI_KEY.url_variable, environ):
        return False
    if kind is EndpointKind.CLAUDE or name.startswith(ANTHROPIC_MODEL_PREFIX):
        return True
    if _get_variable(OPENAI_KEY.secret_name, environ):
        return False
    # Anthropic's own endpoint serves no other name, so COTERIE_MODEL then names a local model.
    has_key = not name and _get_variable(ANTHROPIC_KEY.secret_name, environ)
    return bool(has_key or _get_variable(ANTHROPIC_KEY.url_variable, environ))


def _get_variable(name: str, environ: Mapping[str, str]) -> str:
    return environ.get(name, "").strip()
