"""Builds a request's body. An adapter adds only its API's wire format."""

from dataclasses import dataclass, replace

import orjson

from coterie.team.models import ModelSettings
from coterie.v1.run_pb2 import FAILURE_KIND_REFUSED, FAILURE_KIND_TOO_LARGE, HistoryShortened
from coterie_agent.models import tool_call_emulation
from coterie_agent.models.adapters.base import ModelInput
from coterie_agent.models.budget import (
    SAFE_MAX_TOKENS,
    ComputeCost,
    OutputCap,
    compute_output_cap,
    estimate_input_tokens,
)
from coterie_agent.models.capabilities import EndpointCapabilities
from coterie_agent.models.conversation import Conversation
from coterie_agent.models.errors import ModelError
from coterie_agent.models.history import iter_rounds
from coterie_agent.models.messages import (
    FILE_MEDIA_TYPES,
    AssistantMessage,
    JsonObject,
    UserMessage,
    list_files,
)
from coterie_agent.models.output_format import select_output_format
from coterie_agent.models.provider_profiles import ProviderProfile
from coterie_agent.models.request import ModelRequest
from coterie_agent.models.wire_tools import WireTools

# Below the average for prose, since the server would silently drop messages from a long request.
_MIN_BYTES_PER_TOKEN = 3
# A request that cannot be truncated further fails only if even an optimistic estimate overflows.
_CONTEXT_WINDOW_TOLERANCE = 1.5
_NO_MORE_TOOLS = "You can call no more tools. Answer now, from what you have."


@dataclass(slots=True)
class RequestBody:
    fields: JsonObject
    model_input: ModelInput
    input_length: int
    """The number of characters in the messages and tool definitions."""
    truncation: HistoryShortened | None
    emulates_tools: bool
    output_cap: OutputCap
    adjustable_cap: int
    """The output limit in `fields`, or zero if there is none or the team file sets it."""
    provider_tag: str
    tools: WireTools

    @property
    def has_output_format(self) -> bool:
        return self.model_input.output_format is not None


def build_request_body(
    request: ModelRequest,
    model_name: str,
    settings: ModelSettings,
    profile: ProviderProfile,
    capabilities: EndpointCapabilities,
    compute_cost: ComputeCost,
) -> RequestBody:
    """Raises `InsufficientBudgetError` if the request does not fit in its reservation."""
    adapter = capabilities.adapter
    provider_tag = f"{adapter.api}/{model_name}"
    emulates_tools = bool(request.tools) and not capabilities.supports_native_tools
    wire_tools = WireTools(
        request.tools, adapter.parameter_name_pattern, is_emulated=emulates_tools
    )
    tools = [] if emulates_tools else wire_tools.list_schemas()
    output_format, schema_prompt = select_output_format(
        request, profile, capabilities, emulates_tools
    )
    recipient_tag = provider_tag if capabilities.accepts_stored_reasoning else "none"
    rounds = list(iter_rounds(request, recipient_tag, wire_tools))
    system_parts = [request.system_prompt]
    if request.tools and not request.may_call_tools:
        tool_rounds = [messages for messages in rounds if not isinstance(messages[-1], UserMessage)]
        if tools and tool_rounds and adapter.accepts_text_after_results:
            # An unchanged prefix keeps the prompt cache and the thinking blocks valid.
            tool_rounds[-1].append(UserMessage(_NO_MORE_TOOLS))
        else:
            system_parts.append(_NO_MORE_TOOLS)
    if emulates_tools:
        system_parts += [tool_call_emulation.build_instructions(request), settings.tool_examples]
    if not tools:
        rounds = list(map(tool_call_emulation.convert_round, rounds))
    conversation = Conversation(
        "\n\n".join(filter(None, [*system_parts, schema_prompt])),
        [
            [UserMessage(exchange.task), AssistantMessage(exchange.answer)]
            for exchange in request.earlier_exchanges
        ],
        UserMessage(request.prompt, request.prompt_files),
        rounds,
    )
    tools_length = len(orjson.dumps(tools)) if tools else 0
    conversation, input_length, truncation = _fit_conversation(
        conversation, tools_length, request.task, settings, capabilities.max_input_length
    )
    model_input = ModelInput(
        conversation.system_prompt,
        conversation.messages,
        tools,
        request.may_call_tools,
        output_format,
        capabilities.rejected_fields,
        capabilities.requires_reasoning_content,
    )
    if not capabilities.supports_system_role:
        _merge_system_prompt(model_input)
    files = list_files(model_input.messages)
    for file in files:
        if file.media_type not in FILE_MEDIA_TYPES:
            message = f"A model cannot be sent {file.name!r}, whose type is {file.media_type}"
            raise ModelError(FAILURE_KIND_REFUSED, f"{message}; use {', '.join(FILE_MEDIA_TYPES)}")
    fields = adapter.build_fields(model_name, model_input)
    if tools and capabilities.tools_require_no_reasoning:
        fields["reasoning_effort"] = "none"
    input_tokens = estimate_input_tokens([fields.get(name) for name in adapter.input_fields], files)
    output_cap = compute_output_cap(request, input_tokens, adapter.max_tokens, compute_cost)
    sent_cap = _set_output_limit(fields, output_cap, capabilities)
    adjustable_cap = 0 if adapter.max_tokens else sent_cap
    return RequestBody(
        fields,
        model_input,
        input_length,
        truncation,
        emulates_tools,
        output_cap,
        adjustable_cap,
        provider_tag,
        wire_tools,
    )


