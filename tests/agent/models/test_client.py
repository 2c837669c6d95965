import asyncio

import genai_prices
import pytest

from coterie.team import Model
from coterie.testing import Held, HttpError, Say
from coterie_agent.models import ModelChain, ModelError
from tests.agent.models.sample_data import for_each_api
from tests.support.fake_services import FakeResponse, FakeSite


@pytest.mark.parametrize(("provider", "api"), [("openai", "responses"), ("anthropic", "anthropic")])
async def test_an_api_key_alone_selects_a_priced_model(provider, api):
    client = ModelChain(Model(), {f"{provider.upper()}_API_KEY": "k"}, Model()).primary
    await client.endpoint.close()
    assert (client.provider, client.host, client.api) == (provider, f"api.{provider}.com", api)
    usage = genai_prices.Usage(input_tokens=1000)
    assert genai_prices.calc_price(usage, client.name, provider_id=provider).total_price > 0


async def test_the_name_defaults_to_the_only_listed_model(server, create_client):
    server.expect(reply="ok")
    await create_client({"COTERIE_MODEL": ""}).send_prompt()
    assert server.requests[0].body["model"] == server.name
    server.models = ["big", "small"]
    failure = await create_client({"COTERIE_MODEL": ""}).get_failure()
    assert "COTERIE_MODEL" in failure.message
    assert "big, small" in failure.message


@for_each_api
async def test_a_probe_calls_the_model_only_if_it_is_not_listed(server, create_client):
    await create_client().probe_endpoint()
    server.expect(reply=Say("O", finish_reason="length"))
    await create_client(name="alias").probe_endpoint()
    server.expect(reply=HttpError(404, "no such model"))
    with pytest.raises(ModelError, match=r"'typo'.*lists scripted"):
        await create_client(name="typo").probe_endpoint()


async def test_a_probe_calls_the_model_if_the_key_cannot_list_models(create_client):
    stream = FakeResponse('data: {"choices": [{"finish_reason": "stop"}]}\n\n')
    with FakeSite({"/models": FakeResponse("No", 401), "/chat/completions": stream}) as site:
        await create_client(base_url=site.url).probe_endpoint()
    assert [bool(request.body) for request in site.requests] == [False, True]


@for_each_api
async def test_a_rate_limited_call_delays_other_calls(server, create_client):
    server.expect(reply=HttpError(429, "slow down", {"Retry-After": "50"}))
    client = create_client()
    await client.get_failure()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.send_prompt(), 0.1)
    assert len(server.requests) == 1


async def test_max_concurrency_limits_open_requests(server, create_client):
    server.expect("first", reply=(held := Held("1")))
    server.expect("second", reply=lambda _: str(held.released.is_set()))
    client = create_client(max_concurrency=1)
    replies = asyncio.gather(client.get_reply("first"), client.get_reply("second"))
    await asyncio.to_thread(held.arrived.wait, 30)
    await asyncio.sleep(0.05)
    held.release()
    assert [reply.text for reply in await replies] == ["1", "True"]


@pytest.mark.parametrize("initial_text", ["", "Once upon"])
@for_each_api
async def test_cancelling_closes_the_request(server, create_client, initial_text):
    server.expect(reply=(held := Held(first=initial_text)))
    client = create_client()
    call = asyncio.create_task(client.send_prompt())
    await asyncio.to_thread(held.arrived.wait, 30)
    while initial_text and not client.deltas:
        await asyncio.sleep(0.01)
    call.cancel()
    assert await asyncio.to_thread(held.hung_up.wait, 30)
