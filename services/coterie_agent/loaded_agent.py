"""An agent's configuration, with the objects that all of its turns share."""

import asyncio
import os
import sys
from dataclasses import dataclass

from coterie._internal import json_logging
from coterie._internal.secret_values import is_random_value
from coterie._internal.telemetry.settings import list_headers
from coterie.errors import InvalidInput
from coterie.team import Agent, Team
from coterie.team.credentials import CREDENTIAL_NAME
from coterie.team.model_routes import list_model_routes
from coterie.team.variables import expand_agent_variables
from coterie_agent.environment import apply_env
from coterie_agent.models import ModelChain
from coterie_agent.redaction import RedactedStream, Redactor
from coterie_agent.tools.executor import ToolRuntime
from coterie_agent.tools.mcp import add_mcp_tools
from coterie_agent.tools.registry import ToolRegistry
from coterie_agent.tools.threads import thread_pool

_MIN_ECHOED_KEY_LENGTH = 20


@dataclass(frozen=True)
class LoadedAgent:
    name: str
    config: Agent
    tools: ToolRuntime
    models: ModelChain | None
    """`None` if the agent has a handler."""
    redactor: Redactor
    """For the output of code that can read the secrets: tools, errors, logs and spans."""
    conversation_redactor: Redactor
    """For prompts and replies. A model is never shown a secret, so a match of a value that is not
    random is a coincidence, and is left unchanged."""


async def load_agent(team: Team, agent_name: str) -> LoadedAgent:
    location = f"{team.path}: agents.{agent_name}"
    config = expand_agent_variables(team.get_agent(agent_name), os.environ, location)
    secrets = [os.environ.get(name, "") for name in config.list_secret_names(os.environ)]
    secrets += _list_header_secrets()
    apply_env(config.env)
    try:
        models = None if config.handler else ModelChain(config.model, os.environ, team.model)
    except InvalidInput as error:
        raise InvalidInput(f"{location}.model: {error}") from None
    get_access_tokens = models.get_access_tokens if models else tuple
    redactor = Redactor(secrets, get_access_tokens)
    conversation_redactor = Redactor(
        _select_conversation_secrets(config, secrets), get_access_tokens
    )
    sys.stdout = RedactedStream(sys.stdout, redactor)
    sys.stderr = RedactedStream(sys.stderr, redactor)
    json_logging.configure_logging(f"{team.name}/{agent_name}")
    asyncio.get_running_loop().set_default_executor(thread_pool)
    try:
        tool_registry = ToolRegistry(config, team.directory, location)
        await add_mcp_tools(tool_registry, config.mcp, location)
        tools = ToolRuntime(tool_registry, redactor)
        return LoadedAgent(agent_name, config, tools, models, redactor, conversation_redactor)
    except InvalidInput as error:
        hint = "; if a file is missing, list it in `sandbox.read`" if config.sandbox else ""
        raise InvalidInput(redactor.redact_text(f"{error}{hint}")) from None


def _select_conversation_secrets(config: Agent, secrets: list[str]) -> list[str]:
    """A provider can echo the API key in a reply, so a long key counts even if it is not random."""
    routes = list_model_routes(config.model, os.environ)
    api_keys = {os.environ.get(route.key_name) for route in routes if route.key_name}
    return [
        secret
        for secret in secrets
        if is_random_value(secret) or (secret in api_keys and len(secret) >= _MIN_ECHOED_KEY_LENGTH)
    ]


def _list_header_secrets() -> list[str]:
    """Return the collector's keys, without a scheme such as `Bearer`."""
    return [
        value.split()[-1]
        for name, value in list_headers()
        if CREDENTIAL_NAME.search(name) or is_random_value(value)
    ]
