"""Finds the fallbacks that could never help, or whose endpoint is ambiguous."""

from collections.abc import Iterator

from coterie.team.credentials import DEFAULT_KEY_NAMES, is_same_origin
from coterie.team.model_routes import (
    CONNECTION_FIELDS,
    EndpointKind,
    ModelRoute,
    classify_endpoint,
    has_own_connection,
    list_model_routes,
)
from coterie.team.models import Model, ModelSettings

# `extra_body` can select a service tier, or a gateway's upstream provider.
_IDENTITY_FIELDS = {"name", *CONNECTION_FIELDS, "headers", "extra_body"}


def list_duplicate_fallbacks(model: Model) -> list[int]:
    """Return the index of each fallback that repeats the primary model or an earlier fallback."""
    routes = list_model_routes(model, {})
    identities = [route.settings.model_dump(include=_IDENTITY_FIELDS) for route in routes]
    return [
        index
        for index, identity in enumerate(identities[1:])
        if identity in identities[: index + 1]
    ]


def iter_fallback_errors(model: Model) -> Iterator[str]:
    duplicates = list_duplicate_fallbacks(model)
    primary_route, *fallback_routes = list_model_routes(model, {})
    for index, (fallback, route) in enumerate(zip(model.fallbacks, fallback_routes, strict=True)):
        path = f"model.fallbacks.{index}"
        if index in duplicates:
            yield (
                f"{path} has no effect, because it is the same as the primary model or an earlier "
                "fallback; set another `name`, `base_url` or `api`"
            )
        elif not (fallback.name or has_own_connection(fallback)):
            yield f"{path} selects no model; set `name`, `base_url` or `api`"
        elif secret_name := _find_redirected_secret(route, primary_route):
            yield (
                f"{path} would send the primary model's secret {secret_name} to {route.url}, "
                "because it does not inherit `base_url`; set `base_url` beside it"
            )
        elif _has_ambiguous_credential(fallback, model):
            yield (
                f"{path} has its own credential, which would go to OpenAI's default endpoint and "
                "not to the primary model's; set `base_url` or `api` beside it"
            )


def _find_redirected_secret(fallback: ModelRoute, primary: ModelRoute) -> str | None:
    """Return a secret for the primary's `base_url` that would go to a default endpoint."""
    uses_default_url = primary.settings.base_url and not fallback.settings.base_url
    if not uses_default_url or is_same_origin(fallback.url, primary.url):
        return None
    shared_names = set(primary.required_secrets) & set(fallback.required_secrets)
    return min(shared_names - {fallback.service.secret_name}, default=None)


def _has_ambiguous_credential(fallback: ModelSettings, primary: Model) -> bool:
    has_credential = fallback.azure or fallback.api_key_secret not in (None, *DEFAULT_KEY_NAMES)
    if not has_credential or fallback.base_url or fallback.api:
        return False
    return classify_endpoint(dict(primary)) not in (EndpointKind.OPENAI, EndpointKind.UNSPECIFIED)
