"""Decides how a request asks for a typed reply: by the API's own format, or in the prompt."""

import orjson

from coterie_agent.models import tool_call_emulation
from coterie_agent.models.adapters.base import OutputFormat
from coterie_agent.models.capabilities import EndpointCapabilities
from coterie_agent.models.provider_profiles import ProviderProfile
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.strict_schema import to_strict_schema


def select_output_format(
    request: ModelRequest,
    profile: ProviderProfile,
    capabilities: EndpointCapabilities,
    emulates_tools: bool,
) -> tuple[OutputFormat | None, str]:
    """Return the format to request, and any text to append to the system prompt."""
    if not (request.reply_schema or emulates_tools):
        return None, ""
    adapter, mode = capabilities.adapter, capabilities.structured_output_mode
    prompt = request.reply_schema and (
        f"Your answer must be one JSON object that follows this schema:\n{request.reply_schema}"
    )
    # Anthropic ignores the schema on its Chat Completions endpoint.
    uses_strict_schemas = profile.uses_strict_schemas and (
        profile.provider != "anthropic" or adapter.api == "anthropic"
    )
    if request.tools and request.may_call_tools and not (emulates_tools or uses_strict_schemas):
        return None, prompt  # A grammar for the reply would prevent tool calls.
    if mode != "schema":
        return OutputFormat() if mode == "json" and adapter.supports_json_mode else None, prompt
    # Grammar-based servers get the strict form too: a small model skips optional fields, and
    # llama.cpp moves them last, which would put a verdict before its reason.
    if emulates_tools:
        strict_schema, schema = None, tool_call_emulation.build_reply_schema(request)
    else:
        strict_schema = to_strict_schema(request.reply_schema)
        schema = strict_schema or orjson.loads(request.reply_schema)
    if not (converted_schema := adapter.convert_schema(schema, bool(strict_schema))):
        return None, prompt
    is_strict = bool(strict_schema) and uses_strict_schemas
    # A rejected reply suggests that the server accepts a schema without enforcing it. So does
    # llama-server on every API but Chat Completions.
    is_enforced = is_strict or (
        adapter.api == "chat_completions"
        and not any(event.model_replied.rejection for event in request.history)
    )
    return OutputFormat(converted_schema, is_strict), "" if is_enforced else prompt
