from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from coterie_agent.models.rate_table import RateTable
from tests.agent.models.sample_data import build_reply_with_usage

OPENAI_MODEL = "gpt-6-luna"


async def test_usage_is_priced_from_the_team_file(server, create_client):
    cached = {"cached_tokens": 400}
    server.expect(
        reply=build_reply_with_usage(
            prompt_tokens=1000, completion_tokens=50, prompt_tokens_details=cached
        )
    )
    client = create_client(prices={"input": 1, "output": 10, "cached_input": 0.5})
    usage = (await client.get_reply()).call.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (1000, 50, 400)
    assert (usage.cost, usage.unpriced_calls) == (pytest.approx(0.0013), 0)


async def test_a_known_model_has_its_published_price(server, create_client):
    server.always(
        reply=build_reply_with_usage(prompt_tokens=1000, completion_tokens=10, total_tokens=1050)
    )
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=50)
    price = float(genai_prices.calc_price(usage, OPENAI_MODEL, provider_id="openai").total_price)
    assert (await create_client(name=OPENAI_MODEL).get_reply()).call.usage.cost == pytest.approx(
        price
    )
    assert (await create_client(provider="openai").get_reply()).call.usage.unpriced_calls == 1


@pytest.mark.parametrize("input_tokens", [900, 200_000, 200_001, 272_000, 1_500_000])
def test_every_published_cost_matches_genai_prices(input_tokens):
    token_counts = {
        "input_tokens": input_tokens,
        "output_tokens": 70,
        "cache_read_tokens": 300,
        "cache_write_tokens": 500,
        "cache_write_1h_tokens": 200,
    }
    models = [model for provider in get_snapshot().providers for model in provider.models]
    all_prices = [model.get_prices(datetime.now(UTC)) for model in models]
    distinct_prices = {repr(prices): prices for prices in all_prices}
    assert len(distinct_prices) > 100
    for prices in distinct_prices.values():
        expected = float(prices.calc_price(genai_prices.Usage(**token_counts))["total_price"])
        assert RateTable(prices).compute_cost(token_counts) == pytest.approx(expected), prices
