import pytest

from coterie.errors import InvalidInput
from coterie.team import Agent
from coterie_agent.sandbox.confinement.endpoints import list_endpoints


@pytest.fixture(autouse=True)
def _set_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.test:3128")
    monkeypatch.setenv("no_proxy", "api.anthropic.com,login.microsoftonline.com,azure.test")


def test_every_fallback_is_allowed_and_loopback_ignores_the_proxy():
    principal = {"tenant_id": "tenant", "client_id": "app"}
    fallbacks = [{"api": "anthropic"}, {"base_url": "https://azure.test", "azure": principal}]
    agent = Agent(model={"base_url": "http://127.0.0.1:8080/v1", "fallbacks": fallbacks})
    assert list_endpoints(agent) == [
        ("127.0.0.1", 8080),
        ("api.anthropic.com", 443),
        ("azure.test", 443),
        ("login.microsoftonline.com", 443),
    ]


def test_a_fallback_behind_a_proxy_is_refused():
    fallbacks = [{"base_url": "http://backup.test/v1"}]
    agent = Agent(model={"base_url": "http://127.0.0.1:8080/v1", "fallbacks": fallbacks})
    with pytest.raises(InvalidInput, match=r"backup\.test is reached through a proxy"):
        list_endpoints(agent)
