"""Computes the cost of a model call from its token usage."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, get_args

from genai_prices.types import ModelPrice
from openai.types import ChatModel

from coterie.team.models import Prices
from coterie.v1.run_pb2 import Usage
from coterie_agent.models.rate_table import RateTable

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot

_OPENAI_MODELS = frozenset(get_args(ChatModel))


class CostCalculator:
    """Uses `model.prices` from the team file, or else the prices published in genai-prices."""

    def __init__(self, prices: Prices | None, provider_id: str, url: str, model_name: str) -> None:
        self._configured_prices = prices and _convert_prices(prices)
        self._provider_ids = [provider_id or None]
        # At an unrecognized URL, a provider's model name suggests a gateway to that provider.
        if not provider_id and model_name in _OPENAI_MODELS:
            self._provider_ids.append("openai")
        elif not provider_id and model_name.startswith("claude-"):
            self._provider_ids.append("anthropic")
        self._url = url
        self._rate_table: RateTable | None = None
        self._response_model_name = ""
        self._snapshot: DataSnapshot | None = None
        self._snapshot_future: asyncio.Future[DataSnapshot] | None = None
        self._needs_snapshot = not prices and (any(self._provider_ids) or url.startswith("https:"))

    def start_loading(self) -> None:
        """Load the large snapshot during the first call, unless it was inherited through fork."""
        if self._needs_snapshot and not self._snapshot_future:
            loop = asyncio.get_running_loop()
            self._snapshot_future = loop.run_in_executor(None, load_price_snapshot)

    async def wait_until_loaded(self) -> None:
        self.start_loading()
        if self._snapshot_future and not self._snapshot:
            self._snapshot = await asyncio.shield(self._snapshot_future)

    @property
    def needs_response_name(self) -> bool:
        """Whether the name in a response, as for an Azure deployment, could reveal the price."""
        return self._needs_snapshot and not self._response_model_name

    async def add_cost(
        self, usage: Usage, response_model_name: str, model_name: str, hour_cache_write_tokens: int
    ) -> None:
        """Set `usage.cost` from the first of the two names that is priced, or mark it unpriced."""
        await self.wait_until_loaded()
        self._response_model_name = response_model_name or self._response_model_name or model_name
        if (cost := self.compute_cost(usage, model_name, hour_cache_write_tokens)) is None:
            usage.unpriced_calls = 1
        else:
            usage.cost = cost

    def compute_cost(
        self, usage: Usage, model_name: str, hour_cache_write_tokens: int = 0
    ) -> float | None:
        prices = self._configured_prices or self._find_published_prices(model_name)
        if prices is None:
            return None
        token_counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "cache_write_1h_tokens": min(hour_cache_write_tokens, usage.cache_write_tokens),
        }
        # A model's prices can depend on the date and the time of day.
        if not self._rate_table or self._rate_table.prices is not prices:
            self._rate_table = RateTable(prices)
        return self._rate_table.compute_cost(token_counts)

    def _find_published_prices(self, model_name: str) -> ModelPrice | None:
        if not self._snapshot:
            return None
        for provider_id in self._provider_ids:
            url = None if provider_id else self._url
            for name in filter(None, (self._response_model_name, model_name)):
                with suppress(LookupError):
                    _, model = self._snapshot.find_provider_model(name, None, provider_id, url)
                    return model.get_prices(datetime.now(UTC))
        return None


def load_price_snapshot() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def _convert_prices(prices: Prices) -> ModelPrice:
    rates = {
        "input_mtok": prices.input,
        "output_mtok": prices.output,
        "cache_read_mtok": prices.cached_input,
        "cache_write_mtok": prices.cache_write,
    }
    return ModelPrice(
        **{unit: Decimal(str(rate)) for unit, rate in rates.items() if rate is not None}
    )
