import pytest

from coterie.errors import InvalidInput
from coterie_agent.models import adapters

HOSTED = {"OPENAI_BASE_URL": "", "ANTHROPIC_BASE_URL": ""}


@pytest.mark.parametrize(
    ("config", "expected_api"),
    [
        ({}, "responses"),
        ({"extra_body": {"reasoning_effort": "high", "max_completion_tokens": 9}}, "responses"),
        ({"extra_body": {"frequency_penalty": 1}}, "chat_completions"),
        ({"seed": 1}, "chat_completions"),
        ({"api": "chat_completions"}, "chat_completions"),
        ({"name": "claude-opus-5-6"}, "anthropic"),
        ({"base_url": "https://api.anthropic.com"}, "anthropic"),
        ({"base_url": "https://api.anthropic.com/v1/"}, "anthropic"),
        (
            {"base_url": "https://api.anthropic.com/v1", "extra_body": {"stop": "x"}},
            "chat_completions",
        ),
        ({"base_url": "https://host.invalid/v1", "provider": "openai"}, "chat_completions"),
        ({"base_url": "https://host.invalid/v1/responses"}, "responses"),
        ({"base_url": "https://host.invalid/anthropic"}, "anthropic"),
    ],
)
async def test_the_default_api_follows_from_the_endpoint(create_client, config, expected_api):
    assert create_client(HOSTED, **config).api == expected_api


async def test_without_the_extra_only_a_versioned_url_reaches_claude(create_client, monkeypatch):
    monkeypatch.setattr(adapters, "find_spec", lambda _: None)
    assert create_client(base_url="https://api.anthropic.com/v1").api == "chat_completions"
    with pytest.raises(InvalidInput, match=r"coterie\[anthropic\]"):
        create_client(api="anthropic")
