import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie.testing import HttpError
from coterie.v1 import run_pb2
from coterie_agent.models import ModelRequest
from coterie_agent.models.conversation import Conversation
from coterie_agent.models.history import iter_rounds
from coterie_agent.models.messages import AssistantMessage, ToolResultMessage, UserMessage
from coterie_agent.models.wire_tools import WireTools
from tests.agent.models.sample_data import ADD_TOOL, build_tool_round, for_each_api

OVERFLOW_ERRORS = {
    "openai": {"error": {"message": "Too long.", "code": "context_length_exceeded"}},
    "azure": {"error": {"message": "Your input exceeds the context window of this model."}},
    "vllm": {"object": "error", "code": 400, "message": "max_tokens must be at least 1, got -9."},
    "llama.cpp": {"error": {"type": "exceed_context_size_error", "message": "no", "n_ctx": 9}},
    "deepseek": {"error": {"message": "This model's maximum context length is 65536 tokens."}},
    "gemini": [{"error": {"message": "The input token count (99) exceeds the maximum allowed"}}],
    "dashscope": {"error": {"message": "Range of input length should be [1, 30720]"}},
    "anthropic": {"error": {"message": "prompt is too long: 208310 tokens > 200000 maximum"}},
    "ollama": {"error": {"message": "prompt too long; exceeded max context length by 8 tokens"}},
    "ollama runner": {"error": "the input length exceeds the context length"},
    "litellm": {"error": {"message": "litellm.ContextWindowExceededError: BadRequestError"}},
    "xai": {"error": "This model's maximum prompt length is 131072 but the request contains 9"},
    "together": {"error": {"message": "`inputs` tokens + `max_new_tokens` must be <= 8193."}},
    "together v2": {"error": "The input (9 tokens) is longer than the model's context length (8)"},
    "lm studio": {"error": "Trying to keep the first 9 tokens when context the overflows."},
    "lm studio v2": {"error": "The number of tokens to keep is greater than the context length"},
    "kimi": {"error": {"message": "Invalid request: Your request exceeded model token limit: 8"}},
    "mistral": {"message": "Prompt contains 9 tokens, too large for model with 8 maximum context"},
    "copilot": {"error": "prompt token count of 9 exceeds the limit of 8"},
    "zhipu": {"error": "Prompt exceeds max length"},
    "minimax": {"error": "invalid params, context window exceeds limit"},
    "openrouter": {
        "error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}
    },
}


def simulate_context_window(max_length, body=OVERFLOW_ERRORS["openai"]):
    return lambda request: HttpError(400, body) if len(request.text) > max_length else "ok"


@pytest.mark.parametrize("body", OVERFLOW_ERRORS.values(), ids=OVERFLOW_ERRORS)
async def test_an_overflow_truncates_the_request(server, create_client, body):
    server.always(reply=simulate_context_window(5000, body))
    client = create_client()
    history = build_tool_round(0, "x" * 9000, "small") + build_tool_round(1, "newest")
    completion = await client.send_prompt(
        "The task.", system_prompt="The rules.", history=history, tools=[ADD_TOOL]
    )
    truncation = completion.truncation
    assert truncation.characters_before > 9000 > 5000 > truncation.characters_after
    sent_request = server.requests[-1]
    contents = [message["content"] for message in sent_request.messages[:2]]
    assert contents == ["The rules.", "The task."]
    assert sent_request.tool_results[1:] == ["small", "newest"]


@for_each_api
async def test_an_overflow_truncates_no_later_request(server, create_client):
    server.expect(reply=HttpError(400, OVERFLOW_ERRORS["openai"]))
    server.always(reply="ok")
    client = create_client()
    assert (await client.send_prompt("x" * 5000)).truncation
    assert (await client.send_prompt("y" * 9000)).truncation is None


@for_each_api
async def test_a_request_above_the_rate_limit_is_truncated(server, create_client):
    message = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 31538."
    server.always(
        reply=lambda request: "ok" if len(request.text) < 4000 else HttpError(429, message)
    )
    assert (await create_client().send_prompt("x" * 5000)).truncation


@for_each_api
async def test_earlier_exchanges_are_dropped_first_starting_with_the_oldest(server, create_client):
    server.always(reply=simulate_context_window(5000))
    exchanges = [run_pb2.Exchange(task=f"run {index}", answer="a" * 2000) for index in range(3)]
    await create_client().send_prompt("Now.", earlier_exchanges=exchanges)
    contents = [message["content"] for message in server.requests[-1].messages[::2]]
    assert contents == ["run 2", "Now."]


@for_each_api
async def test_a_long_prompt_keeps_the_task_and_its_end(server, create_client):
    server.always(reply=simulate_context_window(5000))
    task = "Do this. " * 300
    await create_client().send_prompt(f"Task: {task}\n{'history ' * 5000}\nYour turn.", task=task)
    assert server.requests[-1].last.startswith(f"Task: {task}")
    assert server.requests[-1].last.endswith("Your turn.")


@for_each_api
async def test_a_task_that_cannot_fit_fails_and_truncates_no_later_request(server, create_client):
    server.always(reply=simulate_context_window(5000))
    client = create_client()
    failure = await client.get_failure("t" * 6000, task="t" * 6000)
    assert (failure.kind, failure.retryable) == (run_pb2.FAILURE_KIND_TOO_LARGE, False)
    assert (await client.send_prompt("y" * 4900)).truncation is None


@pytest.mark.parametrize(("character", "max_length"), [("x", 9000), ("字", 3100)])
@for_each_api
async def test_context_tokens_truncates_without_a_server_error(
    server, create_client, character, max_length
):
    server.expect(reply="ok")
    completion = await create_client(context_tokens=4000).send_prompt(
        history=build_tool_round(0, character * 50_000)
    )
    assert max_length / 2 < completion.truncation.characters_after <= max_length


@for_each_api
async def test_a_task_that_exceeds_context_tokens_is_not_sent(create_client):
    failure = await create_client(context_tokens=1000).get_failure("t" * 9000, task="t" * 9000)
    assert failure.kind == run_pb2.FAILURE_KIND_TOO_LARGE
    assert "context_tokens" in failure.message


@given(
    st.lists(st.lists(st.integers(0, 9000), min_size=1, max_size=3), max_size=8),
    st.integers(0, 9000),
    st.integers(0, 20_000),
)
def test_truncation_keeps_the_task_and_each_call_with_its_results(
    rounds, filler_length, max_length
):
    history = [
        event
        for index, lengths in enumerate(rounds)
        for event in build_tool_round(index, *("r" * length for length in lengths))
    ]
    prompt = UserMessage(f"{'a' * filler_length}TASK{'b' * filler_length}")
    message_groups = list(iter_rounds(ModelRequest(history=history), "responses/m", WireTools([])))
    conversation = Conversation("RULES", [], prompt, message_groups)
    truncated = conversation.truncate_to(max_length, "TASK")
    replies = [item for item in truncated.messages if isinstance(item, AssistantMessage)]
    assert [call.id for reply in replies for call in reply.tool_calls] == [
        item.call_id for item in truncated.messages if isinstance(item, ToolResultMessage)
    ]
    assert (truncated.system_prompt, "TASK" in truncated.prompt.text) == ("RULES", True)
    assert bool(truncated.rounds) == bool(rounds)
    assert truncated.character_count <= min(conversation.character_count, max(max_length, 5000))
