"""The rules for `env`, and for `${NAME}` in a team file.

A reference is valid in `env`, in an MCP server's `env` and `command`, and in `model.headers`, where
it names a secret. Only the agent's process expands it, so no value reaches the team's snapshot.
Other settings are refused if they have one.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from coterie._internal.config.variables import ESCAPE_HINT, expand_references, list_references
from coterie.errors import InvalidInput
from coterie.team.agents import Agent
from coterie.team.credentials import CREDENTIAL_NAME, DEFAULT_KEY_NAMES
from coterie.team.model_headers import expand_header, list_header_secrets
from coterie.team.model_routes import format_route_path
from coterie.team.models import Model, ModelSettings
from coterie.team.spec import Team

# Prompts, a graph's own references, and the settings that an agent expands.
_EXEMPT_PATH = re.compile(
    r"description|pattern\.(nodes|edges)"
    r"|(agents\.[^.]+\.)?model\.(fallbacks\.\d+\.)?(tool_examples|headers)"
    r"|agents\.[^.]+\.(description|instructions|env|mcp\.[^.]+\.(env|command))"
)
# Free-form data may have templates of its own, so only an uppercase name is a variable there.
_FREE_FORM_PATH = re.compile(r"\.(config|extra_body|settings)\.")
_SECRET_NAME_PATH = re.compile(r"_secret$|\.secrets\.\d+$")
_VARIABLE = re.compile(r"(\$?)\$\{((?:env:)?[A-Za-z_]\w*+)")
_UPPERCASE_VARIABLE = re.compile(r"(\$?)\$\{((?:env:)?[A-Z_][A-Z0-9_]*+(?!\w))")
_SERVICE_VARIABLES = re.compile(r"(COTERIE|TEMPORAL)_\w*|PG(PASSWORD|PASSFILE)|OTEL_\w+_HEADERS")
_ENDPOINT_VARIABLES = re.compile(
    r"(OPENAI|ANTHROPIC)_BASE_URL|AZURE_AUTHORITY_HOST|OTEL_\w+_ENDPOINT"
)
_STARTUP_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")

_SettingsT = TypeVar("_SettingsT", bound=ModelSettings)
_ReplaceVariable = Callable[[re.Match[str], str], str]


def unescape_settings(document: Any) -> Any:
    """Replace `$${NAME}` with `${NAME}`. Raise `ValueError` for a reference that is not escaped."""

    def unescape_variable(match: re.Match[str], path: str) -> str:
        if match[1]:
            return match[0][1:]
        if _SECRET_NAME_PATH.search(path):
            fix = f"this field takes a secret's name, so write {match[2]}"
        elif _FREE_FORM_PATH.search(path):
            fix = f"write its value, or pass it with the agent's `env` or `secrets`; {ESCAPE_HINT}"
        else:
            fix = "write its value"
        raise ValueError(f"{path}: ${{{match[2]}}} is not expanded here; {fix}")

    return _replace_variables(document, "", unescape_variable)


def escape_settings(document: Any) -> Any:
    """The inverse of `unescape_settings`, for writing a loaded team to a team file."""
    return _replace_variables(document, "", lambda match, _: f"${match[0]}")


def iter_variable_errors(team: Team) -> Iterator[str]:
    """Yield an error message for each `env` entry or reference that could misdirect a secret."""
    secret_names = list_team_secret_names(team)
    for agent_name, agent in team.agents.items():
        for name in agent.env:
            if reason := _find_reserved_reason(name, agent):
                yield f"agents.{agent_name}.env.{name} {reason}"
        for index, settings in enumerate([agent.model, *agent.model.fallbacks]):
            for name in filter(_SERVICE_VARIABLES.fullmatch, list_header_secrets(settings.headers)):
                path = f"agents.{agent_name}.{format_route_path(index)}.headers"
                yield f"{path}: ${{{name}}} is reserved for Coterie's services"
        for path, text, allowed_secrets in _iter_templates(agent):
            try:
                _check_template(text, secret_names, allowed_secrets)
            except ValueError as error:
                yield f"agents.{agent_name}.{path}: {error}"


def list_team_secret_names(team: Team) -> set[str]:
    names = {name for agent in team.agents.values() for name in agent.required_secrets}
    return names.union(DEFAULT_KEY_NAMES)


def list_referenced_variables(agent: Agent) -> list[str]:
    """Return the names of the variables that the agent's entry refers to, except its secrets."""
    names = {name for _, text, _ in _iter_templates(agent) for name in _list_valid_references(text)}
    return sorted(names.difference(agent.required_secrets))


