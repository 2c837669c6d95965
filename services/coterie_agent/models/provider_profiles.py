"""Per-provider defaults."""

import re
from dataclasses import dataclass, field

from coterie.errors import InvalidInput
from coterie.team.credentials import ANTHROPIC_KEY, OPENAI_KEY
from coterie_agent.models.messages import JsonObject

DEFAULT_MODELS = {OPENAI_KEY: "gpt-6-luna", ANTHROPIC_KEY: "claude-haiku-5-5"}
"""The model at each service's own URL, if none is named."""


@dataclass(frozen=True)
class ProviderProfile:
    """A provider's initial request settings. The client disables features that it rejects."""

    provider: str
    """The value of the `gen_ai.provider.name` telemetry attribute."""
    address_pattern: str = ""
    """A regular expression for `host:port`."""
    pricing_provider_id: str = ""
    """The provider's id in genai-prices."""
    max_tokens_field: str = "max_tokens"
    structured_output_mode: str = "schema"
    """The default of `model.typed_replies`."""
    uses_strict_schemas: bool = False
    """The provider enforces only OpenAI's strict schemas, and allows tool calls alongside one.
    With other providers, a grammar for the reply would prevent tool calls."""
    requires_reasoning_content: bool = False
    """Every assistant message of a request with tools needs the field, even if it is empty."""
    other_model_call_fields: JsonObject = field(default_factory=dict)
    """What the provider requires in a tool call that another model made."""


_AZURE_ADDRESS_PATTERN = r".*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn):\d+"

PROFILES = {
    "openai": ProviderProfile(
        "openai",
        r"(.*\.)?api\.openai\.com:\d+",
        "openai",
        max_tokens_field="max_completion_tokens",
        uses_strict_schemas=True,
    ),
    "azure": ProviderProfile(
        "azure.ai.openai",
        _AZURE_ADDRESS_PATTERN,
        "azure",
        max_tokens_field="max_completion_tokens",
        uses_strict_schemas=True,
    ),
    "anthropic": ProviderProfile(
        "anthropic", r"api\.anthropic\.com:\d+", "anthropic", uses_strict_schemas=True
    ),
    "gemini": ProviderProfile(
        "gcp.gemini",
        r"generativelanguage\.googleapis\.com:\d+",
        "google",
        other_model_call_fields={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "deepseek": ProviderProfile(
        "deepseek",
        r"api\.deepseek\.com:\d+",
        "deepseek",
        structured_output_mode="json",
        requires_reasoning_content=True,
    ),
    "dashscope": ProviderProfile("dashscope", r"dashscope(-\w+)?\.aliyuncs\.com:\d+"),
    "ollama": ProviderProfile("ollama", r".*:11434"),
    "vllm": ProviderProfile("vllm"),
    "llama.cpp": ProviderProfile("llama.cpp"),
    # `max_tokens` is the safe default: a server that does not support it returns an error, whereas
    # an unsupported `max_completion_tokens` is silently ignored.
    "generic": ProviderProfile("openai_compatible"),
}


def find_provider_profile(provider: str | None, host: str, port: int) -> ProviderProfile:
    """Return the profile named `provider`, or if that is `None`, the one for `host:port`."""
    if provider is None:
        for profile in PROFILES.values():
            if re.fullmatch(profile.address_pattern, f"{host}:{port}"):
                return profile
        return PROFILES["generic"]
    if provider.lower() not in PROFILES:
        raise InvalidInput(f"model.provider must be one of {', '.join(PROFILES)}; got {provider!r}")
    return PROFILES[provider.lower()]
