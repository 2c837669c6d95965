"""The `model` section of a team file: an endpoint, its credential and its parameters."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from coterie._internal.config.validation import StrictModel
from coterie.team.fields import SecretName, Url
from coterie.team.model_headers import validate_headers

ModelApi = Literal["chat_completions", "responses", "anthropic"]


class Prices(StrictModel):
    """Prices in US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class AzurePrincipal(StrictModel):
    """An Azure service principal, whose access tokens are used instead of an API key."""

    tenant_id: str
    client_id: str
    client_secret: SecretName = "AZURE_CLIENT_SECRET"
    """The name of the secret that holds the principal's client secret."""


class ModelSettings(StrictModel):
    """One model at one endpoint. Unset parameters are omitted from requests."""

    name: str | None = None
    """The model name. Defaults to COTERIE_MODEL."""
    base_url: Url | None = None
    """Defaults to OPENAI_BASE_URL, or for the `anthropic` API to ANTHROPIC_BASE_URL."""
    api: ModelApi | None = None
    """The API that the endpoint is called with. By default, it is inferred from the endpoint."""
    api_key_secret: SecretName | None = None
    """The name of the secret that holds the API key. Defaults to OPENAI_API_KEY or
    ANTHROPIC_API_KEY, but only for that key's default endpoint."""
    azure: AzurePrincipal | None = None
    provider: str | None = None
    """The provider profile of the endpoint. By default, it is inferred from the URL."""
    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    max_tokens: PositiveInt | None = None
    """The maximum number of tokens in one reply."""
    context_tokens: PositiveInt | None = None
    """The size of the context window. Set it if the server truncates prompts without an error."""
    typed_replies: Literal["schema", "json", "prompt"] | None = None
    """The first structured output mode to try. If the endpoint rejects it, the next is used."""
    tool_calls: Literal["native", "schema"] | None = None
    """`schema` emulates tool calls with constrained output, for a model without native ones."""
    tool_examples: str = ""
    """Example tool calls, as text or `{file: PATH}`. Sent only when tool calls use `schema`."""
    timeout_seconds: PositiveFloat = 180
    """The maximum time to wait for data from the endpoint."""
    max_concurrency: PositiveInt = 2048
    """The maximum number of concurrent requests from one agent process."""
    prices: Prices | None = None
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Additional fields for the body of each request."""
    headers: Annotated[dict[str, str], AfterValidator(validate_headers)] = Field(
        default_factory=dict
    )
    """Additional HTTP headers. A value can refer to a secret as `${NAME}`."""


class Model(ModelSettings):
    """An agent's primary model, and the models that answer while it is unavailable."""

    fallbacks: list[ModelSettings] = Field(default_factory=list, max_length=8)
    """Tried in order. One that names no endpoint, API or key uses those of the primary model."""
