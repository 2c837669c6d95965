"""The APIs that the scripted model serves, by name."""

from typing import Literal, TypeAlias

from coterie.testing._apis.anthropic import AnthropicApi
from coterie.testing._apis.base import Api
from coterie.testing._apis.chat_completions import ChatCompletionsApi
from coterie.testing._apis.responses import ResponsesApi

ApiName: TypeAlias = Literal["chat_completions", "responses", "anthropic"]

APIS: dict[ApiName, Api] = {
    "chat_completions": ChatCompletionsApi(),
    "responses": ResponsesApi(),
    "anthropic": AnthropicApi(),
}
