"""Checks that an agent's models have endpoints and keys, and decides if it uses the local model."""

from collections.abc import Mapping

from coterie.errors import InvalidInput
from coterie.team import Team
from coterie.team.credentials import ANTHROPIC_KEY, OPENAI_KEY, is_same_origin
from coterie.team.model_routes import (
    ANTHROPIC_MODEL_PREFIX,
    ModelRoute,
    format_route_path,
)


def uses_local_model(team: Team, agent_name: str, agent_environ: Mapping[str, str]) -> bool:
    """Return whether the agent's primary model has neither a base URL nor an API key.

    Raises:
        InvalidInput: One of the agent's models could not answer in `agent_environ`.
    """
    agent = team.agents[agent_name]
    if not (routes := agent.list_routes(agent_environ)):
        return False
    primary = routes[0]
    is_local = (
        primary.service is OPENAI_KEY
        and _lacks_endpoint(primary, agent_environ)
        and not agent.model.name
        and agent.model.api in (None, "chat_completions")
    )
    for index, route in enumerate(routes):
        problem = _find_problem(route, agent_environ, is_fallback=index > 0)
        # The local model's address is passed as OPENAI_BASE_URL, which would also move a fallback.
        if is_local and not (
            problem or route.settings.base_url or route.settings.api == "anthropic"
        ):
            problem = "needs a `base_url`, because the primary model is the local model"
        if problem and (index or not is_local):
            path = f".{format_route_path(index)}" if index else ""
            raise InvalidInput(f"{team.path}: agents.{agent_name}{path} {problem}")
    return is_local


def _find_problem(route: ModelRoute, environ: Mapping[str, str], is_fallback: bool) -> str | None:
    name, service = route.model_name, route.service
    if name.startswith(ANTHROPIC_MODEL_PREFIX) and route.url == OPENAI_KEY.fallback_url:
        return (
            f"names the model {name!r}, but its `api` or credential selects OpenAI's endpoint; "
            "set `api: anthropic`, or set `base_url`"
        )
    if _lacks_endpoint(route, environ):
        subject = f"names the model {name!r}" if name else f"sets `api: {route.settings.api}`"
        return (
            f"{subject}, but has no endpoint; set {service.secret_name} or {service.url_variable}"
        )
    # A fallback's missing key would otherwise be discovered during an outage.
    is_hosted = any(
        is_same_origin(route.url, key.fallback_url) for key in (OPENAI_KEY, ANTHROPIC_KEY)
    )
    if is_fallback and is_hosted and not _has_credential(route, environ):
        return f"has no API key for {route.url}; set {route.key_name or '`api_key_secret`'}"
    return None


def _lacks_endpoint(route: ModelRoute, environ: Mapping[str, str]) -> bool:
    has_url = route.settings.base_url or environ.get(route.service.url_variable, "").strip()
    return not (has_url or _has_credential(route, environ))


def _has_credential(route: ModelRoute, environ: Mapping[str, str]) -> bool:
    return bool(route.settings.azure or environ.get(route.key_name or ""))
