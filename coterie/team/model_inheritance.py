"""Merges an agent's `model` into the team's, without moving a credential to another origin."""

from typing import Any

from pydantic import ValidationError

from coterie.team.credentials import has_credential, is_same_origin
from coterie.team.model_fallbacks import list_duplicate_fallbacks
from coterie.team.model_routes import EndpointKind, classify_endpoint
from coterie.team.models import Model

_ORIGIN_BOUND_FIELDS = ("api", "api_key_secret", "azure", "headers", "fallbacks")


def inherit_model_fields(defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`defaults` is a valid `model` section. The caller validates the result."""
    inherited_fields = dict(defaults)
    if overrides.get("api_key_secret"):
        inherited_fields.pop("azure", None)
    if not _has_same_origin(defaults, inherited_fields | overrides):
        for name in _ORIGIN_BOUND_FIELDS:
            inherited_fields.pop(name, None)
        if extra_body := defaults.get("extra_body"):
            inherited_fields["extra_body"] = {
                name: value
                for name, value in extra_body.items()
                if not has_credential({name: value})
            }
    # A fallback that uses the primary's connection would move to the agent's path.
    if overrides.get("base_url", defaults.get("base_url")) != defaults.get("base_url"):
        inherited_fields.pop("fallbacks", None)
    fields = inherited_fields | overrides
    if fields.get("fallbacks") and "fallbacks" not in overrides:
        fields["fallbacks"] = _list_distinct_fallbacks(fields)
    return fields


def _has_same_origin(team_fields: dict[str, Any], agent_fields: dict[str, Any]) -> bool:
    """An unset `base_url` differs from every URL, since it depends on the agent's environment."""
    team_kind, agent_kind = classify_endpoint(team_fields), classify_endpoint(agent_fields)
    if team_kind is agent_kind is EndpointKind.EXPLICIT:
        team_url, agent_url = team_fields["base_url"], str(agent_fields["base_url"])
        return team_url == agent_url or is_same_origin(team_url, agent_url)
    # The settings of a team that selects no service are meant for OpenAI's default endpoint too.
    return team_kind is agent_kind or (
        team_kind is EndpointKind.UNSPECIFIED and agent_kind is EndpointKind.OPENAI
    )


def _list_distinct_fallbacks(fields: dict[str, Any]) -> list[Any]:
    """An agent's primary model may be one of the team's fallbacks."""
    try:
        duplicates = list_duplicate_fallbacks(Model.model_validate(fields))
    except ValidationError:
        duplicates = []
    return [item for index, item in enumerate(fields["fallbacks"]) if index not in duplicates]
