import pytest

from tests.agent.models.sample_data import build_reply_with_usage


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": -1, "completion_tokens": 10**12}])
async def test_missing_or_invalid_usage_is_estimated(server, create_client, usage):
    server.expect(reply=build_reply_with_usage(**usage))
    usage = (await create_client().get_reply("y" * 400)).call.usage
    assert (usage.input_tokens, usage.output_tokens, usage.unpriced_calls) == (100, 10, 1)