def expand_agent_variables(agent: Agent, environ: Mapping[str, str], location: str) -> Agent:
    """Return `agent` with its references expanded. Its MCP servers can refer to its `env`."""

    def expand_text(path: str, text: str) -> str:
        try:
            return expand_references(text, environ)
        except ValueError as error:
            raise InvalidInput(f"{location}.{path}: {error}") from None

    def expand_env(path: str, env: Mapping[str, str]) -> dict[str, str]:
        return {name: expand_text(f"{path}.{name}", text) for name, text in env.items()}

    agent_env = expand_env("env", agent.env)
    environ = {**environ, **agent_env}
    servers = {}
    for name, server in agent.mcp.items():
        command = [expand_text(f"mcp.{name}.command", text) for text in server.command or ()]
        server_env = expand_env(f"mcp.{name}.env", server.env)
        servers[name] = server.model_copy(update={"command": command or None, "env": server_env})
    model = agent.model if agent.handler else _expand_model(agent.model, environ, location)
    # Expanded headers no longer name their secrets, which must still be masked.
    return agent.model_copy(
        update={"env": agent_env, "mcp": servers, "model": model, "secrets": agent.required_secrets}
    )


def _expand_model(model: Model, environ: Mapping[str, str], location: str) -> Model:
    def expand_settings(index: int, settings: _SettingsT) -> _SettingsT:
        headers = {}
        for name, template in settings.headers.items():
            try:
                headers[name] = expand_header(template, environ)
            except ValueError as error:
                path = f"{location}.{format_route_path(index)}.headers.{name}"
                raise InvalidInput(f"{path}: {error}") from None
        # A fallback inherits the primary's headers only while its own field is unset.
        return settings.model_copy(update={"headers": headers}) if headers else settings

    primary = expand_settings(0, model)
    fallbacks = [expand_settings(index, item) for index, item in enumerate(model.fallbacks, 1)]
    return primary.model_copy(update={"fallbacks": fallbacks})


def _iter_templates(agent: Agent) -> Iterator[tuple[str, str, list[str]]]:
    """Yield the path and text of each expanded setting, and the secrets that it may refer to."""
    for name, text in agent.env.items():
        yield f"env.{name}", text, []
    for server_name, server in agent.mcp.items():
        for name, text in server.env.items():
            yield f"mcp.{server_name}.env.{name}", text, server.secrets
        # Every user of the machine can read a process's arguments.
        for text in server.command or ():
            yield f"mcp.{server_name}.command", text, []


def _check_template(text: str, secret_names: set[str], allowed_secrets: list[str]) -> None:
    if "\0" in text:
        raise ValueError("has a NUL character")
    for name in list_references(text):
        if name in allowed_secrets:
            continue
        if _SERVICE_VARIABLES.fullmatch(name):
            raise ValueError(f"${{{name}}} is reserved for Coterie's services")
        if name in secret_names or CREDENTIAL_NAME.search(name):
            raise ValueError(
                f"${{{name}}} names a secret, but this is a plain setting; list {name} in the "
                "adjacent `secrets`, which sets it in the environment"
            )


def _list_valid_references(text: str) -> list[str]:
    """A stored team may have a malformed reference, which `expand_agent_variables` reports."""
    try:
        return list_references(text)
    except ValueError:
        return []


def _find_reserved_reason(name: str, agent: Agent) -> str | None:
    if name in DEFAULT_KEY_NAMES or name in agent.required_secrets:
        return "is a secret; set it in the environment or in .env"
    if name.startswith("COTERIE_"):
        return "is a setting of Coterie; set it in the environment or in .env"
    if _ENDPOINT_VARIABLES.fullmatch(name):
        return (
            "would send a credential to another host; set it in the environment or in .env, "
            "or set model.base_url"
        )
    if name in _STARTUP_VARIABLES:
        return "has no effect, because it is read before `env` is applied; set it in .env"
    return None


def _replace_variables(value: Any, path: str, replace: _ReplaceVariable) -> Any:
    if _EXEMPT_PATH.fullmatch(path):
        return value
    if isinstance(value, str):
        pattern = _UPPERCASE_VARIABLE if _FREE_FORM_PATH.search(path) else _VARIABLE
        return pattern.sub(lambda match: replace(match, path), value)
    prefix = path and f"{path}."
    if isinstance(value, dict):
        return {key: _replace_variables(value[key], f"{prefix}{key}", replace) for key in value}
    if isinstance(value, list):
        return [
            _replace_variables(item, f"{prefix}{index}", replace)
            for index, item in enumerate(value)
        ]
    return value