def _fit_conversation(
    conversation: Conversation,
    tools_length: int,
    task: str,
    settings: ModelSettings,
    max_length: int | None,
) -> tuple[Conversation, int, HistoryShortened | None]:
    """Return the conversation to send, the length of the input, and a record of any truncation."""
    length = full_length = conversation.character_count + tools_length
    window_length = _estimate_window_length(conversation, settings)
    max_length = min(max_length or full_length, window_length or full_length)
    if max_length < full_length:
        conversation = conversation.truncate_to(max_length - tools_length, task)
        length = conversation.character_count + tools_length
    if window_length and length > window_length * _CONTEXT_WINDOW_TOLERANCE:
        message = (
            f"The instructions, tools and task ({length} characters) exceed "
            f"model.context_tokens ({settings.context_tokens}). Shorten them, or raise that setting"
        )
        raise ModelError(FAILURE_KIND_TOO_LARGE, message)
    if length == full_length:
        return conversation, length, None
    truncation = HistoryShortened(characters_before=full_length, characters_after=length)
    return conversation, length, truncation


def _estimate_window_length(conversation: Conversation, settings: ModelSettings) -> int | None:
    """Return how many input characters fit in `context_tokens`, or `None` if it is unset."""
    if not settings.context_tokens:
        return None
    output_tokens = settings.max_tokens or min(settings.context_tokens // 4, SAFE_MAX_TOKENS)
    input_tokens = max(settings.context_tokens - output_tokens, settings.context_tokens // 4)
    text = conversation.system_prompt + "".join(message.text for message in conversation.messages)
    return input_tokens * _MIN_BYTES_PER_TOKEN * (len(text) or 1) // (len(text.encode()) or 1)


def _merge_system_prompt(model_input: ModelInput) -> None:
    if model_input.system_prompt:
        first_message, *later_messages = model_input.messages
        text = f"{model_input.system_prompt}\n\n{first_message.text}"
        model_input.messages = [replace(first_message, text=text), *later_messages]
        model_input.system_prompt = ""


def _set_output_limit(
    fields: JsonObject, cap: OutputCap, capabilities: EndpointCapabilities
) -> int:
    """Return the limit that is sent, or zero."""
    adapter, tokens = capabilities.adapter, cap.tokens
    if not adapter.max_tokens and not 0 < tokens < capabilities.min_omitted_cap:
        tokens = min(adapter.default_max_tokens or 0, capabilities.min_omitted_cap // 2)
    for name in (adapter.max_tokens_field, *adapter.max_tokens_fields):
        if tokens and name not in capabilities.rejected_fields:
            adapter.set_output_limit(fields, name, tokens)
            return tokens
    return 0
