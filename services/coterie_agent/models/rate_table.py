"""Caches what genai-prices charges for each kind of token.

Its `calc_price` takes about a fifth of a model call's CPU time. Within one tier of input size the
price is linear in each count, so it is called once for each kind of token in each tier.
"""

from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal

from genai_prices import Usage
from genai_prices.types import ModelPrice, TieredPrices

# Each unit is also counted in the units that contain it.
_CONTAINING_UNITS = {
    "input_tokens": (),
    "output_tokens": (),
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "cache_write_1h_tokens": ("input_tokens", "cache_write_tokens"),
}


class RateTable:
    def __init__(self, prices: ModelPrice) -> None:
        self.prices = prices
        tiered_prices = [
            price for price in vars(prices).values() if isinstance(price, TieredPrices)
        ]
        self._tier_starts = sorted({tier.start for price in tiered_prices for tier in price.tiers})
        self._rates_by_tier: dict[int, tuple[float, dict[str, float]]] = {}

    def compute_cost(self, token_counts: Mapping[str, int]) -> float:
        """`token_counts` has the fields of a genai-prices `Usage`."""
        tier_index = bisect_left(self._tier_starts, token_counts["input_tokens"])
        if tier_index not in self._rates_by_tier:
            self._rates_by_tier[tier_index] = self._compute_rates(tier_index)
        request_cost, rates = self._rates_by_tier[tier_index]
        return request_cost + sum(rates[unit] * count for unit, count in token_counts.items())

    def _compute_rates(self, tier_index: int) -> tuple[float, dict[str, float]]:
        """Return the fixed cost of a request, and what one token adds to it for each unit."""
        min_input_tokens = self._tier_starts[tier_index - 1] + 1 if tier_index else 0
        base_counts = dict.fromkeys(_CONTAINING_UNITS, 0) | {"input_tokens": min_input_tokens}

        def compute_price(*added_units: str) -> Decimal:
            counts = {unit: count + (unit in added_units) for unit, count in base_counts.items()}
            return self.prices.calc_price(Usage(**counts))["total_price"]

        rates = {
            unit: compute_price(unit, *containing_units) - compute_price(*containing_units)
            for unit, containing_units in _CONTAINING_UNITS.items()
        }
        request_cost = compute_price() - min_input_tokens * rates["input_tokens"]
        return float(request_cost), {unit: float(rate) for unit, rate in rates.items()}
