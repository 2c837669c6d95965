"""Builds each service's environment from an allowlist of the user's variables."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from coterie._internal.data_directory import DataDirectory
from coterie._internal.secret_values import is_secret_value
from coterie.errors import InvalidInput

if TYPE_CHECKING:
    from coterie.team import Agent, Team

Environ = Mapping[str, str]

_COMMON_VARIABLES = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TZ|TMPDIR|TERM|NO_COLOR|XDG_CACHE_HOME|VIRTUAL_ENV"
    r"|PYTHON(PATH|HOME|USERBASE|UTF8|DONTWRITEBYTECODE)|(LD|DYLD)_LIBRARY_PATH"
    r"|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE|GRPC_\w+|OTEL_\w+|COTERIE_(LOG_LEVEL|TLS)"
)
_PROXY_VARIABLES = r"(?i:(https?|all|no)_proxy)"
_AGENT_VARIABLES = re.compile(
    rf"{_PROXY_VARIABLES}|OPENAI_(BASE_URL|ORG_ID|PROJECT_ID)|ANTHROPIC_BASE_URL|AZURE_AUTHORITY_HOST"
    r"|COTERIE_(MODEL|LIVENESS_TIMEOUT|HEARTBEAT_FILE|(GEOCODING|FORECAST|SEARCH)_URL)"
)
_MODEL_VARIABLES = re.compile(rf"{_PROXY_VARIABLES}|HF_\w+|RAYON_NUM_THREADS")
_ORCHESTRATOR_VARIABLES = re.compile(r"COTERIE_(?!TOKEN$|MODEL)\w+|TEMPORAL_\w+|PG\w+")


def load_user_environment() -> dict[str, str]:
    """Merge `./.env` and the process's variables, which take precedence. Omit empty values."""
    environ = {name: value for name, value in os.environ.items() if value}
    if (path := Path(".env")).is_file():
        from coterie._internal.config.dotenv_file import read_dotenv_file

        environ |= {name: value for name, value in read_dotenv_file(path, environ).items() if value}
    return environ


def build_base_environment(environ: Environ) -> dict[str, str]:
    # gRPC's log lines would corrupt the terminal output, and its errors also arrive as statuses.
    return {"GRPC_VERBOSITY": "NONE"} | _select_variables(_COMMON_VARIABLES, environ)


def build_orchestrator_environment(environ: Environ) -> dict[str, str]:
    home = {"COTERIE_HOME": str(DataDirectory.from_environment(environ).path)}
    return (
        build_base_environment(environ) | _select_variables(_ORCHESTRATOR_VARIABLES, environ) | home
    )


def build_model_environment(environ: Environ) -> dict[str, str]:
    return build_base_environment(environ) | _select_variables(_MODEL_VARIABLES, environ)


def build_agent_environment(team: "Team", name: str, environ: Environ) -> dict[str, str]:
    """The agent applies its own `env`, so this adds only the variables that it refers to."""
    agent = team.get_agent(name)
    secrets = _read_secrets(agent.required_secrets, environ)
    if missing := [secret for secret in agent.required_secrets if secret not in secrets]:
        raise InvalidInput(
            f"{team.path}: agents.{name} needs the secret {', '.join(missing)}; "
            "set it in the environment or in .env"
        )
    # The agent resolves its routes again, so this must see every value that the agent will.
    routing_environ = {**environ, **secrets, **_read_routing_keys(agent, environ)}
    secrets = _read_secrets(agent.list_secret_names(routing_environ), environ)
    return (
        build_base_environment(environ)
        | _select_variables(_AGENT_VARIABLES, environ)
        | _select_referenced_variables(team, name, environ)
        | secrets
    )


def get_secrets_directory(environ: Environ) -> Path:
    return Path(environ.get("COTERIE_SECRETS") or "/run/secrets")


def _select_referenced_variables(team: "Team", agent_name: str, environ: Environ) -> dict[str, str]:
    from coterie.team import variables

    names = variables.list_referenced_variables(team.agents[agent_name])
    selected = {name: environ[name] for name in names if environ.get(name)}
    for secret_name in variables.list_team_secret_names(team) if selected else ():
        secret = _read_secret(secret_name, environ)
        for name, value in selected.items():
            if is_secret_value(secret) and secret in value:
                raise InvalidInput(
                    f"{team.path}: agents.{agent_name}: ${{{name}}} contains the value of the "
                    f"secret {secret_name}; list {name} in `secrets` instead"
                )
    return selected


def _read_routing_keys(agent: "Agent", environ: Environ) -> dict[str, str]:
    """Return the default keys, if the agent's endpoint depends on which of them is set."""
    from coterie.team.credentials import ANTHROPIC_KEY, OPENAI_KEY
    from coterie.team.model_routes import EndpointKind, classify_endpoint

    if agent.handler or classify_endpoint(dict(agent.model)) is not EndpointKind.UNSPECIFIED:
        return {}
    return _read_secrets([OPENAI_KEY.secret_name, ANTHROPIC_KEY.secret_name], environ)


def _read_secrets(secret_names: Iterable[str], environ: Environ) -> dict[str, str]:
    return {name: value for name in secret_names if (value := _read_secret(name, environ))}


def _read_secret(secret_name: str, environ: Environ) -> str:
    if value := environ.get(secret_name):
        return value.strip()
    secret_file = get_secrets_directory(environ) / secret_name
    try:
        return secret_file.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError):
        raise InvalidInput(f"the secret {secret_file} cannot be read as UTF-8 text") from None


def _select_variables(name_pattern: re.Pattern[str], environ: Environ) -> dict[str, str]:
    return {
        name: value for name, value in environ.items() if value and name_pattern.fullmatch(name)
    }
