"""The interface between the model client and one API's wire format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import orjson

from coterie.errors import InvalidInput
from coterie.team.models import ModelApi, ModelSettings
from coterie_agent.models.messages import AssistantMessage, JsonObject, Message, ToolCallPart
from coterie_agent.models.provider_profiles import ProviderProfile
from coterie_agent.models.request import ToolSchema
from coterie_agent.models.stream_parser import StreamParser

MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


@dataclass(slots=True)
class OutputFormat:
    schema: JsonObject | None = None
    """`None` requests any JSON object."""
    is_strict: bool = False
    """Whether `schema` has the strict form, and the provider enforces it."""


@dataclass(slots=True)
class ModelInput:
    """One request, after truncation and with names that the provider accepts."""

    system_prompt: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema]
    may_call_tools: bool
    output_format: OutputFormat | None
    omitted_fields: Collection[str] = ()
    """The fields that the endpoint has rejected."""
    requires_reasoning_content: bool = False


class ModelAdapter(ABC):
    api: ClassVar[ModelApi]
    path: ClassVar[str]
    """Relative to the base URL."""
    parser_class: ClassVar[type[StreamParser]]
    input_fields: ClassVar[tuple[str, ...]]
    """The fields that are billed as input."""
    reserved_fields: ClassVar[frozenset[str]]
    """The fields that `model.extra_body` must not set, besides `model`, `stream` and `tools`."""
    optional_fields: ClassVar[tuple[str, ...]]
    """The fields, at any depth, that are omitted after the server rejects them."""
    max_tokens_fields: ClassVar[tuple[str, ...]]
    """The names of the output limit. The second is used if the server rejects the first."""
    merged_fields: ClassVar[tuple[str, ...]] = ()
    """The objects to which `model.extra_body` adds keys, instead of replacing them."""
    parameter_name_pattern: ClassVar[re.Pattern[str] | None] = None
    default_max_tokens: ClassVar[int | None] = None
    """Set if the API requires an output limit."""
    supports_json_mode: ClassVar[bool] = True
    accepts_text_after_results: ClassVar[bool] = True
    """Whether every server of the API accepts a user message directly after tool results."""

    def __init__(self, settings: ModelSettings, profile: ProviderProfile) -> None:
        self._profile = profile
        self.extra_body: JsonObject = dict(settings.extra_body)
        reserved_fields = self.reserved_fields | {"model", "stream", "tools"}
        if names := sorted(reserved_fields & self.extra_body.keys()):
            raise InvalidInput(
                f"model.extra_body must not set reserved fields; got {', '.join(names)}"
            )
        self.max_tokens = settings.max_tokens
        self.max_tokens_field = self.max_tokens_fields[0]
        if profile.max_tokens_field in self.max_tokens_fields:
            self.max_tokens_field = profile.max_tokens_field
        for name in MAX_TOKENS_FIELDS:
            # An output limit in `extra_body` must not override a lower cap from the budget.
            if isinstance(value := self.extra_body.get(name), int) and value > 0:
                self.max_tokens = self.extra_body.pop(name)
                if name in self.max_tokens_fields:
                    self.max_tokens_field = name
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p}
        self._sampling_fields = {
            name: value
            for name, value in (sampling | {"seed": settings.seed}).items()
            if value is not None and name in self.optional_fields
        }

    def build_fields(self, model_name: str, model_input: ModelInput) -> JsonObject:
        """Return the request's body, without its output limit."""
        fields: JsonObject = {"model": model_name, "stream": True} | self._sampling_fields
        fields |= self._format_input(model_input)
        for name in model_input.omitted_fields:
            fields.pop(name, None)
        for name, value in self.extra_body.items():
            if value is None:
                fields.pop(name, None)
            elif name in self.merged_fields and isinstance(value, dict):
                fields[name] = value | fields.get(name, {})
            else:
                fields[name] = value
        return fields

    def set_output_limit(self, fields: JsonObject, name: str, tokens: int) -> None:
        fields[name] = tokens

    def convert_schema(self, schema: JsonObject, is_strict: bool) -> JsonObject | None:
        """Return the reply schema in the form that the API takes, or `None` if there is none."""
        return schema

    def accepts_extra_body(self) -> bool:
        """Whether the API defines every field of `model.extra_body`."""
        return True

    @abstractmethod
    def _format_input(self, model_input: ModelInput) -> JsonObject: ...


def restore_blocks(
    message: AssistantMessage,
    stored_blocks: list[JsonObject],
    call_type: str,
    format_call: Callable[[ToolCallPart], JsonObject],
) -> list[JsonObject]:
    """Return a reply's stored blocks in their order, with `message`'s calls in their positions.

    The result is empty if the number of calls differs, as it does after a rejection.
    """
    if sum(block["type"] == call_type for block in stored_blocks) != len(message.tool_calls):
        return []
    calls = iter(message.tool_calls)
    return [
        block | format_call(next(calls)) if block["type"] == call_type else block
        for block in stored_blocks
    ]


def parse_provider_fields(message: AssistantMessage) -> JsonObject:
    return dict(orjson.loads(message.provider_fields)) if message.provider_fields else {}
