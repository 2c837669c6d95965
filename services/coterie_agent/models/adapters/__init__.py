"""One adapter for each model API, and the choice of an API for an endpoint."""

from importlib.util import find_spec

from coterie.errors import InvalidInput
from coterie.team.model_routes import ModelRoute
from coterie.team.models import ModelApi, ModelSettings
from coterie_agent.models.adapters.base import ModelAdapter
from coterie_agent.models.adapters.chat_completions.adapter import ChatCompletionsAdapter
from coterie_agent.models.adapters.responses.adapter import ResponsesAdapter
from coterie_agent.models.base_url import BaseUrl
from coterie_agent.models.provider_profiles import ProviderProfile, find_provider_profile


def select_adapters(
    route: ModelRoute, url: BaseUrl, profile: ProviderProfile
) -> list[ModelAdapter]:
    """Return the adapters to use in order. The next is used if the endpoint rejects an API."""
    settings = route.settings
    if api := settings.api or url.api:
        return [_create_adapter(api, settings, profile)]
    # Anthropic's own base URL has no version. With `/v1`, it also serves Chat Completions.
    if route.is_anthropic and not url.url.endswith("/v1"):
        return [_create_adapter("anthropic", settings, profile)]
    if profile.provider == "anthropic" and find_spec("anthropic"):
        adapter = _create_adapter("anthropic", settings, profile)
        if adapter.accepts_extra_body():
            return [adapter]
    chat_adapter = ChatCompletionsAdapter(settings, profile)
    try:
        responses_adapter = ResponsesAdapter(settings, profile)
    except InvalidInput:
        return [chat_adapter]
    if not responses_adapter.accepts_extra_body():
        return [chat_adapter]
    # A gateway with OpenAI's profile may lack Responses, and Responses has no `seed`.
    is_openai = find_provider_profile(None, url.host, url.port).provider == "openai"
    if is_openai and settings.seed is None:
        return [responses_adapter, chat_adapter]
    return [chat_adapter, responses_adapter, chat_adapter]


def _create_adapter(
    api: ModelApi, settings: ModelSettings, profile: ProviderProfile
) -> ModelAdapter:
    if api != "anthropic":
        adapter_class = ResponsesAdapter if api == "responses" else ChatCompletionsAdapter
        return adapter_class(settings, profile)
    if not find_spec("anthropic"):
        raise InvalidInput(
            "the anthropic API requires the anthropic extra: pip install 'coterie[anthropic]'"
        )
    from coterie_agent.models.adapters.anthropic.adapter import AnthropicAdapter

    return AnthropicAdapter(settings, profile)
