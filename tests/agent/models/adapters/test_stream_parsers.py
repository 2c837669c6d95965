import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie_agent.models.adapters.anthropic.stream_parser import AnthropicStreamParser
from coterie_agent.models.adapters.responses.stream_parser import ResponsesStreamParser
from coterie_agent.models.errors import ProviderHttpError
from coterie_agent.models.stream_parser import MalformedStreamError

KEYS = ["type", "text", "content", "name", "input", "usage", "status", "output", "partial_json"]
TYPES = ["text", "text_delta", "input_json_delta", "tool_use", "thinking", "reasoning", "message"]
EVENT_TYPES = {
    AnthropicStreamParser: [
        *("message_start", "content_block_start", "content_block_delta", "message_delta"),
    ],
    ResponsesStreamParser: [
        *("response.output_text.delta", "response.output_item.done", "response.completed"),
    ],
}
arbitrary_json = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from([*TYPES, "function_call"]),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(KEYS), children)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("parser_class", EVENT_TYPES)
@given(data=st.data())
def test_any_event_is_parsed_or_reported_as_malformed(parser_class, data):
    parser = parser_class({}, len)
    events = st.tuples(st.sampled_from(EVENT_TYPES[parser_class]), arbitrary_json)
    try:
        for event_type, value in data.draw(st.lists(events, max_size=4)):
            event = dict.fromkeys(("message", "content_block", "delta", "item", "response"), value)
            event |= {"type": event_type, "index": 0}
            parser.feed_bytes(f"data: {json.dumps(event)}\n".encode())
    except (MalformedStreamError, ProviderHttpError):
        return
    assert len(parser.text) <= parser.output_bytes
    assert isinstance(parser.provider_fields, dict)
    assert parser.token_counts.input_tokens >= 0
