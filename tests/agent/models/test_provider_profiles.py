import pytest

from coterie_agent.models.provider_profiles import find_provider_profile


@pytest.mark.parametrize(
    ("host", "port", "provider"),
    [
        ("res.openai.azure.com", 443, "azure.ai.openai"),
        ("generativelanguage.googleapis.com", 443, "gcp.gemini"),
        ("api.deepseek.com", 443, "deepseek"),
        ("dashscope-intl.aliyuncs.com", 443, "dashscope"),
        ("localhost", 11434, "ollama"),
        ("api.openai.com.example", 443, "openai_compatible"),
    ],
)
def test_the_provider_is_inferred_from_the_address(host, port, provider):
    assert find_provider_profile(None, host, port).provider == provider
